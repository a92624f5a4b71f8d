//! Matrix products in f64, on the calling thread.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

/// `products[j * rows + i]` becomes row `i` of `left` times row `j` of `right`. Rows are `depth` long.
pub fn multiply_rows(left: &[f64], right: &[f64], depth: usize, products: &mut [f64]) {
    let (rows, columns) = (left.len() / depth, right.len() / depth);
    let products = MatMut::from_column_major_slice_mut(products, rows, columns);
    let (left, right) =
        (MatRef::from_row_major_slice(left, rows, depth), MatRef::from_column_major_slice(right, depth, columns));
    matmul(products, Accum::Replace, left, right, 1.0, Par::Seq);
}

/// Each row of `mixed` becomes the sum of `rows`, weighted by a row of `weights`. Rows are `width` long.
pub fn mix_rows(rows: &[f64], weights: &[f64], width: usize, mixed: &mut [f64]) {
    let (count, mixes) = (rows.len() / width, mixed.len() / width);
    let mixed = MatMut::from_column_major_slice_mut(mixed, width, mixes);
    let (rows, weights) =
        (MatRef::from_column_major_slice(rows, width, count), MatRef::from_column_major_slice(weights, count, mixes));
    matmul(mixed, Accum::Replace, rows, weights, 1.0, Par::Seq);
}

/// [`multiply_rows`], with the magnitudes of `parts` consecutive parts of each sum added up.
pub fn multiply_rows_in_parts(left: &[f64], right: &[f64], depth: usize, parts: usize) -> Vec<f64> {
    let left = MatRef::from_row_major_slice(left, left.len() / depth, depth);
    add_up_parts(left, MatRef::from_column_major_slice(right, depth, right.len() / depth), parts)
}

/// The same for [`mix_rows`].
pub fn mix_rows_in_parts(rows: &[f64], weights: &[f64], width: usize, parts: usize) -> Vec<f64> {
    let count = rows.len() / width;
    let weights = MatRef::from_column_major_slice(weights, count, weights.len() / count);
    add_up_parts(MatRef::from_column_major_slice(rows, width, count), weights, parts)
}

fn add_up_parts(left: MatRef<f64>, right: MatRef<f64>, parts: usize) -> Vec<f64> {
    let (rows, depth, columns) = (left.nrows(), left.ncols(), right.ncols());
    let (mut sums, mut part) = (vec![0.0; rows * columns], vec![0.0f64; rows * columns]);
    for first in (0..depth).step_by(depth.div_ceil(parts)) {
        let len = depth.div_ceil(parts).min(depth - first);
        let products = MatMut::from_column_major_slice_mut(&mut part, rows, columns);
        matmul(products, Accum::Replace, left.subcols(first, len), right.subrows(first, len), 1.0, Par::Seq);
        sums.iter_mut().zip(&part).for_each(|(sum, part)| *sum += part.abs());
    }
    sums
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
