//! Further runs of a case, which explain a failure or measure batch variance.

use std::time::Duration;

use anyhow::Result;

use super::arm::Arm;
use super::crew::Output;
use super::execute::is_part_of;
use super::protocol::Observed;
use super::routine::{self, Forerunner, Routine};
use super::stop::Outcome;
use crate::cases::{Case, Finding};
use crate::graph::Graph;
use crate::graph::inputs::Inputs;
use crate::numerics::judge::Verdict;
use crate::results::Row;
use crate::tensor::Layout;

/// How long a case is waited for that is known to hang.
const KNOWN_HANG: Duration = Duration::from_secs(1);

/// A case with its graph and its inputs.
#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub case: &'a Case,
    pub graph: &'a Graph,
    pub inputs: &'a Inputs,
    pub seed: u64,
}

/// The bytes of the elements of `whole` that `part` has too.
fn corner(whole: Layout, part: Layout, bytes: &[u8]) -> Vec<u8> {
    Layout { ne: part.ne, ..whole }.gather(bytes)
}

/// The inputs of `part`, a graph that fits within the trial's.
fn corners(trial: Trial, part: &Graph) -> Inputs {
    let mut inputs = Inputs(vec![Vec::new(); part.nodes.len()]);
    for (input, _) in part.inputs() {
        inputs.0[input] = corner(trial.graph.layout(input), part.layout(input), trial.inputs.bytes(input));
    }
    inputs
}

/// The squared difference over the larger sum of squares, of the elements that are finite in both.
fn difference(layout: &Layout, results: [&[u8]; 2]) -> Option<f64> {
    let [one, other] = results.map(|bytes| {
        let mut values = vec![0.0; layout.elements()];
        layout.ty.decode(bytes, &mut values);
        values
    });
    let pairs = one.into_iter().zip(other).filter(|(a, b)| a.is_finite() && b.is_finite());
    let [error, one, other] = pairs
        .map(|(a, b)| [(a - b).powi(2), a * a, b * b])
        .reduce(|sums, terms| std::array::from_fn(|index| sums[index] + terms[index]))?;
    Some(if error == 0.0 { 0.0 } else { error / one.max(other) })
}

impl Arm {
    fn routine(&self, case: &Case, graph: &Graph, seed: u64) -> Routine {
        let mut routine = Routine::new(case, graph, &self.crew.variant, self.crew.device.is_gpu, seed);
        // The other shape must not stall the card. Nor may the case, or finding which of the two crashed would do it again.
        let may_stall = |case: &Case| self.stall(case).is_some();
        if let Some(Forerunner::Shape(other)) = &routine.forerunner
            && self.findings.iter().any(|finding| finding.stalls_gpu)
            && (may_stall(case) || Case::parse(other).is_ok_and(|other| may_stall(&other)))
        {
            routine.forerunner = Some(Forerunner::Address);
        }
        let may_hang = self.suspects(case).any(|finding| finding.is_hang());
        Routine { only_repacked: self.stand_in.is_some(), patience: may_hang.then_some(KNOWN_HANG), ..routine }
    }

    fn call(&self, case: &Case, graph: &Graph, inputs: &Inputs, routine: &Routine) -> Result<Outcome<Output>> {
        let may_abort = !self.crew.is_sanitized() && self.suspects(case).any(|finding| finding.is_crash());
        let _cores = self.take_cores();
        self.crew.run(
            case,
            graph,
            inputs,
            &Routine { may_abort, is_alone: self.stall(case).is_some(), ..routine.clone() },
        )
    }

    /// Whether the case's calls are such that `finding` shows, if the backend has it.
    pub fn exposes(&self, finding: &Finding, case: &Case, seed: u64) -> bool {
        let variant = &self.crew.variant;
        let forerunner = || self.routine(case, &case.graph(), seed).forerunner;
        !finding.needs_other_shape() || (variant.is_plain() && matches!(forerunner(), Some(Forerunner::Shape(_))))
    }

    pub fn run(&self, trial: Trial) -> Result<Outcome<Output>> {
        let routine = self.routine(trial.case, trial.graph, trial.seed);
        let outcome = self.call(trial.case, trial.graph, trial.inputs, &routine)?;
        let Some(Forerunner::Shape(other)) = &routine.forerunner else { return Ok(outcome) };
        let with_one_shape = || {
            let routine = Routine { forerunner: Some(Forerunner::Address), ..routine.clone() };
            self.call(trial.case, trial.graph, trial.inputs, &routine)
        };
        match &outcome {
            Err(stop) if stop.verdict == Verdict::Crash && self.fails_alone(other, trial.seed)? => with_one_shape(),
            Ok(Output { bytes, observed: Observed { violation: Some(violation), .. } }) => {
                let known = self.suspects(trial.case).find(|finding| finding.explains_after_other_shape(violation));
                let Some(known) = known else { return Ok(outcome) };
                Ok(match with_one_shape()? {
                    Ok(mut second) if second.observed.violation.is_none() && is_part_of(bytes, &second.bytes) => {
                        let reason = format!("{violation}, but only after {other} at the same addresses");
                        second.observed.setback = Some((known.name.clone(), reason));
                        Ok(second)
                    }
                    _ => outcome,
                })
            }
            _ => Ok(outcome),
        }
    }

