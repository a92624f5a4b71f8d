//! Convolutions, pooling and resampling.

mod columns;
mod conv;
mod conv_transpose;
mod convolution;
mod misread;
mod partition;
mod pool;
mod rel_pos;
mod resample;
mod sums;

mod upscale;
mod window;

use anyhow::Result;

use crate::graph::{Graph, NodeId, Params};
use crate::tensor::{Shape, Type};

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
