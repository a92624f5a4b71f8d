//! The counts at the end of a run, and its exit status.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::{Effect, Mode, Plan, Row, counted};
use crate::judge::Verdict;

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

pub struct Summary {
    mode: Mode,
    plan: Plan,
    devices: BTreeMap<String, Tally>,
    pub ran: usize,
    pub failed: usize,
}

impl Summary {
    pub fn new(mode: Mode, plan: Plan) -> Self {
        Self { mode, plan, devices: BTreeMap::new(), ran: 0, failed: 0 }
    }

    pub fn add(&mut self, row: &Row) {
        self.ran += usize::from(row.ran() || self.mode == Mode::Support);
        self.failed += usize::from(row.fails_run(self.plan.strict));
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

    /// The outcome in a few words.
    pub fn result(&self) -> String {
        match self.failed {
            0 if self.ran == 0 => "nothing ran".to_owned(),
            0 => "ok".to_owned(),
            failed => format!("FAILED in {}", counted(failed, "row")),
        }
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
            write!(f, "{:width$}", format!("  {variant}"))?;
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
            self.table(f, &subject.device.name, &subject.variants, tally)?;
            for (name, summary) in &subject.findings {
                match tally.findings.get(name) {
                    Some(rows) => writeln!(f, "  known {name} ({}): {summary}", counted(*rows, "row"))?,
                    None if tally.passing_examples.contains(name) => {
                        writeln!(f, "  known {name} no longer reproduces: its example passes")?
                    }
                    None => {}
                }
            }
            if !tally.kernels.is_empty() {
                writeln!(f, "  {} reached:", counted(tally.kernels.len(), "kernel"))?;
                tally.kernels.iter().try_for_each(|kernel| writeln!(f, "    {kernel}"))?;
            }
        }
        Ok(())
    }
}
