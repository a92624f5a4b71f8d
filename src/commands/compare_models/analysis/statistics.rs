//! Intervals, quantiles and the divergence of two lists of likely tokens.

use std::collections::HashMap;

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

/// A server's probabilities sum to 1 only this closely, so no smaller mass can be told from none.
const MASS_ERROR: f64 = 3e-4;

/// A mean with its 95 % interval.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Estimate {
    pub mean: f64,
    pub half_width: f64,
}

impl Estimate {
    /// Neighbouring tokens are not independent, but the means of distant batches nearly are.
    pub fn of_batch_means(means: &[f64]) -> Option<Self> {
        let count = means.len() as f64;
        let quantile = StudentsT::new(0.0, 1.0, count - 1.0).ok()?.inverse_cdf(0.975);
        Some(Self { mean: means.mean(), half_width: quantile * means.std_dev() / count.sqrt() })
    }

    pub fn low(self) -> f64 {
        self.mean - self.half_width
    }

    pub fn high(self) -> f64 {
        self.mean + self.half_width
    }
}

/// By the nearest rank.
pub fn quantile(values: &mut [f64], share: f64) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(((values.len() as f64 * share).ceil() as usize).checked_sub(1)?).copied()
}

/// KL(p ‖ q) from the likeliest tokens of each, as ids with probabilities in falling order.
///
/// Tokens that cannot be paired are lumped into one, which can only lower the result.
pub fn divergence(p: &[(u32, f64)], q: &[(u32, f64)]) -> f64 {
    let (listed, least) = (HashMap::<_, _>::from_iter(q.iter().copied()), q.last().map_or(0.0, |last| last.1));
    // A token that q does not list is no likelier than its last.
    let paired = |&(id, p): &(u32, f64)| Some((p, listed.get(&id).copied().or((p > least).then_some(least))?));
    let mut pairs: Vec<(f64, f64)> = p.iter().filter_map(paired).collect();
    let totals = |pairs: &[(f64, f64)]| pairs.iter().fold((0.0, 0.0), |sum, pair| (sum.0 + pair.0, sum.1 + pair.1));
    let rest = |total: f64| (1.0 - total).max(0.0) + MASS_ERROR;
    let (p_total, q_total) = totals(&pairs);
    pairs.push((rest(p_total), rest(q_total)));
    let (p_total, q_total) = totals(&pairs);
    pairs.iter().map(|(p, q)| p / p_total * ((p / p_total) / (q / q_total)).ln()).sum()
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;

    #[test]
    fn an_interval_is_students() {
        // The deviation is sqrt(5/3), and t for 3 degrees of freedom is 3.1824.
        let estimate = Estimate::of_batch_means(&[1.0, 2.0, 3.0, 4.0]).unwrap();
        assert_relative_eq!(estimate.mean, 2.5);
        assert_relative_eq!(estimate.half_width, 2.0543, epsilon = 1e-3);
        assert!(Estimate::of_batch_means(&[1.0]).is_none());
    }

    #[test]
    fn a_quantile_is_one_of_the_values() {
        let mut values: Vec<f64> = (1..=200).rev().map(f64::from).collect();
        assert_eq!((quantile(&mut values, 0.99), quantile(&mut values, 1.0)), (Some(198.0), Some(200.0)));
        assert_eq!(quantile(&mut [], 0.99), None);
    }

    #[test]
    fn divergence_is_exact_for_whole_lists_and_low_for_cut_ones() {
        let (p, q) = ([(1, 0.5), (2, 0.3), (3, 0.2)], [(2, 0.6), (1, 0.3), (3, 0.1)]);
        let exact = 0.5 * (0.5f64 / 0.3).ln() + 0.3 * 0.5f64.ln() + 0.2 * 2f64.ln();
        assert_relative_eq!(divergence(&p, &q), exact, max_relative = 1e-3);
        assert!((0.05..exact).contains(&divergence(&p[..1], &q[..2])));
        assert_eq!(divergence(&p, &p), 0.0);
        assert!(divergence(&p, &p.map(|(id, p)| (id, p * 1.0003))).abs() < 1e-9);
        assert!(divergence(&[(1, 0.99)], &[(2, 0.5), (3, 0.001)]) > 6.0);
    }
}
