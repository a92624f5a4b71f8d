//! `--output markdown`: a comment for a pull request.

mod section;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;

use super::baseline::Baseline;
use super::status::Status;
use super::{Mode, Plan, Row, Summary, Writer, console};
use crate::util::escape;
use crate::util::text::counted;
use section::{Section, clip, clipped};

/// GitHub counts characters, of which there are no more than bytes.
const LIMIT: usize = 65_536;
/// The most bytes that each part may take. The failures get all that is left.
const HEADING_BYTES: usize = 7_000;
const COUNTS_BYTES: usize = 4_000;
const CHANGES_BYTES: usize = 10_000;
const MATRIX_BYTES: usize = 10_000;
const TENSORS_BYTES: usize = 6_000;
const FINDINGS_BYTES: usize = 6_000;
const PROVENANCE_BYTES: usize = 10_000;

const NAME_CHARACTERS: usize = 80;
const TEXT_CHARACTERS: usize = 600;
/// No more of one op's failures could fit.
const STORIES_PER_OP: usize = 200;
/// Among more ops than this, those with nothing to report are folded away.
const UNFOLDED_OPS: usize = 12;

const LEGEND: &str = "❌ fails the run · 🔸 failed in the baseline too · 🐞 known finding · ⚠️ f16 range · \
                      ❔ inconclusive · ✅ passes · ➖ unsupported. Numbers count cases.\n\n";

type Counts = BTreeMap<Status, usize>;
/// A device and a variant.
type Arm = (String, String);

pub fn table_row(cells: impl IntoIterator<Item = String>) -> String {
    format!("| {} |\n", cells.into_iter().collect::<Vec<_>>().join(" | "))
}

pub fn table_head<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let cells: Vec<String> = names.into_iter().map(|name| clipped(name, NAME_CHARACTERS)).collect();
    let rule = "---|".repeat(cells.len());
    format!("{}|{rule}\n", table_row(cells))
}

/// What the results lack.
pub fn warnings(summary: &Summary) -> String {
    let gaps = clipped(&summary.gaps.join("; "), TEXT_CHARACTERS / 2);
    if gaps.is_empty() { gaps } else { format!("> **Incomplete:** {gaps}\n\n") }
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
    stories: Vec<String>,
    count: usize,
}

pub struct Markdown<'a> {
    mode: Mode,
    plan: &'a Plan,
    ops: BTreeMap<String, HashMap<Arm, Counts>>,
    failures: BTreeMap<String, Failures>,
    /// The first faults that the baseline had too.
    old: Failures,
}

impl Failures {
    fn add<'a>(&mut self, rows: impl Iterator<Item = &'a Row>) {
        let mut rows = rows.peekable();
        self.count += usize::from(rows.peek().is_some());
        if rows.peek().is_some() && self.stories.len() < STORIES_PER_OP {
            let rows: Vec<Row> =
                rows.map(|row| Row { reason: clip(&row.reason, TEXT_CHARACTERS), ..row.clone() }).collect();
            self.stories.push(escape::markdown_block(&console::failures(rows.iter())));
        }
    }
}

impl<'a> Markdown<'a> {
    pub fn new(mode: Mode, plan: &'a Plan) -> Self {
        Self { mode, plan, ops: BTreeMap::new(), failures: BTreeMap::new(), old: Failures::default() }
    }

    fn arms(&self) -> Vec<Arm> {
        self.plan.arms().map(|(device, variant)| (device.to_owned(), variant.to_owned())).collect()
    }

    fn heading(&self, summary: &Summary) -> String {
        let icon = if summary.failed > 0 {
            "❌"
        } else if summary.is_conclusive() {
            "✅"
        } else {
            "⚠️"
        };
        let devices: Vec<String> = self.plan.subjects.iter().map(|subject| subject.device.to_string()).collect();
        let devices = clipped(&devices.join("; "), TEXT_CHARACTERS / 2);
        let title = format!("## {icon} ggml-conform {}: {}", self.mode.name(), summary.result());
        format!("{title}\n\n{}{} on {devices}\n\n", warnings(summary), counted(self.plan.cases, "case"))
    }

    fn counts(&self) -> Section {
        let cells = || self.ops.values().flat_map(HashMap::values);
        let present: BTreeSet<Status> = cells().flat_map(Counts::keys).copied().collect();
        let statuses = || {
            [Status::Failed, Status::Pass]
                .into_iter()
                .chain(present.iter().rev().copied().filter(|status| !matches!(status, Status::Failed | Status::Pass)))
        };
        let row = |arm: Arm| {
            let total = |status| self.ops.values().filter_map(|arms| arms.get(&arm)?.get(&status)).sum::<usize>();
            let names = [&arm.0, &arm.1].map(|name| clipped(name, NAME_CHARACTERS));
            table_row(names.into_iter().chain(statuses().map(|status| total(status).to_string())))
        };
        let head = table_head(["device", "variant"].into_iter().chain(statuses().map(|status| status.name(self.mode))));
        Section::new(head, self.arms().into_iter().map(row))
    }

