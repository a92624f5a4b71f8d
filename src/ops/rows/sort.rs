//! Positions within each row, by the size of their elements: ARGSORT lists all in order, and ARGMAX gives that of
//! the largest. Graphs must feed them rows without ties.

use anyhow::{Result, ensure};
use rayon::prelude::*;

use crate::budget::Budget;
use crate::formats::Type;
use crate::graph::{Graph, Layout, NodeId, Operand};
use crate::inputs::Fill;
use crate::ops::{Op, Reference};
use crate::symbol;
use crate::targets::ggml::{Builder, Tensor};

/// The rows of `fill`, after `adjust` has changed them.
pub(super) fn adjusted(
    fill: Fill,
    adjust: impl Fn(&mut crate::inputs::Rng, &mut [f64]) + Send + Sync + 'static,
) -> Fill {
    let (Fill::Values(write) | Fill::Payload { otherwise: write, .. }) = fill;
    Fill::rows(move |row, values| {
        write(row, values);
        adjust(row.rng, values);
    })
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sort {
    All { descending: bool },
    Largest,
}

impl Sort {
    pub fn apply(self, graph: &mut Graph, keys: NodeId) -> Result<NodeId> {
        let [width, ne1, ne2, ne3] = graph.shape(keys);
        ensure!(i32::try_from(width).is_ok(), "the positions in a row of {width} do not fit in i32");
        ensure!(self != Self::Largest || ne2 * ne3 == 1, "ggml defines ARGMAX for matrices only");
        let shape = if self == Self::Largest { [ne1, 1, 1, 1] } else { [self.picks(width), ne1, ne2, ne3] };
        graph.apply(self, &[keys], Type::I32, shape)
    }

    fn picks(self, width: usize) -> usize {
        match self {
            Self::All { .. } => width,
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
}

impl Op for Sort {
    fn name(&self) -> &'static str {
        match self {
            Self::All { .. } => "ARGSORT",
            Self::Largest => "ARGMAX",
        }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        match *self {
            Self::All { descending } => ggml.node(symbol!(ggml_argsort), (sources[0], i32::from(descending))),
            Self::Largest => ggml.node(symbol!(ggml_argmax), (sources[0],)),
        }
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        let (op, keys) = (*self, sources[0].values());
        let values = keys.par_chunks(sources[0].shape()[0]).flat_map_iter(|row| op.positions(row)).collect();
        Reference::new(values, |_| Budget::Exact)
    }
}
