//! The error of adding up terms, in any order.

use super::Allowance;
use crate::numerics::precision::Accumulator;
use crate::tensor::formats::Float;
use crate::util::simd::larger;

#[derive(Clone, Copy, Debug)]
pub struct Sum {
    pub terms: f64,
    /// The sum of the terms' squares.
    pub energy: f64,
    /// The magnitude of the result.
    pub total: f64,
    /// A power of two that divides every term, or 0.
    pub grid: f64,
}

/// An accumulator in plain numbers. A loop that asks a format for them is not vectorised.
#[derive(Clone, Copy)]
pub struct Adder {
    pub roundoff: f64,
    pub overflow_threshold: f64,
    pub subnormal_error: f64,
    terms: f64,
    truncates: bool,
    /// What an overflow may take from a result that stays finite.
    overflow_loss: f64,
    is_wide: bool,
}

impl From<Accumulator> for Adder {
    #[inline(always)]
    fn from(Accumulator { format, terms, truncates, saturates }: Accumulator) -> Self {
        Self {
            roundoff: format.unit_roundoff(),
            overflow_threshold: format.overflow_threshold(),
            subnormal_error: format.subnormal_error(),
            terms: terms.get().into(),
            truncates,
            overflow_loss: if saturates { f64::INFINITY } else { 0.0 },
            is_wide: format == Float::F32,
        }
    }
}

/// Terms below this many roundoffs of the sum keep so few digits that their errors do not cancel.
pub const SMALL_TERM: f64 = 16.0;

impl Adder {
    /// The size below which terms lose most of their digits to a sum of `size`.
    pub fn small_term(self, size: f64) -> f64 {
        SMALL_TERM * self.roundoff * size / self.terms
    }

    /// What a running sum of `size` may lose of `terms` terms of one sign, of which the small ones add up to `small_sum`.
    #[inline(always)]
    pub fn absorption(self, small_sum: f64, terms: f64, size: f64) -> Allowance {
        self.drift(small_sum.min((terms / self.terms).ceil() * self.roundoff / 2.0 * size))
    }

    /// A narrow accumulator that stalls has run out of range.
    #[inline(always)]
    fn drift(self, error: f64) -> Allowance {
        let (bias, loss) = if self.is_wide { (error, 0.0) } else { (0.0, error) };
        Allowance { bias, loss, ..Allowance::default() }
    }

    /// What a kernel with this accumulator loses, besides leaving NaN or Inf, if anything in it `overflows`.
    #[inline(always)]
    pub fn clamping_loss(self, overflows: bool) -> f64 {
        if overflows { self.overflow_loss } else { 0.0 }
    }
}

impl Sum {
    /// The consecutive parts of a sum whose magnitudes show how far its partial sums go.
    pub const PARTS: usize = 8;

    /// What stands for the total of terms that come in runs of one sign, which may cancel only at the end. `parts` is
    /// the sum of the magnitudes of the [`Self::PARTS`]. For a random walk, that is less than 3√energy.
    #[inline(always)]
    pub fn running_total(total: f64, parts: f64, energy: f64) -> f64 {
        larger(parts - 3.0 * energy.sqrt(), total)
    }

    /// A bound on every partial sum. They form a random walk that is tied to the total at its end,
    /// which passes a level B with probability exp(-2B(B - total) / energy); here that is e^-28.
    #[inline(always)]
    pub fn peak(&self) -> f64 {
        (self.total + (self.total * self.total + 56.0 * self.energy).sqrt()) / 2.0
    }

    #[inline(always)]
    pub fn is_exact_in(&self, adder: Adder) -> bool {
        (self.grid >= 2.0 * adder.subnormal_error) & (self.peak() * adder.roundoff <= self.grid)
    }

    #[inline(always)]
    pub fn allowance(&self, adder: impl Into<Adder>) -> Allowance {
        let (adder, peak): (Adder, _) = (adder.into(), self.peak());
        let (u, overflows) = (adder.roundoff, peak >= adder.overflow_threshold);
        let roundings = (self.terms / adder.terms).ceil();
        let square = self.total * self.total;
        // Besides the running sum, each term is rounded once, and partial sums as they are combined.
        let variance =
            u * u / 3.0 * (roundings * (self.energy / 2.0 + square * 3f64.recip()) + 2.0 * (self.energy + square));

        // Addends that differ by less than the sum's last place all round the same way, and at last vanish.
        let addend_spread = ((self.energy - square * self.terms.recip()).max(0.0) * roundings.recip()).sqrt();
        let sameness = if addend_spread > 2.0 * u * self.total { 2.0 * u * self.total / addend_spread } else { 1.0 };
        let drift = self.total * (roundings * u / 2.0 * sameness).min(1.0);

        let truncation = if adder.truncates { roundings * u * peak } else { 0.0 };
        let underflow = (self.terms * adder.subnormal_error).min(peak);
        let drift = adder.drift(drift);
        let (bias, loss) = (truncation + drift.bias, underflow + drift.loss);
        let [sigma, bias, loss] = if self.is_exact_in(adder) { [0.0; 3] } else { [variance.sqrt(), bias, loss] };
        Allowance { sigma, bias, loss, overflows }
    }
}
