//! `--output markdown`: a comment for a pull request.

mod section;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;

use super::baseline::Baseline;
use super::status::Status;
use super::{Conclusion, Mode, Row, RunInfo, Summary, Table, Writer, console};
use crate::util::escape;
use crate::util::text::counted;
use section::{Section, clip, clipped};

/// GitHub counts characters, of which there are no more than bytes.
const LIMIT: usize = 65_536;
/// The most bytes that each part may take. The failures get all that is left.
const WARNINGS_BYTES: usize = 7_000;
const COUNTS_BYTES: usize = 4_000;
const CHANGES_BYTES: usize = 10_000;
const MATRIX_BYTES: usize = 10_000;
const TENSORS_BYTES: usize = 6_000;
const FINDINGS_BYTES: usize = 6_000;
const PROVENANCE_BYTES: usize = 10_000;

const NAME_CHARACTERS: usize = 80;
const TEXT_CHARACTERS: usize = 600;
/// No more of one op's failures could fit.
const FAILURES_PER_OP: usize = 200;
/// Among more ops than this, those with nothing to report are folded away.
const UNFOLDED_OPS: usize = 12;

const LEGEND: &str = "❌ fails the run · 🔸 failed in the baseline too · 🐞 known finding · ⚠️ f16 range · \
                      ❔ inconclusive · ✅ passes · ➖ unsupported. Numbers count cases.\n\n";

type Counts = BTreeMap<Status, usize>;
type DeviceVariant = (String, String);

fn name(text: &str) -> String {
    clip(text, NAME_CHARACTERS)
}

fn table_section(title: &str, table: &Table) -> Section {
    let (head, rows) = table.markdown_parts();
    Section::new(format!("{title}{head}"), rows)
}

/// The gaps of the run, and the other cases that it did not test.
pub fn warnings(summary: &Summary) -> String {
    let quote = |label: &str, text: String| format!("> **{label}:** {}\n\n", clipped(&text, TEXT_CHARACTERS));
    let gaps = summary.gaps().into_iter().map(|gap| quote("Incomplete", gap));
    let notes = summary.notes().into_iter().map(|note| quote("Note", note));
    Section::new(String::new(), gaps.chain(notes)).within(WARNINGS_BYTES)
}

fn mark(status: Status) -> &'static str {
    match status {
        Status::Failed => "❌",
        Status::Old => "🔸",
        Status::Known => "🐞",
        Status::Range => "⚠️",
        Status::Inconclusive => "❔",
        Status::Pass => "✅",
        Status::Unsupported => "➖",
    }
}

/// The cases of one op that fail the run.
#[derive(Default)]
struct Failures {
    details: Vec<String>,
    count: usize,
}

pub struct Markdown<'a> {
    mode: Mode,
    info: &'a RunInfo,
    ops: BTreeMap<String, HashMap<DeviceVariant, Counts>>,
    failures: BTreeMap<String, Failures>,
    /// The first faults that the baseline had too.
    old: Failures,
}

impl Failures {
    fn add<'a>(&mut self, rows: impl Iterator<Item = &'a Row>) {
        let mut rows = rows.peekable();
        self.count += usize::from(rows.peek().is_some());
        if rows.peek().is_some() && self.details.len() < FAILURES_PER_OP {
            let rows: Vec<Row> =
                rows.map(|row| Row { reason: clip(&row.reason, TEXT_CHARACTERS), ..row.clone() }).collect();
            self.details.push(escape::markdown_block(&console::failures(rows.iter())));
        }
    }
}

impl<'a> Markdown<'a> {
    pub fn new(mode: Mode, info: &'a RunInfo) -> Self {
        Self { mode, info, ops: BTreeMap::new(), failures: BTreeMap::new(), old: Failures::default() }
    }

    fn arms(&self) -> Vec<DeviceVariant> {
        self.info.arms().map(|(device, variant)| (device.to_owned(), variant.to_owned())).collect()
    }

    fn heading(&self, summary: &Summary) -> String {
        let icon = match summary.conclusion() {
            Conclusion::Clean => "✅",
            Conclusion::NoNewFault => "🟡",
            Conclusion::Incomplete => "⚠️",
            Conclusion::Failed => "❌",
        };
        let devices: Vec<String> = self.info.subjects.iter().map(|subject| subject.device.to_string()).collect();
        let devices = clipped(&devices.join("; "), TEXT_CHARACTERS / 2);
        let title = format!("## {icon} ggml-conform {}: {}", self.mode.name(), summary.result());
        format!("{title}\n\n{}{} on {devices}\n\n", warnings(summary), counted(self.info.cases, "case"))
    }

    fn counts(&self) -> Section {
        let cells = || self.ops.values().flat_map(HashMap::values);
        let present: BTreeSet<Status> = cells().flat_map(Counts::keys).copied().collect();
        let statuses = || {
            [Status::Failed, Status::Pass]
                .into_iter()
                .chain(present.iter().rev().copied().filter(|status| !matches!(status, Status::Failed | Status::Pass)))
        };
        let row = |arm: DeviceVariant| {
            let total = |status| self.ops.values().filter_map(|arms| arms.get(&arm)?.get(&status)).sum::<usize>();
            [name(&arm.0), name(&arm.1)].into_iter().chain(statuses().map(|status| total(status).to_string())).collect()
        };
        let head = ["device", "variant"].into_iter().chain(statuses().map(|status| status.name(self.mode)));
        table_section("", &Table::new(head, self.arms().into_iter().map(row)))
    }

