//! KLD and perplexity of an arm, from the batches that it scored.

use serde::Serialize;
use statrs::statistics::Statistics;

use super::statistics::{Estimate, divergence};
use crate::commands::compare_models::answer::nats;
use crate::commands::compare_models::plan::ServerArm;
use crate::commands::compare_models::record::Record;
use crate::commands::compare_models::scoring::{Phase, Position};

#[derive(Serialize)]
pub struct Quality {
    pub phase: Phase,
    pub positions: usize,
    /// Against the reference, or against the baseline where there is none.
    pub kld: Estimate,
    /// The log of the perplexity.
    pub surprisal: Estimate,
    /// Each less the baseline's, paired batch by batch.
    pub kld_change: Estimate,
    pub surprisal_change: Estimate,
}

/// The positions of each batch, or why they cannot be had.
fn batches<'a>(record: &'a Record, arm: &ServerArm, phase: Phase) -> Result<Vec<&'a [Position]>, String> {
    let (name, run) = (arm.name(), record.run(arm));
    let tokens = |arm| record.run(arm).batches.values().map(|batch| &batch.tokens);
    let batches: Vec<_> = run.batches.values().map(|batch| batch.positions(phase)).collect();
    let positions = || batches.iter().copied().flatten();
    if batches.len() < record.plan().scoring.batches {
        Err(format!("{name} did not score the whole text"))
    } else if tokens(arm).zip(tokens(record.plan().baseline())).any(|(ours, theirs)| ours != theirs) {
        Err(format!("{name} splits the text into other tokens than the baseline"))
    } else if positions().any(Position::has_nan) {
        Err(format!("{name} gave NaN for the text"))
    } else if positions().any(|position| !position.is_in_phase) {
        Err(format!("{name} evaluated other tokens than {0} means; set `scoring.{0} = 0`", phase.name()))
    } else {
        Ok(batches)
    }
}

fn probabilities(position: &Position) -> Vec<(u32, f64)> {
    position.ids.iter().zip(&position.logprobs).filter_map(|(id, logprob)| Some((*id, nats(*logprob)?.exp()))).collect()
}

/// The arm that KLD is measured against.
pub fn kld_reference(record: &Record) -> &ServerArm {
    let is_ollama =
        |arm: &&ServerArm| record.run(arm).loaded.as_ref().is_some_and(|loaded| !loaded.supports_teacher_forcing());
    record.plan().reference_arm.as_ref().filter(|arm| !is_ollama(arm)).unwrap_or(record.plan().baseline())
}

impl Quality {
    pub fn of(record: &Record, arm: &ServerArm, phase: Phase) -> Result<Self, String> {
        let (own, baseline) = (batches(record, arm, phase)?, batches(record, record.plan().baseline(), phase)?);
        let reference = batches(record, kld_reference(record), phase)?;
        let klds = |batches: &[&[Position]]| -> Vec<f64> {
            let kld = |(p, q)| divergence(&probabilities(p), &probabilities(q));
            reference.iter().zip(batches).map(|(p, q)| p.iter().zip(*q).map(kld).mean()).collect()
        };
        let surprisals = |batches: &[&[Position]]| -> Vec<f64> {
            batches.iter().map(|batch| -batch.iter().filter_map(|position| nats(position.logprob)).mean()).collect()
        };
        let estimate = |means: &[f64]| Estimate::of_batch_means(means).ok_or("there are too few batches".to_owned());
        let change =
            |ours: &[f64], theirs: Vec<f64>| estimate(&Vec::from_iter(ours.iter().zip(theirs).map(|(a, b)| a - b)));
        let (kld, surprisal) = (klds(&own), surprisals(&own));
        Ok(Self {
            phase,
            positions: own.iter().map(|batch| batch.len()).sum(),
            kld: estimate(&kld)?,
            surprisal: estimate(&surprisal)?,
            kld_change: change(&kld, klds(&baseline))?,
            surprisal_change: change(&surprisal, surprisals(&baseline))?,
        })
    }
}
