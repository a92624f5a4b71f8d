//! One case on one target, inside a worker, with the checks on memory and on repeats that need no reference.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::forerun;
use super::protocol::Observed;
use super::routine::Routine;
use crate::backends::cuda::Tracer;
use crate::backends::{Loaded, NAN_BYTE, PART_BYTES, Placement, Target};
use crate::cases::Case;
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, Kind, Node, NodeId};
use crate::tensor::Layout;
use crate::util::simd::tuned;

/// Repeated, this is a signalling NaN in f32 and bf16, and a NaN in f16 that no conversion makes.
const POISON: [u8; 2] = [0xa5, 0xff];

/// The first call runs directly, and the second captures. Only the third can be a replay.
pub const WARM_UP_CALLS: usize = 2;

const TIMING_WINDOW: Duration = Duration::from_millis(100);
const LEAST_TIMED_CALLS: usize = 3;
/// A timed call repeats the graph until it takes about this long, so that starting and waiting hardly count.
const TIMED_CALL: Duration = Duration::from_millis(10);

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
fn refill(loaded: &mut dyn Loaded, graph: &Graph, inputs: &Inputs) -> Result<()> {
    let mut written = graph.owners().filter(|(id, _)| graph.ops().any(|(op, ..)| graph.nodes[op].storage == *id));
    written.try_for_each(|owner| fill_node(loaded, owner, inputs))
}

/// The result's bytes in logical order.
fn result(loaded: &mut dyn Loaded, graph: &Graph) -> Result<Vec<u8>> {
    let Node { layout, storage, .. } = graph.result();
    let bytes = loaded.read(*storage)?;
    Ok(if layout.offset == 0 && layout.is_packed() && layout.end() == bytes.len() {
        bytes
    } else {
        layout.gather(&bytes)
    })
}

fn call(loaded: &mut dyn Loaded, graph: &Graph) -> Result<Vec<u8>> {
    loaded.compute()?;
    result(loaded, graph)
}

