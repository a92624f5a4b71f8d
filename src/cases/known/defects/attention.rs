//! Defects of FLASH_ATTN_EXT that its mask decides.

use super::each;
use crate::graph::Evaluated;
use crate::numerics::budget::{Allowance, Budget};
use crate::ops::attention::masks;
use crate::tensor::formats::Float;
use crate::tensor::{row_index, row_number};

/// Changes the allowances of the queries that `is_hit` picks, given their `[query, head, sequence]` and their row of the mask.
fn for_queries(
    node: &Evaluated,
    right: Budget,
    is_hit: impl Fn([usize; 3], &[f64]) -> bool,
    widen: impl Fn(Allowance) -> Allowance,
) -> Budget {
    let Some(mask) = node.position(3).map(|position| &node.context.sources[position]) else { return right };
    let (biases, keys, layout) = (mask.values(), mask.shape()[0], node.layout());
    let is_hit = |row| {
        let [head, query, sequence] = row_index(layout.ne, row);
        is_hit([query, head, sequence], &biases[masks::row(mask, [query, head, sequence]) * keys..][..keys])
    };
    let is_hit: Vec<bool> = (0..layout.rows()).map(is_hit).collect();
    each(node, &right, |index, allowance| if is_hit[index / layout.ne[0]] { widen(allowance) } else { allowance })
}

pub fn blind_rows_are_nan(node: &Evaluated, right: Budget) -> Budget {
    let is_blind = |_, biases: &[f64]| biases.iter().all(|bias| *bias == f64::NEG_INFINITY);
    for_queries(node, right, is_blind, |allowance| Allowance { overflows: true, ..allowance })
}

/// A query is lost if the score of a key that is hidden from it can pass the range of f16.
pub fn hidden_scores_overflow(node: &Evaluated, right: Budget) -> Budget {
    let (q, k) = (&node.context.sources[0], &node.context.sources[1]);
    let (queries, keys, width) = (q.values(), k.values(), q.shape()[0]);
    let gain = f64::from(node.raw().reals::<1>(0)[0]).abs().max(1.0);
    let overflows = |[query, head, sequence]: [usize; 3], biases: &[f64]| {
        let query = &queries[row_number(q.shape(), [query, head, sequence]) * width..][..width];
        let first = row_number(k.shape(), [0, head / (q.shape()[2] / k.shape()[2]), sequence]);
        let mut hidden =
            keys[first * width..].chunks(width).zip(biases).filter(|(_, bias)| **bias == f64::NEG_INFINITY);
        hidden.any(|(key, _)| gain * key.iter().zip(query).map(|(k, q)| (k * q).abs()).sum::<f64>() >= Float::F16.max())
    };
    for_queries(node, right, overflows, |_| Allowance::ANYTHING)
}