    /// The ops with something to report, worst first, and the rest.
    fn matrix(&self) -> [Section; 2] {
        let (arms, is_one_device) = (self.arms(), self.plan.subjects.len() == 1);
        let name =
            |(device, variant): &Arm| if is_one_device { variant.clone() } else { format!("{device} {variant}") };
        let names: Vec<String> = arms.iter().map(name).collect();
        let head = table_head(["op"].into_iter().chain(names.iter().map(String::as_str)));
        let cell = |counts: Option<&Counts>| {
            let counts = counts.into_iter().flatten().rev();
            counts.map(|(status, count)| format!("{}{count}", mark(*status))).collect::<Vec<_>>().join(" ")
        };
        let row = |(op, cells): &(&String, &HashMap<Arm, Counts>)| {
            table_row([clipped(op, NAME_CHARACTERS)].into_iter().chain(arms.iter().map(|arm| cell(cells.get(arm)))))
        };
        let worst = |cells: &HashMap<Arm, Counts>| cells.values().flat_map(Counts::keys).max().copied();
        let mut ops: Vec<_> = self.ops.iter().collect();
        ops.sort_by_key(|(_, cells)| std::cmp::Reverse(worst(cells)));
        let notable = ops.partition_point(|(_, cells)| worst(cells) > Some(Status::Pass));
        let (shown, folded) = ops.split_at(if ops.len() <= UNFOLDED_OPS { ops.len() } else { notable });
        let title = format!("{} with nothing to report", counted(folded.len(), "op"));
        [
            Section::new(format!("### Ops\n\n{LEGEND}{head}"), shown.iter().map(row)),
            Section::new(head, folded.iter().map(row)).folded(&title),
        ]
    }

    /// The ops take turns, so that each shows even where one has thousands.
    fn failures(&self) -> Section {
        let turn = |turn| self.failures.values().filter_map(move |op: &Failures| op.stories.get(turn)).cloned();
        let total = self.failures.values().map(|op| op.count).sum();
        Section::new("### Failures\n\n".to_owned(), (0..STORIES_PER_OP).flat_map(turn)).out_of(total)
    }
}

/// Folded away, and cut to size.
pub fn provenance(plan: &Plan) -> String {
    let share = PROVENANCE_BYTES / (plan.subjects.len() + 1);
    let subjects = plan.subjects.iter().map(|subject| clip(&format!("{subject:#}"), share));
    let blocks = [plan.settings()].into_iter().chain(subjects).map(|text| escape::markdown_block(&text));
    Section::new(String::new(), blocks).folded("Provenance").within(PROVENANCE_BYTES)
}

fn changes(baseline: &Baseline) -> String {
    let name = clipped(&baseline.name, NAME_CHARACTERS);
    let mut text = format!("### Against the baseline\n\nRows against {name}: {}.\n\n", baseline.headline());
    let share = (CHANGES_BYTES - text.len()) / baseline.entries.len().max(1);
    for (kind, entries) in &baseline.entries {
        let items = entries.iter().take(STORIES_PER_OP).map(|entry| {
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

fn by_tensor(summary: &Summary) -> Section {
    let text = summary.model.to_string();
    let blocks = text.trim().split_terminator("\n\n").map(escape::markdown_block);
    Section::new(String::new(), blocks).folded("By tensor")
}

/// Empty unless the cases are those of a model.
fn tensors(summary: &Summary) -> Section {
    let text = clip(summary.model.to_string().trim(), TENSORS_BYTES * 3 / 4);
    Section::new(String::new(), (!text.is_empty()).then(|| escape::markdown_block(&text))).folded("By tensor")
}

fn findings(plan: &Plan, summary: &Summary) -> Section {
    let items = plan.subjects.iter().flat_map(|subject| {
        let item =
            |finding| format!("- {}\n", clipped(&format!("{}: {finding}", subject.device.name), TEXT_CHARACTERS));
        summary.findings(subject).into_iter().map(item)
    });
    Section::new(String::new(), items).folded("Known findings")
}

impl Writer for Markdown<'_> {
    fn case(&mut self, rows: &[Row]) -> Result<String> {
        let strict = self.plan.strict;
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
        let heading = Section::new(String::new(), [self.heading(summary)]).within(HEADING_BYTES);
        let ([notable, quiet], changes) = (self.matrix(), summary.baseline.as_ref().map(changes).unwrap_or_default());
        let top = [heading, self.counts().within(COUNTS_BYTES), changes, notable.within(MATRIX_BYTES)].concat();
        let (tensors, findings) = (tensors(summary), findings(self.plan, summary));
        let bottom = [tensors.within(TENSORS_BYTES), findings.within(FINDINGS_BYTES), provenance(self.plan)].concat();

        // What matters less gets what the failures leave.
        let mut room = LIMIT - top.len() - bottom.len();
        let old = Section::new(String::new(), self.old.stories.clone()).out_of(self.old.count).folded("Still failing");
        let [failures, model, quiet, old] = [self.failures(), by_tensor(summary), quiet, old].map(|section| {
            let text = section.within(room);
            room -= text.len();
            text
        });
        Ok([top, quiet, model, failures, old, bottom].concat())
    }
}
