//! Convolutions, pooling and resampling.

mod columns;
mod conv;
mod conv_transpose;
mod convolution;
mod partition;
mod pool;
mod rel_pos;
pub mod resample;
mod sums;
pub mod upscale;
mod window;

use anyhow::Result;

use crate::graph::{Graph, NodeId, Params, Reference};
use crate::numerics::budget::Budget;
use crate::tensor::{Operand, Shape, Type};

pub const FAMILY: super::Family = &[
    columns::CASES,
    conv::CASES,
    conv_transpose::CASES,
    partition::CASES,
    pool::CASES,
    rel_pos::CASES,
    upscale::CASES,
];

/// The input that `amax` and `dist` describe. With `v=1` it is a view, with gaps after each row and each plane.
fn image(params: &Params, graph: &mut Graph, ty: Type, shape: Shape) -> Result<NodeId> {
    let gap = if params.flag("v")? { 2 } else { 0 };
    let whole = [shape[0].saturating_add(gap), shape[1].saturating_add(gap), shape[2], shape[3]];
    graph.input_within("input", ty, shape, whole, params.signal()?.fill())
}

/// The reference of an op that only moves the elements of its last source, and rounds them to `result`.
fn movement(sources: &[Operand], result: Type, rearrange: impl Fn(&[f64]) -> Vec<f64>) -> Reference {
    let source = &sources[sources.len() - 1];
    let mut values = source.values();
    if let Some(format) = result.float().filter(|_| result != source.ty()) {
        values.to_mut().iter_mut().for_each(|value| *value = format.round(*value));
    }
    Reference::new(rearrange(&values), |_| Budget::Exact)
}
