//! Runs cases on arms and turns what happens into rows. Backends run in worker processes.

mod across;
mod arm;
mod assess;
mod crew;
mod discover;
mod drift;
mod execute;
mod follow_up;
mod forerun;
mod gate;
mod grad;
mod gradient;
mod huge;
mod lineup;
mod link;
mod log;
mod perf;
mod plugins;
mod process;
mod protocol;
mod queue;
mod routine;
mod rules;
mod sanitizer;
mod schedule;
mod seats;
mod settings;
mod single;
mod stop;
mod turns;
mod watchdog;
mod worker;

use std::sync::OnceLock;

use anyhow::{Result, ensure};

pub use discover::{Survey, inventory};
pub use lineup::Lineup;
pub use schedule::{heaviest_first, in_order};
pub use settings::{Build, Settings};
pub use single::{Evidence, Observation};
pub use watchdog::{end_workers, interrupt, interrupted};
pub use worker::serve_if_worker;

use crate::cases::Case;
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, Oracle};
use crate::numerics::judge::Verdict;
use crate::results::{Plan, Row, Subject, Untested};
use across::Field;
use arm::Arm;
use assess::Assessor;
use crew::Output;
use follow_up::Trial;
use gate::Gate;
use stop::{Outcome, Stop};

/// Cases beyond the cores, since so many wait for a GPU.
const WAITING_FOR_GPU: usize = 16;

pub struct Runner {
    settings: Settings,
    arms: Vec<Arm>,
    /// What was asked for and cannot be tested.
    gaps: Vec<String>,
    memory: Gate,
    /// Series take turns on a GPU, which would otherwise change context at every step.
    series: Gate,
}

impl Runner {
    pub fn start(settings: &Settings) -> Result<Self> {
        let mut runner = Self::start_backward(settings)?;
        for arm in &mut runner.arms {
            arm.findings.retain(|finding| !finding.name.starts_with(grad::FINDING_PREFIX));
        }
        Ok(runner)
    }

    /// A runner for `grad`, which alone knows the faults of the backward pass.
    pub fn start_backward(settings: &Settings) -> Result<Self> {
        let (arms, gaps) = Arm::start_all(settings)?;
        Ok(Self {
            arms,
            gaps,
            settings: settings.clone(),
            memory: Gate::new(settings.max_memory()),
            series: Gate::new(1),
        })
    }

    /// For the commands whose results have no place for a gap.
    pub fn without_gaps(self) -> Result<Self> {
        ensure!(self.gaps.is_empty(), "{}", self.gaps.join("; "));
        Ok(self)
    }

    /// How many cases [`Self::test`] should get at once.
    pub fn jobs(&self) -> usize {
        let is_all_gpu = self.arms.iter().all(|arm| arm.crew.device.is_gpu && !arm.crew.is_sanitized());
        self.settings.jobs_beside(if is_all_gpu { WAITING_FOR_GPU } else { 0 })
    }

    fn reported(&self) -> impl Iterator<Item = &Arm> {
        self.arms.iter().filter(|arm| arm.is_reported)
    }

    pub fn plan(&self, cases: usize) -> Plan {
        let mut subjects: Vec<Subject> = Vec::new();
        for arm in self.reported() {
            if subjects.last().is_none_or(|subject| subject.device.name != arm.crew.device.name) {
                subjects.push(Subject::new(&arm.crew.device, &arm.profile.name));
            }
            let subject = subjects.last_mut().expect("one was just pushed");
            subject.command = self.settings.command(&subject.device.name, "CASE", "VARIANT");
            subject.variants.push(arm.crew.variant.name.clone());
            subject.findings.extend(arm.findings.iter().map(|finding| (finding.name.clone(), finding.summary.clone())));
            subject.provenance.merge(arm.provenance(&self.settings));
        }
        for subject in &mut subjects {
            let arms = self.reported().filter(|arm| arm.crew.device.name == subject.device.name);
            subject.rules_digest = rules::digest(&self.settings, arms);
            subject.inherited = self.settings.setup.inherited_switches();
            subject.provenance.prepare_summary();
        }
        let Settings { seed, threads, strict, .. } = self.settings;
        Plan { subjects, cases, seed, threads, strict, gaps: self.gaps.clone(), ..Plan::default() }
    }

