//! A number that carries the error of computing it in f32, so that a formula is its own error model.

use std::iter::Sum as Total;
use std::ops::{Add, Mul, Sub};

use super::{Allowance, F32_ROUNDING, SIGMAS, Sum};
use crate::numerics::precision::{Accumulator, Arithmetic, Functions};
use crate::tensor::formats::Float;
use crate::util::simd;
use crate::util::simd::{LANES, Lanes, tuned};

const BATCH: usize = 128;

/// GPUs flush what is smaller.
const FLUSHED: f64 = Float::F32.min_normal();

/// An exact value, and the variance of an f32 computation of it.
///
/// Variances add, since bounds would grow exponentially in a recurrence that mixes its state. Each step's
/// bound counts as a whole deviation, which leaves room for errors that are related and for steps in another order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rounded {
    pub value: f64,
    variance: f64,
}

impl From<f64> for Rounded {
    #[inline(always)]
    fn from(value: f64) -> Self {
        Self { value, variance: 0.0 }
    }
}

impl Rounded {
    pub fn deviation(self) -> f64 {
        self.variance.sqrt()
    }

    /// Adds an independent error.
    #[inline(always)]
    pub fn off_by(self, error: f64) -> Self {
        Self { variance: self.variance + error * error, ..self }
    }

    #[inline(always)]
    pub fn off_by_share(self, share: f64) -> Self {
        self.off_by(share * self.value)
    }

    #[inline(always)]
    fn result(value: f64, inherited: f64) -> Self {
        Self { value, variance: inherited }.off_by_share(F32_ROUNDING)
    }

    /// The result of a function with this `slope`, before the function's own error.
    fn through(self, value: f64, slope: f64) -> Self {
        Self { value, variance: self.variance * slope * slope }
    }

    /// The tuned twin of summing the products.
    pub fn dot<T: Copy>(left: &[Self], right: &[T]) -> Self
    where
        Self: Mul<T, Output = Self>,
    {
        tuned!({
            let (mut total, mut energy) = (Self::default(), 0.0);
            let [mut values, mut variances, mut squares] = [[0.0; BATCH]; 3];
            for (left, right) in left.chunks(BATCH).zip(right.chunks(BATCH)) {
                let count = left.len().min(right.len()).min(BATCH);
                for index in 0..count {
                    let Self { value, variance } = left[index] * right[index];
                    (values[index], variances[index], squares[index]) = (value, variance, value * value);
                }
                total.value += simd::sum(&values[..count]);
                total.variance += simd::sum(&variances[..count]);
                energy += simd::sum(&squares[..count]);
            }
            total.summed(left.len().min(right.len()) as f64, energy)
        })
    }

    /// Adds the error of adding up so many `terms`, in any order, with one f32 accumulator at worst.
    #[inline(always)]
    fn summed(self, terms: f64, energy: f64) -> Self {
        if terms < 2.0 {
            return self;
        }
        let sum = Sum { terms, energy, total: self.value.abs(), grid: 0.0 };
        // That model takes each rounding at its deviation, which is its bound over √3.
        self.off_by(3f64.sqrt() * sum.allowance(Accumulator::default()).reach() / SIGMAS)
    }

    /// A sum of terms whose errors may all point the same way.
    pub fn related_sum(terms: impl Iterator<Item = Self>) -> Self {
        let mut deviation = 0.0;
        let sum: Self = terms.inspect(|term| deviation += term.deviation()).map(|term| Self::from(term.value)).sum();
        sum.off_by(deviation)
    }

    /// Elements share errors, so this is a bound, and no statistic is taken over them.
    pub fn allowance(self) -> Allowance {
        Allowance::bound(SIGMAS * self.deviation())
    }
}

/// [`LANES`] numbers, stored field by field, so that a formula on all of them runs in vector registers.
#[derive(Clone, Copy, Default)]
pub struct RoundedLanes {
    values: Lanes,
    variances: Lanes,
}

impl RoundedLanes {
    #[inline(always)]
    pub fn from_fn(number: impl Fn(usize) -> Rounded) -> Self {
        let mut lanes = Self::default();
        for lane in 0..LANES {
            Rounded { value: lanes.values[lane], variance: lanes.variances[lane] } = number(lane);
        }
        lanes
    }

