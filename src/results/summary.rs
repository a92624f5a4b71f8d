//! The counts at the end of a run, and what it amounts to.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use super::run_info::FindingNote;
use super::status::Status;
use super::{Baseline, Effect, Mode, ModelSummary, Row, RunInfo, Subject, Table, Untested, UntestedCases};
use crate::numerics::judge::Verdict;
use crate::util::text::counted;
use crate::util::{escape, redact};

/// What a run amounts to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Conclusion {
    Clean,
    /// Nothing fails the run, but some results are wrong or overflowed.
    NoNewFault,
    /// Nothing fails the run, but not all that was selected was judged or declined.
    Incomplete,
    Failed,
}

#[derive(Default)]
struct VariantCounts {
    /// Without the rows in `no_graph`.
    verdicts: BTreeMap<Verdict, usize>,
    no_graph: usize,
    known: usize,
    ran: usize,
    /// Rows that ran, but on which the variant had no effect.
    unaffected: usize,
}

#[derive(Default)]
struct DeviceCounts {
    variants: BTreeMap<String, VariantCounts>,
    findings: BTreeMap<String, usize>,
    passing_examples: BTreeSet<String>,
    kernels: BTreeSet<String>,
}

#[derive(Default)]
pub struct Summary {
    mode: Mode,
    info: RunInfo,
    devices: BTreeMap<String, DeviceCounts>,
    /// Rows by status. The flag is set for those that crashed or hung.
    statuses: BTreeMap<(Status, bool), usize>,
    untested: UntestedCases,
    /// Rows that passed, overflowed or had a fault. For `support`, all.
    judged: usize,
    pub failed: usize,
    /// The same by op.
    failed_ops: BTreeMap<String, usize>,
    /// Rows that do not fail the run because a finding explains them.
    explained: usize,
    pub cases: usize,
    pub baseline: Option<Baseline>,
    pub model: ModelSummary,
    /// A sentence on the ops of the build that no case can reach.
    pub unknown_ops: Option<String>,
    /// `--partial`.
    pub accepts_gaps: bool,
    /// Whether rows of the run are elsewhere, so that none can be called missing.
    pub is_part: bool,
    /// Whether a test runner took some cases of the run, which may well be declined ones alone.
    pub is_filtered: bool,
    pub is_interrupted: bool,
    pub time: Option<Duration>,
}

impl Summary {
    pub fn new(mode: Mode, info: RunInfo) -> Self {
        Self { mode, is_part: info.is_one_of_several_shards(), info, ..Self::default() }
    }

    /// Redacts the rows of one case, compares them with the baseline, and counts them.
    pub fn take(&mut self, rows: &mut [Row]) {
        self.cases += 1;
        for row in rows.iter_mut() {
            self.info.redact_row(row);
            if let Some(baseline) = &mut self.baseline {
                baseline.compare(row, &self.info);
            }
            self.add(row);
        }
        self.model.add(rows);
        rows.chunk_by(|a, b| a.device == b.device).for_each(|rows| self.untested.add(&rows[0].device, rows));
    }

    /// Called after the last row.
    pub fn close(&mut self) {
        if let Some(baseline) = &mut self.baseline {
            baseline.finish(&self.info, !(self.is_part || self.is_filtered || self.is_interrupted));
        }
    }

    pub fn add(&mut self, row: &Row) {
        let is_judged = !matches!(row.verdict, Verdict::Unsupported | Verdict::Inconclusive);
        self.judged += usize::from(is_judged || self.mode == Mode::Support);
        let status = Status::of(row, self.info.strict);
        *self.statuses.entry((status, row.verdict >= Verdict::Crash)).or_default() += 1;
        if status == Status::Failed {
            self.failed += 1;
            *self.failed_ops.entry(row.op.clone()).or_default() += 1;
        } else if row.known.is_some() {
            self.explained += 1;
        }
        let device = self.devices.entry(row.device.clone()).or_default();
        let counts = device.variants.entry(row.variant.clone()).or_default();
        match row.untested {
            Some(Untested::CannotMakeGraph) => counts.no_graph += 1,
            _ => *counts.verdicts.entry(row.verdict).or_default() += 1,
        }
        counts.ran += usize::from(row.ran());
        counts.unaffected += usize::from(row.ran() && row.effect == Effect::None);
        if let Some(known) = &row.known {
            counts.known += 1;
            *device.findings.entry(known.clone()).or_default() += 1;
        }
        if row.verdict == Verdict::Pass && row.ran() {
            device.passing_examples.extend(row.example_of.iter().cloned());
        }
        device.kernels.extend(row.trace.iter().flat_map(|trace| trace.kernels.iter().cloned()));
    }

