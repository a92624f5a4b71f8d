//! Summaries of vectors, from which sums over their products are bounded without a second GEMM.

#[derive(Clone, Copy, Debug, Default)]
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
        const LANES: usize = 4;
        let [mut sum, mut squares, mut fourths, mut peak] = [[0.0f64; LANES]; 4];
        let (chunks, tail) = values.as_chunks::<LANES>();
        let mut padded_tail = [0.0; LANES];
        padded_tail[..tail.len()].copy_from_slice(tail);
        let mut add = |chunk: &[f64; LANES]| {
            for lane in 0..LANES {
                let square = chunk[lane] * chunk[lane];
                sum[lane] += chunk[lane];
                squares[lane] += square;
                fourths[lane] += square * square;
                peak[lane] = if square > peak[lane] { square } else { peak[lane] };
            }
        };
        chunks.iter().for_each(&mut add);
        add(&padded_tail);

        let [sum, squares, fourths] = [sum, squares, fourths].map(|lanes| lanes.iter().sum::<f64>() * times as f64);
        let count = (values.len() * times).max(1) as f64;
        let coherence = if fourths > 0.0 {
            (sum * sum / (count * squares) + fourths / (squares * squares)).sqrt().min(1.0)
        } else {
            0.0
        };
        Self {
            count,
            sum,
            squares,
            peak: peak.into_iter().fold(0.0, f64::max).sqrt(),
            scatter: ((fourths - squares * squares / count).max(0.0) / count.sqrt()).sqrt(),
            coherence,
        }
    }

    pub fn mean(&self) -> f64 {
        if self.count > 0.0 { self.sum / self.count } else { 0.0 }
    }

    pub fn has_one_magnitude(&self) -> bool {
        self.peak * self.peak * self.count <= self.squares * (1.0 + 1e-9)
    }

    /// The share of an error that all products with this vector can have in common: near 1 if the
    /// vector has a large mean or a few dominant elements, and near 1/√count otherwise.
    pub fn coherence(&self) -> f64 {
        self.coherence
    }

    /// An upper estimate of Σ a²b² for unrelated vectors: its mean plus four deviations, and never
    /// more than Hölder's bound.
    pub fn energy(&self, other: &Self) -> f64 {
        if self.squares == 0.0 {
            return 0.0;
        }
        let likely = self.squares * other.squares / self.count + 4.0 * self.scatter * other.scatter;
        likely.min(self.peak * self.peak * other.squares).min(other.peak * other.peak * self.squares)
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
pub fn binary_grid(values: &[f64]) -> f64 {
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
    fn the_grid_is_the_finest_step_in_use() {
        assert_eq!(binary_grid(&[3.0, -0.75, 0.0]), 0.25);
        assert_eq!(binary_grid(&[1.0, 0.1]), 0.0);
    }
}
