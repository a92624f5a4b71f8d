//! The rule: what became of one case, from the baseline's row to a candidate's.

use std::cmp::Ordering;

use anyhow::{Result, ensure};
use serde::{Serialize, Serializer};
use statrs::distribution::{ContinuousCDF, FisherSnedecor};

use crate::numerics::judge::Verdict;
use crate::results::Row;

pub const DEFAULT_MARGIN: f64 = 2.0;

/// A relative RMS error of four units in f32's last place. Below it, which arm is closer is luck.
const NEGLIGIBLE_ERROR: f64 = 4.0 * f32::EPSILON as f64;
/// How seldom two equally good arms may differ by enough to count.
const CHANCE: f64 = 1e-4;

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
    /// One has no row, or no memory for the case.
    NotCompared,
}

impl Change {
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

/// What decides for one case.
#[derive(Clone, Copy)]
pub struct Rule {
    pub margin: f64,
    pub strict: bool,
    /// Of the result.
    pub elements: usize,
    /// Whether the backend is known to give other bits from run to run.
    pub may_vary: bool,
}

/// A fault that a finding explains is milder than a new one of its kind.
pub fn severity(row: &Row) -> u8 {
    let is_new = u8::from(row.known.is_none());
    match row.verdict {
        Verdict::Pass | Verdict::Inconclusive | Verdict::Unsupported => 0,
        Verdict::Range => 1,
        Verdict::Fail => 2 + is_new,
        Verdict::Crash | Verdict::Timeout => 4 + is_new,
    }
}

/// The wrong NaNs and infinities, then the NMSE of the other elements.
fn error(row: &Row) -> Option<(usize, f64)> {
    row.metrics.map(|metrics| (metrics.nan_mismatch + metrics.inf_mismatch, metrics.nmse.unwrap_or(0.0)))
}

/// `Less` if the candidate is closer to the reference.
pub fn distance(baseline: &Row, candidate: &Row) -> Option<Ordering> {
    let (before, after) = (error(baseline)?, error(candidate)?);
    // Recorded arms keep three digits.
    let is_tied = before.0 == after.0 && (after.1 - before.1).abs() <= 0.01 * before.1;
    if is_tied { Some(Ordering::Equal) } else { after.partial_cmp(&before) }
}

impl Rule {
    pub fn change(self, baseline: Option<&Row>, candidate: Option<&Row>) -> Change {
        let has_run = |row: &&Row| row.verdict != Verdict::Inconclusive || row.output_hash.is_some();
        let (Some(before), Some(after)) = (baseline.filter(has_run), candidate.filter(has_run)) else {
            return Change::NotCompared;
        };
        match (before.verdict == Verdict::Unsupported, after.verdict == Verdict::Unsupported) {
            (true, true) => Change::Unsupported,
            (true, false) if after.fails_run(self.strict) => Change::Regressed,
            (true, false) => Change::SupportGained,
            (false, true) if before.output_hash.is_none() => Change::Improved,
            (false, true) => Change::SupportLost,
            (false, false) => self.change_of_result(before, after),
        }
    }

    fn change_of_result(self, before: &Row, after: &Row) -> Change {
        let has_same_bits = before.output_hash.is_some() && before.output_hash == after.output_hash;
        // The size of a fault that varies says nothing.
        let is_measurable = !(self.may_vary && before.is_fault());
        match severity(after).cmp(&severity(before)) {
            // A finding may be entered for one of the builds only.
            _ if has_same_bits && before.reason == after.reason => Change::Identical,
            Ordering::Greater => Change::Regressed,
            Ordering::Less if is_measurable => Change::Improved,
            _ if has_same_bits => Change::Identical,
            _ if before.output_hash.is_none() && after.output_hash.is_none() => Change::SameFailure,
            _ if is_measurable && self.has_error_grown(before, after) => Change::ErrorGrew,
            _ if self.may_vary => Change::Unrepeatable,
            _ => Change::Different,
        }
    }

    fn has_error_grown(self, before: &Row, after: &Row) -> bool {
        let (Some((lost_before, before)), Some((lost_after, after))) = (error(before), error(after)) else {
            return false;
        };
        // An arm that loses fewer elements has its NMSE over more, and harder, ones.
        lost_after as f64 > self.margin * lost_before as f64
            || (lost_after >= lost_before && self.is_beyond_margin(after / before.max(NEGLIGIBLE_ERROR.powi(2))))
    }

    /// Two sums of a few squared errors differ widely by chance alone, as the F distribution says.
    fn is_beyond_margin(self, nmse_ratio: f64) -> bool {
        let freedom = self.elements.clamp(1, 1 << 16) as f64;
        let by_chance = FisherSnedecor::new(freedom, freedom).expect("the degrees of freedom are positive");
        nmse_ratio > self.margin.powi(2) && (nmse_ratio.is_infinite() || by_chance.sf(nmse_ratio) < CHANCE)
    }
}

#[cfg(test)]
mod tests;