    fn blank_row(&self, arm: &Arm, case: &Case) -> Row {
        let examples = arm.findings.iter().filter(|finding| finding.example == case.id());
        let examples = examples.filter(|finding| arm.exposes(finding, case, self.settings.seed));
        Row {
            example_of: examples.map(|finding| finding.name.clone()).collect(),
            threads: arm.crew.variant.threads,
            ..Row::new(case, &arm.crew.device, &arm.crew.variant.name, &arm.profile.name)
        }
    }

    fn stopped_row(&self, arm: &Arm, case: &Case, stop: &Stop) -> Row {
        let known = arm.suspects(case).find(|finding| match stop.verdict {
            Verdict::Crash => finding.explains_crash(&stop.reason),
            verdict => verdict == Verdict::Timeout && finding.is_hang(),
        });
        let known = known.map(|finding| finding.name.clone());
        Row {
            verdict: stop.verdict,
            reason: stop.reason.clone(),
            untested: stop.untested,
            known,
            ..self.blank_row(arm, case)
        }
    }

    fn with_command(&self, row: Row, variants: &str) -> Row {
        Row { command: self.settings.command(&row.device, &row.case_id(), variants), ..row }
    }

    fn supports(arm: &Arm, case: &Case, graph: &Graph) -> Result<Outcome<()>> {
        match arm.admits(graph) {
            Ok(()) => arm.crew.supports(case),
            stopped => Ok(stopped),
        }
    }

    /// One row per arm, with `pass` for support. Nothing is computed.
    pub fn support(&self, case: &Case) -> Result<Vec<Row>> {
        let graph = case.graph();
        let row = |arm| {
            let row = match Self::supports(arm, case, &graph)? {
                Ok(()) => self.blank_row(arm, case),
                Err(stop) => self.stopped_row(arm, case, &stop),
            };
            Ok(self.with_command(row, &arm.crew.variant.name))
        };
        self.reported().map(row).collect()
    }

    /// Whether each arm takes the case. A device's first variant answers for its others, which say so
    /// themselves when they run if they differ.
    fn admissions(&self, case: &Case, graph: &Graph) -> Result<Vec<Outcome<()>>> {
        let mut admissions: Vec<Outcome<()>> = Vec::new();
        for (index, arm) in self.arms.iter().enumerate() {
            let follows_a_yes = index.checked_sub(1).is_some_and(|before| {
                admissions[before].is_ok() && self.arms[before].crew.device.name == arm.crew.device.name
            });
            admissions.push(match follows_a_yes {
                _ if arm.skips(graph) => Err(arm.skipped()),
                true => Ok(()),
                false => Self::supports(arm, case, graph)?,
            });
        }
        Ok(admissions
            .into_iter()
            .zip(&self.arms)
            .map(|(admission, arm)| admission.and_then(|()| arm.may_run(case)))
            .collect())
    }

    /// An upper estimate of the bytes that a case takes here and in its workers.
    fn footprint(&self, graph: &Graph) -> usize {
        let inputs: usize = graph.inputs().map(|(node, _)| graph.layout(node).end()).sum();
        let results: usize = graph.ops().map(|(node, ..)| graph.layout(node).elements()).sum();
        let per_arm = inputs.saturating_mul(3).saturating_add(results.saturating_mul(48));
        per_arm
            .saturating_mul(self.arms.iter().filter(|arm| !arm.skips(graph)).count())
            .saturating_add(inputs.saturating_mul(4))
            .saturating_add(results.saturating_mul(80))
    }

    fn too_large(&self, footprint: usize) -> Stop {
        let [needed, limit] = [footprint, self.memory.capacity()].map(|bytes| bytes >> 20);
        let reason = format!("it needs about {needed} MiB, and --max-memory is {limit} MiB");
        Stop::untested(Untested::OutOfMemory, reason)
    }

