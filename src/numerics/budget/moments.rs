//! Summaries of vectors, from which sums over their products are bounded without a second GEMM.

use bytemuck::{Pod, Zeroable};

use crate::util::simd;
use crate::util::simd::{LANES, Lanes, larger, padded, tuned};

/// Running sums of powers, and the largest square, in each lane.
#[derive(Default)]
struct Powers {
    sum: Lanes,
    squares: Lanes,
    fourths: Lanes,
    peak: Lanes,
}

impl Powers {
    #[inline(always)]
    fn add(&mut self, values: Lanes) {
        let squares = simd::array::<_, LANES>(|lane| values[lane] * values[lane]);
        self.sum = simd::array(|lane| self.sum[lane] + values[lane]);
        self.squares = simd::array(|lane| self.squares[lane] + squares[lane]);
        self.fourths = simd::array(|lane| self.fourths[lane] + squares[lane] * squares[lane]);
        self.peak = simd::array(|lane| larger(squares[lane], self.peak[lane]));
    }

    /// Of what `change` makes of each value. It must keep zero.
    ///
    /// Not inlined into what reads the lanes, which would keep the compiler from holding them in vectors.
    #[inline(never)]
    fn of(values: &[f64], change: impl Fn(f64) -> f64 + Copy) -> Self {
        tuned!({
            let (mut powers, (chunks, tail), change) = (Self::default(), values.as_chunks::<LANES>(), change);
            for chunk in chunks {
                powers.add(simd::array(|lane| change(chunk[lane])));
            }
            if !tail.is_empty() {
                powers.add(padded(tail, 0.0).map(change));
            }
            powers
        })
    }

    /// Of [`LANES`] columns of a matrix, from column `first` on.
    #[inline(never)]
    fn of_columns(matrix: &[f64], width: usize, first: usize, centres: Lanes) -> Self {
        tuned!({
            let mut powers = Self::default();
            for row in matrix.chunks_exact(width) {
                let values = padded(&row[first..], 0.0);
                powers.add(simd::array(|lane| values[lane] - centres[lane]));
            }
            powers
        })
    }
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Moments {
    pub count: f64,
    pub sum: f64,
    pub squares: f64,
    /// The largest magnitude.
    pub peak: f64,
    /// How unevenly the squares are spread: their deviation, times the fourth root of the count.
    scatter: f64,
    /// See [`Self::coherence`].
    coherence: f64,
}

impl Moments {
    pub fn of(values: &[f64]) -> Self {
        Self::repeated(values, 1)
    }

    /// The moments of a vector that holds each of `values` `times` times.
    pub fn repeated(values: &[f64], times: usize) -> Self {
        if values.is_empty() {
            return Self::of_zeros(0);
        }
        Self::summed(values.len(), times, Powers::of(values, |value| value))
    }

    /// The moments of what `change` makes of each of `values`. It must keep zero.
    pub fn of_changed(values: &[f64], change: impl Fn(f64) -> f64 + Copy) -> Self {
        Self::summed(values.len(), 1, Powers::of(values, change))
    }

    pub fn of_zeros(count: usize) -> Self {
        Self { count: count.max(1) as f64, ..Self::default() }
    }

    fn summed(count: usize, times: usize, Powers { sum, squares, fourths, peak }: Powers) -> Self {
        let add = |[a, b, c, d, e, f, g, h]: Lanes| (((a + e) + (b + f)) + ((c + g) + (d + h))) * times as f64;
        Self::from_powers(count * times, [add(sum), add(squares), add(fourths), peak.into_iter().fold(0.0, larger)])
    }

    /// Of [`LANES`] columns of a row-major matrix, from column `first` on, each less its centre.
    pub fn of_columns(matrix: &[f64], width: usize, first: usize, centres: Lanes) -> [Self; LANES] {
        let Powers { sum, squares, fourths, peak } = Powers::of_columns(matrix, width, first, centres);
        simd::array(|lane| {
            Self::from_powers(matrix.len() / width, [sum[lane], squares[lane], fourths[lane], peak[lane]])
        })
    }

    fn from_powers(count: usize, [sum, squares, fourths, largest_square]: [f64; 4]) -> Self {
        let count = count.max(1) as f64;
        let coherence = if fourths > 0.0 {
            (sum * sum / (count * squares) + fourths / (squares * squares)).sqrt().min(1.0)
        } else {
            0.0
        };
        Self {
            count,
            sum,
            squares,
            peak: largest_square.sqrt(),
            scatter: ((fourths - squares * squares / count).max(0.0) / count.sqrt()).sqrt(),
            coherence,
        }
    }

    #[inline(always)]
    pub fn mean(&self) -> f64 {
        if self.count > 0.0 { self.sum * self.count.recip() } else { 0.0 }
    }

    #[inline(always)]
    pub fn has_one_magnitude(&self) -> bool {
        self.peak * self.peak * self.count <= self.squares * (1.0 + 1e-9)
    }

