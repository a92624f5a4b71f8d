//! Outputs that passed in the baseline. The same bits need no new reference.
//!
//! A row's `pass_hash` covers all that its pass rests on, and the figures that are copied from it. So a baseline from
//! another release, seed or profile, or one that was edited, only costs the reference again.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::trial::Trial;
use crate::numerics::judge::{Judgement, Metrics, Verdict};
use crate::numerics::precision::Arithmetic;
use crate::results::{Row, saved_figures};
use crate::runner::arm::{Arm, Output};

/// Stands for the reference and the judge, as they are under `arithmetic`.
pub fn judge_hash(arithmetic: &Arithmetic) -> u64 {
    xxh3_64(format!("{}{arithmetic:?}", env!("SOURCE_HASH")).as_bytes())
}

pub fn pass_hash(arm: &Arm, trial: &Trial, output_hash: u64, metrics: &Metrics) -> u64 {
    let mut hash = Xxh3::new();
    [arm.judge_hash, trial.hash(), output_hash].iter().for_each(|part| hash.update(&part.to_le_bytes()));
    hash.update(saved_figures(metrics).as_bytes());
    hash.digest()
}

#[derive(Default)]
pub struct EarlierPasses {
    by_case: HashMap<String, Vec<(u64, Metrics)>>,
    /// How many cases have done without a reference.
    spared: AtomicUsize,
}

impl EarlierPasses {
    pub fn of(rows: &[Row]) -> Self {
        let mut passes = Self::default();
        for row in rows {
            if let Some(pass) = row.pass_hash.zip(row.metrics) {
                passes.by_case.entry(row.case_id()).or_default().push(pass);
            }
        }
        passes
    }

    pub fn has_case(&self, trial: &Trial) -> bool {
        self.by_case.contains_key(trial.case.id())
    }

    /// The earlier judgement, if every call gave the bits that passed then, and did nothing else wrong.
    pub fn find(&self, arm: &Arm, trial: &Trial, output: &Output) -> Option<Judgement> {
        let Output { bytes, observed, retried_failure, .. } = output;
        let is_plain = observed.violation.is_none() && observed.others.is_empty() && retried_failure.is_none();
        let (passes, output_hash) = (self.by_case.get(trial.case.id()).filter(|_| is_plain)?, xxh3_64(bytes));
        let (_, metrics) =
            passes.iter().find(|(hash, metrics)| *hash == pass_hash(arm, trial, output_hash, metrics))?;
        Some(Judgement { verdict: Verdict::Pass, metrics: *metrics, reason: String::new(), witness: None })
    }

    pub fn count_spared(&self) {
        self.spared.fetch_add(1, Ordering::Relaxed);
    }

    pub fn spared(&self) -> usize {
        self.spared.load(Ordering::Relaxed)
    }
}
