//! Gradients of functions of a row. `amax` scales dy, the gradient of the function's result.
//!
//! - SILU_BACK: `dy · σ · (1 + x (1 - σ))` with `σ = sigmoid(x)`. Its `eps` has no meaning.
//! - SIGMOID_BACK: `dy · σ · (1 - σ)`.
//! - RMS_NORM_BACK: `(dy - x · mean(x dy) / s) / √s` with `s = mean(x²) + eps`.
//! - SOFT_MAX_BACK: `scale · y · (dy - Σ y dy)`, where y is the softmax. A bias of the logits leaves it as it is.

use anyhow::{Result, ensure};

use super::cross_entropy::probabilities;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal};
use crate::graph::{Graph, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::budget::rounded::{Math, Rounded};
use crate::ops::formula::decode;
use crate::ops::{Definition, formula};
use crate::tensor::{Layout, Operand};

const FORMS: &[&str] = &["type=f32,ne=[64,5,4,3],eps=0.000001"];

pub const CASES: &[Definition] = &[
    Definition {
        name: "SILU_BACK",
        forms: FORMS,
        extras: "x_max=8.0",
        read: Some(read),
        build: |params, graph| build(Gradient::Silu, params, graph),
    },
    Definition {
        name: "SIGMOID_BACK",
        forms: &["type=f32,ne=[64,5,4,3]"],
        extras: "x_max=8.0",
        read: Some(read),
        build: |params, graph| build(Gradient::Sigmoid, params, graph),
    },
    Definition {
        name: "RMS_NORM_BACK",
        forms: FORMS,
        extras: "x_max=1.0",
        read: Some(read),
        build: |params, graph| {
            ensure!(params.real("eps") >= 0.0, "`eps` cannot be negative");
            build(Gradient::RmsNorm { eps: params.real("eps") }, params, graph)
        },
    },
    Definition {
        name: "SOFT_MAX_BACK",
        forms: &["type=f32,ne=[10,5,4,3],scale=1.0,max_bias=0.0"],
        extras: "inplace=0",
        read: Some(read),
        build: |params, graph| {
            build(Gradient::SoftMax { scale: params.real("scale"), max_bias: params.real("max_bias") }, params, graph)
        },
    },
];

fn build(op: Gradient, params: &Params, graph: &mut Graph) -> Result<()> {
    let (ty, shape) = (params.float_type("type")?, params.shape("ne")?);
    let dy = graph.input("dy", ty, shape, params.signal()?.fill())?;
    let (forward, in_place) = if let Gradient::SoftMax { .. } = op {
        (graph.input("y", ty, shape, probabilities())?, params.flag("inplace")?)
    } else {
        let x_max = super::magnitude(params, "x_max")?;
        (graph.input("x", ty, shape, Fill::uniform(-x_max, x_max))?, false)
    };
    graph.map(op, &[dy, forward], in_place).map(drop)
}

#[derive(Clone, Copy)]
enum Gradient {
    Silu,
    Sigmoid,
    RmsNorm { eps: f32 },
    SoftMax { scale: f32, max_bias: f32 },
}

fn dot(left: &[f64], right: &[f64]) -> Rounded {
    left.iter().zip(right).map(|(&left, &right)| Rounded::from(left) * right).sum()
}

impl Gradient {
    fn of_row(self, dy: &[f64], forward: &[f64], math: Math) -> Vec<Rounded> {
        let pairs = dy.iter().copied().zip(forward.iter().copied());
        match self {
            Self::Silu => {
                let one = Rounded::from(1.0);
                // This order loses most to underflow: the last factor can raise what was flushed before it.
                pairs.map(|(dy, x)| math.sigmoid(x) * dy * (one + (one - math.sigmoid(x)) * x)).collect()
            }
            Self::Sigmoid => {
                pairs.map(|(dy, x)| math.sigmoid(x) * dy * (Rounded::from(1.0) - math.sigmoid(x))).collect()
            }
            Self::RmsNorm { eps } => {
                let mean = |sum| math.divide(sum, dy.len() as f64);
                let s = mean(dot(forward, forward)) + f64::from(eps);
                let (along_x, gain) = (math.divide(mean(dot(forward, dy)), s), math.divide(1.0, math.sqrt(s)));
                pairs.map(|(dy, x)| gain * dy - gain * along_x * x).collect()
            }
            Self::SoftMax { scale, .. } => {
                let expected = dot(forward, dy);
                pairs.map(|(dy, y)| (Rounded::from(dy) - expected) * y * f64::from(scale)).collect()
            }
        }
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([dy, forward], [first, second]) = (node.all()?, node.reals(0));
    node.fits(dy.ne == forward.ne)?;
    node.maps(dy)?;
    Ok(Box::new(node.among([
        Gradient::Silu,
        Gradient::Sigmoid,
        Gradient::RmsNorm { eps: first },
        Gradient::SoftMax { scale: first, max_bias: second },
    ])))
}

impl Op for Gradient {
    fn name(&self) -> &'static str {
        match self {
            Self::Silu => "SILU_BACK",
            Self::Sigmoid => "SIGMOID_BACK",
            Self::RmsNorm { .. } => "RMS_NORM_BACK",
            Self::SoftMax { .. } => "SOFT_MAX_BACK",
        }
    }

    fn op_params(&self) -> OpParams {
        OpParams::reals(match *self {
            Self::Silu | Self::Sigmoid => [0.0; 2],
            Self::RmsNorm { eps } => [eps, 0.0],
            Self::SoftMax { scale, max_bias } => [scale, max_bias],
        })
    }

    fn fill(&self, slot: usize, _: &RawNode, signal: Signal) -> Fill {
        match self {
            _ if slot == 0 => signal.fill(),
            Self::SoftMax { .. } => probabilities(),
            _ => Fill::uniform(-1.0, 1.0),
        }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let (dy, forward) = (sources[0], sources[1]);
        match *self {
            Self::Silu => ggml.node(ggml_silu_back, (dy, forward)),
            Self::Sigmoid => ggml.node(ggml_sigmoid_back, (dy, forward)),
            Self::RmsNorm { eps } => ggml.node(ggml_rms_norm_back, (dy, forward, eps)),
            Self::SoftMax { scale, max_bias } => ggml.node(ggml_soft_max_ext_back, (dy, forward, scale, max_bias)),
        }
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let (op, width) = (*self, result.ne[0]);
        formula::reference(sources, move |sources, math| {
            let [dy, forward] = decode(sources);
            dy.chunks(width).zip(forward.chunks(width)).flat_map(|(dy, forward)| op.of_row(dy, forward, math)).collect()
        })
    }
}
