//! How far a correct backend may be from the f64 reference. `docs/judging.md` explains the model.

mod accumulate;
mod allowances;
pub mod attention;
mod conversion;
pub mod dot;
pub mod functions;
mod moments;
pub mod product;
pub mod quantise;
mod ranking;
pub mod rounded;
pub mod spread;
mod structure;
mod table;
mod weights;

pub use accumulate::Sum;
pub use allowances::Allowances;
pub use moments::{Moments, binary_grid};
pub use ranking::Ranking;
pub use weights::WeightRow;

use crate::tensor::formats::Float;

/// How many deviations one element may be off. A normal error goes beyond it once in 10^13.
pub const SIGMAS: f64 = 7.5;

/// The relative error of one f32 operation.
pub const F32_ROUNDING: f64 = Float::F32.unit_roundoff();

/// The error that one element may have.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Allowance {
    /// The deviation of errors that are independent from element to element.
    pub sigma: f64,
    /// A bound on errors that are systematic, or shared between elements.
    pub bias: f64,
    /// A bound on what underflow may take on top. Using it makes the verdict `range`.
    pub loss: f64,
    /// An intermediate may overflow, and leave NaN or Inf.
    pub overflows: bool,
}

impl Allowance {
    /// For an element that a known defect destroys.
    pub const ANYTHING: Self = Self { sigma: 0.0, bias: 0.0, loss: f64::INFINITY, overflows: true };

    #[inline(always)]
    pub fn bound(bias: f64) -> Self {
        Self { bias, ..Self::default() }
    }

    /// The largest error that counts as rounding.
    #[inline(always)]
    pub fn limit(&self) -> f64 {
        self.bias + SIGMAS * self.sigma
    }

    /// The largest error of a finite result.
    pub fn reach(&self) -> f64 {
        self.limit() + self.loss
    }

    /// Admits whatever either admits.
    #[inline(always)]
    pub fn or(self, other: Self) -> Self {
        Self {
            sigma: self.sigma.max(other.sigma),
            bias: self.bias.max(other.bias),
            loss: self.loss.max(other.loss),
            overflows: self.overflows || other.overflows,
        }
    }

    /// Deviations add linearly, since two errors may have one source.
    #[inline(always)]
    pub fn plus(self, other: Self) -> Self {
        Self {
            sigma: self.sigma + other.sigma,
            bias: self.bias + other.bias,
            loss: self.loss + other.loss,
            overflows: self.overflows || other.overflows,
        }
    }

    #[inline(always)]
    pub fn times(self, gain: f64) -> Self {
        let scale = |error: f64| if error == 0.0 || gain == 0.0 { 0.0 } else { error * gain.abs() };
        Self { sigma: scale(self.sigma), bias: scale(self.bias), loss: scale(self.loss), overflows: self.overflows }
    }

    /// The error of `a · b`, before the product is rounded.
    pub fn of_product((a, a_error): (f64, Self), (b, b_error): (f64, Self)) -> Self {
        let mut error = a_error.times(b.abs() + b_error.limit()).plus(b_error.times(a));
        if b_error.loss > 0.0 {
            error.loss += a_error.reach().max(f64::MIN_POSITIVE) * b_error.loss;
        }
        error
    }
}

#[derive(Clone, Debug)]
pub enum Budget {
    /// Every bit must match, as in data movement.
    Exact,
    Each(Allowances),
    /// Positions, which ties may leave open. Ops that read them take the reference's, so a graph must feed
    /// them keys that are further apart than their errors.
    Ranked(Ranking),
}

impl FromIterator<Allowance> for Budget {
    fn from_iter<I: IntoIterator<Item = Allowance>>(allowances: I) -> Self {
        Self::Each(allowances.into_iter().collect())
    }
}

impl Budget {
    /// For a result of `count` elements that a known defect destroys.
    pub fn anything(count: usize) -> Self {
        Self::Each(vec![Allowance::ANYTHING; count].into())
    }

    pub fn bounds(bounds: impl Iterator<Item = f64>) -> Self {
        Self::Each(Allowances::Bounds(bounds.collect()))
    }

    pub fn is_exact(&self) -> bool {
        matches!(self, Self::Exact)
    }

    #[inline(always)]
    pub fn at(&self, index: usize) -> Allowance {
        match self {
            Self::Exact | Self::Ranked(_) => Allowance::default(),
            Self::Each(allowances) => allowances.at(index),
        }
    }

    pub fn gather(&self, picks: &[usize]) -> Self {
        match self {
            Self::Exact | Self::Ranked(_) => Self::Exact,
            Self::Each(allowances) => picks.iter().map(|&pick| allowances.at(pick)).collect(),
        }
    }

    /// Adds the rounding of each of `values` to its tensor's type.
    pub fn store_as(&mut self, format: Float, values: &[f64]) {
        if let Self::Each(allowances) = self {
            allowances.store_as(format, values);
        }
    }
}