    /// A sentence for each reason why the lack of a failure proves less than was asked.
    pub fn gaps(&self) -> Vec<String> {
        let mut gaps = [self.info.gaps.clone(), self.info.file_gaps.clone()].concat();
        gaps.extend(self.untested.gaps());
        // Another shard may hold a case of the op that can be made, so this is left to the merge.
        gaps.extend(self.untested.ops_without_graph().filter(|_| !self.info.is_one_of_several_shards()));
        if self.is_interrupted {
            gaps.push(format!("interrupted after {} of {}", self.cases, counted(self.info.cases, "case")));
        } else if self.judged == 0 && !self.is_filtered {
            gaps.push("nothing passed or failed: each case was unsupported or inconclusive".to_owned());
        }
        gaps.iter().map(|gap| redact::text(gap).into()).collect()
    }

    /// A sentence for each group of untested cases that is no gap.
    pub fn notes(&self) -> Vec<String> {
        self.untested.notes().chain(self.unknown_ops.iter().map(|note| redact::text(note).into())).collect()
    }

    /// Such as `50 wrong for known reasons`: the rows that are not right, and do not fail the run.
    fn tolerated(&self) -> Vec<String> {
        let kinds = [
            (Status::Known, false, "wrong for known reasons"),
            (Status::Known, true, "crashed or hung for known reasons"),
            (Status::Old, false, "wrong as in the baseline"),
            (Status::Old, true, "crashed or hung as in the baseline"),
            (Status::Range, false, "overflowed"),
        ];
        let count = |(status, stopped, what)| Some(format!("{} {what}", self.statuses.get(&(status, stopped))?));
        kinds.into_iter().filter_map(count).collect()
    }

    pub fn conclusion(&self) -> Conclusion {
        match self.failed {
            1.. => Conclusion::Failed,
            0 if !self.gaps().is_empty() => Conclusion::Incomplete,
            0 if !self.tolerated().is_empty() => Conclusion::NoNewFault,
            0 => Conclusion::Clean,
        }
    }

    /// The outcome in a few words, for the last line and for headings.
    pub fn result(&self) -> String {
        let (rows, tolerated) = (counted(self.failed, "row"), self.tolerated());
        let passed = self.statuses.get(&(Status::Pass, false)).unwrap_or(&0);
        let passed = format!("{passed} {}", if self.mode == Mode::Support { "supported" } else { "passed" });
        let counts = [&[passed], tolerated.as_slice()].concat().join(", ");
        let others = if tolerated.is_empty() { String::new() } else { format!(" ({counts})") };
        let incomplete = if self.gaps().is_empty() { "" } else { ", and incomplete" };
        match (self.conclusion(), self.baseline.is_some()) {
            _ if self.is_interrupted => format!("interrupted, with {rows} failed{others}"),
            (Conclusion::Failed, true) => format!("FAILED: {rows} regressed{others}{incomplete}"),
            (Conclusion::Failed, false) => format!("FAILED in {rows}{others}{incomplete}"),
            (Conclusion::Incomplete, _) => format!("incomplete: {counts}"),
            _ if self.judged == 0 => "nothing passed or failed".to_owned(),
            (Conclusion::NoNewFault, true) => format!("no regression: {counts}"),
            (Conclusion::NoNewFault, false) => format!("no new fault: {counts}"),
            (Conclusion::Clean, true) => "ok: no regression".to_owned(),
            (Conclusion::Clean, false) => "ok".to_owned(),
        }
    }

    /// The notes and the gaps, each as a line without its end.
    pub fn remarks(&self) -> Vec<String> {
        let notes = self.notes().into_iter().map(|note| format!("note: {note}"));
        notes.chain(self.gaps().into_iter().map(|gap| format!("gap: {gap}"))).collect()
    }

