//! Which calls a case gets besides the judged one. `docs/judging.md` describes them.

use super::trial::{Trial, choose_priming, has_other_input_shape, has_other_input_type};
use crate::cases::{Case, Finding, Variant};
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, RawGraph};
use crate::runner::arm::{Arm, slices, tensor_bytes};
use crate::runner::protocol::{Calls, Checks, Priming, Request};

/// Up to this size of all its tensors, a case's calls cost little beside its reference.
const SMALL_BYTES: usize = 1 << 20;
/// The result under the allocator travels in a message, whose size is limited.
const ALLOCATED_BYTES: usize = 8 << 20;

/// The default is the judged call alone.
#[derive(Clone, Copy, Default)]
pub struct CallPlan<'a> {
    /// A case that runs first, on NaN: its id and its graph.
    pub after: Option<&'a (String, RawGraph)>,
    pub priming: Option<Priming<&'a Trial>>,
    pub warm_up: Option<&'a Inputs>,
    pub other_threads: &'a [u16],
    pub checks: Checks,
    pub needs_new_worker: bool,
    /// The case has just run under another variant of the device, and did not crash.
    pub has_run: bool,
}

/// Whether the case gets every check under `variant`.
pub fn is_small(graph: &Graph, variant: &Variant) -> bool {
    tensor_bytes(graph) <= if variant.any_size { usize::MAX } else { SMALL_BYTES }
}

fn is_primed(graph: &Graph, variant: &Variant) -> bool {
    is_small(graph, variant) && !variant.brief
}

impl<'a> CallPlan<'a> {
    /// `has_stand_in` says that another arm runs the case, which differs from this one only in repacking.
    pub fn new(arm: &'a Arm, trial: &'a Trial, has_stand_in: bool) -> Self {
        let (variant, graph) = (&arm.variant, &*trial.graph);
        let (is_small, is_primed) = (is_small(graph, variant), is_primed(graph, variant));
        let has_warm_up = is_primed || variant.replay.is_some();
        // On a GPU a call is short beside the reference, and races need many blocks.
        let is_repeated = !has_warm_up && (is_small || arm.device.is_gpu);
        let fits_a_message = tensor_bytes(graph) <= ALLOCATED_BYTES;
        let other_threads = if graph.result().layout.end() <= SMALL_BYTES { &variant.other_threads[..] } else { &[] };
        let priming = is_primed.then(|| match trial.priming() {
            Priming::Other(other) if !arm.may_prime(&trial.case, &other.case) => Priming::Address,
            priming => priming,
        });
        let checks = Checks {
            poisons_gaps: is_small,
            repeats: variant.repeats.unwrap_or(is_repeated.into()),
            poisons_scratch: is_small && fits_a_message,
            uses_allocator: fits_a_message
                && if graph.ops().count() > 1 { !variant.brief } else { variant.among_others && is_small },
            only_repacked: has_stand_in,
        };
        Self {
            after: arm.after.as_ref(),
            priming,
            warm_up: has_warm_up.then(|| trial.warm_up_inputs()),
            other_threads,
            checks,
            ..Self::default()
        }
    }

    /// Whether two plans for one trial make the same calls.
    pub fn is_same(&self, other: &Self) -> bool {
        let calls = |plan: &Self| {
            let earlier = (plan.after.map(|(id, _)| id), plan.priming.map(|it| std::mem::discriminant(&it)));
            (earlier, plan.warm_up.is_some(), plan.other_threads, plan.checks)
        };
        calls(self) == calls(other)
    }

    /// The priming graph, if it is that of another case.
    pub fn other_case(&self) -> Option<&'a Trial> {
        if let Some(Priming::Other(other)) = self.priming { Some(other) } else { None }
    }

    /// The request for these calls of `trial`, and the tensors that follow it.
    pub fn request(&self, trial: &'a Trial) -> (Request, Vec<&'a [u8]>) {
        let calls = Calls {
            after: self.after.map(|(_, graph)| graph.clone()),
            priming: self.priming.map(|priming| priming.map(|other| other.graph.to_raw())),
            has_warm_up: self.warm_up.is_some(),
            other_threads: self.other_threads.to_vec(),
            checks: self.checks,
        };
        let sets = [Some(&*trial.inputs), self.warm_up, self.other_case().map(|other| &*other.inputs)];
        (Request::Run(trial.graph.to_raw(), calls), sets.into_iter().flatten().flat_map(slices).collect())
    }

    /// What runs before the judged call, if anything does.
    pub fn earlier_calls(&self) -> Option<String> {
        let priming = self.priming.map(|priming| match priming {
            Priming::Strides => "the graph with its views packed".to_owned(),
            Priming::Other(other) => format!("{} at the same addresses", other.case.id()),
            Priming::Offset => "the graph with other view offsets".to_owned(),
            Priming::Address => "the graph with its inputs elsewhere".to_owned(),
        });
        let after = self.after.map(|(id, _)| format!("{id} on NaN"));
        let warm_up = self.warm_up.map(|_| "two calls on other data".to_owned());
        [after, priming, warm_up].into_iter().flatten().reduce(|all, next| format!("{all}, then {next}"))
    }
}

impl Arm {
    /// `other` must not be known to crash or to stray in memory. `case` must not stall the card, since finding out which
    /// of the two crashed takes more runs.
    fn may_prime(&self, case: &Case, other: &Case) -> bool {
        self.stall(case).is_none() && !self.has_hiding_fault(other, &other.graph())
    }

    /// Whether the case's calls are such that `finding` shows, if the backend has it.
    pub(super) fn exposes(&self, finding: &Finding, case: &Case, seed: u64) -> bool {
        if !finding.needs_other_shape() && !finding.needs_other_type() {
            return true;
        }
        let graph = case.graph();
        let Priming::Other(other) = choose_priming(case, &graph, seed) else { return false };
        let earlier = other.graph();
        let differs = if finding.needs_other_type() { has_other_input_type } else { has_other_input_shape };
        (self.variant.is_plain() && is_primed(&graph, &self.variant) && self.may_prime(case, &other))
            && differs(&earlier, &graph)
    }
}
