//! The calls of one graph, with the checks on memory and on repeats that need no reference.

use anyhow::{Context, Result};

use super::memory::{fill, poison_gaps, refill, result, violation};
use super::priming;
use crate::backends::cuda::Tracer;
use crate::backends::{Loaded, Placement, Target};
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, RawGraph};
use crate::ops::read_graph;
use crate::runner::protocol::{Calls, Observed};
use crate::util::text::counted;

/// The first call runs directly, and the second captures. Only the third can be a replay.
pub const WARM_UP_CALLS: usize = 2;

fn call(loaded: &mut dyn Loaded, graph: &Graph) -> Result<Vec<u8>> {
    loaded.compute()?;
    result(loaded, graph)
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

/// Runs twice, and says if the results differ.
fn warm_up(loaded: &mut dyn Loaded, graph: &Graph, inputs: &Inputs) -> Result<Option<String>> {
    let mut once = || fill(loaded, graph, inputs).and_then(|()| call(loaded, graph));
    Ok(variation(graph, "its first and second call, on the same data,", &once()?, &once()?))
}

/// Returns the result of the judged call, in logical order. `raw` is `graph`.
pub fn run(
    target: &mut dyn Target,
    (raw, graph): (&RawGraph, &Graph),
    Calls { after, priming, has_warm_up, other_threads, checks }: &Calls,
    tensors: Vec<Vec<u8>>,
    mut tracer: Option<&mut Tracer>,
) -> Result<(Observed, Vec<u8>)> {
    let mut tensors = tensors.into_iter();
    let mut next_set = || Inputs(tensors.by_ref().take(graph.nodes.len()).collect());
    let (inputs, warm_up_inputs) = (&mut next_set(), has_warm_up.then(&mut next_set));
    let repacked = target.repacked(graph);
    let mut observed = Observed { is_repacked: !repacked.is_empty(), ..Observed::default() };
    if checks.poisons_gaps {
        poison_gaps(graph, inputs);
    }
    if let Some(other) = after {
        priming::poison_scratch(target, &read_graph(other)?)?;
    }
    if let Some(priming) = priming {
        let warm_up_inputs = warm_up_inputs.as_ref().context("the warm-up inputs are missing")?;
        priming::run(target, (raw, graph), priming, warm_up_inputs, next_set())?;
    }

    let mut loaded = target.load(graph)?;
    if let Some(other_inputs) = warm_up_inputs {
        observed.variation = warm_up(loaded.as_mut(), graph, &other_inputs)?;
    }
    fill(loaded.as_mut(), graph, inputs)?;
    tracer.as_deref_mut().map(Tracer::take);
    loaded.compute()?;
    match tracer {
        Some(tracer) if tracer.has_full_detail() => observed.trace = Some(tracer.take()),
        tracer => observed.symbols = tracer.map(Tracer::take),
    }
    let judged = result(loaded.as_mut(), graph)?;
    (observed.violation, observed.is_harmless) = violation(loaded.as_mut(), graph, inputs, &repacked, &judged)?;
    observed.can_capture = loaded.can_capture();
    if observed.violation.is_some() {
        return Ok((observed, judged));
    }

    for _ in 0..checks.repeats {
        refill(loaded.as_mut(), graph, inputs)?;
        let again = call(loaded.as_mut(), graph)?;
        observed.variation = observed.variation.or_else(|| variation(graph, "two calls on its data", &judged, &again));
    }
    let other_threads = other_threads.iter().filter(|_| observed.is_repacked).map(|&threads| Some(threads));
    for threads in checks.poisons_scratch.then_some(None).into_iter().chain(other_threads) {
        refill(loaded.as_mut(), graph, inputs)?;
        let Some(overrun) = loaded.compute_in_dirty_scratch(threads)? else { continue };
        let conditions = threads
            .map_or("with NaN in its work buffer".into(), |count| format!("on {}", counted(count.into(), "thread")));
        let overrun = (overrun > 0).then(|| format!("it wrote out of bounds: {overrun} bytes after its work buffer"));
        observed.violation = observed.violation.or(overrun);
        observed.others.push((conditions, result(loaded.as_mut(), graph)?));
    }
    drop(loaded);
    if checks.uses_allocator
        && let Some(mut loaded) = target.load_as(graph, Placement::Allocator)?
    {
        fill(loaded.as_mut(), graph, inputs)?;
        observed.others.push(("placed by ggml's graph allocator".to_owned(), call(loaded.as_mut(), graph)?));
    }
    observed.others.retain(|(_, bytes)| *bytes != judged);
    Ok((observed, judged))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cases::Case;

    #[test]
    fn codes_may_vary_only_under_a_scale_of_zero() {
        let graph = Case::parse("CPY(type_dst=iq4_nl,ne_src=[32,1,1,1])").unwrap().graph();
        let block = |scale: f32, codes: u8| [&half::f16::from_f32(scale).to_le_bytes()[..], &[codes; 16]].concat();
        assert_eq!(variation(&graph, "calls", &block(0.0, 0x00), &block(0.0, 0xff)), None);
        assert!(variation(&graph, "calls", &block(1.0, 0x00), &block(1.0, 0xff)).is_some());
    }
}
