//! Runs a case on one arm, and again where that tells whose fault a failure is.

use std::time::Duration;

use anyhow::Result;

use super::call_plan::CallPlan;
use super::trial::{Trial, has_other_input_shape, has_other_input_type};
use crate::cases::Finding;
use crate::numerics::judge::Verdict;
use crate::runner::arm::{Arm, Output};
use crate::runner::pool::{KnownCrashes, Task};
use crate::runner::protocol::{Checks, POISON, Priming};
use crate::runner::stop::Outcome;

/// How long a case is waited for that is known to hang.
const KNOWN_HANG: Duration = Duration::from_secs(1);

/// Whether all that was written of `partial` is as in `whole`.
fn is_part_of(partial: &[u8], whole: &[u8]) -> bool {
    partial.chunks(POISON.len()).zip(whole.chunks(POISON.len())).all(|(part, other)| part == other || part == POISON)
}

impl Arm {
    fn selecting(&self, trial: &Trial) -> impl Iterator<Item = &Finding> {
        self.suspects(&trial.case, &trial.graph).into_iter().map(|suspect| suspect.finding)
    }

    pub(super) fn call(&self, trial: &Trial, plan: CallPlan) -> Result<Outcome<Output>> {
        let ((request, tensors), layout) = (plan.request(trial), trial.graph.result().layout);
        let suspects: Vec<_> = self.selecting(trial).collect();
        let crashes: Vec<_> = suspects.iter().copied().filter(|finding| finding.is_crash()).collect();
        let task = Task {
            tensors: &tensors,
            result_bytes: layout.ty.bytes_for(layout.elements()),
            timeout: suspects.iter().any(|finding| finding.is_hang()).then_some(KNOWN_HANG),
            crashes: KnownCrashes { findings: &crashes, has_run: plan.has_run },
            needs_new_worker: plan.needs_new_worker,
            ..Task::new(&request)
        };
        let _cores = self.take_cores();
        self.compute(&trial.case, task)
    }

    pub(super) fn run(&self, trial: &Trial, plan: CallPlan) -> Result<Outcome<Output>> {
        let Some(other) = plan.other_case() else { return self.call(trial, plan) };
        let without_other = || self.call(trial, CallPlan { priming: Some(Priming::Address), ..plan });
        let first = match self.call(trial, plan)? {
            Ok(first) => first,
            Err(stop) if stop.verdict == Verdict::Crash && self.fails_alone(other)? => return without_other(),
            Err(stop) => return Ok(Err(stop)),
        };
        let violation = first.observed.violation.as_deref();
        let may_explain = |finding: &&Finding| match violation {
            Some(violation) => finding.explains_after_other_shape(violation),
            None if has_other_input_type(&other.graph, &trial.graph) => finding.needs_other_type(),
            None => finding.explains_after_other_shape("") && has_other_input_shape(&other.graph, &trial.graph),
        };
        let Some(known) = self.selecting(trial).find(may_explain) else { return Ok(Ok(first)) };
        let is_explained = |second: &Output| {
            second.observed.violation.is_none()
                && if violation.is_some() {
                    is_part_of(&first.bytes, &second.bytes)
                } else {
                    first.bytes != second.bytes
                }
        };
        Ok(Ok(match without_other()? {
            Ok(second) if is_explained(&second) => {
                let symptom = violation.unwrap_or("it gave another result");
                let reason = format!("{symptom}, but only after {} at the same addresses", other.case.id());
                Output { retried_failure: Some((known.name.clone(), reason + &known.fix())), ..second }
            }
            _ => first,
        }))
    }

    /// That a priming graph crashes by itself is no fault of the case after it.
    fn fails_alone(&self, priming: &Trial) -> Result<bool> {
        Ok(!self.call(priming, CallPlan::default())?.is_ok_and(|output| output.observed.violation.is_none()))
    }

    /// Runs the case again without the earlier calls of `plan`, and says so if that changes the result.
    pub(super) fn effect_of_earlier_calls(
        &self,
        trial: &Trial,
        plan: CallPlan,
        output: &Output,
    ) -> Result<Option<String>> {
        let Some(earlier) = plan.earlier_calls() else { return Ok(None) };
        let checks = Checks { poisons_gaps: plan.checks.poisons_gaps, ..Checks::default() };
        let first = self.call(trial, CallPlan { checks, ..CallPlan::default() })?;
        let differs = first.is_ok_and(|first| first.bytes != output.bytes);
        Ok(differs.then(|| format!("a first call gives other bits than this one, which came after {earlier}")))
    }
}
