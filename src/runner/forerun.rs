//! What a worker runs before it loads a case, so that the backend has something to keep that it must not use.

use anyhow::Result;

use super::execute::{WARM_UP_CALLS, fill};
use super::routine::{Forerunner, skipped_bytes};
use crate::backends::{NAN_BYTE, Placement, Support, Target};
use crate::cases::Case;
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, Kind, NodeId, View};

/// Leaves NaN in the scratch memory that the case `id` uses, which later cases get again.
pub fn soil(target: &mut dyn Target, id: &str) -> Result<()> {
    let graph = Case::parse(id)?.graph();
    if target.supports(&graph) != Support::Yes {
        return Ok(());
    }
    let mut inputs = Inputs(vec![Vec::new(); graph.nodes.len()]);
    for (input, _) in graph.inputs() {
        let layout = graph.layout(input);
        inputs.0[input] = vec![if layout.ty.is_integer() { 0 } else { NAN_BYTE }; layout.end()];
    }
    let mut loaded = target.load(&graph)?;
    fill(loaded.as_mut(), &graph, &inputs)?;
    loaded.compute()
}

/// Moves the views of each input to its start, and their data with them.
fn remove_offsets(graph: &mut Graph, inputs: &mut Inputs) {
    let skips: Vec<(NodeId, usize)> = graph.inputs().map(|(input, _)| (input, skipped_bytes(graph, input))).collect();
    for (input, skipped) in skips {
        inputs.0[input].rotate_left(skipped);
        for node in graph.nodes[input + 1..].iter_mut().filter(|node| node.storage == input) {
            node.layout.offset -= skipped;
            if let Kind::View { of, how: View::Window { offset } } = &mut node.kind
                && *of == input
            {
                *offset -= skipped;
            }
        }
    }
}

/// Runs the forerunner until a backend that replays graphs has captured it. The next load must be that of `graph`.
pub fn precede(
    target: &mut dyn Target,
    (case, graph): (&Case, &Graph),
    forerunner: &Forerunner,
    (decoys, seed): (&Inputs, u64),
) -> Result<()> {
    let (own, inputs) = match forerunner {
        Forerunner::Shape(id) => {
            let own = Case::parse(id)?.graph();
            let inputs = Inputs::generate(&own, id, seed);
            (own, Some(inputs))
        }
        Forerunner::Offset => {
            let (mut own, mut inputs) = (case.graph(), Inputs(decoys.0.clone()));
            remove_offsets(&mut own, &mut inputs);
            (own, Some(inputs))
        }
        Forerunner::Address => (case.graph(), None),
    };
    let placement = Placement::Before { successor: graph, moves_inputs: *forerunner == Forerunner::Address };
    let Some(mut loaded) = target.load_as(&own, placement)? else { return Ok(()) };
    fill(loaded.as_mut(), &own, inputs.as_ref().unwrap_or(decoys))?;
    (0..WARM_UP_CALLS).try_for_each(|_| loaded.compute())
}
