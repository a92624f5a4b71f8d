//! Each element against its allowance: a plain form for any element, and a tuned one for batches of finite ones.

use std::convert::identity;

use super::Expectation;
use crate::numerics::budget::{Allowance, Allowances, Budget, SIGMAS};
use crate::tensor::formats::Float;

/// Whether what the formats' ranges take is put up with.
#[derive(Clone, Copy, PartialEq)]
pub enum Tolerance {
    /// With the underflow that counts as rounding.
    Rounding(f64),
    RoundingAndRange,
}

impl Tolerance {
    /// The most that underflow may take.
    fn excused(self) -> f64 {
        if let Self::Rounding(negligible) = self { negligible } else { f64::INFINITY }
    }
}

/// One element, measured against its allowance.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Residual {
    /// `got - expected`, or 0 where the element has no finite error.
    pub error: f64,
    pub sigma: f64,
    pub bias: f64,
    /// The share of its limit that the element uses.
    pub used: f64,
}

pub const BATCH: usize = 256;

/// The residuals of up to [`BATCH`] neighbours, field by field.
pub struct Residuals {
    pub error: [f64; BATCH],
    pub sigma: [f64; BATCH],
    pub bias: [f64; BATCH],
    pub used: [f64; BATCH],
}

impl Residuals {
    pub const ZERO: Self = Self { error: [0.0; BATCH], sigma: [0.0; BATCH], bias: [0.0; BATCH], used: [0.0; BATCH] };

    /// Returns whether every error and limit is finite. If not, the residuals mean nothing.
    #[inline(always)]
    fn measure<T: Copy>(
        &mut self,
        expected: &[f64],
        got: &[f64],
        excused: f64,
        stored: &[T],
        allowance: impl Fn(T) -> Allowance,
    ) -> bool {
        let mut is_regular = true;
        for index in 0..got.len().min(expected.len()).min(stored.len()).min(BATCH) {
            let Allowance { sigma, bias, loss, .. } = allowance(stored[index]);
            let (error, bias) = (got[index] - expected[index], bias + if excused < loss { excused } else { loss });
            let limit = bias + SIGMAS * sigma;
            is_regular &= error.abs() + limit < f64::INFINITY;
            (self.error[index], self.sigma[index], self.bias[index]) = (error, sigma, bias);
            self.used[index] = if error == 0.0 { 0.0 } else { error.abs() / limit };
        }
        is_regular
    }
}

impl Expectation<'_> {
    /// Whether `got` is non-finite, or should be, and is right in that.
    pub(super) fn masks_agree(&self, index: usize, got: f64) -> bool {
        let expected = self.values[index];
        let rounds_to_infinity =
            |format: Float| expected.abs() + self.budget.at(index).limit() >= format.overflow_threshold();
        if expected.is_finite() {
            got == f64::INFINITY.copysign(expected) && self.format.is_some_and(rounds_to_infinity)
        } else {
            got == expected || (got.is_nan() && expected.is_nan())
        }
    }

    pub(super) fn residual(&self, index: usize, got: f64, tolerance: Tolerance) -> Residual {
        let (expected, allowance) = (self.values[index], self.budget.at(index));
        let excuses_range = tolerance == Tolerance::RoundingAndRange;
        let all_or_nothing =
            |right: bool| Residual { used: if right { 0.0 } else { f64::INFINITY }, ..Residual::default() };
        if !(got.is_finite() && expected.is_finite()) {
            let saturates = || self.format.is_some_and(|format| got == format.max().copysign(expected));
            if excuses_range && allowance.loss.is_infinite() && expected.is_infinite() && saturates() {
                return Residual::default();
            }
            let is_lost = allowance.overflows && (expected.is_finite() || allowance == Allowance::ANYTHING);
            return all_or_nothing(self.masks_agree(index, got) || (excuses_range && is_lost));
        }
        if self.budget.is_exact() {
            return all_or_nothing(got.to_bits() == expected.to_bits());
        }
        let loss = match tolerance {
            Tolerance::Rounding(negligible) => allowance.loss.min(negligible),
            Tolerance::RoundingAndRange => allowance.loss,
        };
        let bias = allowance.bias + loss;
        if bias.is_infinite() {
            return Residual::default();
        }
        let (error, limit) = (got - expected, Allowance { bias, ..allowance }.limit());
        let used = if error == 0.0 { 0.0 } else { error.abs() / limit };
        // An allowance that is not a number must not pass anything.
        Residual { error, sigma: allowance.sigma, bias, used: if used.is_nan() { f64::INFINITY } else { used } }
    }

    /// Measures the elements from `first` on. Past the end of `got`, the batch is left as it was.
    #[inline(always)]
    pub(super) fn measure(&self, first: usize, got: &[f64], tolerance: Tolerance, batch: &mut Residuals) {
        let got = &got[..got.len().min(BATCH)];
        let (range, excused) = (first..first + got.len(), tolerance.excused());
        let expected = &self.values[range.clone()];
        let is_regular = match self.budget {
            Budget::Each(Allowances::Bounds(bounds)) => {
                batch.measure(expected, got, excused, &bounds[range], Allowance::bound)
            }
            Budget::Each(Allowances::Whole(whole)) => batch.measure(expected, got, excused, &whole[range], identity),
            _ => false,
        };
        for (index, &got) in got.iter().enumerate().take(if is_regular { 0 } else { BATCH }) {
            let Residual { error, sigma, bias, used } = self.residual(first + index, got, tolerance);
            (batch.error[index], batch.sigma[index], batch.bias[index], batch.used[index]) = (error, sigma, bias, used);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::simd::tuned;

    fn number() -> impl Strategy<Value = f64> {
        prop_oneof![20 => 0.0..2.0, 8 => Just(0.0), 1 => Just(f64::INFINITY), 1 => Just(f64::NAN)]
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_batch_agrees_with_its_elements(
            elements in prop::collection::vec(prop::array::uniform5(number()), 1..7),
            tolerance in prop_oneof![Just(0.5), Just(f64::INFINITY)],
            only_bounds in any::<bool>(),
        ) {
            let tolerance = if tolerance < 1.0 { Tolerance::Rounding(tolerance) } else { Tolerance::RoundingAndRange };
            let [values, got] = [0, 1].map(|field| elements.iter().map(|element| element[field]).collect::<Vec<_>>());
            let allowance = |&[.., sigma, bias, loss]: &[f64; 5]| {
                if only_bounds { Allowance::bound(bias) } else { Allowance { sigma, bias, loss, overflows: false } }
            };
            let budget = elements.iter().map(allowance).collect();
            let expectation = Expectation { shape: [got.len(), 1, 1, 1], format: None, values: &values, budget: &budget };
            let mut batch = Residuals::ZERO;
            tuned!(expectation.measure(0, &got, tolerance, &mut batch));
            for (index, &got) in got.iter().enumerate() {
                let Residual { error, sigma, bias, used } = expectation.residual(index, got, tolerance);
                let tuned = [batch.error[index], batch.sigma[index], batch.bias[index], batch.used[index]];
                prop_assert_eq!(format!("{tuned:?}"), format!("{:?}", [error, sigma, bias, used]));
            }
        }
    }
}
