//! `--model`: what the devices are asked before the run.

use anyhow::Result;

use crate::case::Case;
use crate::report::ModelSummary;
use crate::runner::Runner;

/// Asks whether the devices would take each of the model's products with F32 required, which not every suite runs.
pub fn survey(runner: &Runner, cases: &[Case]) -> Result<ModelSummary> {
    let mut summary = ModelSummary::new(cases);
    let plain = cases.iter().filter(|case| case.place().is_some_and(|place| place.condition.is_empty()));
    for case in plain.filter_map(Case::requiring_f32) {
        if let Some(place) = case.place() {
            summary.add_support(&place, &runner.support(&case)?);
        }
    }
    Ok(summary)
}
