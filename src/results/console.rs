//! `--output console`: a line per case, and the details of each failure.

use std::collections::HashSet;

use anyhow::Result;

use super::{Effect, Mode, Row, RunInfo, Summary, Writer};
use crate::numerics::judge::Verdict;
use crate::util::escape::line;

/// Longer runs list only their faults, and of each known finding that a model can meet only the first case.
const LISTED_CASES: usize = 200;

pub struct Console<'a> {
    mode: Mode,
    info: &'a RunInfo,
    lists_all: bool,
    verbose: bool,
    /// Devices with a finding that has been shown on them.
    shown: HashSet<(String, String)>,
}

/// Rows that say the same go together.
fn alike<'a>(rows: impl Iterator<Item = &'a Row>, describe: impl Fn(&Row) -> String) -> Vec<(String, Vec<&'a Row>)> {
    let mut groups: Vec<(String, Vec<&Row>)> = Vec::new();
    for row in rows {
        let text = describe(row);
        match groups.iter_mut().find(|(other, _)| *other == text) {
            Some((_, group)) => group.push(row),
            None => groups.push((text, vec![row])),
        }
    }
    groups
}

fn variants(rows: &[&Row]) -> String {
    let name = |row: &&Row| format!("{}{}", row.variant, if row.effect == Effect::None { " (no effect)" } else { "" });
    line(&rows.iter().map(name).collect::<Vec<_>>().join(", ")).into_owned()
}

fn figures(row: &Row) -> Option<String> {
    let metrics = row.metrics?;
    let nmse = metrics.nmse.map_or("no finite element".to_owned(), |nmse| format!("nmse {nmse:.1e}"));
    let used = match metrics.budget_used {
        used if used < 10.0 => format!(", {:.0} % of the budget", 100.0 * used),
        used if used.is_finite() => format!(", {used:.1e} times the budget"),
        _ => String::new(),
    };
    let masks = match (metrics.nan_mismatch, metrics.inf_mismatch) {
        (0, 0) => String::new(),
        (nan, inf) => format!(", {nan} NaN and {inf} Inf mismatches"),
    };
    Some(format!("{nmse}{}{masks}", if metrics.nmse.is_some() { used.as_str() } else { "" }))
}

/// A line with every third point of the curve, and its last. Empty for a row without one.
fn drift(row: &Row) -> String {
    let Some((last, earlier)) = row.drift.split_last() else { return String::new() };
    let points = earlier.iter().step_by(3).chain([last]).map(|(step, error)| format!("{error:.1e} at {step}"));
    format!("  drift: {}\n", points.collect::<Vec<_>>().join(", "))
}

/// What went wrong in the rows of one case on one device, where, and how to see it again.
pub fn failures<'a>(rows: impl Iterator<Item = &'a Row>) -> String {
    let details = |row: &Row| {
        let worst = row.witness.map(|witness| format!("  worst {witness}\n")).unwrap_or_default();
        let figures = figures(row).map(|figures| format!("  {figures}\n")).unwrap_or_default();
        let reason = if row.reason.is_empty() { String::new() } else { format!(": {}", line(&row.reason)) };
        let change = row.change.as_ref().map(|it| format!("  {}: {}\n", it.kind.name(), line(&it.detail)));
        let change = change.unwrap_or_default();
        format!("  {}{reason}\n{change}{worst}{figures}{}", line(&row.label()), drift(row))
    };
    let describe = |(details, rows): (String, Vec<&Row>)| {
        let Row { device, verdict, command, .. } = rows[0];
        // A row that passes is here only because its error grew.
        let verdict = if *verdict == Verdict::Pass { "WORSE".to_owned() } else { verdict.name().to_uppercase() };
        let case = rows[0].case_id();
        let (case, device, command) = (line(&case), line(device), line(command));
        format!("{verdict} {case}\n  on {device} under {}\n{details}  repeat: {command}\n", variants(&rows))
    };
    alike(rows, details).into_iter().map(describe).collect()
}

impl<'a> Console<'a> {
    pub fn new(mode: Mode, info: &'a RunInfo, verbose: bool) -> Self {
        Self {
            mode,
            info,
            lists_all: verbose || matches!(mode, Mode::Support | Mode::Perf) || info.cases <= LISTED_CASES,
            verbose,
            shown: HashSet::new(),
        }
    }

    fn outcome(&self, row: &Row) -> String {
        if self.mode == Mode::Support && row.verdict == Verdict::Pass {
            return "supported".to_owned();
        }
        let timing = row.timing.map(|timing| format!("{:.2} us, {}", timing.seconds * 1e6, timing.rate()));
        let trace = row.trace.as_ref().map(|trace| {
            format!("{} {}", if trace.replayed { "replayed" } else { "launched" }, trace.kernels.join(", "))
        });
        let reason = Some(row.reason.clone()).filter(|reason| !reason.is_empty());
        let details: Vec<String> = [timing, reason.or_else(|| figures(row)), trace].into_iter().flatten().collect();
        format!("{}: {}", row.label(), details.join("; "))
    }
}

impl Writer for Console<'_> {
    fn head(&self) -> Result<String> {
        Ok(format!("{}\n", self.info))
    }

    fn case(&mut self, rows: &[Row]) -> Result<String> {
        let needs_details = |row: &&Row| {
            let shows_all = self.verbose || self.info.cases == 1;
            row.fails_run(self.info.strict) || (shows_all && row.fails_alone(true))
        };
        let finding = |row: &Row| Some((row.device.clone(), row.known.clone()?));
        let is_minor =
            |name: &String| self.info.subjects.iter().any(|it| it.findings.get(name).is_some_and(|note| note.is_minor));
        let is_first_of_its_kind =
            |row: &Row| row.is_fault() && finding(row).is_none_or(|it| !self.shown.contains(&it) && !is_minor(&it.1));
        let listed = rows.iter().filter(|row| !needs_details(row) && (self.lists_all || is_first_of_its_kind(row)));
        let groups = alike(listed, |row| self.outcome(row));
        let mut text = String::new();
        if let Some((_, first)) = groups.first() {
            text += &format!("{} on {}\n", line(&first[0].case_id()), line(&first[0].device));
        }
        for (outcome, group) in &groups {
            let under = if group.len() == rows.len() { String::new() } else { format!(" [{}]", variants(group)) };
            text += &format!("  {}{under}\n{}", line(outcome), drift(group[0]));
        }
        text += &failures(rows.iter().filter(needs_details));
        self.shown.extend(rows.iter().filter_map(finding));
        Ok(text)
    }

    fn tail(&mut self, summary: &Summary) -> Result<String> {
        Ok(summary.closing(self.verbose))
    }
}