    /// One row per arm.
    pub fn test(&self, case: &Case) -> Result<Vec<Row>> {
        if case.is_extended() {
            return self.test_in_turn(case);
        }
        let graph = case.graph();
        let mut admissions = self.admissions(case, &graph)?;
        let footprint = self.footprint(&graph);
        let share = admissions.iter().any(Result::is_ok).then(|| self.memory.take(footprint)).flatten();
        if share.is_none() {
            let stops = admissions.drain(..).map(|admission| admission.and(Err(self.too_large(footprint))));
            let trial = Trial { case, graph: &graph, inputs: &Inputs(Vec::new()), seed: self.settings.seed };
            return self.rows(trial, &stops.collect::<Vec<_>>(), None);
        }

        let (layout, seed) = (graph.result().layout, self.settings.seed);
        let inputs = Inputs::generate(&graph, case.id(), seed);
        let trial = Trial { case, graph: &graph, inputs: &inputs, seed };
        let (oracle, mut assessor) = (OnceLock::new(), None);
        // As one job of the pool, the reference wakes no other thread unless it has work for it.
        let outcomes = rayon::in_place_scope(|pool| {
            pool.spawn(|_| {
                let oracle = oracle.get_or_init(|| Oracle::evaluate(&graph, &inputs));
                let assessor = assessor.insert(Assessor::new(case, &layout, oracle));
                let admitted = self.arms.iter().zip(&admissions).filter(|(_, admission)| admission.is_ok());
                admitted.for_each(|(arm, _)| assessor.prepare(arm));
            });
            self.run_arms(trial, &admissions)
        })?;
        self.rows(trial, &outcomes, assessor.as_mut())
    }

    fn run_arms(&self, trial: Trial, admissions: &[Outcome<()>]) -> Result<Vec<Outcome<Output>>> {
        let run = |index: usize| match &admissions[index] {
            Ok(()) => self.arms[index].run(trial),
            Err(stop) => Ok(Err(stop.clone())),
        };
        let scout = self.arms.iter().position(|arm| arm.crew.device.is_gpu);
        turns::run_all(
            self.arms.len(),
            scout,
            run,
            |outcome| matches!(outcome, Err(stop) if stop.verdict == Verdict::Crash),
        )
    }

    fn rows<'a>(
        &'a self,
        trial: Trial,
        outcomes: &'a [Outcome<Output>],
        mut assessor: Option<&mut Assessor<'a>>,
    ) -> Result<Vec<Row>> {
        let (field, case) = (Field { arms: &self.arms, outcomes }, trial.case);
        let row = |(arm, own): (&'a Arm, &'a Outcome<Output>)| {
            let outcome = field.outcome(arm, own);
            let mut variants = arm.crew.variant.name.clone();
            let mut row = match outcome {
                Err(stop) => self.stopped_row(arm, case, stop),
                Ok(output) => {
                    let (judgement, known) = assessor.as_mut().expect("an output has a reference").assess(arm, output);
                    let mut row = self.blank_row(arm, case).judged(judgement, known, &output.bytes);
                    row.trace.clone_from(&output.observed.trace);
                    if own.is_ok() {
                        arm.follow_up(trial, output, &mut row)?;
                    }
                    // Stray reads and writes race with the proper ones, so they explain differing bits too.
                    let is_defect = |name: &String| arm.findings.iter().any(|it| it.name == *name && it.is_defect());
                    let is_explained = output.observed.violation.is_some()
                        || (row.verdict == Verdict::Fail && row.known.as_ref().is_none_or(is_defect));
                    if let Some((reason, partner)) = field.disagreement(arm, trial, output).filter(|_| !is_explained) {
                        (row.verdict, row.known, row.witness, row.reason) = (Verdict::Fail, None, None, reason);
                        variants.extend(partner.map(|partner| format!(",{partner}")));
                    }
                    row
                }
            };
            row.effect = field.effect(arm, outcome.as_ref().ok());
            Ok(self.with_command(row, &variants))
        };
        self.arms.iter().zip(outcomes).filter(|(arm, _)| arm.is_reported).map(row).collect()
    }
}
