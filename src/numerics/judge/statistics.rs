//! Tests on many elements at once, which see errors too small to show in any one of them.

use std::fmt;

use super::residual::{BATCH, Residuals};
use crate::numerics::budget::SIGMAS;
use crate::tensor::{Shape, row_index};
use crate::util::simd;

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

/// Takes the residuals in order, and keeps only the sums of the tensor, of one row, and of one matrix's columns.
pub struct Tally {
    shape: Shape,
    /// The row, and the place in it, of the next residual.
    next: (usize, usize),
    tensor: Group,
    row: Group,
    /// Counts and squares. Empty until an element has a deviation.
    columns: [Vec<f64>; 2],
    regression: Regression,
    worst: Statistic,
}

impl Tally {
    pub fn new(shape: Shape) -> Self {
        Self {
            shape,
            next: (0, 0),
            tensor: Group::default(),
            row: Group::default(),
            columns: Default::default(),
            regression: Regression::default(),
            worst: Statistic { test: Test::Tensor, used: 0.0, slope: None },
        }
    }

    fn consider(&mut self, test: Test, used: f64) {
        if used > self.worst.used {
            (self.worst.test, self.worst.used) = (test, used);
        }
    }

    #[inline(always)]
    pub fn add(&mut self, expected: &[f64], residuals: &Residuals) {
        let (len, width) = (expected.len().min(BATCH), self.shape[0]);
        if self.columns[0].is_empty() {
            if simd::highest(&residuals.sigma[..len]) <= 0.0 {
                self.next = (self.next.0 + (self.next.1 + len) / width, (self.next.1 + len) % width);
                return;
            }
            self.columns = [vec![0.0; width], vec![0.0; width]];
        }
        let [mut counts, mut squares, mut signal, mut covariance, mut errors, mut excused] = [[0.0; BATCH]; 6];
        for index in 0..len {
            let (counts_in, per_sigma) = (residuals.sigma[index] > 0.0, residuals.sigma[index].recip());
            let normalised = |value: f64| if counts_in { value * per_sigma } else { 0.0 };
            let (error, bias) = (normalised(residuals.error[index]), normalised(residuals.bias[index]));
            let (expected, excess) = (normalised(expected[index]), simd::larger(error.abs() - bias, 0.0));
            (counts[index], squares[index]) = (if counts_in { 1.0 } else { 0.0 }, excess * excess);
            (signal[index], covariance[index]) = (expected * expected, error * expected);
            (errors[index], excused[index]) = (error * error, bias * expected.abs());
        }
        self.regression.signal += simd::sum(&signal[..len]);
        self.regression.covariance += simd::sum(&covariance[..len]);
        self.regression.error += simd::sum(&errors[..len]);
        self.regression.excused += simd::sum(&excused[..len]);

        let mut done = 0;
        while done < len {
            let piece = done..len.min(done + width - self.next.1);
            self.row.count += simd::sum(&counts[piece.clone()]);
            self.row.squares += simd::sum(&squares[piece.clone()]);
            for (sums, terms) in self.columns.iter_mut().zip([&counts, &squares]) {
                sums[self.next.1..].iter_mut().zip(&terms[piece.clone()]).for_each(|(sum, term)| *sum += term);
            }
            (done, self.next.1) = (piece.end, self.next.1 + piece.len());
            if self.next.1 == width {
                self.end_row();
            }
        }
    }

    fn end_row(&mut self) {
        let (index @ [i1, i2, i3], row) = (row_index(self.shape, self.next.0), std::mem::take(&mut self.row));
        self.next = (self.next.0 + 1, 0);
        self.tensor = Group { count: self.tensor.count + row.count, squares: self.tensor.squares + row.squares };
        self.consider(Test::Row(index), row.used());
        for i0 in 0..if i1 + 1 == self.shape[1] { self.shape[0] } else { 0 } {
            let [count, squares] = self.columns.each_mut().map(|sums| std::mem::take(&mut sums[i0]));
            self.consider(Test::Column([i0, i2, i3]), Group { count, squares }.used());
        }
    }

    pub fn worst(mut self) -> Statistic {
        self.consider(Test::Tensor, self.tensor.used());
        let Regression { signal, covariance, error, excused } = self.regression;
        let slope_used = (covariance.abs() - excused) / (SIGMAS * signal.sqrt());
        self.consider(Test::Slope, slope_used);
        let explains_most = covariance * covariance > signal * error / 2.0;
        Statistic { slope: (slope_used > 1.0 && explains_most).then(|| 1.0 + covariance / signal), ..self.worst }
    }
}

/// The factor between output and reference, if it explains nearly all of the error. It needs no deviations, so it
/// serves where the budget is a hard bound.
pub fn common_factor(expected: &[f64], got: &[f64]) -> Option<f64> {
    let sum = |term: fn(f64, f64) -> f64| expected.iter().zip(got).map(|(&x, &y)| term(x, y - x)).sum::<f64>();
    let (signal, covariance, error) = (sum(|x, _| x * x), sum(|x, error| x * error), sum(|_, error| error * error));
    (expected.len() > 1 && covariance * covariance > 0.99 * signal * error).then(|| 1.0 + covariance / signal)
}