    #[inline(always)]
    pub fn at(&self, lane: usize) -> Rounded {
        Rounded { value: self.values[lane], variance: self.variances[lane] }
    }

    /// Replaces each of `numbers` by what `change` makes of its index, its lane and itself, and gives each lane's
    /// [`Rounded::dot`] with `factors`. Without `HAS_ERRORS` it works out the values alone.
    #[inline(never)]
    pub fn change_and_dot<const HAS_ERRORS: bool>(
        numbers: &mut [Self],
        change: impl Fn(usize, usize, Rounded) -> Rounded + Copy,
        factors: &[f64],
    ) -> Self {
        tuned!({
            let (mut totals, mut energies, change) = (Self::default(), [0.0; LANES], change);
            for (index, (stored, &factor)) in numbers.iter_mut().zip(factors).enumerate() {
                let old = *stored;
                let new = Self::from_fn(
                    #[inline(always)]
                    |lane| change(index, lane, old.at(lane)),
                );
                let terms = Self::from_fn(
                    #[inline(always)]
                    |lane| new.at(lane) * factor,
                );
                stored.values = new.values;
                totals.values = simd::array(|lane| totals.values[lane] + terms.values[lane]);
                if HAS_ERRORS {
                    stored.variances = new.variances;
                    totals.variances = simd::array(|lane| totals.variances[lane] + terms.variances[lane]);
                    energies = simd::array(|lane| energies[lane] + terms.values[lane] * terms.values[lane]);
                }
            }
            let terms = factors.len() as f64;
            if HAS_ERRORS {
                Self::from_fn(
                    #[inline(always)]
                    |lane| totals.at(lane).summed(terms, energies[lane]),
                )
            } else {
                totals
            }
        })
    }
}

impl<T: Into<Rounded>> Add<T> for Rounded {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: T) -> Self {
        let other = other.into();
        Self::result(self.value + other.value, self.variance + other.variance)
    }
}

impl<T: Into<Rounded>> Sub<T> for Rounded {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: T) -> Self {
        let other = other.into();
        Self::result(self.value - other.value, self.variance + other.variance)
    }
}

impl Mul for Rounded {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        let product = self * other.value;
        Self { variance: product.variance + other.variance * self.value * self.value, ..product }
    }
}

impl Mul<f64> for Rounded {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: f64) -> Self {
        Self::result(self.value * factor, self.variance * factor * factor).off_by(FLUSHED)
    }
}

impl Total for Rounded {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        let (mut total, mut count, mut energy) = (Self::default(), 0.0, 0.0);
        for term in terms {
            total = Self { value: total.value + term.value, variance: total.variance + term.variance };
            energy += term.value * term.value;
            count += 1.0;
        }
        total.summed(count, energy)
    }
}

/// The library functions of a backend. Without one, only the values are of use.
#[derive(Clone, Copy)]
pub struct Math<'a>(pub Option<&'a Arithmetic>);

