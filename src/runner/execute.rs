//! One case on one target, inside a worker, with the checks on memory that need no reference.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::protocol::Observed;
use crate::graph::{Graph, Kind, Layout, Node, NodeId};
use crate::inputs::Inputs;
use crate::targets::cuda::Tracer;
use crate::targets::{Loaded, Target};

/// Repeated, this is a signalling NaN in f32 and bf16, and a NaN in f16 that no conversion makes.
const POISON: [u8; 2] = [0xa5, 0xff];

/// The first call runs directly, and the second captures. Only the third can be a replay.
const WARM_UP_CALLS: usize = 2;

const TIMING_WINDOW: Duration = Duration::from_millis(100);
const LEAST_TIMED_CALLS: usize = 3;
/// A timed call repeats the graph until it takes about this long, so that starting and waiting hardly count.
const TIMED_CALL: Duration = Duration::from_millis(10);

fn fill(loaded: &mut dyn Loaded, graph: &Graph, inputs: &Inputs) -> Result<()> {
    graph.owners().try_for_each(|(id, node)| match node.kind {
        Kind::Input(_) => loaded.write(id, inputs.bytes(id)),
        _ => loaded.write(id, &POISON.repeat(node.layout.end().div_ceil(2))[..node.layout.end()]),
    })
}

/// Returns the result's bytes in logical order.
pub fn run(
    target: &mut dyn Target,
    graph: &Graph,
    inputs: &Inputs,
    decoys: Option<Inputs>,
    mut tracer: Option<&mut Tracer>,
) -> Result<(Observed, Vec<u8>)> {
    let mut loaded = target.load(graph)?;
    if let Some(decoys) = decoys {
        fill(loaded.as_mut(), graph, &decoys)?;
        (0..WARM_UP_CALLS).try_for_each(|_| loaded.compute())?;
    }
    fill(loaded.as_mut(), graph, inputs)?;
    tracer.as_deref_mut().map(Tracer::take);
    loaded.compute()?;
    let trace = tracer.map(Tracer::take);

    let Node { layout, storage, .. } = graph.result();
    let result = layout.gather(&loaded.read(*storage)?);
    let mut violations =
        Vec::from_iter(loaded.damaged_guard()?.map(|place| format!("it wrote out of bounds: {place}")));
    for (input, _) in graph.inputs() {
        violations.extend(changed_input(graph, input, inputs.bytes(input), loaded.read(input)?));
    }
    violations.extend(unwritten(layout, &result));
    let violation = (!violations.is_empty()).then(|| violations.join("; "));
    Ok((Observed { violation, can_capture: loaded.can_capture(), trace }, result))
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
    let is_poison = |element: &&[u8]| element.as_chunks().0.iter().all(|half| *half == POISON);
    let count = result.chunks(layout.ty.block_bytes()).filter(is_poison).count();
    (count > 0).then(|| format!("it left {count} elements of the result unwritten"))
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
