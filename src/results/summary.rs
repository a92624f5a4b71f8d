//! The counts at the end of a run, and its exit status.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use anyhow::Result;

use super::{Baseline, Effect, Mode, ModelSummary, Plan, Row, Subject};
use crate::numerics::judge::Verdict;
use crate::util::escape;
use crate::util::text::counted;

#[derive(Default)]
struct Counts {
    verdicts: BTreeMap<Verdict, usize>,
    known: usize,
    ran: usize,
    /// Rows that ran, but on which the variant had no effect.
    unaffected: usize,
}

#[derive(Default)]
struct Tally {
    variants: BTreeMap<String, Counts>,
    findings: BTreeMap<String, usize>,
    passing_examples: BTreeSet<String>,
    kernels: BTreeSet<String>,
}

#[derive(Default)]
pub struct Summary {
    mode: Mode,
    plan: Plan,
    devices: BTreeMap<String, Tally>,
    pub ran: usize,
    pub failed: usize,
    /// The same by op.
    failed_ops: BTreeMap<String, usize>,
    /// Faults that do not fail the run because a finding explains them.
    excused: usize,
    pub cases: usize,
    pub baseline: Option<Baseline>,
    pub model: ModelSummary,
    /// What saved results lack.
    pub gaps: Vec<String>,
    /// Whether rows of the run are elsewhere, so that none can be called missing.
    pub is_part: bool,
    pub is_interrupted: bool,
    pub time: Option<Duration>,
}

impl Summary {
    pub fn new(mode: Mode, plan: Plan) -> Self {
        let is_part = plan.shard.is_some_and(|shard| shard.count > 1);
        Self { mode, plan, is_part, ..Self::default() }
    }

    pub fn against(self, baseline: Option<Baseline>) -> Result<Self> {
        baseline.iter().try_for_each(|baseline| baseline.check(self.mode, &self.plan))?;
        Ok(Self { baseline, ..self })
    }

    /// Compares the rows of one case with the baseline, and counts them.
    pub fn take(&mut self, rows: &mut [Row]) {
        self.cases += 1;
        self.model.add(rows);
        for row in rows {
            if let Some(baseline) = &mut self.baseline {
                baseline.compare(row, &self.plan);
            }
            self.add(row);
        }
    }

    /// Called after the last row.
    pub fn close(&mut self) {
        if let Some(baseline) = &mut self.baseline {
            baseline.finish(&self.plan, !self.is_part && !self.is_interrupted);
        }
        if self.is_interrupted {
            self.gaps.push(format!("interrupted after {} of {}", self.cases, counted(self.plan.cases, "case")));
        }
    }

    pub fn add(&mut self, row: &Row) {
        self.ran += usize::from(row.ran() || self.mode == Mode::Support);
        if row.fails_run(self.plan.strict) {
            self.failed += 1;
            *self.failed_ops.entry(row.op.clone()).or_default() += 1;
        } else if row.known.is_some() {
            self.excused += 1;
        }
        let tally = self.devices.entry(row.device.clone()).or_default();
        let counts = tally.variants.entry(row.variant.clone()).or_default();
        *counts.verdicts.entry(row.verdict).or_default() += 1;
        counts.ran += usize::from(row.ran());
        counts.unaffected += usize::from(row.ran() && row.effect == Effect::None);
        if let Some(known) = &row.known {
            counts.known += 1;
            *tally.findings.entry(known.clone()).or_default() += 1;
        }
        if row.verdict == Verdict::Pass && row.ran() {
            tally.passing_examples.extend(row.example_of.iter().cloned());
        }
        tally.kernels.extend(row.trace.iter().flat_map(|trace| trace.kernels.iter().cloned()));
    }

    /// Whether the lack of a failure means something.
    pub fn is_conclusive(&self) -> bool {
        self.ran > 0 && self.gaps.is_empty()
    }

    /// The outcome in a few words.
    pub fn result(&self) -> String {
        let rows = counted(self.failed, "row");
        match self.failed {
            _ if self.is_interrupted => format!("interrupted, with {rows} failed"),
            1.. if self.baseline.is_some() => format!("FAILED: {rows} regressed"),
            1.. => format!("FAILED in {rows}"),
            0 if self.ran == 0 => "nothing ran".to_owned(),
            0 if !self.gaps.is_empty() => "incomplete".to_owned(),
            0 if self.baseline.is_some() => "ok: no regression".to_owned(),
            0 => "ok".to_owned(),
        }
    }

