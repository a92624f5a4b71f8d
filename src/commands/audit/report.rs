//! The report for people. It starts with the answer.

use std::collections::BTreeMap;
use std::time::Duration;

use super::auditor::Auditor;
use super::outcome::Class;
use super::record::{Group, Peak, Record};
use crate::results::page::{Page, some_of};
use crate::tensor::formats::Float;
use crate::util::text::counted;

/// Lists are cut after this many entries. The formats with rows have all.
const LISTED: usize = 8;
const LISTED_PEAKS: usize = 5;

pub struct Findings<'a> {
    pub auditor: &'a Auditor,
    /// Why the run is not whole.
    pub trouble: Option<String>,
    /// Lines about the files that were written.
    pub saved: Vec<String>,
    pub time: Duration,
}

pub fn headline(group: &Group) -> String {
    let what = match group.first.class {
        Class::Overflow => "overflow",
        Class::Crash => "crash",
        _ => "wrong result",
    };
    format!("{what} in {}", group.label)
}

fn layers(group: &Group) -> String {
    let layers: Vec<_> = group.layers.iter().copied().collect();
    let run = |run: &[usize]| match run {
        [only] => only.to_string(),
        _ => format!("{} to {}", run[0], run[run.len() - 1]),
    };
    some_of(layers.chunk_by(|a, b| a + 1 == *b).map(run), LISTED)
}

fn percent(part: f64, whole: f64) -> String {
    // Rounding must not turn a sample into everything.
    format!("{} %", (1000.0 * part / whole).floor() / 10.0)
}

