//! Real ggml as a target: the bundled CPU backend, or any backend of a user's build.

mod aborts;
mod architectures;
mod arena;
mod arrangement;
mod backward;
mod buffers;
mod builder;
mod intercept;
mod memory;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod pipelines;

#[cfg(all(test, feature = "bundled"))]
mod read_back;
mod registry;
mod repeat;
mod scratch;
mod staging;
mod vulkan;

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};

pub use intercept::{Description, Hook, Submission, TensorInfo};

use super::{DECLINED, Gradients, Loaded, Offer, Placement, Support, Target, WrongGraph};
use crate::ggml::api::{Handle, Library, function};
use crate::ggml::{Builder, Device, REPACKED, Source, Tensor, inventory};
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, Input, LegacyPadding, NodeId};
use crate::tensor::Type;
use aborts::AbortCatcher;
use arena::{Arena, Spot};
use arrangement::Arrangement;
use buffers::Buffers;
use builder::Built;
use memory::Placed;
use registry::Registry;
use scratch::Scratch;

pub fn probe(source: &Source) -> Result<Offer> {
    let offer = |registry: Registry| {
        let devices = registry.devices(source);
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        pipelines::trim();
        let compiled = registry.features().into_iter().find(|(name, _)| name == "ARCHS").unwrap_or_default().1;
        Offer { score: registry.score + architectures::suitability(&compiled, &devices), devices }
    };
    Ok(Registry::load(source)?.map_or(Offer { score: 0, devices: Vec::new() }, offer))
}

pub fn open(device: &Device, threads: usize) -> Result<Box<dyn Target>> {
    let registry = Registry::load(&device.source)?.context("the plugin cannot run on this processor")?;
    let handle = registry.device(device.index).with_context(|| format!("{} is gone", device.name))?;
    // SAFETY: the device is live, and takes no parameters.
    let backend = unsafe { (registry.api.ggml_backend_dev_init)(handle, std::ptr::null()) };
    ensure!(!backend.is_null(), "{} did not start", device.name);
    if let Some(address) = registry.extension(c"ggml_backend_set_n_threads") {
        // SAFETY: this is the signature of that extension.
        unsafe { function::<unsafe extern "C" fn(Handle, i32)>(address)(backend, threads.try_into()?) };
    }
    let repacks = device.features.iter().any(|feature| feature == REPACKED);
    Ok(Box::new(Ggml {
        buffers: Rc::new(Buffers::new(&registry.api, handle, backend, &device.backend)),
        extra_kinds: if repacks { arrangement::extra_buffer_kinds(&registry, handle) } else { Vec::new() },
        scratch: Scratch::find(registry.plugin, threads.try_into()?).filter(|_| device.backend == "CPU"),
        abort_catcher: AbortCatcher::find(&registry.api, registry.plugin, device),
        catches_aborts: false,
        lacking_types: lacking_types(registry.api.library),
        registry,
        source: device.source.clone(),
        device: handle,
        backend,
        arena: Arena::new(),
        markers: HashMap::new(),
    }))
}

/// ggml aborts on a type beyond its table, which would cost a worker, and a fork may give a number to another type.
fn lacking_types(library: Library) -> Vec<Type> {
    let Ok(own) = inventory::types(library) else { return Vec::new() };
    let has =
        |ty: &Type| own.iter().any(|(entry, _)| entry.id == ty.ggml_id() && entry.name.eq_ignore_ascii_case(ty.name()));
    Type::all().filter(|ty| !has(ty)).collect()
}

struct Ggml {
    registry: Registry,
    source: Source,
    device: Handle,
    backend: Handle,
    buffers: Rc<Buffers>,
    /// Empty unless weights are to be repacked.
    extra_kinds: Vec<Handle>,
    scratch: Option<Scratch>,
    abort_catcher: Option<AbortCatcher>,
    catches_aborts: bool,
    lacking_types: Vec<Type>,
    arena: Arena,
    /// Whether the build holds each marker of an old convention.
    markers: HashMap<&'static str, bool>,
}

impl Ggml {
    /// Where a graph that will be computed is built.
    fn spot(&mut self, graph: &Graph, copied: &[NodeId]) -> Result<Spot> {
        let first = self.build(Spot::ANY, graph, copied).map(|(builder, built)| builder.nodes(built.graph).next())?;
        Ok(first.map_or(Spot::ANY, |node| self.arena.spot_for(node)))
    }

    /// The same, and no later graph gets its address.
    fn take_spot(&mut self, graph: &Graph, copied: &[NodeId]) -> Result<Spot> {
        let spot = self.spot(graph, copied);
        self.arena.end_turn();
        spot
    }

    fn build(&mut self, spot: Spot, graph: &Graph, copied: &[NodeId]) -> Result<(Builder<'_>, Built)> {
        if let Some(node) = graph.nodes.iter().find(|node| self.lacking_types.contains(&node.layout.ty)) {
            bail!("the build lacks the type {}", node.layout.ty);
        }
        let builder = Builder::new(&self.registry.api, self.arena.at(spot));
        let padded_rows = |padding: LegacyPadding| match &self.source {
            Source::Libraries(libraries)
                if *self.markers.entry(padding.marker).or_insert_with(|| libraries.contain(padding.marker)) =>
            {
                padding.rows
            }
            _ => 1,
        };
        let built = builder.build(graph, copied, padded_rows)?;
        Ok((builder, built))
    }

