//! How a report names the change of one row since the baseline. `regression.rs` decides what the change is.

use crate::numerics::judge::Verdict;
use crate::results::Row;
use crate::results::regression::{Rule, Transition, error};

/// In the order in which reports list them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    NewFailure,
    SupportLost,
    Grew,
    Fixed,
    SupportGained,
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
            Self::Grew => "error grew",
            Self::Fixed => "fixed",
            Self::SupportGained => "support gained",
            Self::NotJudged => "no longer judged",
            Self::Missing => "missing",
            Self::StillFailing => "still failing",
            Self::NewCase => "new case",
            Self::Same => "same",
        }
    }

    pub fn is_regression(self) -> bool {
        matches!(self, Self::NewFailure | Self::SupportLost | Self::Grew)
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
    pub fn between(old: Option<&Row>, new: &Row, rule: Rule) -> Self {
        let before = old.map(|old| old.verdict);
        let kind = match rule.transition(old, Some(new)) {
            Transition::Worsened => Kind::NewFailure,
            Transition::SupportLost => Kind::SupportLost,
            Transition::ErrorGrew => Kind::Grew,
            Transition::SupportGained => Kind::SupportGained,
            _ if old.is_none() => Kind::NewCase,
            _ if new.verdict == Verdict::Inconclusive && before != Some(new.verdict) => Kind::NotJudged,
            _ if new.fails_alone(rule.strict) => Kind::StillFailing,
            Transition::Improved if !new.is_fault() => Kind::Fixed,
            _ => Kind::Same,
        };
        let detail = match old.and_then(error).zip(error(new)).filter(|_| kind == Kind::Grew) {
            Some(((before, _), (after, _))) if after > before => format!("NaN and Inf mismatches {before} -> {after}"),
            Some(((_, before), (_, after))) => format!("nmse {before:.1e} -> {after:.1e}"),
            None => format!("{} -> {}", old.map_or_else(|| "not in the baseline".to_owned(), Row::label), new.label()),
        };
        Self { kind, before, detail }
    }
}