    /// Only then do the fourth powers add up to the squares times the largest square.
    pub fn has_one_magnitude_besides_zero(&self) -> bool {
        let fourths = self.scatter * self.scatter * self.count.sqrt() + self.squares * self.squares / self.count;
        self.peak * self.peak * self.squares <= fourths * (1.0 + 1e-9)
    }

    /// Whether the largest square is far above the mean square. Among uniform numbers it is three times that.
    pub fn has_outliers(&self) -> bool {
        self.peak * self.peak * self.count > 8.0 * self.squares
    }

    /// The share of an error that all products with this vector can have in common: near 1 if the
    /// vector has a large mean or a few dominant elements, and near 1/√count otherwise.
    #[inline(always)]
    pub fn coherence(&self) -> f64 {
        self.coherence
    }

    /// An upper estimate of Σ a²b² for unrelated vectors: its mean plus four deviations, and never
    /// more than Hölder's bound.
    #[inline(always)]
    pub fn energy(&self, other: &Self) -> f64 {
        self.energy_within(other, 4.0)
    }

    /// A bound on Σ a²b², however the vectors are related: the lesser of Cauchy-Schwarz's and Hölder's.
    #[inline(always)]
    pub fn energy_bound(&self, other: &Self) -> f64 {
        self.energy_within(other, self.count.sqrt().max(4.0))
    }

    #[inline(always)]
    fn energy_within(&self, other: &Self, deviations: f64) -> f64 {
        if self.squares == 0.0 {
            return 0.0;
        }
        let energy = self.squares * other.squares * self.count.recip() + deviations * self.scatter * other.scatter;
        energy.min(self.peak * self.peak * other.squares).min(other.peak * other.peak * self.squares)
    }

    /// Moments that bound those of both vectors.
    pub fn or(self, other: Self) -> Self {
        Self {
            count: self.count.max(other.count),
            sum: self.sum.abs().max(other.sum.abs()),
            squares: self.squares.max(other.squares),
            peak: self.peak.max(other.peak),
            scatter: self.scatter.max(other.scatter),
            coherence: self.coherence.max(other.coherence),
        }
    }
}

/// The largest power of two that divides all `values`, or 0 if it is below 2^-12.
pub fn binary_grid<'a>(values: impl IntoIterator<Item = &'a f64>) -> f64 {
    const FINEST: f64 = 4096.0;
    let mut bits = 1i64 << 40;
    for value in values {
        let scaled = (value * FINEST) as i64;
        if scaled as f64 != value * FINEST {
            return 0.0;
        }
        bits |= scaled;
    }
    (1i64 << bits.trailing_zeros()) as f64 / FINEST
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn energy_is_exact_against_a_constant_vector() {
        let (a, b) = (Moments::of(&[1.0, -2.0, 3.0, 0.0, 5.0]), Moments::repeated(&[2.0], 5));
        approx::assert_relative_eq!(a.energy(&b), 4.0 * 39.0);
        assert_eq!(b.coherence(), 1.0);
    }

    #[test]
    fn only_the_bound_holds_for_vectors_with_an_outlier_in_common() {
        let values: Vec<f64> = (0..4096).map(|index| if index == 7 { 1000.0 } else { 1.0 }).collect();
        let (moments, exact) = (Moments::of(&values), 1e12 + 4095.0);
        assert!(moments.has_outliers() && moments.energy(&moments) < exact / 15.0);
        approx::assert_relative_eq!(moments.energy_bound(&moments), exact, max_relative = 1e-9);
    }

    #[test]
    fn rows_and_columns_agree_with_plain_sums() {
        let matrix: Vec<f64> = (0..21 * 11).map(|index| f64::from(index * 37 % 23 - 9)).collect();
        for column in 0..11 {
            let values: Vec<f64> = matrix.iter().skip(column).step_by(11).map(|value| value - 2.0).collect();
            let power = |exponent| values.iter().map(|value| value.powi(exponent)).sum();
            let peak = values.iter().map(|value| value * value).fold(0.0, f64::max);
            let plain = Moments::from_powers(21, [power(1), power(2), power(4), peak]);
            let of_columns = Moments::of_columns(&matrix, 11, column / LANES * LANES, [2.0; LANES])[column % LANES];
            for tuned in [Moments::of(&values), of_columns] {
                assert_eq!(bytemuck::bytes_of(&tuned), bytemuck::bytes_of(&plain));
            }
        }
    }

    #[test]
    fn zeros_are_no_second_magnitude() {
        assert!(Moments::of(&[0.1, 0.0, -0.1, 0.1, 0.0]).has_one_magnitude_besides_zero());
        assert!(Moments::of(&[0.1, -0.1]).has_one_magnitude_besides_zero());
        assert!(!Moments::of(&[0.1, 0.0, -0.1, 0.0999]).has_one_magnitude_besides_zero());
    }

    #[test]
    fn the_grid_is_the_finest_step_in_use() {
        assert_eq!(binary_grid(&[3.0, -0.75, 0.0]), 0.25);
        assert_eq!(binary_grid(&[1.0, 0.1]), 0.0);
    }
}
