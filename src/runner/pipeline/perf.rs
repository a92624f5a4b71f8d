//! `perf`: times a case on the arms on which it has passed.

use anyhow::Result;

use crate::cases::Case;
use crate::results::{Row, Timing};
use crate::runner::Runner;

/// Without a second arm, the time is the median of this many.
const ROUNDS_ALONE: usize = 3;

impl Runner {
    /// Tests the case, then times the arms in turn, `rounds` times over. Each row comes with its time in every round.
    ///
    /// An arm without an output, or with one that fails the run, has no times.
    pub(in crate::runner) fn time(&self, case: &Case, rounds: usize) -> Result<Vec<(Row, Vec<f64>)>> {
        let mut timed: Vec<_> = self.test(case)?.into_iter().map(|row| (row, Vec::new())).collect();
        let (graph, arms, mut inputs) = (case.graph(), self.reported().collect::<Vec<_>>(), None);
        for index in (0..rounds).flat_map(|_| 0..arms.len()) {
            let (arm, (row, times)) = (arms[index], &mut timed[index]);
            if row.output_hash.is_none() || case.is_extended() || row.fails_run(self.settings.strict) {
                continue;
            }
            let inputs = inputs.get_or_insert_with(|| case.inputs(&graph, self.settings.seed));
            match arm.time(&graph, inputs)? {
                Ok(seconds) => times.push(seconds),
                Err(stop) => {
                    *row = self.with_command(self.stopped_row(arm, case, &stop), &arm.variant.name);
                    times.clear();
                }
            }
        }
        for ((row, times), arm) in timed.iter_mut().zip(arms).filter(|((_, times), _)| !times.is_empty()) {
            let mut sorted = times.clone();
            sorted.sort_by(f64::total_cmp);
            let (seconds, peak_bandwidth) = (sorted[sorted.len() / 2], arm.device.peak_bandwidth);
            row.timing = Some(Timing { seconds, bytes: graph.traffic(), flops: graph.flops(), peak_bandwidth });
        }
        Ok(timed)
    }

    /// One row per arm.
    pub fn perf(&self, case: &Case) -> Result<Vec<Row>> {
        Ok(self.time(case, ROUNDS_ALONE)?.into_iter().map(|(row, _)| row).collect())
    }
}
