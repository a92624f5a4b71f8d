//! What the times of baseline, candidate, baseline support.

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

const CONFIDENCE: f64 = 0.95;
/// With more drift than this, seeing no change proves nothing.
const TOLERABLE_DRIFT: f64 = 0.05;
/// Times differ between processes by more than the interval shows. The drift samples that, so a claim must exceed it.
const DRIFTS_IN_A_CLAIM: f64 = 2.0;
const LEAST_CLAIM: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    Faster,
    Slower,
    NoChange,
    Drifted,
}

impl Claim {
    pub fn name(self) -> &'static str {
        match self {
            Self::Faster => "faster",
            Self::Slower => "slower",
            Self::NoChange => "no change shown",
            Self::Drifted => "baseline drifted",
        }
    }
}

/// The mean and the standard deviation.
pub fn spread(samples: &[f64]) -> (f64, f64) {
    (samples.mean(), samples.std_dev())
}

/// All are shares of the baseline's time.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub change: f64,
    pub low: f64,
    pub high: f64,
    /// How far the baseline's second time of a round is from its first, on average.
    pub drift: f64,
}

impl Estimate {
    /// Each list has a time for every round, and there are two rounds or more.
    pub fn of(before: &[f64], candidate: &[f64], after: &[f64]) -> Self {
        let brackets = || before.iter().zip(after);
        let changes: Vec<f64> = brackets().zip(candidate).map(|((a, b), time)| 2.0 * time / (a + b) - 1.0).collect();
        let ((change, deviation), rounds) = (spread(&changes), changes.len() as f64);
        let student = StudentsT::new(0.0, 1.0, rounds - 1.0).expect("there are two rounds");
        let reach = student.inverse_cdf(0.5 + CONFIDENCE / 2.0) * deviation / rounds.sqrt();
        let drift = brackets().map(|(a, b)| 2.0 * (a - b).abs() / (a + b)).mean();
        Self { change, low: change - reach, high: change + reach, drift }
    }

    pub fn claim(self) -> Claim {
        let stands_out = self.change.abs() > (DRIFTS_IN_A_CLAIM * self.drift).max(LEAST_CLAIM);
        match self {
            Self { high, .. } if stands_out && high < 0.0 => Claim::Faster,
            Self { low, .. } if stands_out && low > 0.0 => Claim::Slower,
            Self { drift, .. } if drift > TOLERABLE_DRIFT => Claim::Drifted,
            _ => Claim::NoChange,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_is_students() {
        // The changes are 8, 10 and 12 %, and t is 4.303 for two degrees of freedom.
        let estimate = Estimate::of(&[99.0; 3], &[108.0, 110.0, 112.0], &[101.0; 3]);
        approx::assert_abs_diff_eq!(estimate.change, 0.1, epsilon = 1e-9);
        approx::assert_abs_diff_eq!(estimate.high - 0.1, 4.303 * 0.02 / 3f64.sqrt(), epsilon = 1e-5);
        approx::assert_abs_diff_eq!(estimate.drift, 0.02, epsilon = 1e-9);
        assert_eq!(estimate.claim(), Claim::Slower);
    }

    #[test]
    fn a_claim_must_stand_out_from_noise_and_drift() {
        let claim = |candidate: [f64; 3], after| Estimate::of(&[100.0; 3], &candidate, &[after; 3]).claim();
        assert_eq!(claim([90.0, 90.1, 89.9], 100.0), Claim::Faster);
        assert_eq!(claim([80.0, 105.0, 85.0], 100.0), Claim::NoChange);
        assert_eq!(claim([99.5, 99.5, 99.5], 100.0), Claim::NoChange);
        assert_eq!(claim([90.0, 90.1, 89.9], 120.0), Claim::Drifted);
        assert_eq!(claim([30.0, 30.1, 29.9], 120.0), Claim::Faster);
    }
}
