//! The test of each element by itself, for those who show where the errors are.

use super::{Expectation, ranking};
use crate::numerics::budget::Budget;

impl Expectation<'_> {
    /// The share of its allowance that each element uses. Above 1 it is wrong, or lost to a format's range.
    pub fn shares_used(&self, got: &[f64]) -> Vec<f64> {
        if let Budget::Ranked(ranking) = self.budget {
            let flaws = ranking::all_flaws(self, ranking, got);
            return flaws.iter().map(|flaw| if flaw.is_some() { f64::INFINITY } else { 0.0 }).collect();
        }
        let rounding = self.rounding();
        got.iter().enumerate().map(|(index, &got)| self.residual(index, got, rounding).used).collect()
    }
}
