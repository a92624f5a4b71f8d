//! The cases that differ from one in a single parameter.

use anyhow::Result;

use super::{Run, Symptom};
use crate::cases::Case;
use crate::results::Row;
use crate::util::text::split_list;

fn name(assignment: &str) -> &str {
    assignment.split_once('=').map_or(assignment, |(name, _)| name)
}

/// The assignment that the id shows for a parameter.
pub fn shown<'a>(case: &'a Case, param: &str) -> Option<&'a str> {
    split_list(case.params_text()).find(|item| name(item) == param)
}

/// The case with another value for a parameter, or with its default. It goes through the id, since that of an op from
/// a model's graph says more than its parameters.
pub fn changed(case: &Case, param: &str, value: Option<f64>) -> Option<Case> {
    let kept = split_list(case.params_text()).filter(|item| name(item) != param).map(str::to_owned);
    let items: Vec<String> = kept.chain(value.map(|value| format!("{param}={value:e}"))).collect();
    case.with_items(&items)
}

/// What each parameter that is not at its default has to do with the outcome.
pub fn describe(case: &Case, row: &Row, run: Run) -> Result<Vec<String>> {
    let (mut lines, mut idle, mut not_run) = (Vec::new(), Vec::new(), Vec::new());
    for item in split_list(case.params_text()).filter(|item| name(item) != "amax") {
        let Some(other) = changed(case, name(item), None).filter(|other| other.id() != case.id()) else { continue };
        let Some(seen) = run(&other)? else { break };
        let symptom = Symptom::of(&seen.row);
        let has_lost_weights = name(item) != "tensor" && shown(case, "tensor") != shown(&other, "tensor");
        let weights = if has_lost_weights { ", and so on generated weights" } else { "" };
        match shown(&other, name(item)) {
            _ if seen.row.untested.is_some() => not_run.push(item),
            _ if symptom == Symptom::of(row) => idle.push(item),
            Some(default) => lines.push(format!("With {default} in place of {item}{weights}: {symptom}")),
            None => lines.push(format!("Without {item}{weights}: {symptom}")),
        }
    }
    if !idle.is_empty() {
        lines.push(format!("The same with the default for any one of: {}", idle.join(", ")));
    }
    if !not_run.is_empty() {
        lines.push(format!("Not run with the default for: {}", not_run.join(", ")));
    }
    Ok(lines)
}
