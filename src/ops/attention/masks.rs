//! What SOFT_MAX and FLASH_ATTN_EXT share: masks, ALiBi slopes, sinks, and the softmax itself.

use crate::graph::inputs::indices::below;
use crate::graph::inputs::{Fill, uniform};
use crate::numerics::precision::Functions;
use crate::tensor::{Layout, Operand, Shape, row_number, tiles};
use crate::util::simd;
use crate::util::simd::tuned;

/// Hidden spans are shared by this many queries and keys, so that kernels get whole tiles to skip.
const SPAN: usize = 64;

/// Spans of keys that are hidden, plain, or `graded`: biased, with single keys hidden.
/// Each query sees at least one key.
pub fn patchwork(graded: bool) -> Fill {
    Fill::rows(move |row, values| {
        let [query, head, sequence] = row.index.map(|index| index as u64);
        let mut spans = row.shared_rng((sequence << 48) + (head << 32) + query / SPAN as u64);
        let is_single_span = values.len() <= SPAN;
        for span in values.chunks_mut(SPAN) {
            match if is_single_span { 2 } else { below(&mut spans, 4) } {
                0 => span.fill(f64::NEG_INFINITY),
                1 => span.fill(0.0),
                _ => {
                    uniform(row.rng, -1.0, 1.0, span);
                    for value in span {
                        *value = if *value < -0.8 {
                            f64::NEG_INFINITY
                        } else if graded {
                            *value
                        } else {
                            0.0
                        };
                    }
                }
            }
        }
        let seen = below(&mut spans, values.len());
        values[seen] = values[seen].max(0.0);
    })
}

/// The queries are the last of the keys, and see no key after their own. If `graded`, the keys that they
/// see hold minus their distance, as for ALiBi.
pub fn causal(queries: usize, graded: bool) -> Fill {
    Fill::rows(move |row, values| {
        let own = (values.len() + row.index[0]).saturating_sub(queries);
        for (key, value) in values.iter_mut().enumerate() {
            *value = if key > own {
                f64::NEG_INFINITY
            } else if graded {
                key as f64 - own as f64
            } else {
                0.0
            };
        }
    })
}

/// Whether a mask with `blind` hides every key from this query.
pub fn is_blind(query: usize, sequence: usize) -> bool {
    (query + sequence).is_multiple_of(3)
}

/// Whether a mask has a row for each of a result's, which is `[keys, queries, heads, sequences]`.
pub fn covers(mask: Layout, scores: Shape) -> bool {
    let [keys, rows, heads, sequences] = mask.ne;
    mask.ty.float().is_some() && keys == scores[0] && rows >= scores[1] && tiles([1, 1, heads, sequences], scores)
}

/// A mask repeats along heads and sequences, and may have more rows than there are queries.
pub fn row(mask: &Operand, [query, head, sequence]: [usize; 3]) -> usize {
    let shape = mask.shape();
    row_number(shape, [query, head % shape[2], sequence % shape[3]])
}

pub fn sinks() -> Fill {
    Fill::uniform(-10.0, 10.0)
}

/// The factor on one head's mask (Press et al., "Train Short, Test Long"): `base^exponent`.
#[derive(Clone, Copy)]
pub struct Slope {
    base: f64,
    exponent: f64,
}

impl Slope {
    /// The first `n` heads, `n` a power of two, get `2^(-max_bias · (head + 1) / n)`. The others get the
    /// values half-way between these.
    pub fn of(max_bias: f32, head: usize, heads: usize) -> Self {
        let n = 1 << heads.ilog2();
        let (halvings, exponent) = if head < n { (n, head + 1) } else { (2 * n, 2 * (head - n) + 1) };
        Self {
            base: (-f64::from(max_bias) / halvings as f64).exp2(),
            exponent: if max_bias > 0.0 { exponent as f64 } else { 0.0 },
        }
    }

    pub fn value(self) -> f64 {
        self.base.powf(self.exponent)
    }

    /// The relative error of the slope times a mask value.
    pub fn error(self, functions: &Functions) -> f64 {
        if self.exponent == 0.0 { 0.0 } else { functions.power_error(self.base, self.exponent) }
    }
}

/// Turns logits into probabilities. A sink is one more logit, whose probability is dropped.
pub fn softmax(logits: &mut [f64], sink: Option<f64>) {
    let sink = sink.unwrap_or(f64::NEG_INFINITY);
    tuned!({
        let top = simd::highest(logits).max(sink);
        for logit in logits.iter_mut() {
            *logit = simd::exp(*logit - top);
        }
        let share = (simd::sum(logits) + (sink - top).exp()).recip();
        logits.iter_mut().for_each(|weight| *weight *= share);
    })
}