    fn arrange(&mut self, spot: Spot, graph: &Graph, copied: &[NodeId]) -> Result<(Builder<'_>, Built, Arrangement)> {
        let (device, kind, extra_kinds) = (self.device, self.buffers.kind, self.extra_kinds.clone());
        let (builder, built) = self.build(spot, graph, copied)?;
        let mut repacked = builder.repackable(&built, graph, device, &extra_kinds);
        repacked.retain(|(weights, _)| copied.iter().all(|&input| built.tensors[input] != *weights));
        let arrangement = Arrangement::new(&builder, &built, graph, kind, repacked);
        Ok((builder, built, arrangement))
    }
}

impl Target for Ggml {
    fn supports(&mut self, graph: &Graph) -> Support {
        let device = self.device;
        let (builder, built) = match self.build(Spot::ANY, graph, &[]) {
            Ok(parts) => parts,
            Err(error) if error.is::<WrongGraph>() => return Support::WrongGraph(format!("{error:#}")),
            Err(error) => return Support::No(format!("{error:#}")),
        };
        let declined = builder.declined(device, built.graph);
        declined.map_or(Support::Yes, |node| Support::No(format!("{DECLINED} {}", builder.op_name(node))))
    }

    fn load<'a>(&'a mut self, graph: &'a Graph) -> Result<Box<dyn Loaded + 'a>> {
        let (backend, buffers, scratch) = (self.backend, self.buffers.clone(), self.scratch);
        let catcher = self.abort_catcher.filter(|_| self.catches_aborts);
        let spot = self.take_spot(graph, &[])?;
        let (builder, built, arrangement) = self.arrange(spot, graph, &[])?;
        let mut placed = Placed::new(builder, built, graph, backend, buffers, &arrangement)?;
        (placed.scratch, placed.abort_catcher) = (scratch, catcher);
        Ok(Box::new(placed))
    }

    fn load_as<'a>(&'a mut self, graph: &'a Graph, placement: Placement) -> Result<Option<Box<dyn Loaded + 'a>>> {
        let (device, backend, buffers) = (self.device, self.backend, self.buffers.clone());
        let catcher = self.abort_catcher.filter(|_| self.catches_aborts);
        let (mut copied, mut later) = (Vec::new(), None);
        let spot = match placement {
            Placement::Before { successor, .. } => {
                later = Some(self.arrange(Spot::ANY, successor, &[])?.2);
                self.spot(graph, &[])
            }
            Placement::Allocator => {
                let is_activation = |(node, input): &(NodeId, &Input)| {
                    let is_written = graph.ops().any(|(op, ..)| graph.nodes[op].storage == *node);
                    graph.layout(*node).ty == Type::F32 && !input.constant && !is_written
                };
                copied.extend(graph.inputs().filter(is_activation).map(|(node, _)| node));
                self.take_spot(graph, &copied)
            }
        };
        let Ok((builder, built, mut arrangement)) = spot.and_then(|spot| self.arrange(spot, graph, &copied)) else {
            return Ok(None);
        };
        if builder.declined(device, built.graph).is_some() {
            return Ok(None);
        }
        let inputs: Vec<Tensor> = graph.inputs().map(|(node, _)| built.tensors[node]).collect();
        if later.is_some_and(|later| !arrangement.match_addresses(&later)) {
            return Ok(None);
        }
        match placement {
            Placement::Before { moves_inputs: true, .. } => arrangement.move_away(&inputs),
            Placement::Before { .. } => {}
            Placement::Allocator => arrangement.leave_to_allocator_all_but(&inputs),
        }
        let mut placed = Placed::new(builder, built, graph, backend, buffers, &arrangement)?;
        placed.abort_catcher = catcher;
        Ok(Some(Box::new(placed)))
    }

    fn can_catch_aborts(&self) -> bool {
        self.abort_catcher.is_some()
    }

    fn catch_aborts(&mut self) {
        self.catches_aborts = true;
    }

    fn repacked(&mut self, graph: &Graph) -> Vec<NodeId> {
        if self.extra_kinds.is_empty() {
            return Vec::new();
        }
        let Ok((_, built, arrangement)) = self.arrange(Spot::ANY, graph, &[]) else { return Vec::new() };
        let is_repacked =
            |node: &NodeId| arrangement.repacked.iter().any(|(weights, _)| *weights == built.tensors[*node]);
        graph.inputs().map(|(node, _)| node).filter(is_repacked).collect()
    }

    fn intercept(&mut self, hook: Hook) -> Result<()> {
        // It calls the backend directly, and would pass the hook by.
        self.abort_catcher = None;
        intercept::install(&mut self.registry.api, hook)
    }

    fn differentiable(&mut self, graph: &Graph) -> Result<Vec<NodeId>> {
        self.differentiable_inputs(graph)
    }

    fn backward(&mut self, graph: &Graph, by: &[NodeId], inputs: &Inputs, weights: &[u8]) -> Result<Gradients> {
        self.run_backward(graph, by, inputs, weights)
    }
}

#[cfg(all(test, feature = "bundled"))]
mod tests {
    use super::*;
    use crate::cases::Case;

    #[test]
    fn a_type_that_the_build_lacks_is_refused_without_an_abort() {
        let mut target = open(&probe(&Source::Bundled).unwrap().devices[0], 1).unwrap();
        let mut support = |id| target.supports(&Case::parse(id).unwrap().graph());
        assert_eq!(support("MUL_MAT(type_a=f8_e4m3)"), Support::No("the build lacks the type f8_e4m3".into()));
        assert_eq!(support("MUL_MAT(type_a=q4_K)"), Support::Yes);
    }
}
