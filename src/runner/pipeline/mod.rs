//! The one path from a case to its rows: ask the arms, make the inputs, run the arms beside the reference, judge.
//!
//! It needs a case's id, graph and inputs. A case may also offer neighbours, for priming and batch variance.

pub mod assess;
mod batch_variance;
mod call_plan;
mod calls;
pub mod earlier_passes;
mod early_end;
pub mod evidence;
pub mod examples;
mod footprint;
mod outcomes;
mod perf;
mod rows;
mod trial;

use anyhow::Result;

use super::Runner;
use super::arm::{Arm, Output};
use super::schedule;
use super::semaphore::Permit;
use super::stop::{Cause, Outcome, Stop};
use crate::cases::{Case, Extent};
use crate::graph::Graph;
use crate::numerics::judge::Verdict;
use crate::results::{Row, Untested};
use assess::Reference;
use call_plan::CallPlan;
use early_end::PlainRun;
use evidence::Observation;
use outcomes::ArmOutcomes;
use trial::Trial;

/// Whether each arm takes the case. A device's first variant answers for its others, which say so themselves when
/// they run if they differ.
fn admissions(arms: &[&Arm], case: &Case, graph: &Graph) -> Result<Vec<Outcome<()>>> {
    let (mut admissions, mut supported_on) = (Vec::new(), None);
    for arm in arms {
        let support = match supported_on == Some(arm.device_id) {
            _ if arm.skips(graph) => Err(arm.skipped()),
            true => Ok(()),
            false => arm.supports(graph)?,
        };
        supported_on = support.is_ok().then_some(arm.device_id);
        admissions.push(support.and_then(|()| arm.may_run(case)));
    }
    Ok(admissions)
}

fn run_arms(arms: &[&Arm], trial: &Trial, plans: &[Outcome<CallPlan>]) -> Result<Vec<Outcome<Output>>> {
    let first_gpu = arms.iter().position(|arm| arm.device.is_gpu);
    let run = |index: usize, first: Option<&Outcome<Output>>| {
        let plain = first_gpu
            .zip(first)
            .and_then(|(at, outcome)| Some(PlainRun { arm: arms[at], plan: plans[at].as_ref().ok()?, outcome }));
        match &plans[index] {
            Ok(plan) => arms[index].run_after(plain, trial, *plan),
            Err(stop) => Ok(Err(stop.clone())),
        }
    };
    // After an abort that was caught, the device was found to work, so no kernel has faulted.
    let has_crashed = |outcome: &Outcome<Output>| {
        outcome.as_ref().is_err_and(|stop| stop.verdict == Verdict::Crash && stop.cause != Some(Cause::CaughtAbort))
    };
    schedule::arms::run_all(arms.len(), first_gpu, run, has_crashed)
}

impl Runner {
    /// One row per arm, with `pass` for support. Nothing is computed.
    pub fn support(&self, case: &Case) -> Result<Vec<Row>> {
        let graph = case.graph();
        let row = |arm: &Arm| {
            let row = match arm.supports(&graph)? {
                Ok(()) => self.blank_row(arm, case),
                Err(stop) => self.stopped_row(arm, case, &stop),
            };
            Ok(self.with_command(row, &arm.variant.name))
        };
        self.reported().map(row).collect()
    }

    /// One row per arm.
    pub fn test(&self, case: &Case) -> Result<Vec<Row>> {
        Ok(self.observe_all(case)?.into_iter().map(|observation| observation.row).collect())
    }

    /// The same, each with its tensors.
    pub fn observe_all(&self, case: &Case) -> Result<Vec<Observation>> {
        self.observe_on(&self.arms.iter().collect::<Vec<_>>(), case, &|graph| {
            Trial::new(case.clone(), graph, self.settings.seed)
        })
    }

    /// The same on one arm alone.
    pub fn observe(&self, arm: usize, case: &Case) -> Result<Observation> {
        Ok(self
            .observe_on(&[self.arm(arm)], case, &|graph| Trial::new(case.clone(), graph, self.settings.seed))?
            .remove(0))
    }