    /// That a forerunner crashes by itself is no fault of the case after it.
    fn fails_alone(&self, forerunner: &str, seed: u64) -> Result<bool> {
        let case = Case::parse(forerunner)?;
        let graph = case.graph();
        let outcome = self.call(&case, &graph, &Inputs::generate(&graph, forerunner, !seed), &Routine::default())?;
        Ok(!outcome.is_ok_and(|output| output.observed.violation.is_none()))
    }

    /// Adds to the row what only another run can tell.
    pub fn follow_up(&self, trial: Trial, output: &Output, row: &mut Row) -> Result<()> {
        if row.fails_run(false) && row.witness.is_some() {
            self.blame_history(trial, output, row)?;
        }
        if routine::is_small(trial.graph, &self.crew.variant) && !self.crew.is_sanitized() {
            row.batch_variance = self.batch_variance(trial, output)?;
        }
        Ok(())
    }

    fn blame_history(&self, trial: Trial, output: &Output, row: &mut Row) -> Result<()> {
        let routine = self.routine(trial.case, trial.graph, trial.seed);
        let Some(history) = routine.history() else { return Ok(()) };
        let alone = Routine { poisons_gaps: routine.poisons_gaps, ..Routine::default() };
        if self.call(trial.case, trial.graph, trial.inputs, &alone)?.is_ok_and(|first| first.bytes != output.bytes) {
            row.reason += &format!("; a first call gives other bits than this one, which came after {history}");
        }
        Ok(())
    }

    /// How the first column alone differs from itself within the batch. A fault of that run is its own case's.
    fn batch_variance(&self, trial: Trial, batched: &Output) -> Result<Option<f64>> {
        let Some(case) = trial.case.first_column(trial.graph).filter(|case| self.may_run(case).is_ok()) else {
            return Ok(None);
        };
        let graph = case.graph();
        let Ok(alone) = self.call(&case, &graph, &corners(trial, &graph), &Routine::default())? else {
            return Ok(None);
        };
        let (whole, part) = (trial.graph.result().layout, graph.result().layout);
        let within = corner(Layout::contiguous(whole.ty, whole.ne)?, part, &batched.bytes);
        Ok(difference(&part, [&alone.bytes, &within]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cases::Selection;
    use crate::graph::Oracle;
    use crate::tensor::Type;

    #[test]
    fn the_reference_has_no_batch_variance() {
        let (mut ops, mut differing) = (std::collections::BTreeSet::new(), Vec::new());
        let fusions = ["MUL_MAT_VEC_FUSION(m=3,with_bias=1)", "MUL_MAT_VEC_FUSION(m=3,n=8,use_id=1,n_mats=4,n_used=2)"];
        for case in Selection::default().cases().unwrap().into_iter().chain(fusions.map(|id| Case::parse(id).unwrap()))
        {
            let graph = case.graph();
            let Some(alone) = case.first_column(&graph).filter(|_| routine::tensor_bytes(&graph) < 1 << 18) else {
                continue;
            };
            let (inputs, part) = (Inputs::generate(&graph, case.id(), 0), alone.graph());
            let part_inputs = corners(Trial { case: &case, graph: &graph, inputs: &inputs, seed: 0 }, &part);
            let (batched, single) = (Oracle::evaluate(&graph, &inputs), Oracle::evaluate(&part, &part_inputs));
            let places = Layout::contiguous("i8".parse().unwrap(), graph.result().layout.ne).unwrap();
            let places = Layout { ne: part.result().layout.ne, ..places };
            let scale = single.values().iter().fold(0.0, |largest: f64, value| largest.max(value.abs()));
            let is_same = |(place, value): (usize, &f64)| {
                let other = batched.values()[place];
                value.to_bits() == other.to_bits() || (value - other).abs() <= 1e-6 * scale
            };
            differing
                .extend((!places.spans().flatten().zip(single.values()).all(is_same)).then(|| case.id().to_owned()));
            ops.insert(case.op());
        }
        let listed = crate::util::data::BATCHES.lines().filter_map(|line| Some(line.split_once(" = ")?.0));
        assert_eq!((ops, differing), (listed.collect(), Vec::new()));
    }

    #[test]
    fn the_difference_is_relative_and_skips_what_is_not_finite() {
        let layout = Layout::contiguous(Type::F32, [2, 1, 1, 1]).unwrap();
        let of = |a: [f32; 2], b: [f32; 2]| difference(&layout, [bytemuck::cast_slice(&a), bytemuck::cast_slice(&b)]);
        assert_eq!(of([0.0, 0.0], [0.0, -0.0]), Some(0.0));
        assert_eq!(of([3.0, f32::NAN], [4.0, 1.0]), Some(1.0 / 16.0));
        assert_eq!(of([f32::INFINITY, 1.0], [1.0, f32::NAN]), None);
    }
}
