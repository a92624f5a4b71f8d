//! The figures of one arm.

use std::collections::BTreeMap;

use serde::Serialize;

use super::fallback;
use super::quality::Quality;
use crate::commands::compare_models::answer::{Generation, Probabilities, Step, Timing};
use crate::commands::compare_models::checks::{Check, CheckOutcome};
use crate::commands::compare_models::plan::ServerArm;
use crate::commands::compare_models::record::Record;
use crate::commands::compare_models::scoring::Phase;
use crate::commands::compare_models::server::{Failure, ServerInfo};

#[derive(Serialize)]
pub struct ArmSummary<'a> {
    pub name: &'a str,
    pub loaded: Option<&'a ServerInfo>,
    #[serde(rename = "loss")]
    pub failure: Option<&'a Failure>,
    #[serde(skip)]
    pub fallback: Option<String>,
    /// Whether it gave all that the plan asks of it.
    pub is_complete: bool,
    pub tokens: usize,
    /// Generated tokens and scored positions.
    pub nan: usize,
    pub without_probabilities: usize,
    /// These lack probabilities too, but by llama-server's design.
    pub inside_characters: usize,
    /// The tokens that were drafted, and those of them that were accepted.
    pub drafts: Option<[usize; 2]>,
    #[serde(skip)]
    pub should_draft: bool,
    pub tasks: usize,
    pub failed_tasks: Vec<&'a str>,
    pub prefill_tokens_a_second: Option<f64>,
    pub decode_tokens_a_second: Option<f64>,
    pub checks: &'a BTreeMap<Check, CheckOutcome>,
    pub quality: Vec<Quality>,
    /// Why a phase that the plan scores has no quality.
    pub unscored: Vec<String>,
}

impl<'a> ArmSummary<'a> {
    pub fn of(record: &'a Record, arm: &'a ServerArm) -> Self {
        let (plan, run) = (record.plan(), record.run(arm));
        let steps = |holds: fn(&Step) -> bool| {
            run.answers.values().flat_map(|answer| &answer.steps).filter(|step| holds(step)).count()
        };
        let speed = |timing: fn(&Generation) -> Timing| {
            let timings = || run.answers.values().map(timing).filter(|timing| timing.tokens > 0);
            let seconds: f64 = timings().map(|timing| timing.seconds).sum();
            (seconds > 0.0).then(|| timings().map(|timing| timing.tokens).sum::<usize>() as f64 / seconds)
        };
        let tasks = plan.prompts.iter().filter(|prompt| prompt.expect.is_some());
        let tasks: Vec<_> = tasks.filter_map(|prompt| Some((prompt, run.answers.get(&prompt.name)?))).collect();
        let failed = tasks.iter().filter(|(prompt, answer)| !prompt.is_answered_by(&answer.text));

        let supports_teacher_forcing =
            |arm| record.run(arm).loaded.as_ref().is_none_or(ServerInfo::supports_teacher_forcing);
        let batches = if supports_teacher_forcing(arm) { plan.scoring.batches } else { 0 };
        let (mut quality, mut unscored) = (Vec::new(), Vec::new());
        for (phase, positions) in [(Phase::Prefill, plan.scoring.prefill), (Phase::Decode, plan.scoring.decode)] {
            if batches > 0 && positions > 0 && supports_teacher_forcing(plan.baseline()) {
                match Quality::of(record, arm, phase) {
                    Ok(measured) => quality.push(measured),
                    Err(reason) => unscored.push(reason),
                }
            }
        }
        unscored.dedup();
        let is_control = arm.name() == plan.control().name();
        let is_checked = is_control || plan.checks.iter().all(|check| run.checks.contains_key(check));
        Self {
            name: arm.name(),
            loaded: run.loaded.as_ref(),
            failure: run.failure.as_ref(),
            fallback: fallback::of(record, arm),
            is_complete: run.answers.len() == plan.prompts.len() && run.batches.len() == batches && is_checked,
            tokens: steps(|_| true),
            nan: steps(Step::has_nan)
                + run.batches.values().flat_map(|batch| batch.all()).filter(|at| at.has_nan()).count(),
            without_probabilities: steps(|step| matches!(step.probabilities, Probabilities::Missing)),
            inside_characters: steps(|step| matches!(step.probabilities, Probabilities::InsideCharacter)),
            drafts: run.answers.values().filter_map(|answer| answer.drafts).reduce(|a, b| [a[0] + b[0], a[1] + b[1]]),
            should_draft: arm.asks_for_drafts() && !record.inputs.dry_run,
            tasks: tasks.len(),
            failed_tasks: failed.map(|(prompt, _)| prompt.name.as_str()).collect(),
            prefill_tokens_a_second: speed(|answer| answer.prefill),
            decode_tokens_a_second: speed(|answer| answer.decode),
            checks: &run.checks,
            quality,
            unscored,
        }
    }

    pub fn failed_checks(&self) -> impl Iterator<Item = (Check, &str)> {
        self.checks.iter().filter_map(|(check, outcome)| match outcome {
            CheckOutcome::Failed(reason) => Some((*check, reason.as_str())),
            _ => None,
        })
    }
}
