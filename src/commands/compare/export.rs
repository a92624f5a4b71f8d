//! A comparison as programs read it. Columns and members are only ever added.

use std::cmp::Ordering;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::Comparison;
use super::comparison::Entry;
use super::shared::Heading;
use crate::results::{Row, csv};
use crate::util::redact;

/// Named cells, in the order of their columns.
pub type Cells = Vec<(&'static str, Value)>;

fn redact_json(json: &str) -> String {
    redact::json(json, |text| redact::text(text).into())
}

/// The first row also gets the heading as JSON, in a last column `run`.
pub fn to_csv(heading: &Heading, rows: impl Iterator<Item = Cells>) -> Result<String> {
    let (mut text, mut run) = (String::new(), redact_json(&serde_json::to_string(heading)?));
    for row in rows {
        if text.is_empty() {
            text = csv::line(row.iter().map(|(name, _)| *name).chain(["run"]))?;
        }
        let cells = row.into_iter().map(|(_, value)| match value {
            Value::Null => String::new(),
            Value::String(text) => redact::text(&text).into(),
            other => other.to_string(),
        });
        text += &csv::line(cells.chain([std::mem::take(&mut run)]))?;
    }
    Ok(text)
}

pub fn to_json(heading: &Heading, summary: &impl Serialize, rows: impl Iterator<Item = Cells>) -> Result<String> {
    let object = |row: Cells| {
        let members: Vec<_> = row.iter().map(|(name, value)| format!("\"{name}\":{value}")).collect();
        format!("{{{}}}", members.join(","))
    };
    let (run, summary) = (serde_json::to_string(heading)?, serde_json::to_string(summary)?);
    let rows = rows.map(object).collect::<Vec<_>>().join(",\n");
    Ok(redact_json(&format!("{{\"run\":{run},\n\"summary\":{summary},\n\"rows\":[\n{rows}\n]}}\n")))
}

/// To four digits. JSON has no infinity, so that is text.
pub fn real(value: Option<f64>) -> Value {
    match value {
        Some(value) if value.is_finite() => json!(format!("{value:.3e}").parse::<f64>().ok()),
        other => json!(other.map(|value| value.to_string())),
    }
}

impl Comparison {
    /// `arm` is `None` for the control.
    fn cells(&self, entry: &Entry, arm: Option<usize>) -> Cells {
        let (role, row, change) = match arm {
            Some(0) => ("baseline", &entry.rows[0], None),
            Some(arm) => ("candidate", &entry.rows[arm], Some(entry.change(arm))),
            None => ("control", &entry.control, Some(entry.change_of_control())),
        };
        let differing = arm.filter(|_| change.is_some_and(|change| change.is_difference()));
        let closer = differing.and_then(|arm| entry.distance(arm)).map(|distance| match distance {
            Ordering::Less => "candidate",
            Ordering::Equal => "neither",
            Ordering::Greater => "baseline",
        });
        let cause = differing.and_then(|arm| self.candidates[arm - 1].cause.as_ref());
        let row: Option<&Row> = row.as_ref();
        let (metrics, trace) = (row.and_then(|row| row.metrics), row.and_then(|row| row.trace.as_ref()));
        vec![
            ("op_name", json!(entry.case.op())),
            ("op_params", json!(entry.case.params_text())),
            ("arm", json!(self.heading.name(arm.unwrap_or(0)))),
            ("role", json!(role)),
            ("change", json!(change)),
            ("worse", json!(arm.and(change).map(|change| u8::from(change.is_worse())))),
            ("closer", json!(closer)),
            ("explained_by", json!(cause.map(|cause| cause.of_case(entry.case.id()).join(" | ")))),
            ("verdict", json!(row.map(|row| row.verdict.name()))),
            ("known", json!(row.and_then(|row| row.known.as_ref()))),
            ("error_message", json!(row.map(|row| &row.reason))),
            ("nmse", real(metrics.and_then(|metrics| metrics.nmse))),
            ("max_abs_err", real(metrics.and_then(|metrics| metrics.max_abs_err))),
            ("budget_used", real(row.and_then(Row::budget_used))),
            ("nan_mismatch", json!(metrics.map(|metrics| metrics.nan_mismatch))),
            ("inf_mismatch", json!(metrics.map(|metrics| metrics.inf_mismatch))),
            ("output_hash", json!(row.and_then(|row| row.output_hash).map(|hash| format!("xxh3:{hash:016x}")))),
            ("kernels", json!(trace.map(|trace| trace.kernels.join(" | ")))),
            ("cublas", json!(trace.map(|trace| u8::from(trace.cublas)))),
        ]
    }

    fn rows(&self) -> impl Iterator<Item = Cells> {
        self.entries.iter().flat_map(|entry| {
            let arms = (0..entry.rows.len()).map(Some).chain(entry.control.as_ref().map(|_| None));
            arms.map(|arm| self.cells(entry, arm))
        })
    }

    pub fn csv(&self) -> Result<String> {
        to_csv(&self.heading, self.rows())
    }

    pub fn json(&self) -> Result<String> {
        let summary = json!({
            "result": self.overall,
            "incomplete": self.heading.gaps,
            "margin": self.margin,
            "groups": self.groups(),
            "unsteady": self.unsteady().map(|entry| entry.case.id()).collect::<Vec<_>>(),
            "candidates": self.candidates,
            "declined": self.declined,
        });
        to_json(&self.heading, &summary, self.rows())
    }
}
