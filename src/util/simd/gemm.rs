//! Matrix products in f64, on the calling thread.

use crate::util::platform::{Matrix, matmul};

/// Two matrices, with the rows of the first, the size that they share, and the columns of the second.
struct Factors<'a>([usize; 3], Matrix<'a>, Matrix<'a>);

impl<'a> Factors<'a> {
    fn of_rows(left: &'a [f64], right: &'a [f64], depth: usize) -> Self {
        let sizes = [left.len() / depth, depth, right.len() / depth];
        Self(sizes, Matrix { values: left, strides: [depth, 1] }, Matrix { values: right, strides: [1, depth] })
    }

    fn of_mixes(rows: &'a [f64], weights: &'a [f64], width: usize, mixes: usize) -> Self {
        let count = rows.len() / width;
        let weights = Matrix { values: weights, strides: [1, count] };
        Self([width, count, mixes], Matrix { values: rows, strides: [1, width] }, weights)
    }

    fn multiply(self, product: &mut [f64]) {
        matmul(self.0, self.1, self.2, product);
    }

    fn add_up_parts(self, parts: usize) -> Vec<f64> {
        let Self([rows, depth, columns], left, right) = self;
        let (mut sums, mut part) = (vec![0.0; rows * columns], vec![0.0f64; rows * columns]);
        for first in (0..depth).step_by(depth.div_ceil(parts)).filter(|_| rows * columns > 0) {
            let left = Matrix { values: &left.values[first * left.strides[1]..], ..left };
            let right = Matrix { values: &right.values[first * right.strides[0]..], ..right };
            matmul([rows, depth.div_ceil(parts).min(depth - first), columns], left, right, &mut part);
            sums.iter_mut().zip(&part).for_each(|(sum, part)| *sum += part.abs());
        }
        sums
    }
}

/// `products[j * rows + i]` becomes row `i` of `left` times row `j` of `right`. Rows are `depth` long.
pub fn multiply_rows(left: &[f64], right: &[f64], depth: usize, products: &mut [f64]) {
    Factors::of_rows(left, right, depth).multiply(products);
}

/// Each row of `mixed` becomes the sum of `rows`, weighted by a row of `weights`. Rows are `width` long.
pub fn mix_rows(rows: &[f64], weights: &[f64], width: usize, mixed: &mut [f64]) {
    Factors::of_mixes(rows, weights, width, mixed.len() / width).multiply(mixed);
}

/// [`multiply_rows`], with the magnitudes of `parts` consecutive parts of each sum added up.
pub fn multiply_rows_in_parts(left: &[f64], right: &[f64], depth: usize, parts: usize) -> Vec<f64> {
    Factors::of_rows(left, right, depth).add_up_parts(parts)
}

/// The same for [`mix_rows`].
pub fn mix_rows_in_parts(rows: &[f64], weights: &[f64], width: usize, parts: usize) -> Vec<f64> {
    Factors::of_mixes(rows, weights, width, weights.len() / (rows.len() / width)).add_up_parts(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_do_not_cancel() {
        let weights = [1.0, 1.0, 1.0, 2.0, 0.0, 0.0];
        assert_eq!(multiply_rows_in_parts(&[1.0, 2.0, -3.0, 4.0, -5.0, 6.0], &weights, 3, 2), [6.0, 7.0, 2.0, 8.0]);
        assert_eq!(mix_rows_in_parts(&[1.0, 4.0, 2.0, -5.0, -3.0, 6.0], &weights, 2, 2), [6.0, 7.0, 2.0, 8.0]);
    }
}
