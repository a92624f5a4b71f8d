//! What is computed for attention whose queries or keys are unlike independent random numbers. The errors of a query's
//! logits may then be related to each other and to the values.

use std::sync::OnceLock;

use super::accumulate::SMALL_TERM;
use super::structure::has_repeats;
use super::{Moments, Sum, WeightRow};
use crate::tensor::formats::Float;
use crate::util::simd;
use crate::util::simd::{mix_rows, mix_rows_in_parts, tuned};

/// Of the keys and values that one query attends to. Means are weighted by its probabilities.
pub struct Spread {
    /// The mean squared length of a key, and the squared length of the mean key.
    pub(super) key_squares: f64,
    pub(super) mean_key_squares: f64,
    /// The sum of the probabilities that are too small for a running sum in f16.
    pub(super) small_share: f64,
    /// For each channel, the mean squared value, the sum of the squared terms, and the parts of [`Sum::running_total`].
    pub(super) value_squares: Vec<f64>,
    pub(super) energies: Vec<f64>,
    pub(super) parts: Vec<f64>,
}

/// The decoded keys and values of one head.
pub struct Head<'a> {
    keys: &'a [f64],
    values: &'a [f64],
    count: usize,
    has_alike_keys: bool,
    /// The squared length of each key, and the square of each value.
    squares: OnceLock<[Vec<f64>; 2]>,
}

impl<'a> Head<'a> {
    /// `rows` has the summary of each key.
    pub fn new(keys: &'a [f64], rows: &[WeightRow], values: &'a [f64]) -> Self {
        let has_alike_keys = WeightRow::are_alike(rows, keys.len() / rows.len());
        Self { keys, values, count: rows.len(), has_alike_keys, squares: OnceLock::new() }
    }

    /// One for each of `queries` that needs it. `probabilities` has a row for each, and is used up.
    pub fn spreads(&self, queries: &[f64], probabilities: &mut [f64]) -> Vec<Option<Spread>> {
        let (key_width, width) = (self.keys.len() / self.count, self.values.len() / self.count);
        let has_structure = |query: &[f64]| {
            let moments = Moments::of(query);
            moments.peak > 0.0 && (self.has_alike_keys || moments.has_outliers() || has_repeats(query, &moments))
        };
        let needed: Vec<bool> = queries.chunks(key_width).map(has_structure).collect();
        if !needed.contains(&true) {
            return needed.iter().map(|_| None).collect();
        }
        let [key_squares, value_squares] = self.squares.get_or_init(|| {
            let lengths = self.keys.chunks(key_width).map(|key| simd::dot(key, key));
            [lengths.collect(), self.values.iter().map(|value| value * value).collect()]
        });
        let mix = |rows: &[f64], weights: &[f64]| {
            let mut mixed = vec![0.0; needed.len() * rows.len() / self.count];
            mix_rows(rows, weights, rows.len() / self.count, &mut mixed);
            mixed
        };
        let [mean_keys, key_squares, mean_squares] =
            [self.keys, key_squares, value_squares].map(|rows| mix(rows, probabilities));
        let parts = mix_rows_in_parts(self.values, probabilities, width, Sum::PARTS);
        let small = SMALL_TERM * Float::F16.unit_roundoff();
        let small_share = |row| Moments::of_changed(row, move |share| if share < small { share } else { 0.0 }).sum;
        let small_shares: Vec<f64> = probabilities.chunks(self.count).map(small_share).collect();
        tuned!(probabilities.iter_mut().for_each(|probability| *probability *= *probability));
        let energies = mix(value_squares, probabilities);
        let spread = |(query, mean_key): (usize, &[f64])| {
            needed[query].then(|| Spread {
                key_squares: key_squares[query],
                mean_key_squares: simd::dot(mean_key, mean_key),
                small_share: small_shares[query],
                value_squares: mean_squares[query * width..][..width].to_vec(),
                energies: energies[query * width..][..width].to_vec(),
                parts: parts[query * width..][..width].to_vec(),
            })
        };
        mean_keys.chunks(key_width).enumerate().map(spread).collect()
    }
}
