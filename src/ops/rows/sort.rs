//! Positions within each row, by the size of their elements: ARGSORT lists all in order, TOP_K those of the `k`
//! largest in any order, and ARGMAX that of the largest. Equal elements may come in any order.

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::views;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::indices;
use crate::graph::{Context, Graph, NodeId, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::budget::{Budget, Ranking};
use crate::ops::Definition;
use crate::symbol;
use crate::tensor::formats::Float;
use crate::tensor::{Layout, Operand, Shape, Type};

pub const CASES: &[Definition] = &[
    Definition {
        name: "ARGSORT",
        forms: &["type=f32,ne=[16,10,10,10],order=0"],
        extras: "ties=0,masked=0,v=0",
        read: Some(read),
        build: |params, graph| build(Sort::All { descending: params.flag("order")? }, params, graph),
    },
    Definition {
        name: "TOP_K",
        forms: &["type=f32,ne=[16,10,10,10],k=4,ties=0"],
        extras: "masked=0,v=0,inf=0",
        read: Some(read),
        build: |params, graph| build(Sort::Top(params.size("k")?), params, graph),
    },
    Definition {
        name: "ARGMAX",
        forms: &["type=f32,ne=[10,100,1,1]"],
        extras: "ties=0,masked=0,v=0",
        read: Some(read),
        build: |params, graph| build(Sort::Largest, params, graph),
    },
];

fn build(op: Sort, params: &Params, graph: &mut Graph) -> Result<()> {
    let (signal, ties, masked) = (params.signal()?, params.flag("ties")?, params.flag("masked")?);
    // With `inf`, up to half of the picks are +Inf, and a third of each row is -Inf.
    let infinite_picks = params.is_set("inf")?.then(|| op.picks(0) / 2);
    let keys = signal.fill().then(move |row, values| {
        if ties {
            // About three elements have each value.
            let pool = values[..values.len().div_ceil(3)].to_vec();
            values.fill_with(|| pool[indices::below(row.rng, pool.len())]);
        }
        if let Some(count) = infinite_picks {
            values.iter_mut().step_by(3).for_each(|value| *value = f64::NEG_INFINITY);
            (0..count.min(values.len())).for_each(|_| values[indices::below(row.rng, values.len())] = f64::INFINITY);
        }
        if masked {
            // As a sampler leaves the logits of the tokens that it rules out. One always stays.
            let kept = indices::below(row.rng, values.len());
            for column in (0..values.len()).filter(|&column| column != kept && indices::below(row.rng, 2) == 0) {
                values[column] = f64::NEG_INFINITY;
            }
        }
    });
    let a = views::operand(params, graph, keys)?;
    op.apply(graph, a).map(drop)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sort {
    All { descending: bool },
    Top(usize),
    Largest,
}

impl Sort {
    pub fn apply(self, graph: &mut Graph, keys: NodeId) -> Result<NodeId> {
        graph.apply(self, &[keys], Type::I32, self.shape_for(graph.shape(keys))?)
    }

    fn shape_for(self, [width, ne1, ne2, ne3]: Shape) -> Result<Shape> {
        ensure!(i32::try_from(width).is_ok(), "the positions in a row of {width} do not fit in i32");
        ensure!((1..=width).contains(&self.picks(width)), "`k` must be from 1 to the length of a row");
        ensure!(self != Self::Largest || ne2 * ne3 == 1, "ggml defines ARGMAX for matrices only");
        Ok(if self == Self::Largest { [ne1, 1, 1, 1] } else { [self.picks(width), ne1, ne2, ne3] })
    }

    fn picks(self, width: usize) -> usize {
        match self {
            Self::All { .. } => width,
            Self::Top(count) => count,
            Self::Largest => 1,
        }
    }

    /// Of equal elements, the first comes first.
    fn positions(self, row: &[f64]) -> impl Iterator<Item = f64> {
        let sign = if self == (Self::All { descending: false }) { 1.0 } else { -1.0 };
        let mut entries: Vec<(f64, u32)> = row.iter().map(|key| sign * key + 0.0).zip(0..).collect();
        let order = |a: &(f64, u32), b: &(f64, u32)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1));
        let picks = self.picks(row.len());
        entries.select_nth_unstable_by(picks - 1, order);
        entries.truncate(picks);
        entries.sort_unstable_by(order);
        entries.into_iter().map(|(_, position)| position.into())
    }

    fn budget(self, context: &Context) -> Budget {
        let width = context.sources[0].shape()[0];
        // GPUs compare subnormals as zeros. Computed keys that f32 cannot tell apart are ties.
        let flushed = |&key: &f64| if key.abs() < Float::F32.min_normal() { 0.0 } else { f64::from(key as f32) };
        let keys: Vec<f64> = context.sources[0].values().iter().map(flushed).collect();
        let ordered = matches!(self, Self::All { .. });
        Budget::Ranked(Ranking { keys, candidates: width, picks: self.picks(width), ordered })
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [keys] = node.all()?;
    let op =
        node.among([Sort::All { descending: node.integers(0) == [1] }, Sort::Top(node.result.ne[0]), Sort::Largest]);
    node.gives(Type::I32, op.shape_for(keys.ne)?)?;
    Ok(Box::new(op))
}

impl Op for Sort {
    fn name(&self) -> &'static str {
        match self {
            Self::All { .. } => "ARGSORT",
            Self::Top(_) => "TOP_K",
            Self::Largest => "ARGMAX",
        }
    }

    fn op_params(&self) -> OpParams {
        OpParams::integers([(*self == Self::All { descending: true }).into()])
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        match *self {
            Self::All { descending } => ggml.node(ggml_argsort, (sources[0], i32::from(descending))),
            Self::Top(count) => {
                // The older meaning took a name of its own when TOP_K became an op.
                let is_an_op = ggml.has(symbol!(ggml_argsort_top_k));
                ensure!(is_an_op, "the build lacks TOP_K: its ggml_top_k is a view of ARGSORT");
                ggml.node(ggml_top_k, (sources[0], count as i32))
            }
            Self::Largest => ggml.node(ggml_argmax, (sources[0],)),
        }
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        let (op, keys) = (*self, sources[0].values());
        let values = keys.par_chunks(sources[0].shape()[0]).flat_map_iter(|row| op.positions(row)).collect();
        Reference::new(values, move |context| op.budget(context))
    }
}