impl Findings<'_> {
    fn record(&self) -> &Record {
        &self.auditor.record
    }

    pub fn page(&self) -> Page {
        let mut page = Page::default();
        self.answer(&mut page);
        self.births(&mut page);
        self.peaks(&mut page);
        self.placement(&mut page);
        self.known(&mut page);
        self.unchecked(&mut page);
        self.coverage(&mut page);
        page
    }

    fn answer(&self, page: &mut Page) {
        let mut failures = self.record().failures();
        let Some(first @ Group { label, first: outcome, count, .. }) = failures.next() else {
            page.heading(match (&self.trouble, self.record().first_gap()) {
                (Some(trouble), _) => format!("INCOMPLETE: {trouble}. No node before that is wrong"),
                _ if !self.record().has_judged() => "INCOMPLETE: no node could be judged".to_owned(),
                (None, Some(gap)) => format!("INCOMPLETE: {gap}. No node that was judged is wrong"),
                _ if self.record().count(Class::Unchecked) > 0 => {
                    "ok: no node is wrong among those that could be checked".to_owned()
                }
                _ => "ok: no node is wrong".to_owned(),
            });
            self.saved.iter().for_each(|line| page.item(line));
            return;
        };
        page.heading(format!("FAILED: {}, in graph {}", headline(first), label.step.number));
        page.item(&outcome.reason);
        if let Some(witness) = outcome.judgement.as_ref().and_then(|judgement| judgement.witness) {
            page.item(format!("worst {witness}"));
        }
        if let Some(nmse) = outcome.metrics().and_then(|metrics| metrics.nmse).filter(|_| outcome.class == Class::Wrong)
        {
            page.item(format!("nmse {nmse:.1e}"));
        }
        outcome.known.iter().for_each(|known| page.item(format!("this is the known finding {known}")));
        page.item(match (count - 1, first.layers.len()) {
            (0, _) => "none like it followed".to_owned(),
            (more, 0) => format!("{more} like it followed"),
            (more, 1) => format!("{more} like it followed, in layer {}", layers(first)),
            (more, _) => format!("{more} like it followed, in layers {}", layers(first)),
        });
        let operands = label.sources.iter().map(|source| ("source", source)).chain([("result", &label.result)]);
        let row = |(role, it): (&str, &super::label::Operand)| vec![role.to_owned(), it.name.clone(), it.shape()];
        page.table(&["tensor", "name", "type and shape"], operands.map(row).collect());
        self.saved.iter().for_each(|line| page.item(line));

        let others: Vec<_> = failures.collect();
        if !others.is_empty() {
            page.heading("Also failed");
            for group in others.iter().take(LISTED) {
                page.item(format!("{}, {}: {}", headline(group), counted(group.count, "time"), group.first.reason));
            }
            if others.len() > LISTED {
                page.item(format!("and {} more; `--output csv` lists every node", others.len() - LISTED));
            }
        }
    }

    fn births(&self, page: &mut Page) {
        let births = &self.record().births;
        if !births.is_empty() {
            page.heading("Where NaN or Inf first appeared");
        }
        births.iter().take(LISTED).for_each(|birth| page.item(format!("{}: {}", birth.label, birth.cause)));
    }

    fn peaks(&self, page: &mut Page) {
        let mut peaks: Vec<_> = self.record().peaks.values().filter(|peak| peak.value > 0.0).collect();
        peaks.sort_by(|a, b| b.value.total_cmp(&a.value).then_with(|| a.label.result.name.cmp(&b.label.result.name)));
        let (largest, smallest) = (Float::F16.max(), Float::F16.min_normal());
        let row = |Peak { label, role, value }: &Peak| {
            let against = match *value {
                value if value > largest => format!("{:.1} times its largest value", value / largest),
                value if value < smallest => "below its smallest normal value".to_owned(),
                value => format!("{:.2} % of its largest value", 100.0 * value / largest),
            };
            let weights = label.sources.first().filter(|_| label.ops.starts_with("MUL_MAT"));
            let weights = weights.map(|weights| weights.name.clone()).unwrap_or_default();
            vec![label.result.name.clone(), label.ops.clone(), weights, format!("{role} {value:.2e}"), against]
        };
        let (high, rest) = peaks.split_at(LISTED_PEAKS.min(peaks.len()));
        let low = rest.iter().rev().take(LISTED_PEAKS).filter(|peak| peak.value < smallest);
        let rows: Vec<_> = high.iter().chain(low).map(|peak| row(peak)).collect();
        if !rows.is_empty() {
            page.heading("Closest to the limits of f16; a node beyond them needs F32");
            page.table(&["node", "op", "weights", "peak", "against f16"], rows);
        }
    }

    fn placement(&self, page: &mut Page) {
        if self.auditor.rulebook.rules.iter().any(|rules| rules.device.is_gpu) && !self.record().on_cpu.is_empty() {
            page.heading("Ran on the CPU although a GPU was in use");
            for ((op, reason), names) in &self.record().on_cpu {
                page.item(format!("{op}, {} ({}): {reason}", counted(names.len(), "node"), some_of(names, 3)));
            }
        }
    }

    fn groups(&self, classes: &[Class]) -> impl Iterator<Item = &Group> {
        self.record().groups.iter().filter(move |group| classes.contains(&group.first.class))
    }

    fn known(&self, page: &mut Page) {
        let known: Vec<_> = self.record().groups.iter().filter_map(|it| Some((it.first.known.as_ref()?, it))).collect();
        if !known.is_empty() {
            page.heading("Known findings that this run meets");
        }
        for (name, group) in known {
            let cost = if group.first.class == Class::Imprecise { "costs only precision" } else { "fails the run" };
            let (times, summary) = (counted(group.count, "time"), self.auditor.rulebook.summary_of(name));
            page.item(format!("{name} {cost}; {times}, first in {}: {summary}", group.label));
        }
        for (index, group) in self.groups(&[Class::Underflow]).enumerate().take(LISTED) {
            if index == 0 {
                page.heading("Lost small values to underflow");
            }
            page.item(format!("{}, first in {}", counted(group.count, "time"), group.label));
        }
    }

    fn unchecked(&self, page: &mut Page) {
        let record = self.record();
        let mut by_reason: BTreeMap<&str, (usize, Vec<&str>)> = BTreeMap::new();
        for group in self.groups(&[Class::Agrees, Class::Unchecked]) {
            let (count, ops) = by_reason.entry(&group.first.reason).or_default();
            *count += group.count;
            ops.extend((!ops.contains(&group.label.ops.as_str())).then_some(group.label.ops.as_str()));
        }
        let nodes = by_reason
            .iter()
            .map(|(reason, (count, ops))| format!("{} ({}): {reason}", counted(*count, "node"), some_of(ops, LISTED)));
        let skipped = record.graphs - record.audited_graphs;
        let rules = &self.auditor.rulebook;
        let devices = rules.rules.iter().map(|rules| &rules.device.name).filter(|name| !rules.is_chosen(name));
        let is_sampled = record.sampled_elements < record.elements;
        let lines: Vec<_> = (self.trouble.iter().map(|trouble| format!("the rest of the run: {trouble}")))
            .chain(nodes)
            .chain(record.gaps.iter().map(|(gap, count)| format!("{gap} ({})", counted(*count, "time"))))
            .chain(devices.map(|device| format!("the nodes on {device}, which -b leaves out")))
            .chain((skipped > 0).then(|| {
                format!("{} of {}; `--all` audits repeated graphs too", skipped, counted(record.graphs, "graph"))
            }))
            .chain(is_sampled.then(|| {
                let share = percent(record.sampled_elements, record.elements);
                format!(
                    "some rows of large and of repeated nodes: {share} of the elements were judged; `--all` judges all"
                )
            }))
            .collect();
        if !lines.is_empty() {
            page.heading("Not checked against a reference");
        }
        lines.into_iter().for_each(|line| page.item(line));
    }

    fn coverage(&self, page: &mut Page) {
        let record = self.record();
        let (nodes, graphs) = (counted(record.counts.values().sum(), "node"), counted(record.audited_graphs, "graph"));
        page.heading(format!("{nodes} of {graphs} in {:.1} s", self.time.as_secs_f64()));
        let classes = [
            (Class::Pass, "pass"),
            (Class::Wrong, "wrong"),
            (Class::Overflow, "overflowed"),
            (Class::Crash, "crashed"),
            (Class::Imprecise, "known"),
            (Class::Underflow, "underflowed"),
            (Class::Agrees, "without a reference"),
            (Class::Unchecked, "not checked"),
        ];
        let counts = classes.into_iter().filter(|(class, _)| record.count(*class) > 0);
        page.item(counts.map(|(class, name)| format!("{} {name}", record.count(class))).collect::<Vec<_>>().join(", "));
        let mut fused: Vec<_> =
            record.rows.iter().map(|(label, _)| &label.ops).filter(|ops| ops.contains('+')).collect();
        fused.sort();
        fused.dedup();
        if !fused.is_empty() {
            page.item(format!("judged fused too: {}", some_of(fused, LISTED)));
        }
        for rules in &self.auditor.rulebook.rules {
            page.item(format!(
                "{}; from {}; profile {}",
                rules.subject().device,
                rules.device.source,
                rules.profile.name
            ));
        }
    }
}
