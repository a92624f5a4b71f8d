//! Attribution for cases: runs the crossed arms on the cases that differ.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use super::attribution::{self, Attribution, Likeness, Trial};
use super::comparison::Entry;
use super::expose_dependencies;
use super::shared::{self, ArmInfo};
use crate::cases::Case;
use crate::cases::{Factor, Setup};
use crate::results::Row;
use crate::runner;
use crate::runner::{MultiBuildRunner, Settings};

/// Each has a context on its GPU.
const ARMS_AT_ONCE: usize = 8;

#[derive(Serialize)]
pub struct Cause {
    pub conclusion: String,
    /// The ids to which the crossings' positions refer.
    pub cases: Vec<String>,
    #[serde(flatten)]
    pub attribution: Attribution,
    /// The cases that differ, but on which the candidate did not repeat itself. They are left out.
    pub unsteady: Vec<String>,
    /// Dependencies that differ too, and count as part of the build.
    pub inseparable: Vec<String>,
}

impl Cause {
    /// The factors that each explain the case alone.
    pub fn of_case(&self, id: &str) -> Vec<&str> {
        let Some(item) = self.cases.iter().position(|case| case == id) else { return Vec::new() };
        let explaining =
            self.attribution.crossings.iter().filter(|crossing| crossing.explains().binary_search(&item).is_ok());
        explaining.map(|crossing| crossing.factor.as_str()).collect()
    }
}

fn likeness(row: &Row, entry: &Entry, candidate: usize) -> Likeness {
    let sides = [(Likeness::Baseline, &entry.rows[0]), (Likeness::Candidate, &entry.rows[candidate])];
    let mut sides: Vec<_> = sides.into_iter().filter_map(|(side, other)| Some((side, other.as_ref()?))).collect();
    sides.retain(|(_, other)| other.output_hash == row.output_hash);
    // The verdict of equal bits can depend on the arm's variables, so it tells only what the bits do not.
    if sides.len() > 1 || row.output_hash.is_none() {
        sides.retain(|(_, other)| (other.verdict, &other.known) == (row.verdict, &row.known));
    }
    sides.first().map_or(Likeness::Neither, |(side, _)| *side)
}

fn run_trials(settings: &Settings, setups: &[Setup], entries: &[&Entry], candidate: usize) -> Result<Vec<Trial>> {
    let (builds, failures) = MultiBuildRunner::start_some(settings, setups);
    let cases: Vec<Case> = entries.iter().map(|entry| entry.case.clone()).collect();
    let rows = match builds.map(Arc::new) {
        Some(builds) => shared::each_case("crossing", cases, settings.jobs(), move |case| builds.test(case))?,
        None => Vec::new(),
    };
    let mut started = 0;
    let trial = |failure: Option<anyhow::Error>| {
        failure.map_or(Ok(()), |error| Err(format!("{error:#}")))?;
        started += 1;
        Ok(rows.iter().zip(entries).map(|(rows, entry)| likeness(&rows[started - 1], entry, candidate)).collect())
    };
    Ok(failures.into_iter().map(trial).collect())
}

/// `pair` is the baseline and the arm at `candidate`. `None` after Ctrl-C.
pub fn find_cause(
    settings: &Settings,
    pair: [&ArmInfo; 2],
    candidate: usize,
    entries: &[Entry],
) -> Result<Option<Cause>> {
    let (mut setups, inseparable) = expose_dependencies(pair.map(|arm| (&arm.setup, &arm.subject.provenance)));
    for (setup, arm) in setups.iter_mut().zip(pair) {
        setup.device = Some(arm.subject.device.name.clone());
    }
    let [from, to] = &setups;
    let factors = from.factors(to);
    let differing: Vec<&Entry> = entries.iter().filter(|entry| entry.change(candidate).is_difference()).collect();

    // The candidate runs again beside them: what it does not repeat, no crossed arm can.
    let (whole, mut wanted) = (vec![true; factors.len()], attribution::trials(factors.len()));
    wanted.extend((!wanted.is_empty()).then(|| whole.clone()));
    let mut trials: HashMap<&[bool], Trial> = HashMap::new();
    for batch in wanted.chunks(ARMS_AT_ONCE) {
        let crossed = |taken: &Vec<bool>| from.crossed(to, factors.iter().zip(taken).filter(|f| *f.1).map(|f| f.0));
        let results = run_trials(settings, &batch.iter().map(crossed).collect::<Vec<_>>(), &differing, candidate)?;
        if runner::interrupted() {
            return Ok(None);
        }
        trials.extend(batch.iter().map(Vec::as_slice).zip(results));
    }

    let again = trials.get(&whole[..]).and_then(|trial| trial.as_ref().ok());
    let (steady, unsteady): (Vec<usize>, Vec<usize>) =
        (0..differing.len()).partition(|&item| again.is_none_or(|again| again[item] == Likeness::Candidate));
    let names: Vec<String> = factors.iter().filter(|_| !steady.is_empty()).map(Factor::to_string).collect();
    let attribution = attribution::attribute(&names, steady.len(), |taken| {
        Ok(trials[taken].clone().map(|likenesses| steady.iter().map(|&item| likenesses[item]).collect()))
    })?;
    let conclusion =
        if steady.is_empty() { "the candidate does not repeat itself".to_owned() } else { attribution.conclusion() };
    let ids = |items: &[usize]| items.iter().map(|&item| differing[item].case.id().to_owned()).collect();
    Ok(Some(Cause { conclusion, cases: ids(&steady), attribution, unsteady: ids(&unsteady), inseparable }))
}
