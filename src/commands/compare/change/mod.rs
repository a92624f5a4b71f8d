//! How `compare` names what became of one case. `results::regression` decides what is worse.

use std::cmp::Ordering;

use anyhow::{Result, ensure};
use serde::{Serialize, Serializer};

use crate::results::Row;
use crate::results::regression::{Rule, Transition, error, have_same_bits};

pub fn check_margin(margin: f64) -> Result<f64> {
    ensure!(margin >= 1.0, "the margin is a factor on the error, and must be at least 1");
    Ok(margin)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Identical,
    /// Both crash, or both hang.
    SameFailure,
    /// The bits differ, as they may between two runs of the baseline.
    Unrepeatable,
    Different,
    Improved,
    SupportGained,
    SupportLost,
    ErrorGrew,
    Regressed,
    /// By both.
    Unsupported,
    /// One arm has no row, or did not test the case.
    NotCompared,
}

impl Change {
    pub fn between(baseline: Option<&Row>, candidate: Option<&Row>, rule: Rule) -> Self {
        let both = |holds: fn(&Row, &Row) -> bool| baseline.zip(candidate).is_some_and(|(a, b)| holds(a, b));
        match rule.transition(baseline, candidate) {
            Transition::NotCompared => Self::NotCompared,
            Transition::BothDeclined => Self::Unsupported,
            Transition::Improved => Self::Improved,
            Transition::SupportGained => Self::SupportGained,
            Transition::SupportLost => Self::SupportLost,
            Transition::ErrorGrew => Self::ErrorGrew,
            Transition::Worsened => Self::Regressed,
            Transition::Alike if both(have_same_bits) => Self::Identical,
            Transition::Alike if both(|a, b| a.output_hash.or(b.output_hash).is_none()) => Self::SameFailure,
            Transition::Alike if rule.may_vary => Self::Unrepeatable,
            Transition::Alike => Self::Different,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Identical => "identical",
            Self::SameFailure => "same failure",
            Self::Unrepeatable => "unrepeatable",
            Self::Different => "different",
            Self::Improved => "verdict improved",
            Self::SupportGained => "support gained",
            Self::SupportLost => "support lost",
            Self::ErrorGrew => "error grew",
            Self::Regressed => "verdict regressed",
            Self::Unsupported => "unsupported",
            Self::NotCompared => "not compared",
        }
    }

    pub fn is_compared(self) -> bool {
        !matches!(self, Self::Unsupported | Self::NotCompared)
    }

    pub fn is_difference(self) -> bool {
        self.is_compared() && !matches!(self, Self::Identical | Self::SameFailure | Self::Unrepeatable)
    }

    pub fn is_worse(self) -> bool {
        matches!(self, Self::SupportLost | Self::ErrorGrew | Self::Regressed)
    }
}

impl Serialize for Change {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// `Less` if the candidate is closer to the reference.
pub fn distance(baseline: &Row, candidate: &Row) -> Option<Ordering> {
    let (before, after) = (error(baseline)?, error(candidate)?);
    // Recorded arms keep three digits.
    let is_tied = before.0 == after.0 && (after.1 - before.1).abs() <= 0.01 * before.1;
    if is_tied { Some(Ordering::Equal) } else { after.partial_cmp(&before) }
}

#[cfg(test)]
mod tests;
