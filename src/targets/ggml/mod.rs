//! Real ggml as a target: the bundled CPU backend, or any backend of a user's build.

mod api;
mod backward;
mod buffers;
mod builder;
mod folder;
mod intercept;
mod inventory;
mod memory;
mod overwrite;
mod registry;
mod repeat;
mod staging;
mod to_float;

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};

pub(crate) use api::symbol;
pub use api::{PRECISION_F32, Symbol, Tensor};
pub use builder::Builder;
pub use folder::Libraries;
pub use intercept::{Hook, Seen, Submission};
pub use inventory::{Inventory, TypeEntry};

use super::{Device, Gradients, Loaded, Offer, Source, Support, Target};
use crate::graph::{Graph, Input, NodeId};
use crate::inputs::Inputs;
use api::{Handle, function};
use buffers::Buffers;
use builder::Built;
use memory::Placed;
use registry::Registry;

/// In 16-byte units: room for a context, and as much again for it to move in.
const CONTEXT_UNITS: usize = 1 << 16;

pub fn probe(source: &Source) -> Result<Offer> {
    let offer = |registry: Registry| Offer { score: registry.score, devices: registry.devices(source) };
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
    let arena = vec![0; 2 * CONTEXT_UNITS];
    Ok(Box::new(Ggml {
        buffers: Rc::new(Buffers::new(
            &registry.api,
            backend,
            staging::PLAIN_BACKENDS.contains(&device.backend.as_str()),
        )),
        registry,
        source: device.source.clone(),
        device: handle,
        backend,
        arena,
        contexts: 0,
        markers: HashMap::new(),
    }))
}

struct Ggml {
    registry: Registry,
    source: Source,
    device: Handle,
    backend: Handle,
    buffers: Rc<Buffers>,
    arena: Vec<u128>,
    contexts: usize,
    /// Whether the build holds each marker of an old convention.
    markers: HashMap<&'static str, bool>,
}

impl Ggml {
    fn build(&mut self, graph: &Graph) -> Result<(Builder<'_>, Built)> {
        // ggml-cuda keys its captured graphs by the first node's address, so each case gets another one.
        self.contexts += 1;
        let builder =
            Builder::new(&self.registry.api, &mut self.arena[self.contexts % CONTEXT_UNITS..][..CONTEXT_UNITS]);
        let padded_rows = |input: &Input| match (input.legacy_padding, &self.source) {
            (Some(padding), Source::Libraries(libraries))
                if *self.markers.entry(padding.marker).or_insert_with(|| libraries.contain(padding.marker)) =>
            {
                padding.rows
            }
            _ => 1,
        };
        let built = builder.build(graph, padded_rows)?;
        Ok((builder, built))
    }
}

impl Target for Ggml {
    fn supports(&mut self, graph: &Graph) -> Support {
        let device = self.device;
        let (builder, built) = match self.build(graph) {
            Ok(parts) => parts,
            Err(error) => return Support::No(format!("{error:#}")),
        };
        let declined = builder.declined(device, built.graph);
        declined.map_or(Support::Yes, |node| Support::No(format!("the backend declines {}", builder.op_name(node))))
    }

    fn load<'a>(&'a mut self, graph: &'a Graph) -> Result<Box<dyn Loaded + 'a>> {
        let (backend, buffers) = (self.backend, self.buffers.clone());
        let (builder, built) = self.build(graph)?;
        Ok(Box::new(Placed::new(builder, built, graph, backend, buffers)?))
    }

    fn intercept(&mut self, hook: Hook) -> Result<()> {
        intercept::install(&mut self.registry.api, hook)
    }

    fn differentiable(&mut self, graph: &Graph) -> Result<Vec<NodeId>> {
        self.differentiable_inputs(graph)
    }

    fn backward(&mut self, graph: &Graph, by: &[NodeId], inputs: &Inputs, weights: &[u8]) -> Result<Gradients> {
        self.run_backward(graph, by, inputs, weights)
    }
}
