//! The operand of a function of one variable.

use anyhow::Result;

use crate::graph::inputs::indices::below;
use crate::graph::inputs::{Distribution, Fill, Signal, uniform};
use crate::graph::{Graph, NodeId, Params};
use crate::tensor::scaled;

/// Far enough for `exp` to overflow f32 on one side, and to vanish on the other.
pub const FAR: f64 = 150.0;

/// The input `a`, of shape `ne_a` or `ne`. With `v=1` it is a view that has gaps on every axis.
pub fn input(params: &Params, graph: &mut Graph, fill: Fill) -> Result<NodeId> {
    let shape = params.shape(if params.has("ne_a") { "ne_a" } else { "ne" })?;
    let whole = if params.has("v") && params.flag("v")? { scaled(shape, [3, 2, 5, 4]) } else { shape };
    graph.input_within("a", params.float_type("type")?, shape, whole, fill)
}

/// The case's signal. The default one would miss most of a function's regimes, so it gives way to a mix of
/// values up to 4, small ones, ones up to `reach`, and the multiples of 1/2 at which functions jump or bend.
pub fn sweep(signal: Signal, reach: f64) -> Fill {
    if signal.dist != Distribution::Uniform || signal.amax != 1.0 {
        return signal.fill();
    }
    Fill::rows(move |row, values| {
        uniform(row.rng, -1.0, 1.0, values);
        for value in values {
            *value = match below(row.rng, 8) {
                0 => (*value * 8.0).round() / 2.0,
                1 => *value / 64.0,
                2 | 3 => *value * reach,
                _ => *value * 4.0,
            };
        }
    })
}

/// `fill`, with `change` applied to each value.
pub fn adjusted(fill: Fill, change: fn(f64) -> f64) -> Fill {
    fill.then(move |_, values| values.iter_mut().for_each(|value| *value = change(*value)))
}
