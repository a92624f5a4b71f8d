//! Tests on many elements at once, which see errors too small to show in any one of them.

use std::fmt;

use super::Residual;
use crate::budget::SIGMAS;
use crate::graph::{Shape, row_index};

/// The RMS of normalised errors that a large group may reach. The margin over 1 is for errors that
/// are not independent, and for operands whose rounding happens to be unlucky.
const RMS_LIMIT: f64 = 1.5;

#[derive(Clone, Copy)]
enum Test {
    Tensor,
    Row([usize; 3]),
    Column([usize; 3]),
    Slope,
}

pub struct Statistic {
    test: Test,
    /// The share of its limit that the worst test uses.
    pub used: f64,
    /// The factor between output and reference, if that is significant and explains most of the error.
    pub slope: Option<f64>,
}

impl fmt::Display for Statistic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let used = self.used;
        match (self.slope, self.test) {
            (Some(slope), _) => write!(f, "the result is scaled by {slope:.5}, {used:.1} times what is allowed"),
            (_, Test::Slope) => write!(f, "the errors follow the result, {used:.1} times more than is allowed"),
            (_, Test::Tensor) => write!(f, "the RMS error of the whole result is {used:.1} times what is allowed"),
            (_, Test::Row([i1, i2, i3])) => {
                write!(f, "the RMS error of [.., {i1}, {i2}, {i3}] is {used:.1} times what is allowed")
            }
            (_, Test::Column([i0, i2, i3])) => {
                write!(f, "the RMS error of [{i0}, .., {i2}, {i3}] is {used:.1} times what is allowed")
            }
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Group {
    count: f64,
    squares: f64,
}

impl Group {
    fn add(&mut self, z: f64) {
        self.count += 1.0;
        self.squares += z * z;
    }

    /// For one element the limit is [`SIGMAS`], as in the test of each element.
    fn used(&self) -> f64 {
        if self.squares == 0.0 {
            return 0.0;
        }
        (self.squares / self.count).sqrt() / (RMS_LIMIT + (SIGMAS - RMS_LIMIT) / self.count.sqrt())
    }
}

/// A weighted regression of the errors on the reference.
#[derive(Default)]
struct Regression {
    signal: f64,
    covariance: f64,
    error: f64,
    /// The part of the covariance that the biases could explain.
    excused: f64,
}

pub fn worst(shape: Shape, expected: &[f64], residuals: &[Residual]) -> Statistic {
    let mut worst = Statistic { test: Test::Tensor, used: 0.0, slope: None };
    let mut consider = |test, used: f64| {
        if used > worst.used {
            (worst.test, worst.used) = (test, used);
        }
    };
    let (mut tensor, mut regression) = (Group::default(), Regression::default());
    let mut columns = vec![Group::default(); shape[0]];
    for (number, (residuals, expected)) in residuals.chunks(shape[0]).zip(expected.chunks(shape[0])).enumerate() {
        let mut row = Group::default();
        for ((residual, expected), column) in residuals.iter().zip(expected).zip(&mut columns) {
            if residual.sigma > 0.0 {
                let [error, bias, expected] =
                    [residual.error, residual.bias, *expected].map(|value| value / residual.sigma);
                let excess = (error.abs() - bias).max(0.0);
                [&mut tensor, &mut row, column].into_iter().for_each(|group| group.add(excess));
                regression.signal += expected * expected;
                regression.covariance += error * expected;
                regression.error += error * error;
                regression.excused += bias * expected.abs();
            }
        }
        let index @ [i1, i2, i3] = row_index(shape, number);
        consider(Test::Row(index), row.used());
        if i1 + 1 == shape[1] {
            for (i0, column) in columns.iter_mut().enumerate() {
                consider(Test::Column([i0, i2, i3]), std::mem::take(column).used());
            }
        }
    }
    consider(Test::Tensor, tensor.used());

    let Regression { signal, covariance, error, excused } = regression;
    let slope_used = (covariance.abs() - excused) / (SIGMAS * signal.sqrt());
    consider(Test::Slope, slope_used);
    let explains_most = covariance * covariance > signal * error / 2.0;
    worst.slope = (slope_used > 1.0 && explains_most).then(|| 1.0 + covariance / signal);
    worst
}

/// The factor between output and reference, if it explains nearly all of the error. It needs no deviations, so it
/// serves where the budget is a hard bound.
pub fn common_factor(expected: &[f64], got: &[f64]) -> Option<f64> {
    let sum = |term: fn(f64, f64) -> f64| expected.iter().zip(got).map(|(&x, &y)| term(x, y - x)).sum::<f64>();
    let (signal, covariance, error) = (sum(|x, _| x * x), sum(|x, error| x * error), sum(|_, error| error * error));
    (expected.len() > 1 && covariance * covariance > 0.99 * signal * error).then(|| 1.0 + covariance / signal)
}