    /// Likewise, on the random numbers that the case `id` gets under the `number`th seed after the run's.
    /// Huge tensors and series keep their own.
    pub fn observe_on_data(&self, arm: usize, case: &Case, id: &str, number: u64) -> Result<Observation> {
        let seed = self.settings.seed.wrapping_add(number);
        let trial = |graph: Graph| {
            let inputs = case.inputs_as(id, &graph, seed);
            Trial::with_inputs(case.clone(), graph, inputs, seed)
        };
        Ok(self.observe_on(&[self.arm(arm)], case, &trial)?.remove(0))
    }

    /// One observation for each of `arms` that is reported.
    fn observe_on(&self, arms: &[&Arm], case: &Case, trial: &dyn Fn(Graph) -> Trial) -> Result<Vec<Observation>> {
        let graph = case.graph();
        let admissions = admissions(arms, case, &graph)?;
        let each_alone = |observe: &dyn Fn(&Arm) -> Result<Outcome<_>>| {
            let observation = |(arm, admission): (&&Arm, &Outcome<()>)| {
                let outcome = admission.clone().map_or_else(|stop| Ok(Err(stop)), |()| observe(arm))?;
                Ok(self.lone_observation(arm, case, outcome))
            };
            arms.iter().zip(&admissions).filter(|(arm, _)| arm.is_reported).map(observation).collect()
        };
        match case.extent() {
            Extent::Grown(growth) => each_alone(&|arm| self.observe_grown(arm, case, &growth)),
            Extent::Stepped(series) => each_alone(&|arm| self.observe_stepped(arm, case, &series)),
            Extent::Plain if admissions.iter().all(Result::is_err) => each_alone(&|_| unreachable!("no arm takes it")),
            Extent::Plain => match self.reserve(self.footprint(&graph)) {
                Ok(_memory) => self.judge(arms, &trial(graph), &admissions),
                Err(stop) => each_alone(&|_| Ok(Err(stop.clone()))),
            },
        }
    }

    fn judge(&self, arms: &[&Arm], trial: &Trial, admissions: &[Outcome<()>]) -> Result<Vec<Observation>> {
        let plan = |index: usize| {
            let has_stand_in = arms.iter().any(|other| other.stands_in_for(arms[index]));
            admissions[index].clone().map(|()| CallPlan::new(arms[index], trial, has_stand_in))
        };
        let plans: Vec<_> = (0..arms.len()).map(plan).collect();
        let oracle = Default::default();
        let mut reference = Reference::new(trial, &oracle);
        // As one job of the pool, the reference wakes no other thread unless it has work for it.
        let outcomes = rayon::in_place_scope(|pool| {
            if !self.earlier_passes.has_case(trial) {
                pool.spawn(|_| {
                    let admitted = arms.iter().zip(admissions).filter(|(_, admission)| admission.is_ok());
                    admitted.for_each(|(arm, _)| reference.assessor().prepare(&arm.arithmetic));
                });
            }
            run_arms(arms, trial, &plans)
        })?;
        let all = ArmOutcomes { arms, outcomes: &outcomes };
        let observation = |index: usize| {
            self.observation((all, index), trial, plans[index].clone().unwrap_or_default(), &mut reference)
        };
        let observations = (0..arms.len()).filter(|&index| arms[index].is_reported).map(observation).collect();
        if !reference.is_computed() && outcomes.iter().any(Result::is_ok) {
            self.earlier_passes.count_spared();
        }
        observations
    }

    pub(super) fn footprint(&self, graph: &Graph) -> usize {
        footprint::of(graph, self.arms.iter().filter(|arm| !arm.skips(graph)).count())
    }

    /// Waits until `bytes` of `--max-memory` are free, if they ever can be.
    pub(super) fn reserve(&self, bytes: usize) -> Outcome<Permit<'_>> {
        self.memory.take(bytes).ok_or_else(|| {
            let [needed, limit] = [bytes, self.memory.capacity()].map(|bytes| bytes >> 20);
            let reason = format!("it needs about {needed} MiB, and --max-memory is {limit} MiB");
            Stop::untested(Untested::OutOfMemory, reason)
        })
    }
}