impl Math<'_> {
    fn error(self, of: impl FnOnce(&Functions) -> f64) -> f64 {
        self.0.map_or(0.0, |arithmetic| of(&arithmetic.functions))
    }

    pub fn divide(self, dividend: impl Into<Rounded>, divisor: impl Into<Rounded>) -> Rounded {
        let divisor = divisor.into();
        let inverse = divisor.value.recip();
        dividend.into() * divisor.through(inverse, inverse * inverse).off_by_share(self.error(Functions::divide_error))
    }

    pub fn sqrt(self, x: Rounded) -> Rounded {
        let root = x.value.sqrt();
        // The slope has no bound at zero, where an error e leaves √e.
        let slope = 0.5 / x.value.max(x.deviation()).max(f64::MIN_POSITIVE).sqrt();
        x.through(root, slope).off_by_share(self.error(Functions::divide_error))
    }

    pub fn exp(self, x: Rounded) -> Rounded {
        let power = x.value.exp();
        x.through(power, power).off_by_share(self.error(|functions| functions.exp_error(x.value))).off_by(FLUSHED)
    }

    pub fn ln(self, x: Rounded) -> Rounded {
        x.through(x.value.ln(), x.value.recip())
            .off_by(self.error(|functions| functions.log_error))
            .off_by_share(self.error(|functions| functions.exp_error(0.0)))
    }

    pub fn sigmoid(self, x: f64) -> Rounded {
        let sigmoid = 1.0 / (1.0 + (-x).exp());
        Rounded::from(sigmoid).off_by(self.error(|functions| functions.sigmoid_error(x, sigmoid)))
    }

    /// `ln(1 + exp(x))`, which may be computed as it is written.
    pub fn softplus(self, x: f64) -> Rounded {
        self.ln(self.exp((-x.abs()).into()) + 1.0) + x.max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_allowance_covers_f32_and_shows_a_dropped_term(
            terms in prop::collection::vec((0.1f32..1.0, 0.1f32..1.0, any::<bool>()), 1..300),
            decay in 0.99f32..1.0,
        ) {
            let (mut single, mut exact) = (0f32, Rounded::default());
            for (a, b, negative) in terms {
                let a = if negative { -a } else { a };
                single = single * decay + a * b;
                exact = exact * f64::from(decay) + Rounded::from(f64::from(a)) * f64::from(b);
            }
            let limit = exact.allowance().limit();
            prop_assert!((f64::from(single) - exact.value).abs() <= limit);
            prop_assert!(limit < 0.1 * 0.1 * 0.99f64.powi(300));
        }

        #[test]
        fn a_dot_product_is_the_sum_of_its_products(terms in prop::collection::vec([-1.0..1.0f64, -1.0..1.0], 0..300)) {
            let [left, right] = [0, 1].map(|side| {
                terms.iter().map(|term| Rounded::from(term[side]).off_by(1e-7)).collect::<Vec<_>>()
            });
            let (tuned, plain) = (Rounded::dot(&left, &right), left.iter().zip(&right).map(|(&a, &b)| a * b).sum::<Rounded>());
            approx::assert_abs_diff_eq!(tuned.value, plain.value, epsilon = 1e-12);
            approx::assert_relative_eq!(tuned.deviation(), plain.deviation(), epsilon = 0.0, max_relative = 1e-9);
        }
    }

    #[test]
    fn related_errors_add_up_and_independent_ones_do_not() {
        let terms = || std::iter::repeat_n(Rounded::from(0.0).off_by(1.0), 100);
        approx::assert_relative_eq!(terms().sum::<Rounded>().deviation(), 10.0);
        approx::assert_relative_eq!(Rounded::related_sum(terms()).deviation(), 100.0);
    }

    #[test]
    fn lanes_give_what_single_numbers_do() {
        let values = crate::numerics::random::uniform(&mut crate::numerics::random::generator(0), -1.0..1.0, 9 * 37);
        let (factors, rows) = values.split_at(37);
        let number = |index: usize, lane: usize| Rounded::from(rows[lane * 37 + index]).off_by(1e-7);
        let change = |index: usize, lane: usize, old: Rounded| old * factors[index] + lane as f64;
        let start: Vec<_> = (0..37).map(|index| RoundedLanes::from_fn(|lane| number(index, lane))).collect();
        let mut changed = start.clone();
        let dots = RoundedLanes::change_and_dot::<true>(&mut changed, change, factors);
        assert_eq!(RoundedLanes::change_and_dot::<false>(&mut start.clone(), change, factors).values, dots.values);
        for lane in 0..LANES {
            let row: Vec<_> = (0..37).map(|index| change(index, lane, number(index, lane))).collect();
            let fields = |number: Rounded| (number.value, number.variance);
            assert!(changed.iter().map(|it| fields(it.at(lane))).eq(row.iter().copied().map(fields)));
            let (ours, plain) = (dots.at(lane), Rounded::dot(&row, factors));
            approx::assert_relative_eq!(ours.value, plain.value, max_relative = 1e-12);
            approx::assert_relative_eq!(ours.variance / plain.variance, 1.0, max_relative = 1e-12);
        }
    }
}
