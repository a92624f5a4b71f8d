//! What can be said of one arm alone.

use std::collections::BTreeMap;

use serde::Serialize;

use super::quality::Quality;
use crate::commands::compare_models::answer::{Generation, Odds, Pace, Step};
use crate::commands::compare_models::checks::{Check, Outcome};
use crate::commands::compare_models::plan::Arm;
use crate::commands::compare_models::record::Record;
use crate::commands::compare_models::scoring::Phase;
use crate::commands::compare_models::server::{Loaded, Loss};

#[derive(Serialize)]
pub struct Standing<'a> {
    pub name: &'a str,
    pub loaded: Option<&'a Loaded>,
    pub loss: Option<&'a Loss>,
    /// Whether it gave all that the plan asks of it.
    pub is_complete: bool,
    pub tokens: usize,
    /// Generated tokens and scored positions.
    pub nan: usize,
    pub without_probabilities: usize,
    /// These lack probabilities too, but by llama-server's design.
    pub inside_characters: usize,
    pub tasks: usize,
    pub failed_tasks: Vec<&'a str>,
    pub prefill_tokens_a_second: Option<f64>,
    pub decode_tokens_a_second: Option<f64>,
    pub checks: &'a BTreeMap<Check, Outcome>,
    pub quality: Vec<Quality>,
    /// Why a phase that the plan scores has no quality.
    pub unscored: Vec<String>,
}

impl<'a> Standing<'a> {
    pub fn of(record: &'a Record, arm: &'a Arm) -> Self {
        let (plan, run) = (record.plan(), record.run(arm));
        let steps = |holds: fn(&Step) -> bool| {
            run.answers.values().flat_map(|answer| &answer.steps).filter(|step| holds(step)).count()
        };
        let speed = |pace: fn(&Generation) -> Pace| {
            let paces = || run.answers.values().map(pace).filter(|pace| pace.tokens > 0);
            let seconds: f64 = paces().map(|pace| pace.seconds).sum();
            (seconds > 0.0).then(|| paces().map(|pace| pace.tokens).sum::<usize>() as f64 / seconds)
        };
        let tasks = plan.prompts.iter().filter(|prompt| prompt.expect.is_some());
        let tasks: Vec<_> = tasks.filter_map(|prompt| Some((prompt, run.answers.get(&prompt.name)?))).collect();
        let failed = tasks.iter().filter(|(prompt, answer)| !prompt.is_answered_by(&answer.text));

        let can_be_forced = |arm| record.run(arm).loaded.as_ref().is_none_or(Loaded::can_be_forced);
        let batches = if can_be_forced(arm) { plan.scoring.batches } else { 0 };
        let (mut quality, mut unscored) = (Vec::new(), Vec::new());
        for (phase, positions) in [(Phase::Prefill, plan.scoring.prefill), (Phase::Decode, plan.scoring.decode)] {
            if batches > 0 && positions > 0 && can_be_forced(plan.baseline()) {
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
            loss: run.loss.as_ref(),
            is_complete: run.answers.len() == plan.prompts.len() && run.batches.len() == batches && is_checked,
            tokens: steps(|_| true),
            nan: steps(Step::has_nan)
                + run.batches.values().flat_map(|batch| batch.all()).filter(|at| at.has_nan()).count(),
            without_probabilities: steps(|step| matches!(step.odds, Odds::Missing)),
            inside_characters: steps(|step| matches!(step.odds, Odds::InsideCharacter)),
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
            Outcome::Failed(reason) => Some((*check, reason.as_str())),
            _ => None,
        })
    }
}
