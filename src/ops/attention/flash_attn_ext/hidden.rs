//! Masks that hide whole rows or columns. With `blind`, some queries see no key, and their result is zero as in
//! ggml's CPU backend. With `stale`, no query sees some keys, and their cells in the cache hold large values.

use anyhow::Result;

use super::Attention;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Row, probes};
use crate::graph::{Context, Graph, NodeId, Op, Reference};
use crate::numerics::budget::Allowance;
use crate::ops::attention::masks::is_blind;
use crate::tensor::{Layout, Operand, Shape, Type, row_index, row_number};

/// Within f16, also as a product with a scaled query, but beyond any finite stand-in for a mask's -Inf.
const STALE_SIZE: f64 = 30_000.0;

/// The defect of dividing a sum of no values by a sum of no weights.
const BLIND_IS_NAN: &str = "blind-rows-are-nan";

/// The defect of summing a hidden key's score in f16. Every query has such keys.
const HIDDEN_OVERFLOWS: &str = "hidden-scores-overflow";

fn is_stale(key: usize) -> bool {
    key % 8 == 5
}

#[derive(Clone, Copy)]
pub struct Hidden {
    pub blind: bool,
    pub stale: bool,
}

impl Hidden {
    pub fn is_any(self) -> bool {
        self.blind || self.stale
    }

    /// The fill of K or V. `key_of` says which key a row belongs to.
    pub fn cells(self, fill: Fill, key_of: impl Fn(&Row) -> usize + Send + Sync + 'static) -> Fill {
        if !self.stale {
            return fill;
        }
        fill.then(move |row, values| {
            if is_stale(key_of(row)) {
                probes::signs(row.rng, STALE_SIZE, values);
            }
        })
    }

    pub fn mask(self, fill: Fill) -> Fill {
        fill.then(move |row, values| {
            let [query, _, sequence] = row.index;
            if self.blind && is_blind(query, sequence) {
                values.fill(f64::NEG_INFINITY);
            } else if self.stale {
                (0..values.len()).filter(|&key| is_stale(key)).for_each(|key| values[key] = f64::NEG_INFINITY);
                if values.iter().all(|value| value.is_infinite()) {
                    values[0] = 0.0;
                }
            }
        })
    }

    pub fn apply(self, graph: &mut Graph, op: Attention, sources: &[NodeId], shape: Shape) -> Result<NodeId> {
        if self.is_any() {
            graph.apply(WithHidden { op, hidden: self }, sources, Type::F32, shape)
        } else {
            graph.apply(op, sources, Type::F32, shape)
        }
    }
}

/// K and V with zeros in the stale cells, so that what no query sees does not widen the budget.
struct CleanCache([(Layout, Vec<u8>); 2]);

impl CleanCache {
    fn new(sources: &[Operand], hidden: Hidden) -> Self {
        Self([&sources[1], &sources[2]].map(|source| {
            let layout = Layout::contiguous(source.ty(), source.shape()).expect("the source exists");
            let mut bytes = source.bytes().expect("the cache is an input");
            let rows = bytes.chunks_mut(layout.row_bytes()).enumerate();
            rows.filter(|(row, _)| hidden.stale && is_stale(row % layout.ne[1])).for_each(|(_, row)| row.fill(0));
            (layout, bytes)
        }))
    }

    fn among<'a>(&'a self, sources: &[Operand<'a>]) -> Vec<Operand<'a>> {
        let cache = self.0.each_ref().map(|(layout, bytes)| Operand::stored(layout, bytes));
        [&sources[..1], &cache, &sources[3..]].concat()
    }
}

struct WithHidden {
    op: Attention,
    hidden: Hidden,
}

impl Op for WithHidden {
    fn name(&self) -> &'static str {
        self.op.name()
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        self.op.emit(ggml, sources)
    }

    fn flops(&self, sources: &[Layout], result: &Layout) -> f64 {
        self.op.flops(sources, result)
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let (hidden, shape, cache) = (self.hidden, result.ne, CleanCache::new(sources, self.hidden));
        let masks = sources[3].shape()[3];
        let sees_nothing = move |element: &usize| {
            let [_, query, sequence] = row_index(shape, element / shape[0]);
            hidden.blind && is_blind(query, sequence % masks)
        };
        let Reference { mut values, model } = self.op.reference(&cache.among(sources), result);
        (0..values.len()).filter(sees_nothing).for_each(|element| values[element] = 0.0);
        Reference::new(values, move |context| {
            let budget = model(&Context { sources: &cache.among(context.sources), ..*context });
            let (q, gives_nan) = (&context.sources[0], context.arithmetic.has_defect(BLIND_IS_NAN));
            // A kernel may skip the keys, or add their mask to scores that are NaN.
            let is_nan: Vec<bool> = q.values().chunks(q.shape()[0]).map(|row| row.iter().any(|x| x.is_nan())).collect();
            let of_nothing = |element: usize| {
                let [head, query, sequence] = row_index(shape, element / shape[0]);
                let overflows = gives_nan || is_nan[row_number(q.shape(), [query, head, sequence])];
                Allowance { overflows, ..Allowance::default() }
            };
            let allowance = |element| if sees_nothing(&element) { of_nothing(element) } else { budget.at(element) };
            (0..context.result.len()).map(allowance).collect()
        })
        .void_under(HIDDEN_OVERFLOWS)
    }
}
