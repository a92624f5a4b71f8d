//! Results that ggml leaves open, by `references/contract.toml`. The reference has the CPU backend's choice, and a
//! backend may make the other one unless its profile promises not to.

use super::attention::masks;
use super::sweep::contract::Terms;
use crate::graph::Oracle;
use crate::numerics::precision::Promise;
use crate::tensor::{Layout, Operand, row_index};

/// For each row of a result of FLASH_ATTN_EXT, what `test` says of its `[query, head, sequence]` and its row of the mask.
pub fn test_queries(mask: &Operand, result: Layout, test: impl Fn([usize; 3], &[f64]) -> bool) -> Vec<bool> {
    let (biases, keys) = (mask.values(), mask.shape()[0]);
    let test_row = |row| {
        let [head, query, sequence] = row_index(result.ne, row);
        test([query, head, sequence], &biases[masks::row(mask, [query, head, sequence]) * keys..][..keys])
    };
    (0..result.rows()).map(test_row).collect()
}

/// Puts the reference's choice into `got` wherever it holds the other one, and `is_promised` allows that.
pub fn settle(oracle: &Oracle, is_promised: impl Fn(Promise) -> bool, got: &mut [f64]) {
    let Some((op, sources)) = oracle.last_op() else { return };
    let (exact, layout) = (oracle.values(), oracle.layout());
    match Terms::of(op, 0).open.filter(|promise| !is_promised(*promise)) {
        // A sink makes the sum of the weights positive, so that only zero is right.
        Some(Promise::ZerosForMaskedRows)
            if sources.len() == 4 && op.slot(3) == 3 && got.iter().any(|it| it.is_nan()) =>
        {
            let is_masked =
                test_queries(&sources[3], layout, |_, row| row.iter().all(|bias| *bias == f64::NEG_INFINITY));
            let masked = got.chunks_mut(layout.ne[0]).zip(is_masked).filter(|(_, is_masked)| *is_masked);
            masked.flat_map(|(row, _)| row).filter(|value| value.is_nan()).for_each(|value| *value = 0.0);
        }
        Some(Promise::InfiniteCausalMask) => {
            // The lowest f32 may have been added to the element.
            let is_lowest = |got: f64, exact: f64| exact == f64::NEG_INFINITY && got <= f64::from(f32::MIN) / 2.0;
            got.iter_mut()
                .zip(exact)
                .filter(|(got, exact)| is_lowest(**got, **exact))
                .for_each(|(got, exact)| *got = *exact);
        }
        _ => {}
    }
}
