//! Tests that a node which real ggml made is read as the op that was meant.

use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use super::arena::{Arena, Spot};
use crate::cases::{Case, Selection, Suite};
use crate::ggml::api::{Api, Library, RawTensor};
use crate::ggml::{Builder, Device, Source, Tensor};
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, OpParams, Oracle, RawGraph, RawKind};
use crate::numerics::budget::Budget;
use crate::numerics::precision::{Arithmetic, Environment, Profile};
use crate::ops::read_graph;

/// The graph as ggml stores it. `Builder::build` has checked the layouts.
fn read_back(graph: &Graph, api: &Api, arena: &mut Arena) -> anyhow::Result<RawGraph> {
    let builder = Builder::new(api, arena.at(Spot::ANY));
    let (tensors, mut raw) = (builder.build(graph, &[], |_| 1)?.tensors, graph.to_raw());
    for (node, _, _) in graph.ops().filter(|(_, op, _)| op.name() == op.name_in_ggml()) {
        let RawTensor { op_params, src, .. } = builder.raw(tensors[node]);
        // AdamW's weights are wrapped in a view that is no node, and a cast is its own second source.
        let is_same = |ours: Tensor, source: Tensor| {
            let place = |tensor| (builder.owner(tensor), builder.raw(tensor).view_offset, builder.raw(tensor).ne);
            place(ours) == place(source)
        };
        let find = |source: &Tensor| {
            let exact = tensors[..node].iter().position(|ours| ours == source);
            let is_other = *source != Tensor::NONE && *source != tensors[node];
            exact.or_else(|| tensors[..node].iter().rposition(|ours| is_other && is_same(*ours, *source)))
        };
        let (op, op_params) = (builder.op_name(tensors[node]), OpParams(op_params));
        raw.nodes[node].kind = RawKind::Op { op, op_params, sources: src.iter().map(find).collect() };
    }
    Ok(raw)
}

/// The bundled build, or the base library in this variable, which may have newer ops.
fn library() -> Library {
    std::env::var_os("GGML_CONFORM_READ_BACK").map_or(Library::Bundled, |path| Library::load(path.as_ref()).unwrap())
}

/// ggml's constructor aborts on these, so there is no node to read.
fn is_refused(graph: &Graph) -> bool {
    graph.ops().any(|(_, op, sources)| op.name() == "SET_ROWS" && graph.layout(sources[0]).ty.name() == "bf16")
}

/// A hash of the bits of the reference and of its budget.
fn digest(graph: &Graph, inputs: &Inputs, arithmetic: &Arithmetic) -> u64 {
    let oracle = Oracle::evaluate(graph, inputs);
    let mut numbers = oracle.values().to_vec();
    match oracle.budget(arithmetic) {
        Budget::Exact => {}
        Budget::Ranked(ranking) => numbers.extend(ranking.keys),
        budget => {
            let allowances = (0..oracle.values().len()).map(|index| budget.at(index));
            numbers.extend(allowances.flat_map(|each| [each.sigma, each.bias, each.loss, each.overflows.into()]));
        }
    }
    xxhash_rust::xxh3::xxh3_64(bytemuck::cast_slice(&numbers))
}

#[test]
fn every_case_of_full_has_the_same_reference_and_budget_when_it_is_read_from_ggml() {
    let device: Device = super::probe(&Source::Bundled).unwrap().devices.remove(0);
    let arithmetic = Profile::for_backend(&device.backend).unwrap().resolve(&device, &Environment::new());
    let (lacking, made) = (super::lacking_types(library()), AtomicUsize::new(0));
    let check = |(api, arena): &mut (Api, Arena), case: &Case| {
        let graph = Some(case.graph()).filter(|graph| graph.breach.is_none() && !is_refused(graph))?;
        if graph.nodes.iter().any(|node| lacking.contains(&node.layout.ty)) {
            return None;
        }
        let read = read_back(&graph, api, arena).and_then(|raw| read_graph(&raw));
        let problem = match read {
            Err(error) if error.to_string().starts_with("the build lacks") => return None,
            Err(error) => format!("{error:#}"),
            Ok(read) if read.to_raw() != graph.to_raw() => "it is read as another graph".to_owned(),
            Ok(read) => {
                made.fetch_add(1, Ordering::Relaxed);
                let inputs = Inputs::generate(&graph, case.id(), 0);
                let is_same = digest(&read, &inputs, &arithmetic) == digest(&graph, &inputs, &arithmetic);
                (!is_same).then(|| "its reference or its budget differs".to_owned())?
            }
        };
        Some(format!("{}: {problem}", case.id()))
    };
    let cases = Selection { suite: Some(Suite::Full), ..Selection::default() }.cases().unwrap();
    let room = || (Api::resolve(library()).unwrap(), Arena::new());
    let problems: Vec<String> = cases.par_iter().map_init(room, check).flatten().collect();
    assert!(
        problems.is_empty(),
        "{} cases, such as:\n{}",
        problems.len(),
        problems[..problems.len().min(20)].join("\n")
    );
    let made = made.into_inner();
    println!("{made} of {} cases were read back", cases.len());
    assert!(made > cases.len() * 9 / 10);
}
