//! How one row differs from its twin in the baseline.

use crate::numerics::judge::Verdict;
use crate::results::Row;

/// An error has grown if its RMS has more than doubled.
const GROWTH: f64 = 2.0;
/// The CSV's three decimals say little of shares below this.
const SMALLEST_SHARE: f64 = 0.01;

/// In the order in which reports list them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    NewFailure,
    SupportLost,
    Fixed,
    SupportGained,
    Grew,
    NotJudged,
    Missing,
    StillFailing,
    NewCase,
    Same,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::NewFailure => "new failure",
            Self::SupportLost => "support lost",
            Self::Fixed => "fixed",
            Self::SupportGained => "support gained",
            Self::Grew => "error grew",
            Self::NotJudged => "no longer judged",
            Self::Missing => "missing",
            Self::StillFailing => "still failing",
            Self::NewCase => "new case",
            Self::Same => "same",
        }
    }

    pub fn is_regression(self) -> bool {
        matches!(self, Self::NewFailure | Self::SupportLost)
    }
}

#[derive(Clone, Debug)]
pub struct Change {
    pub kind: Kind,
    /// The baseline's verdict, if it has the row.
    pub before: Option<Verdict>,
    /// Such as `pass -> fail`.
    pub detail: String,
}

impl Change {
    /// Errors can be set side by side only if both rows had the `same_inputs`.
    pub fn between(old: Option<&Row>, new: &Row, strict: bool, same_inputs: bool) -> Self {
        let Some(old) = old else {
            let kind = if new.fails_alone(strict) { Kind::NewFailure } else { Kind::NewCase };
            return Self { kind, before: None, detail: format!("not in the baseline -> {}", new.label()) };
        };
        let (kind, before) = (by_verdict(old, new, strict, same_inputs), Some(old.verdict));
        match (same_inputs && matches!(kind, Kind::Same | Kind::StillFailing)).then(|| growth(old, new)).flatten() {
            Some(detail) => Self { kind: Kind::Grew, before, detail },
            None => Self { kind, before, detail: format!("{} -> {}", old.label(), new.label()) },
        }
    }
}

fn by_verdict(old: &Row, new: &Row, strict: bool, same_inputs: bool) -> Kind {
    use Verdict::{Crash, Fail, Inconclusive, Pass, Range, Timeout, Unsupported};
    match (old.verdict, new.verdict) {
        (Unsupported, Unsupported) => Kind::Same,
        (Inconclusive, Unsupported) if !old.ran() => Kind::Same,
        // To decline a case is the usual cure for aborting on it.
        (Crash, Unsupported) => Kind::Fixed,
        (_, Unsupported) => Kind::SupportLost,
        // Even a known finding is new where the same inputs did better.
        (Pass, Range) | (Pass | Range, Fail) if same_inputs => Kind::NewFailure,
        (Pass | Range, Crash | Timeout) => Kind::NewFailure,
        _ if new.fails_alone(strict) && was_as_bad(old, new) => Kind::StillFailing,
        _ if new.fails_alone(strict) => Kind::NewFailure,
        (Unsupported, _) => Kind::SupportGained,
        (Range, Pass) | (Fail | Crash | Timeout, Pass | Range) => Kind::Fixed,
        (before, Inconclusive) if before != Inconclusive => Kind::NotJudged,
        _ => Kind::Same,
    }
}

/// An old failure excuses neither a crash in its place, nor a fault that its known finding does not explain.
fn was_as_bad(old: &Row, new: &Row) -> bool {
    let gravity = |row: &Row| row.verdict.min(Verdict::Crash);
    let has_lost_its_cause = new.is_fault() && old.known.is_some() && new.known.is_none();
    gravity(old) >= gravity(new) && !has_lost_its_cause
}

fn growth(old: &Row, new: &Row) -> Option<String> {
    let (before, after) = old.metrics.zip(new.metrics)?;
    let [lost_before, lost_after] = [before, after].map(|it| it.nan_mismatch.saturating_add(it.inf_mismatch));
    match (before.nmse.zip(after.nmse), old.budget_used().zip(new.budget_used())) {
        _ if lost_after > lost_before => Some(format!("NaN and Inf mismatches {lost_before} -> {lost_after}")),
        (Some((before, after)), _) if after > before * GROWTH * GROWTH => {
            Some(format!("nmse {before:.1e} -> {after:.1e}"))
        }
        (_, Some((before, after))) if after > before.max(SMALLEST_SHARE) * GROWTH => {
            Some(format!("budget used {before:.3} -> {after:.3}"))
        }
        _ => None,
    }
}
