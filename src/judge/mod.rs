//! From an expectation and an output to a verdict. Nothing here knows an op or a backend.

mod pattern;
mod ranking;
mod statistics;
#[cfg(test)]
mod tests;

use std::fmt;

use crate::budget::{Allowance, Budget};
use crate::formats::Float;
use crate::graph::{Shape, row_index};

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

/// Whether what the formats' ranges take is put up with.
#[derive(Clone, Copy, PartialEq)]
enum Tolerance {
    Rounding,
    RoundingAndRange,
}

/// One element, measured against its allowance.
#[derive(Clone, Copy, Default)]
struct Residual {
    /// `got - expected`, or 0 where the element has no finite error.
    error: f64,
    sigma: f64,
    bias: f64,
    /// The share of its limit that the element uses.
    used: f64,
}

struct Assessment {
    budget_used: f64,
    objection: Option<(String, usize)>,
}

impl Expectation<'_> {
    /// Whether `got` is non-finite, or should be, and is right in that.
    fn masks_agree(&self, index: usize, got: f64) -> bool {
        let expected = self.values[index];
        let rounds_to_infinity =
            |format: Float| expected.abs() + self.budget.at(index).limit() >= format.overflow_threshold();
        if expected.is_finite() {
            got == f64::INFINITY.copysign(expected) && self.format.is_some_and(rounds_to_infinity)
        } else {
            got == expected || (got.is_nan() && expected.is_nan())
        }
    }

    /// `negligible` is the underflow that counts as rounding.
    fn residual(&self, index: usize, got: f64, tolerance: Tolerance, negligible: f64) -> Residual {
        let (expected, allowance) = (self.values[index], self.budget.at(index));
        let excuses_range = tolerance == Tolerance::RoundingAndRange;
        let all_or_nothing =
            |right: bool| Residual { used: if right { 0.0 } else { f64::INFINITY }, ..Residual::default() };
        if !(got.is_finite() && expected.is_finite()) {
            let saturates = || self.format.is_some_and(|format| got == format.max().copysign(expected));
            if excuses_range && allowance.loss.is_infinite() && expected.is_infinite() && saturates() {
                return Residual::default();
            }
            return all_or_nothing(
                self.masks_agree(index, got) || (excuses_range && allowance.overflows && expected.is_finite()),
            );
        }
        if matches!(self.budget, Budget::Exact) {
            return all_or_nothing(got.to_bits() == expected.to_bits());
        }
        let bias = allowance.bias + if excuses_range { allowance.loss } else { allowance.loss.min(negligible) };
        if bias.is_infinite() {
            return Residual::default();
        }
        let (error, limit) = (got - expected, Allowance { bias, ..allowance }.limit());
        let used = if error == 0.0 { 0.0 } else { error.abs() / limit };
        // An allowance that is not a number must not pass anything.
        Residual { error, sigma: allowance.sigma, bias, used: if used.is_nan() { f64::INFINITY } else { used } }
    }

    /// Underflow that is smaller than the rounding allowed on an average element is no news.
    fn negligible_loss(&self) -> f64 {
        let Budget::Each(allowances) = self.budget else { return 0.0 };
        allowances.iter().map(Allowance::limit).filter(|limit| limit.is_finite()).sum::<f64>() / allowances.len() as f64
    }

    fn assess(&self, got: &[f64], tolerance: Tolerance) -> Assessment {
        let negligible = self.negligible_loss();
        let residuals: Vec<Residual> =
            got.iter().enumerate().map(|(index, &got)| self.residual(index, got, tolerance, negligible)).collect();
        let worst = (0..got.len())
            .reduce(|best, index| if residuals[index].used > residuals[best].used { index } else { best })
            .unwrap_or(0);
        let finite_errors = residuals.iter().zip(got).filter(|(_, got)| got.is_finite());
        let statistic = statistics::worst(self.shape, self.values, &residuals);
        let budget_used = finite_errors.map(|(residual, _)| residual.used).fold(statistic.used, f64::max);

        let objection = if residuals[worst].used > 1.0 {
            let wrong: Vec<bool> = residuals.iter().map(|residual| residual.used > 1.0).collect();
            let count = wrong.iter().filter(|wrong| **wrong).count();
            let non_finite = wrong.iter().zip(got).filter(|(wrong, got)| **wrong && !got.is_finite()).count();
            let what = if non_finite == count { "NaN or Inf" } else { "wrong" };
            let slope = statistic.slope.or_else(|| statistics::common_factor(self.values, got));
            let scale = slope.map(|slope| format!("; the result is scaled by {slope:.5}")).unwrap_or_default();
            Some(format!("{count} of {} elements {what}: {}{scale}", got.len(), pattern::describe(self.shape, &wrong)))
        } else {
            (statistic.used > 1.0).then(|| statistic.to_string())
        };
        Assessment { budget_used, objection: objection.map(|reason| (reason, worst)) }
    }

    /// Whether an output of zeros would pass although zeros are not the answer.
    fn accepts_zeros(&self) -> bool {
        let negligible = self.negligible_loss();
        let is_zero = |&value: &f64| self.format.map_or(value, |format| format.round(value)) == 0.0;
        (0..self.values.len()).all(|index| self.residual(index, 0.0, Tolerance::Rounding, negligible).used <= 1.0)
            && !self.values.iter().all(is_zero)
            && self.assess(&vec![0.0; self.values.len()], Tolerance::Rounding).objection.is_none()
    }

    fn metrics(&self, got: &[f64], budget_used: f64) -> Metrics {
        let mut metrics = Metrics { budget_used, ..Metrics::default() };
        let (mut error_energy, mut energy) = (0.0, 0.0);
        for (index, (&expected, &got)) in self.values.iter().zip(got).enumerate() {
            if expected.is_finite() && got.is_finite() {
                let error = (got - expected).abs();
                error_energy += error * error;
                energy += expected * expected;
                metrics.max_abs_err = Some(metrics.max_abs_err.map_or(error, |largest| largest.max(error)));
            } else if !self.masks_agree(index, got) {
                metrics.nan_mismatch += usize::from(expected.is_nan() != got.is_nan());
                metrics.inf_mismatch += usize::from(expected.is_infinite() || got.is_infinite());
            }
        }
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
        let strict = self.assess(got, Tolerance::Rounding);
        let (verdict, reason, worst) = match strict.objection {
            None if self.accepts_zeros() => {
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
