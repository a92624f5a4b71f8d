//! From an expectation and an output to a verdict. Nothing here knows an op or a backend.

mod pattern;
mod ranking;
mod residual;
mod shares;
mod statistics;
#[cfg(test)]
mod tests;

use std::fmt;

use bytemuck::cast_slice;

use crate::numerics::budget::{Allowance, Allowances, Budget};
use crate::tensor::formats::Float;
use crate::tensor::{Shape, row_index};
use crate::util::simd;
use crate::util::simd::tuned;
use residual::{BATCH, Residuals, Tolerance};
use statistics::Tally;

/// In rising order of severity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Pass,
    Unsupported,
    Inconclusive,
    Range,
    Fail,
    Crash,
    Timeout,
}

impl Verdict {
    pub const ALL: [Self; 7] =
        [Self::Pass, Self::Range, Self::Fail, Self::Crash, Self::Timeout, Self::Unsupported, Self::Inconclusive];

    pub fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Unsupported => "unsupported",
            Self::Inconclusive => "inconclusive",
            Self::Range => "range",
            Self::Fail => "fail",
            Self::Crash => "crash",
            Self::Timeout => "timeout",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Expectation<'a> {
    pub shape: Shape,
    /// The result's type, where it is a float.
    pub format: Option<Float>,
    pub values: &'a [f64],
    pub budget: &'a Budget,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Metrics {
    /// Over the elements that are finite on both sides; `None` if there are none.
    pub nmse: Option<f64>,
    pub max_abs_err: Option<f64>,
    /// The largest share of its limit that any test on finite elements used; above 1 is beyond it.
    pub budget_used: f64,
    pub nan_mismatch: usize,
    pub inf_mismatch: usize,
}

/// The element that shows best what went wrong.
#[derive(Clone, Copy, Debug)]
pub struct Witness {
    pub index: Shape,
    pub expected: f64,
    pub got: f64,
    pub allowed: f64,
}

impl fmt::Display for Witness {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { index, expected, got, allowed } = self;
        write!(f, "at {index:?}: expected {expected:.8e}, got {got:.8e}, allowed ±{allowed:.2e}")
    }
}

#[derive(Clone, Debug)]
pub struct Judgement {
    pub verdict: Verdict,
    pub metrics: Metrics,
    /// Empty for a pass.
    pub reason: String,
    pub witness: Option<Witness>,
}

#[derive(Default)]
struct Assessment {
    budget_used: f64,
    objection: Option<(String, usize)>,
}

