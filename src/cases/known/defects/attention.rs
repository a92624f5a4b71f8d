//! Defects of FLASH_ATTN_EXT and ROPE.

use super::each;
use crate::graph::{Context, Evaluated};
use crate::numerics::budget::{Allowance, Budget};
use crate::ops::open::test_queries;
use crate::tensor::formats::Float;
use crate::tensor::{Operand, row_number};
use crate::util::simd;

/// A query is lost if the score of a key that is hidden from it can pass the range of f16.
pub fn hidden_scores_overflow(node: &Evaluated, right: Budget) -> Budget {
    let (Some(mask), sources) = (node.position(3), node.context.sources) else { return right };
    let (q, k) = (&sources[0], &sources[1]);
    let (queries, keys, width) = (q.values(), k.values(), q.shape()[0]);
    let gain = f64::from(node.raw().reals::<1>(0)[0]).abs().max(1.0);
    let is_lost = test_queries(&sources[mask], node.layout(), |[query, head, sequence], biases| {
        let query = &queries[row_number(q.shape(), [query, head, sequence]) * width..][..width];
        let first = row_number(k.shape(), [0, head / (q.shape()[2] / k.shape()[2]), sequence]);
        let mut hidden =
            keys[first * width..].chunks(width).zip(biases).filter(|(_, bias)| **bias == f64::NEG_INFINITY);
        hidden.any(|(key, _)| gain * key.iter().zip(query).map(|(k, q)| (k * q).abs()).sum::<f64>() >= Float::F16.max())
    });
    each(
        node,
        &right,
        |index, allowance| if is_lost[index / node.layout().ne[0]] { Allowance::ANYTHING } else { allowance },
    )
}

/// The pairs that should turn by the last of a token's four positions turn by its first.
pub fn fourth_position_is_first(node: &Evaluated, right: Budget) -> Budget {
    let (mut sources, tokens) = (node.context.sources.to_vec(), node.layout().ne[2]);
    let mut positions = sources[1].values().into_owned();
    if positions.len() < 4 * tokens {
        return right;
    }
    positions.copy_within(..tokens, 3 * tokens);
    sources[1] = Operand::computed(sources[1].layout(), &positions);
    let flawed = node.op.reference(&sources, &node.layout());
    let rounding = (flawed.model)(&Context { result: &flawed.values, sources: &sources, ..*node.context });
    each(node, &right, |index, allowance| match (flawed.values[index] - node.context.result[index]).abs() {
        0.0 => allowance,
        shift => {
            let stored = node.layout().ty.float().map_or(0.0, |format| format.half_ulp(flawed.values[index].abs()));
            Allowance { loss: allowance.loss + shift + rounding.at(index).reach() + stored, ..allowance }
        }
    })
}

/// The keys that fill up the last tile get the lowest score that the softcap allows, and hold zeros or earlier values.
pub fn padding_gets_weight(node: &Evaluated, right: Budget) -> Budget {
    const TILE: usize = 64;
    let values = &node.context.sources[2];
    let (keys, peak) = (values.shape()[1], simd::peak(&values.values()));
    // No real key weighs less than one of these.
    let share = 1.0 - keys as f64 / keys.next_multiple_of(TILE) as f64;
    let loss = |index: usize| share * (node.context.result[index].abs() + peak);
    each(node, &right, |index, allowance| Allowance { loss: allowance.loss + loss(index), ..allowance })
}
