//! Fills a loaded graph's memory before a call, and checks it afterwards.
//!
//! Gaps of quantised and integer views hold valid data, since ggml's kernels may read past a quantised row. The room that
//! CUDA asks for beyond a tensor holds NaN in cases up to 4 MiB, but zeros after a quantised tensor, as ggml promises.

use anyhow::Result;

use crate::backends::{Loaded, NAN_BYTE, PART_BYTES};
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, Kind, Node, NodeId};
use crate::runner::protocol::POISON;
use crate::tensor::Layout;
use crate::util::simd::tuned;

/// Parts start at even offsets.
fn poison(_offset: usize, part: &mut [u8]) {
    let (pairs, rest) = part.as_chunks_mut();
    pairs.fill(POISON);
    rest.fill(POISON[0]);
}

fn fill_node(loaded: &mut dyn Loaded, (id, node): (NodeId, &Node), inputs: &Inputs) -> Result<()> {
    match node.kind {
        Kind::Input(_) => loaded.write(id, inputs.bytes(id)),
        _ => loaded.write_in_parts(id, node.layout.end(), &poison),
    }
}

pub fn fill(loaded: &mut dyn Loaded, graph: &Graph, inputs: &Inputs) -> Result<()> {
    graph.owners().try_for_each(|owner| fill_node(loaded, owner, inputs))
}

/// Fills only what the ops write to.
pub fn refill(loaded: &mut dyn Loaded, graph: &Graph, inputs: &Inputs) -> Result<()> {
    let mut written = graph.owners().filter(|(id, _)| graph.ops().any(|(op, ..)| graph.nodes[op].storage == *id));
    written.try_for_each(|owner| fill_node(loaded, owner, inputs))
}

/// The result's bytes in logical order.
pub fn result(loaded: &mut dyn Loaded, graph: &Graph) -> Result<Vec<u8>> {
    let Node { layout, storage, .. } = graph.result();
    let bytes = loaded.read(*storage)?;
    Ok(if layout.offset == 0 && layout.is_packed() && layout.end() == bytes.len() {
        bytes
    } else {
        layout.gather(&bytes)
    })
}

/// Puts NaN wherever an input of floats is no part of any op's source.
pub fn poison_gaps(graph: &Graph, inputs: &mut Inputs) {
    for (input, _) in graph.inputs().filter(|(input, _)| graph.layout(*input).ty.float().is_some()) {
        let sources = graph.ops().flat_map(|(.., sources)| sources);
        let parts = sources.filter(|&&source| graph.nodes[source].storage == input).map(|&part| graph.layout(part));
        let parts: Vec<Layout> = parts.collect();
        if parts.iter().all(|part| part.elements() < graph.layout(input).elements()) {
            let mut poisoned = vec![NAN_BYTE; inputs.0[input].len()];
            for span in parts.iter().flat_map(Layout::spans) {
                poisoned[span.clone()].copy_from_slice(&inputs.0[input][span]);
            }
            inputs.0[input] = poisoned;
        }
    }
}

/// Memory that was touched but is not the graph's, or the reverse, and whether the process can still be trusted.
pub fn violation(
    loaded: &mut dyn Loaded,
    graph: &Graph,
    inputs: &Inputs,
    repacked: &[NodeId],
    result: &[u8],
) -> Result<(Option<String>, bool)> {
    let (overrun, mut violations) = (loaded.damaged_guard()?, Vec::new());
    for (input, _) in graph.inputs().filter(|(input, _)| !repacked.contains(input)) {
        let (before, mut is_unchanged) = (inputs.bytes(input), true);
        let mut compare = |offset, part: &[u8]| is_unchanged &= before[offset..].starts_with(part);
        loaded.read_in_parts(input, PART_BYTES.min(before.len()), &mut compare)?;
        if !is_unchanged {
            violations.extend(changed_input(graph, input, before, loaded.read(input)?));
        }
    }
    let is_harmless = violations.is_empty() && (overrun.is_none() || loaded.is_damage_short());
    violations.extend(unwritten(&graph.result().layout, result));
    violations.splice(..0, overrun.map(|place| format!("it wrote out of bounds: {place}")));
    Ok(((!violations.is_empty()).then(|| violations.join("; ")), is_harmless))
}

fn changed_input(graph: &Graph, input: NodeId, before: &[u8], mut after: Vec<u8>) -> Option<String> {
    for (op, ..) in graph.ops().filter(|(op, ..)| graph.nodes[*op].storage == input) {
        graph.layout(op).spans().for_each(|span| after[span.clone()].copy_from_slice(&before[span]));
    }
    let changed = || before.iter().zip(&after).filter(|(before, after)| before != after).count();
    (before != after)
        .then(|| format!("it changed {} bytes of {} that are not its result", changed(), graph.describe(input)))
}

fn unwritten(layout: &Layout, result: &[u8]) -> Option<String> {
    layout.ty.float()?;
    let count = tuned!(match layout.ty.block_bytes() {
        2 => result.as_chunks().0.iter().filter(|element| **element == POISON).count(),
        _ => result.as_chunks::<4>().0.iter().filter(|element| **element == [POISON; 2].as_flattened()).count(),
    });
    (count > 0).then(|| format!("it left {count} elements of the result unwritten"))
}
