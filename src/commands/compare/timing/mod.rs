//! `perf` with several arms: each candidate is timed between two runs of the baseline.

mod show;
mod statistics;

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::ArmSource;
use super::shared::{self, ArmInfo, Heading};
use crate::cases::{Case, Setup};
use crate::results::Row;
use crate::runner;
use crate::runner::Settings;
use statistics::Estimate;

/// One case: each arm's row and times, and last those of the baseline's second process.
struct Entry(Vec<(Row, Vec<f64>)>);

impl Entry {
    /// The times before, of and after the candidate, if it and the baseline were timed.
    fn times(&self, arm: usize) -> Option<[&[f64]; 3]> {
        Some([0, arm, self.0.len() - 1].map(|arm| &self.0[arm].1[..])).filter(|all| all.iter().all(|t| !t.is_empty()))
    }

    fn estimate(&self, arm: usize) -> Option<Estimate> {
        self.times(arm).map(|[before, candidate, after]| Estimate::of(before, candidate, after))
    }
}

pub struct Timings {
    heading: Heading,
    rounds: usize,
    entries: Vec<Entry>,
    pub has_failed: bool,
}

impl Timings {
    pub fn run(settings: &Settings, sources: Vec<ArmSource>, cases: Vec<Case>, rounds: usize) -> Result<Self> {
        ensure!(sources.iter().all(|source| source.record.is_none()), "a recorded arm cannot be timed");
        let setups: Vec<Setup> = sources.iter().chain(&sources[..1]).map(|source| source.setup.clone()).collect();
        let lineup = Arc::new(shared::start(settings, &setups)?);
        // Anything beside a timed case would slow it, hashing too.
        lineup.subjects().iter().for_each(|subject| subject.provenance.finish());
        let working = Arc::clone(&lineup);
        let entries = shared::each_case("timing", cases, 1, move |case| working.time(case, rounds).map(Entry))?;

        let arm = |(source, subject): (ArmSource, _)| ArmInfo { setup: source.setup, results: None, subject };
        let mut heading = Heading::new(settings, sources.into_iter().zip(lineup.subjects()).map(arm).collect());
        heading.warnings.extend(lineup.idle_switches(&setups));
        heading.warnings.extend(runner::interrupted().then(|| "the run was interrupted".to_owned()));
        let has_failed = entries.iter().flat_map(|entry| &entry.0).any(|(row, _)| row.fails_run(settings.strict));
        let is_timed = |entry: &Entry| (1..heading.arms.len()).any(|arm| entry.times(arm).is_some());
        ensure!(has_failed || entries.iter().any(is_timed), "no case ran on two arms. `support` gives the reasons");
        Ok(Self { heading, rounds, entries, has_failed })
    }
}