    /// The tables, the changes and the outcome, for a terminal.
    pub fn closing(&self, verbose: bool) -> String {
        let changes = self.baseline.as_ref().map(|baseline| baseline.listing(verbose)).unwrap_or_default();
        let ops: Vec<String> = self.failed_ops.iter().map(|(op, rows)| format!("{op} ({rows})")).collect();
        let notes = [
            (self.excused > 0 && !self.plan.strict).then(|| {
                format!("known findings explain {}; only --strict lets them fail the run", counted(self.excused, "row"))
            }),
            (!ops.is_empty()).then(|| format!("failed: {}", ops.join(", "))),
        ];
        let notes = notes.into_iter().flatten().chain(self.gaps.iter().map(|gap| format!("incomplete: {gap}")));
        let notes: String = notes.map(|note| format!("{}\n", escape::line(&note))).collect();
        let time = self.time.map(|time| format!(" in {:.1} s", time.as_secs_f64())).unwrap_or_default();
        format!("{self}{changes}\n{notes}{}; {}{time}\n", self.result(), counted(self.cases, "case"))
    }

    /// A line for each known finding that a device showed, or should have shown.
    pub fn findings(&self, subject: &Subject) -> Vec<String> {
        let Some(tally) = self.devices.get(&subject.device.name) else { return Vec::new() };
        let tell = |(name, summary): (&String, &String)| match tally.findings.get(name) {
            Some(rows) if summary.is_empty() => Some(format!("{name} ({})", counted(*rows, "row"))),
            Some(rows) => Some(format!("{name} ({}): {summary}", counted(*rows, "row"))),
            None => tally
                .passing_examples
                .contains(name)
                .then(|| format!("{name} no longer reproduces: its example passes")),
        };
        subject.findings.iter().filter_map(tell).collect()
    }

    fn table(&self, f: &mut fmt::Formatter, title: &str, variants: &[String], tally: &Tally) -> fmt::Result {
        let width = variants.iter().map(|name| name.len() + 2).fold(title.len(), usize::max);
        let name = |verdict: Verdict| {
            if self.mode == Mode::Support && verdict == Verdict::Pass { "supported" } else { verdict.name() }
        };
        let shown = |verdict: &Verdict| {
            self.mode != Mode::Support || !matches!(verdict, Verdict::Range | Verdict::Fail | Verdict::Inconclusive)
        };
        let verdicts = || Verdict::ALL.into_iter().filter(shown);
        write!(f, "\n{title:width$}")?;
        verdicts().try_for_each(|verdict| write!(f, "  {:>6}", name(verdict)))?;
        writeln!(f, "  known")?;
        for (variant, counts) in variants.iter().filter_map(|name| tally.variants.get_key_value(name)) {
            write!(f, "{:width$}", format!("  {}", escape::line(variant)))?;
            for verdict in verdicts() {
                write!(f, "  {:>1$}", counts.verdicts.get(&verdict).unwrap_or(&0), name(verdict).len().max(6))?;
            }
            match counts.unaffected {
                0 => writeln!(f, "  {:>5}", counts.known)?,
                all if all == counts.ran => writeln!(f, "  {:>5}  (had no effect)", counts.known)?,
                some => writeln!(f, "  {:>5}  (had no effect on {some})", counts.known)?,
            }
        }
        Ok(())
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for subject in &self.plan.subjects {
            let Some(tally) = self.devices.get(&subject.device.name) else { continue };
            self.table(f, &escape::line(&subject.device.name), &subject.variants, tally)?;
            // Not in the heading, so that no case waits for a hash.
            f.write_str(&escape::lines(&subject.provenance.to_string()))?;
            self.findings(subject).iter().try_for_each(|finding| writeln!(f, "  known {}", escape::line(finding)))?;
            if !tally.kernels.is_empty() {
                writeln!(f, "  {} reached:", counted(tally.kernels.len(), "kernel"))?;
                tally.kernels.iter().try_for_each(|kernel| writeln!(f, "    {}", escape::line(kernel)))?;
            }
        }
        self.model.fmt(f)
    }
}