    /// The ops with something to report, worst first, and the rest.
    fn matrix(&self) -> [Section; 2] {
        let (arms, is_one_device) = (self.arms(), self.info.subjects.len() == 1);
        let column = |(device, variant): &DeviceVariant| {
            if is_one_device { name(variant) } else { name(&format!("{device} {variant}")) }
        };
        let head: Vec<String> = ["op".to_owned()].into_iter().chain(arms.iter().map(column)).collect();
        let cell = |counts: Option<&Counts>| {
            let counts = counts.into_iter().flatten().rev();
            counts.map(|(status, count)| format!("{}{count}", mark(*status))).collect::<Vec<_>>().join(" ")
        };
        let row = |(op, cells): &(&String, &HashMap<DeviceVariant, Counts>)| {
            [name(op)].into_iter().chain(arms.iter().map(|arm| cell(cells.get(arm)))).collect()
        };
        let worst = |cells: &HashMap<DeviceVariant, Counts>| cells.values().flat_map(Counts::keys).max().copied();
        let mut ops: Vec<_> = self.ops.iter().collect();
        ops.sort_by_key(|(_, cells)| std::cmp::Reverse(worst(cells)));
        let notable = ops.partition_point(|(_, cells)| worst(cells) > Some(Status::Pass));
        let (shown, folded) = ops.split_at(if ops.len() <= UNFOLDED_OPS { ops.len() } else { notable });
        let title = format!("{} with nothing to report", counted(folded.len(), "op"));
        [
            table_section(&format!("### Ops\n\n{LEGEND}"), &Table::new(&head, shown.iter().map(row))),
            table_section("", &Table::new(&head, folded.iter().map(row))).folded(&title),
        ]
    }

    /// The ops take turns, so that each shows even where one has thousands.
    fn failures(&self) -> Section {
        let turn = |turn| self.failures.values().filter_map(move |op: &Failures| op.details.get(turn)).cloned();
        let total = self.failures.values().map(|op| op.count).sum();
        Section::new("### Failures\n\n".to_owned(), (0..FAILURES_PER_OP).flat_map(turn)).out_of(total)
    }
}

/// Folded away, and cut to size.
pub fn provenance(info: &RunInfo) -> String {
    let share = PROVENANCE_BYTES / (info.subjects.len() + 1);
    let subjects = info.subjects.iter().map(|subject| clip(&format!("{subject:#}"), share));
    let blocks = [info.settings()].into_iter().chain(subjects).map(|text| escape::markdown_block(&text));
    Section::new(String::new(), blocks).folded("Provenance").within(PROVENANCE_BYTES)
}

fn changes(baseline: &Baseline) -> String {
    let name = clipped(&baseline.name, NAME_CHARACTERS);
    let mut text = format!("### Against the baseline\n\nRows against {name}: {}.\n\n", baseline.headline());
    let share = (CHANGES_BYTES - text.len()) / baseline.entries.len().max(1);
    for (kind, entries) in &baseline.entries {
        let items = entries.iter().take(FAILURES_PER_OP).map(|entry| {
            let [case, place, detail] =
                [&entry.case, &entry.place(), &entry.detail].map(|it| clipped(it, TEXT_CHARACTERS));
            format!("- {case} {place}: {detail}\n")
        });
        let title = format!("{} ({})", kind.name(), counted(baseline.counts[kind], "row"));
        let section = match kind.is_regression() {
            true => Section::new(format!("**{title}**\n\n"), items),
            false => Section::new(String::new(), items).folded(&title),
        };
        text += &section.out_of(entries.len()).within(share);
    }
    text
}

/// Empty unless the cases are those of a model.
fn tensors(summary: &Summary) -> Section {
    let text = clip(summary.model.to_string().trim(), TENSORS_BYTES * 3 / 4);
    Section::new(String::new(), (!text.is_empty()).then(|| escape::markdown_block(&text))).folded("By tensor")
}

fn findings(info: &RunInfo, summary: &Summary) -> Section {
    let items = info.subjects.iter().flat_map(|subject| {
        let item =
            |finding| format!("- {}\n", clipped(&format!("{}: {finding}", subject.device.name), TEXT_CHARACTERS));
        summary.findings(subject).into_iter().map(item)
    });
    Section::new(String::new(), items).folded("Known findings")
}

impl Writer for Markdown<'_> {
    fn case(&mut self, rows: &[Row]) -> Result<String> {
        let strict = self.info.strict;
        for row in rows {
            let arms = self.ops.entry(row.op.clone()).or_default();
            let counts = arms.entry((row.device.clone(), row.variant.clone())).or_default();
            *counts.entry(Status::of(row, strict)).or_default() += 1;
        }
        let with = |status| rows.iter().filter(move |row| Status::of(row, strict) == status);
        if let Some(row) = rows.first() {
            self.failures.entry(row.op.clone()).or_default().add(with(Status::Failed));
        }
        self.old.add(with(Status::Old));
        Ok(String::new())
    }

    fn tail(&mut self, summary: &Summary) -> Result<String> {
        let heading = self.heading(summary);
        let ([notable, quiet], changes) = (self.matrix(), summary.baseline.as_ref().map(changes).unwrap_or_default());
        let top = [heading, self.counts().within(COUNTS_BYTES), changes, notable.within(MATRIX_BYTES)].concat();
        let (tensors, findings) = (tensors(summary), findings(self.info, summary));
        let bottom = [tensors.within(TENSORS_BYTES), findings.within(FINDINGS_BYTES), provenance(self.info)].concat();

        // What matters less gets what the failures leave.
        let mut room = LIMIT - top.len() - bottom.len();
        let old = Section::new(String::new(), self.old.details.clone()).out_of(self.old.count).folded("Still failing");
        let [failures, quiet, old] = [self.failures(), quiet, old].map(|section| {
            let text = section.within(room);
            room -= text.len();
            text
        });
        Ok([top, quiet, failures, old, bottom].concat())
    }
}