impl Expectation<'_> {
    /// Underflow that is smaller than the rounding allowed on an average element is no news.
    fn rounding(&self) -> Tolerance {
        let Budget::Each(Allowances::Whole(allowances)) = self.budget else { return Tolerance::Rounding(0.0) };
        let (mut total, mut limits) = (0.0, [0.0; BATCH]);
        tuned!(for allowances in allowances.chunks(BATCH) {
            for (slot, limit) in limits.iter_mut().zip(allowances.iter().map(Allowance::limit)) {
                *slot = if limit.is_finite() { limit } else { 0.0 };
            }
            total += simd::sum(&limits[..allowances.len()]);
        });
        Tolerance::Rounding(total / allowances.len() as f64)
    }

    fn assess(&self, got: &[f64], tolerance: Tolerance) -> Assessment {
        let (mut batch, mut tally) = (Residuals::ZERO, Tally::new(self.shape));
        let (mut worst, mut most_used, mut budget_used) = (0, 0.0, 0.0f64);
        let mut wrong = Vec::new();
        tuned!(for (first, got) in (0..).step_by(BATCH).zip(got.chunks(BATCH)) {
            self.measure(first, got, tolerance, &mut batch);
            tally.add(&self.values[first..][..got.len()], &batch);
            let used = &batch.used[..got.len()];
            let most = simd::highest(used);
            if most > most_used {
                (worst, most_used) = (first + used.iter().position(|&used| used == most).unwrap_or(0), most);
            }
            if most > 1.0 {
                wrong.resize(self.values.len(), false);
                wrong[first..].iter_mut().zip(used).for_each(|(wrong, &used)| *wrong = used > 1.0);
            }
            let of_finite = || used.iter().zip(got).filter(|(_, got)| got.is_finite()).map(|(used, _)| *used);
            budget_used =
                if most.is_finite() { budget_used.max(most) } else { of_finite().fold(budget_used, f64::max) };
        });
        let statistic = tally.worst();

        let objection = if most_used > 1.0 {
            let count = wrong.iter().filter(|wrong| **wrong).count();
            let non_finite = wrong.iter().zip(got).filter(|(wrong, got)| **wrong && !got.is_finite()).count();
            let what = if non_finite == count { "NaN or Inf" } else { "wrong" };
            let slope = statistic.slope.or_else(|| statistics::common_factor(self.values, got));
            let scale = slope.map(|slope| format!("; the result is scaled by {slope:.5}")).unwrap_or_default();
            Some(format!("{count} of {} elements {what}: {}{scale}", got.len(), pattern::describe(self.shape, &wrong)))
        } else {
            (statistic.used > 1.0).then(|| statistic.to_string())
        };
        Assessment { budget_used: budget_used.max(statistic.used), objection: objection.map(|reason| (reason, worst)) }
    }

    /// Whether an output of zeros would pass although zeros are not the answer.
    fn accepts_zeros(&self, rounding: Tolerance) -> bool {
        let is_zero = |&value: &f64| self.format.map_or(value, |format| format.round(value)) == 0.0;
        (0..self.values.len()).all(|index| self.residual(index, 0.0, rounding).used <= 1.0)
            && !self.values.iter().all(is_zero)
            && self.assess(&vec![0.0; self.values.len()], rounding).objection.is_none()
    }

    fn metrics(&self, got: &[f64], budget_used: f64) -> Metrics {
        let mut metrics = Metrics { budget_used, ..Metrics::default() };
        let (mut error_energy, mut energy, mut largest) = (0.0, 0.0, f64::NEG_INFINITY);
        let [mut errors, mut error_squares, mut squares] = [[0.0; BATCH]; 3];
        tuned!(
            for (first, (values, got)) in (0..).step_by(BATCH).zip(self.values.chunks(BATCH).zip(got.chunks(BATCH))) {
                let (count, mut all_finite) = (values.len().min(got.len()).min(BATCH), true);
                for index in 0..count {
                    let is_finite = values[index].is_finite() & got[index].is_finite();
                    let (error, value) =
                        if is_finite { (got[index] - values[index], values[index]) } else { (0.0, 0.0) };
                    errors[index] = if is_finite { error.abs() } else { f64::NEG_INFINITY };
                    (error_squares[index], squares[index]) = (error * error, value * value);
                    all_finite &= is_finite;
                }
                error_energy += simd::sum(&error_squares[..count]);
                energy += simd::sum(&squares[..count]);
                largest = largest.max(simd::highest(&errors[..count]));
                for index in 0..if all_finite { 0 } else { count } {
                    let (expected, got) = (values[index], got[index]);
                    if errors[index] < 0.0 && !self.masks_agree(first + index, got) {
                        metrics.nan_mismatch += usize::from(expected.is_nan() != got.is_nan());
                        metrics.inf_mismatch += usize::from(expected.is_infinite() || got.is_infinite());
                    }
                }
            }
        );
        metrics.max_abs_err = (largest >= 0.0).then_some(largest);
        metrics.nmse = metrics.max_abs_err.map(|_| if error_energy == 0.0 { 0.0 } else { error_energy / energy });
        metrics
    }

    fn witness(&self, got: &[f64], index: usize) -> Witness {
        let [i1, i2, i3] = row_index(self.shape, index / self.shape[0]);
        Witness {
            index: [index % self.shape[0], i1, i2, i3],
            expected: self.values[index],
            got: got[index],
            allowed: self.budget.at(index).limit(),
        }
    }

    pub fn judge(&self, got: &[f64]) -> Judgement {
        if let Budget::Ranked(ranking) = self.budget {
            return ranking::judge(self, ranking, got);
        }
        let rounding = self.rounding();
        let is_copy = self.budget.is_exact() && cast_slice::<_, u8>(got) == cast_slice::<_, u8>(self.values);
        let strict = if is_copy { Assessment::default() } else { self.assess(got, rounding) };
        let (verdict, reason, worst) = match strict.objection {
            None if self.accepts_zeros(rounding) => {
                (Verdict::Inconclusive, "the budget would accept an output of zeros".to_owned(), None)
            }
            None => (Verdict::Pass, String::new(), None),
            Some((reason, worst)) => match self.assess(got, Tolerance::RoundingAndRange).objection {
                None => (Verdict::Range, format!("lost to overflow or underflow: {reason}"), Some(worst)),
                Some((reason, worst)) => (Verdict::Fail, reason, Some(worst)),
            },
        };
        Judgement {
            verdict,
            metrics: self.metrics(got, strict.budget_used),
            reason,
            witness: worst.map(|index| self.witness(got, index)),
        }
    }
}
