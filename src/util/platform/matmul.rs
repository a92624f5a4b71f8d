//! The matrix product of the crate `gemm`, which picks kernels for the processor, with its bounds checked.

/// Element `(row, column)` is at `row * strides[0] + column * strides[1]`.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub values: &'a [f64],
    pub strides: [usize; 2],
}

impl Matrix<'_> {
    fn holds(&self, rows: usize, columns: usize) -> bool {
        let reach = |count: usize, stride: usize| (count - 1).saturating_mul(stride);
        reach(rows, self.strides[0]).saturating_add(reach(columns, self.strides[1])) < self.values.len()
    }
}

/// `product`, column by column, becomes `left` times `right`. It runs on the calling thread.
pub fn matmul([rows, depth, columns]: [usize; 3], left: Matrix, right: Matrix, product: &mut [f64]) {
    assert_eq!(rows.checked_mul(columns), Some(product.len()));
    if product.is_empty() || depth == 0 {
        return product.fill(0.0);
    }
    assert!(left.holds(rows, depth) && right.holds(depth, columns));
    let [[left_rows, left_columns], [right_rows, right_columns]] =
        [left, right].map(|it| it.strides.map(|it| it as isize));
    // SAFETY: every element of the three matrices lies in its slice, and `product` is borrowed alone.
    #[rustfmt::skip]
    unsafe {
        gemm::gemm(
            rows, columns, depth,
            product.as_mut_ptr(), rows as isize, 1, false,
            left.values.as_ptr(), left_columns, left_rows,
            right.values.as_ptr(), right_columns, right_rows,
            0.0, 1.0, false, false, false, gemm::Parallelism::None,
        )
    };
}
