//! A variant that gives the plain variant's bits by the same kernels needs no further calls of that case.
//!
//! A small case on a GPU takes as long as its calls, since each waits for a change of context. The evidence is what
//! CUPTI saw, never what stock ggml would dispatch. A variant that would repeat the plain one's very calls, in the same
//! workers, needs no evidence and makes no call.

use std::sync::Arc;

use anyhow::Result;

use super::call_plan::CallPlan;
use super::trial::Trial;
use crate::cases::Variant;
use crate::runner::arm::{Arm, Output};
use crate::runner::protocol::Checks;
use crate::runner::stop::Outcome;

/// What the arm that went first did with a case.
#[derive(Clone, Copy)]
pub struct PlainRun<'a> {
    pub arm: &'a Arm,
    pub plan: &'a CallPlan<'a>,
    pub outcome: &'a Outcome<Output>,
}

/// The kernels of the judged call, if they are known and no call showed anything amiss.
fn clean_kernels(output: &Output) -> Option<&[String]> {
    let observed = &output.observed;
    let is_clean = (observed.violation.is_none() && observed.variation.is_none())
        && (observed.others.is_empty() && output.retried_failure.is_none());
    observed.symbols.as_ref().map(|trace| &trace.kernels[..]).filter(|kernels| is_clean && !kernels.is_empty())
}

/// Whether the calls of `plain`, which gave `output`, have checked all that `plan` would under `variant`.
fn covers((plain, output): (&CallPlan, &Output), (plan, variant): (&CallPlan, &Variant)) -> bool {
    // The two warm-up calls must agree, as a repeat must.
    let repeats = plain.checks.repeats.max(plain.warm_up.is_some().into());
    let has_replayed = output.observed.symbols.as_ref().is_some_and(|trace| trace.replayed);
    (clean_kernels(output).is_some() && (has_replayed || variant.replay != Some(true)))
        && (plain.priming.is_some() >= plan.priming.is_some() && plain.warm_up.is_some() >= plan.warm_up.is_some())
        && (repeats >= plan.checks.repeats && plain.checks.uses_allocator >= plan.checks.uses_allocator)
        && plain.checks.poisons_gaps == plan.checks.poisons_gaps
}

fn is_alike(plain: &Output, own: &Output) -> bool {
    clean_kernels(own).is_some_and(|kernels| Some(kernels) == clean_kernels(plain)) && own.bytes == plain.bytes
}

/// The first call is judged too, since its fault may not come again.
fn with_first(mut all: Output, first: Output) -> Output {
    if first.bytes != all.bytes {
        all.observed.others.push(("in a first call".to_owned(), Arc::unwrap_or_clone(first.bytes)));
    }
    all
}

impl Arm {
    /// Like [`Self::run`], with one call or none where that is enough.
    pub(super) fn run_after(&self, plain: Option<PlainRun>, trial: &Trial, plan: CallPlan) -> Result<Outcome<Output>> {
        let plain = plain.filter(|plain| plain.arm.device_id == self.device_id && plain.arm.variant.is_plain());
        let Some(plain) = plain else { return self.run(trial, plan) };
        let ended = |output: Output| Output { has_ended_early: true, ..output };
        if Arc::ptr_eq(&self.pool, &plain.arm.pool) && plan.is_same(plain.plan) {
            return Ok(plain.outcome.clone().map(ended));
        }
        let plan = CallPlan { has_run: plain.outcome.is_ok(), ..plan };
        let may_end_early =
            |output: &&Output| self.variant.ends_early && covers((plain.plan, output), (&plan, &self.variant));
        let Some(output) = plain.outcome.as_ref().ok().filter(may_end_early) else { return self.run(trial, plan) };
        let checks = Checks { poisons_gaps: plan.checks.poisons_gaps, ..Checks::default() };
        Ok(match self.call(trial, CallPlan { priming: None, warm_up: None, checks, ..plan })? {
            Ok(first) if is_alike(output, &first) => Ok(ended(Output { bytes: Arc::clone(&output.bytes), ..first })),
            Ok(first) if first.observed.violation.is_none() => self.run(trial, plan)?.map(|all| with_first(all, first)),
            first => first,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backends::cuda::Trace;
    use crate::graph::inputs::Inputs;
    use crate::runner::protocol::{Observed, Priming};

    fn output(bytes: &[u8], kernels: &[&str]) -> Output {
        let symbols = Some(Trace { kernels: kernels.iter().map(ToString::to_string).collect(), ..Trace::default() });
        let observed = Observed { symbols, ..Observed::default() };
        Output::new(bytes.to_vec(), observed)
    }

    #[test]
    fn alike_means_the_same_bits_by_kernels_that_were_seen() {
        let plain = output(&[1], &["norm", "mul"]);
        assert!(is_alike(&plain, &output(&[1], &["norm", "mul"])));
        assert!(!is_alike(&plain, &output(&[2], &["norm", "mul"])));
        assert!(!is_alike(&plain, &output(&[1], &["fused"])));
        assert!(!is_alike(&output(&[1], &[]), &output(&[1], &[])));
    }

    #[test]
    fn the_plain_run_must_have_made_the_calls_and_seen_nothing_amiss() {
        let (inputs, variant) = (Inputs(Vec::new()), Variant::default());
        let primed = CallPlan { priming: Some(Priming::Address), warm_up: Some(&inputs), ..CallPlan::default() };
        let repeated = |repeats| CallPlan { checks: Checks { repeats, ..Checks::default() }, ..CallPlan::default() };
        let clean = output(&[1], &["add"]);
        assert!([primed, repeated(1)].iter().all(|plan| covers((&primed, &clean), (plan, &variant))));
        assert!(!covers((&repeated(1), &clean), (&primed, &variant)));
        assert!(!covers((&primed, &clean), (&repeated(2), &variant)));

        let graphs_on = Variant::find("graphs-on", &Variant::catalogue(None).unwrap()).unwrap();
        assert!(!covers((&primed, &clean), (&primed, &graphs_on)));

        let faults: [fn(&mut Output); 5] = [
            |output| output.observed.violation = Some(String::new()),
            |output| output.observed.variation = Some(String::new()),
            |output| output.observed.others.push(Default::default()),
            |output| output.retried_failure = Some(Default::default()),
            |output| output.observed.symbols = None,
        ];
        for fault in faults {
            let mut spoilt = output(&[1], &["add"]);
            fault(&mut spoilt);
            assert!(!covers((&primed, &spoilt), (&primed, &variant)));
        }
    }
}
