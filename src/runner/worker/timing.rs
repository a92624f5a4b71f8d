//! Times a graph.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::calls::WARM_UP_CALLS;
use super::memory::fill;
use crate::backends::Target;
use crate::graph::Graph;
use crate::graph::inputs::Inputs;

const TIMING_WINDOW: Duration = Duration::from_millis(100);
const LEAST_TIMED_CALLS: usize = 3;
/// A timed call repeats the graph until it takes about this long, so that starting and waiting hardly count.
const TIMED_CALL: Duration = Duration::from_millis(10);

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