    /// The tables, the changes and the outcome, for a terminal.
    pub fn closing(&self, verbose: bool) -> String {
        let changes = self.baseline.as_ref().map(|baseline| baseline.listing(verbose)).unwrap_or_default();
        let ops: Vec<String> = self.failed_ops.iter().map(|(op, rows)| format!("{op} ({rows})")).collect();
        let mut lines = Vec::new();
        lines.extend((self.explained > 0 && !self.info.strict).then(|| {
            format!("known findings explain {}; only --strict lets them fail the run", counted(self.explained, "row"))
        }));
        lines.extend((!ops.is_empty()).then(|| format!("failed: {}", ops.join(", "))));
        lines.extend(self.remarks());
        if self.conclusion() == Conclusion::Incomplete && !self.accepts_gaps && !self.is_interrupted {
            lines.push("--partial accepts such gaps".to_owned());
        }
        let lines: String = lines.iter().map(|line| format!("{}\n", escape::line(line))).collect();
        let time = self.time.map(|time| format!(" in {:.1} s", time.as_secs_f64())).unwrap_or_default();
        format!("{self}{changes}\n{lines}{}; {}{time}\n", self.result(), counted(self.cases, "case"))
    }

    /// A line for each known finding that a device showed and a model can meet, one for all others that it showed, and
    /// one for each that it should have shown.
    pub fn findings(&self, subject: &Subject) -> Vec<String> {
        let Some(device) = self.devices.get(&subject.device.name) else { return Vec::new() };
        let shown = subject.findings.iter().filter_map(|(name, note)| Some((name, note, *device.findings.get(name)?)));
        let (minor, major): (Vec<_>, Vec<_>) = shown.partition(|(_, note, _)| note.is_minor);
        let describe = |(name, note, rows): (&String, &FindingNote, usize)| match note.summary.as_str() {
            "" => format!("{name} ({})", counted(rows, "row")),
            summary => format!("{name} ({}): {summary}", counted(rows, "row")),
        };
        let mut lines: Vec<String> = major.into_iter().map(describe).collect();
        if !minor.is_empty() {
            let (findings, rows) = (counted(minor.len(), "finding"), counted(minor.iter().map(|it| it.2).sum(), "row"));
            let fixed = minor.iter().filter(|(_, note, _)| note.is_fixed).count();
            let fixed = if fixed == 0 { String::new() } else { format!(", {fixed} of them fixed in a later ggml") };
            lines.push(format!("besides: {findings} that no model meets ({rows}){fixed}"));
        }
        let is_gone = |name: &&String| device.passing_examples.contains(*name) && !device.findings.contains_key(*name);
        let gone = subject.findings.keys().filter(is_gone);
        lines.extend(gone.map(|name| format!("{name} no longer reproduces: its example passes")));
        lines
    }

    /// A row per variant, and a column per verdict.
    fn table(&self, subject: &Subject, device: &DeviceCounts) -> Table {
        let is_support = self.mode == Mode::Support;
        let is_judged = |verdict| matches!(verdict, Verdict::Range | Verdict::Fail | Verdict::Inconclusive);
        let verdicts = || Verdict::ALL.into_iter().filter(move |verdict| !(is_support && is_judged(*verdict)));
        let name = |verdict: Verdict| if is_support && verdict == Verdict::Pass { "supported" } else { verdict.name() };
        let lacks_graphs = device.variants.values().any(|counts| counts.no_graph > 0);
        let row = |(variant, counts): (&String, &VariantCounts)| {
            let mut cells = vec![format!("  {variant}")];
            cells.extend(verdicts().map(|verdict| counts.verdicts.get(&verdict).unwrap_or(&0).to_string()));
            cells.extend(lacks_graphs.then(|| counts.no_graph.to_string()));
            cells.push(counts.known.to_string());
            cells.push(match counts.unaffected {
                0 => String::new(),
                all if all == counts.ran => "(had no effect)".to_owned(),
                some => format!("(had no effect on {some})"),
            });
            cells
        };
        let header = [subject.device.name.as_str()].into_iter().chain(verdicts().map(name));
        let header = header.chain(lacks_graphs.then_some("no graph")).chain(["known", ""]);
        let rows = subject.variants.iter().filter_map(|name| device.variants.get_key_value(name)).map(row);
        Table::new(header, rows).aligning_numbers()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for subject in &self.info.subjects {
            let Some(device) = self.devices.get(&subject.device.name) else { continue };
            write!(f, "\n{}", self.table(subject, device).console(""))?;
            // Not in the heading, so that no case waits for a hash.
            f.write_str(&escape::lines(&subject.redact_text(&subject.provenance.to_string())))?;
            self.findings(subject).iter().try_for_each(|finding| writeln!(f, "  known {}", escape::line(finding)))?;
            if !device.kernels.is_empty() {
                writeln!(f, "  {} reached:", counted(device.kernels.len(), "kernel"))?;
                device.kernels.iter().try_for_each(|kernel| writeln!(f, "    {}", escape::line(kernel)))?;
            }
        }
        self.model.fmt(f)
    }
}
