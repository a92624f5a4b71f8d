//! Runs an op's cases against a planted fault, until one catches it.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use clap::ValueEnum;

use crate::backends::planted::Fault;
use crate::backends::planted::call::LAUNCH_ERROR;
use crate::cases::{Case, Selection, Suite};
use crate::numerics::judge::Verdict;
use crate::results::{Row, RunInfo};
use crate::runner;
use crate::runner::{Runner, Settings};

pub struct FaultSearch {
    settings: Settings,
    /// The backend without any fault.
    control: Runner,
    /// Each suite, with the cases that no smaller one has.
    suites: Vec<(Suite, Vec<Case>)>,
}

pub struct Catch {
    /// The smallest that catches the fault.
    pub suite: Suite,
    pub row: Row,
}

/// Whether the fault is what makes `row` fail the run. `control` has the same case's rows without it.
fn catches(row: &Row, control: &[Row], strict: bool) -> bool {
    let twin = control.iter().find(|twin| (&twin.device, &twin.variant) == (&row.device, &row.variant));
    row.fails_run(strict) && twin.is_some_and(|twin| !twin.is_fault() && !twin.fails_run(strict))
}

/// Any other crash may come from the wrapper, and says nothing about the suite.
fn is_planned(row: &Row) -> bool {
    !matches!(row.verdict, Verdict::Crash | Verdict::Timeout) || row.reason.contains(LAUNCH_ERROR)
}

impl FaultSearch {
    /// `selection` names the largest suite, and the ops of all faults that will be planted.
    pub fn start(settings: &Settings, selection: &Selection) -> Result<Self> {
        let (mut suites, mut seen) = (Vec::new(), HashSet::new());
        let largest = selection.suite.unwrap_or(Suite::Full);
        for &suite in Suite::value_variants().iter().filter(|suite| **suite <= largest) {
            let mut cases = match (Selection { suite: Some(suite), ..selection.clone() }).cases() {
                // A smaller suite need not have what is selected.
                Err(_) if suite < largest => Vec::new(),
                cases => cases?,
            };
            cases.retain(|case| seen.insert(case.id().to_owned()));
            suites.push((suite, cases));
        }
        Ok(Self { settings: settings.clone(), control: Runner::start(settings)?.without_gaps()?, suites })
    }

    pub fn info(&self) -> RunInfo {
        self.control.info(self.suites.iter().map(|(_, cases)| cases.len()).sum())
    }

    /// The first catch in the order of the cases, and how many of them ran until then.
    pub fn run(&self, fault: &'static Fault) -> Result<(Option<Catch>, usize)> {
        let mut settings = self.settings.clone();
        settings.plant = Some(fault.name.to_owned());
        let (faulty, mut ran) = (Arc::new(Runner::start(&settings)?), 0);
        for (suite, cases) in &self.suites {
            let cases = cases.iter().filter(|case| case.op() == fault.op).cloned().collect();
            if let Some(row) = self.first_catch(&faulty, cases, &mut ran)? {
                return Ok((Some(Catch { suite: *suite, row }), ran));
            }
        }
        Ok((None, ran))
    }

    fn first_catch(&self, faulty: &Arc<Runner>, cases: Vec<Case>, ran: &mut usize) -> Result<Option<Row>> {
        let (strict, mut catch, is_over) = (self.settings.strict, None, Arc::new(AtomicBool::new(false)));
        let (faulty, has_ended) = (Arc::clone(faulty), Arc::clone(&is_over));
        let work = move |case: &Case| {
            Ok((case.clone(), if has_ended.load(Ordering::Relaxed) { Vec::new() } else { faulty.test(case)? }))
        };
        let deliver = |(case, rows): (Case, Vec<Row>)| {
            if catch.is_some() {
                return Ok(());
            }
            *ran += usize::from(rows.iter().any(Row::ran));
            if rows.iter().any(|row| row.fails_run(strict)) {
                let control = self.control.test(&case)?;
                let (planned, others): (Vec<_>, Vec<_>) =
                    rows.into_iter().filter(|row| catches(row, &control, strict)).partition(is_planned);
                for row in others {
                    eprintln!("warning: a {} that was not planted is no catch: {}", row.verdict.name(), row.command);
                }
                catch = planned.into_iter().next();
                is_over.store(catch.is_some(), Ordering::Relaxed);
            }
            Ok(())
        };
        runner::in_order(cases, self.settings.jobs(), work, deliver)?;
        Ok(catch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ggml::Device;

    fn row(variant: &str, verdict: Verdict, known: Option<&str>) -> Row {
        let row = Row::new(&Case::parse("ADD()").unwrap(), &Device::imagined("CPU"), variant, "cpu");
        Row { verdict, known: known.map(str::to_owned), ..row }
    }

    #[test]
    fn a_catch_fails_the_run_where_the_plain_backend_does_not_fail() {
        let (failing, passing) = (row("a", Verdict::Fail, None), [row("a", Verdict::Pass, None)]);
        assert!(catches(&failing, &passing, false));
        assert!(!catches(&row("a", Verdict::Fail, Some("finding")), &passing, false));
        assert!(!catches(&row("a", Verdict::Range, None), &passing, false));
        assert!(catches(&row("a", Verdict::Range, None), &passing, true));
        assert!(!catches(&failing, &[row("a", Verdict::Range, None)], true));
        assert!(!catches(&failing, &[row("a", Verdict::Fail, Some("finding"))], false));
        assert!(!catches(&failing, &[row("b", Verdict::Pass, None), row("a", Verdict::Fail, None)], false));
    }

    #[test]
    fn only_a_planted_crash_counts() {
        let crash = |reason: &str| Row { reason: reason.to_owned(), ..row("a", Verdict::Crash, None) };
        assert!(is_planned(&crash(&format!("status -1: {LAUNCH_ERROR}"))));
        assert!(!is_planned(&crash("segmentation fault")));
    }
}