/// Puts NaN wherever an input of floats is no part of any op's source.
fn poison_gaps(graph: &Graph, inputs: &mut Inputs) {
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

fn variation(graph: &Graph, calls: &str, one: &[u8], other: &[u8]) -> Option<String> {
    let ty = graph.result().layout.ty;
    let (size, unit) = (ty.block_bytes(), if ty.block_len() == 1 { "elements" } else { "blocks" });
    let decoded = |block: &[u8]| {
        let mut values = vec![0.0; ty.block_len()];
        ty.decode(block, &mut values);
        values
    };
    // The codes of a block whose scale is zero mean nothing, and ggml's iq4_nl quantiser leaves them unset.
    let differs =
        |(one, other): &(&[u8], &[u8])| one != other && (ty.block_len() == 1 || decoded(one) != decoded(other));
    let differing = if one == other { 0 } else { one.chunks(size).zip(other.chunks(size)).filter(differs).count() };
    (differing > 0).then(|| format!("its bits vary: {calls} differ in {differing} of {} {unit}", one.len() / size))
}

/// Runs twice on the decoys, and says if the results differ.
fn warm_up(loaded: &mut dyn Loaded, graph: &Graph, decoys: &Inputs) -> Result<Option<String>> {
    let mut on_decoys = || fill(loaded, graph, decoys).and_then(|()| call(loaded, graph));
    Ok(variation(graph, "its first and second call, on the same data,", &on_decoys()?, &on_decoys()?))
}

fn violation(
    loaded: &mut dyn Loaded,
    graph: &Graph,
    inputs: &Inputs,
    repacked: &[NodeId],
    result: &[u8],
) -> Result<Option<String>> {
    let mut violations =
        Vec::from_iter(loaded.damaged_guard()?.map(|place| format!("it wrote out of bounds: {place}")));
    for (input, _) in graph.inputs().filter(|(input, _)| !repacked.contains(input)) {
        let (before, mut is_unchanged) = (inputs.bytes(input), true);
        let mut compare = |offset, part: &[u8]| is_unchanged &= before[offset..].starts_with(part);
        loaded.read_in_parts(input, PART_BYTES.min(before.len()), &mut compare)?;
        if !is_unchanged {
            violations.extend(changed_input(graph, input, before, loaded.read(input)?));
        }
    }
    violations.extend(unwritten(&graph.result().layout, result));
    Ok((!violations.is_empty()).then(|| violations.join("; ")))
}

/// Returns the result of the judged call, in logical order.
pub fn run(
    target: &mut dyn Target,
    (case, graph): (&Case, &Graph),
    inputs: &mut Inputs,
    routine: &Routine,
    mut tracer: Option<&mut Tracer>,
) -> Result<(Observed, Vec<u8>)> {
    let repacked = target.repacked(graph);
    let mut observed = Observed { is_repacked: !repacked.is_empty(), ..Observed::default() };
    if routine.poisons_gaps {
        poison_gaps(graph, inputs);
    }
    if let Some(id) = &routine.after {
        forerun::soil(target, id)?;
    }
    let decoys = routine.decoy_seed.map(|seed| (Inputs::generate(graph, case.id(), seed), seed));
    if let (Some(forerunner), Some((decoys, seed))) = (&routine.forerunner, &decoys) {
        forerun::precede(target, (case, graph), forerunner, (decoys, *seed))?;
    }

    let mut loaded = target.load(graph)?;
    if let Some((decoys, _)) = decoys {
        observed.variation = warm_up(loaded.as_mut(), graph, &decoys)?;
    }
    fill(loaded.as_mut(), graph, inputs)?;
    tracer.as_deref_mut().map(Tracer::take);
    loaded.compute()?;
    observed.trace = tracer.map(Tracer::take);
    let judged = result(loaded.as_mut(), graph)?;
    observed.violation = violation(loaded.as_mut(), graph, inputs, &repacked, &judged)?;
    observed.can_capture = loaded.can_capture();
    if observed.violation.is_some() {
        return Ok((observed, judged));
    }

    for _ in 0..routine.repeats {
        refill(loaded.as_mut(), graph, inputs)?;
        let again = call(loaded.as_mut(), graph)?;
        observed.variation = observed.variation.or_else(|| variation(graph, "two calls on its data", &judged, &again));
    }
    if routine.soils_scratch {
        refill(loaded.as_mut(), graph, inputs)?;
        if let Some(overrun) = loaded.compute_in_dirty_scratch()? {
            observed.violation =
                (overrun > 0).then(|| format!("it wrote out of bounds: {overrun} bytes after its work buffer"));
            observed.others.push(("with NaN in its work buffer".to_owned(), result(loaded.as_mut(), graph)?));
        }
    }
    drop(loaded);
    if routine.uses_allocator
        && let Some(mut loaded) = target.load_as(graph, Placement::Allocator)?
    {
        fill(loaded.as_mut(), graph, inputs)?;
        observed.others.push(("placed by ggml's graph allocator".to_owned(), call(loaded.as_mut(), graph)?));
    }
    observed.others.retain(|(_, bytes)| *bytes != judged);
    Ok((observed, judged))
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

/// Whether all that was written of `partial` is as in `whole`.
pub fn is_part_of(partial: &[u8], whole: &[u8]) -> bool {
    partial.chunks(POISON.len()).zip(whole.chunks(POISON.len())).all(|(part, other)| part == other || part == POISON)
}

/// The time of one run of the graph, from the median of several calls.
pub fn time(target: &mut dyn Target, graph: &Graph, inputs: &Inputs) -> Result<f64> {
    let mut loaded = target.load(graph)?;
    fill(loaded.as_mut(), graph, inputs)?;
    (0..WARM_UP_CALLS).try_for_each(|_| loaded.compute())?;
    let alone = Instant::now();
    loaded.compute()?;
    let runs = loaded.repeat(TIMED_CALL.div_duration_f64(alone.elapsed()) as usize)?;
    if runs > 1 {
        (0..WARM_UP_CALLS).try_for_each(|_| loaded.compute())?;
    }
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < LEAST_TIMED_CALLS || start.elapsed() < TIMING_WINDOW {
        let call = Instant::now();
        loaded.compute()?;
        times.push(call.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64() / runs as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_may_vary_only_under_a_scale_of_zero() {
        let graph = Case::parse("CPY(type_dst=iq4_nl,ne_src=[32,1,1,1])").unwrap().graph();
        let block = |scale: f32, codes: u8| [&half::f16::from_f32(scale).to_le_bytes()[..], &[codes; 16]].concat();
        assert_eq!(variation(&graph, "calls", &block(0.0, 0x00), &block(0.0, 0xff)), None);
        assert!(variation(&graph, "calls", &block(1.0, 0x00), &block(1.0, 0xff)).is_some());
    }
}
