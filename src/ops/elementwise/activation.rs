//! Activation functions, alone and as the gates of `glu.rs`.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use anyhow::Result;

use super::operand::{FAR, sweep};
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal};
use crate::graph::{Graph, Op, Params, RawNode, Reference};
use crate::numerics::budget::functions::{f16_table, propagate};
use crate::numerics::budget::{Allowance, F32_ROUNDING};
use crate::numerics::precision::Functions;
use crate::ops::Definition;
use crate::tensor::{Layout, Operand};

const FORMS: &[&str] = &["type=f32,ne_a=[128,2,2,2],v=0"];

pub const CASES: &[Definition] = &[
    Definition {
        name: "RELU",
        forms: FORMS,
        extras: "",
        read: Some(read),
        build: |params, graph| build(Activation::Relu, params, graph),
    },
    Definition {
        name: "SILU",
        forms: FORMS,
        extras: "",
        read: Some(read),
        build: |params, graph| build(Activation::Silu, params, graph),
    },
    Definition {
        name: "GELU",
        forms: FORMS,
        extras: "",
        read: Some(read),
        build: |params, graph| build(Activation::Gelu, params, graph),
    },
    Definition {
        name: "GELU_ERF",
        forms: FORMS,
        extras: "",
        read: Some(read),
        build: |params, graph| build(Activation::GeluErf, params, graph),
    },
    Definition {
        name: "GELU_QUICK",
        forms: FORMS,
        extras: "",
        read: Some(read),
        build: |params, graph| build(Activation::GeluQuick, params, graph),
    },
];

fn build(activation: Activation, params: &Params, graph: &mut Graph) -> Result<()> {
    let a = super::operand::input(params, graph, sweep(params.signal()?, FAR))?;
    graph.map(activation, &[a], false).map(drop)
}

#[derive(Clone, Copy)]
pub enum Activation {
    Relu,
    Silu,
    /// The tanh form.
    Gelu,
    GeluErf,
    GeluQuick,
}

const QUICK_GELU_SLOPE: f64 = 1.702;

pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn gelu_tanh_argument(x: f64) -> f64 {
    FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)
}

/// The f32 error of `x · sigmoid(slope · x)`.
pub fn swish_error(functions: &Functions, slope: f64, x: f64) -> f64 {
    let (argument, gate) = (slope * x, sigmoid(slope * x));
    let slope_rounding = gate * (1.0 - gate) * argument.abs() * F32_ROUNDING;
    x.abs() * (functions.sigmoid_error(argument, gate) + slope_rounding + gate * F32_ROUNDING)
}

impl Activation {
    pub fn value(self, x: f64) -> f64 {
        match self {
            Self::Relu => x.max(0.0),
            Self::Silu => x * sigmoid(x),
            // (1 + tanh t) / 2 is sigmoid(2t), which keeps its digits for negative t.
            Self::Gelu => x * sigmoid(2.0 * gelu_tanh_argument(x)),
            Self::GeluErf => x * libm::erfc(-x * FRAC_1_SQRT_2) / 2.0,
            Self::GeluQuick => x * sigmoid(QUICK_GELU_SLOPE * x),
        }
    }

    fn f32_error(self, functions: &Functions, x: f64) -> f64 {
        // Both GELUs add 1 to a function that nears -1, which leaves an absolute error.
        let cancellation = 8.0 * F32_ROUNDING;
        match self {
            Self::Relu => 0.0,
            Self::Silu => swish_error(functions, 1.0, x),
            Self::Gelu => x.abs() / 2.0 * (functions.tanh_error * gelu_tanh_argument(x).abs().min(1.0) + cancellation),
            Self::GeluErf => x.abs() / 2.0 * (functions.exp_error(0.0) + cancellation),
            Self::GeluQuick => swish_error(functions, QUICK_GELU_SLOPE, x),
        }
    }

    /// The allowance of `self.value(x)`, where `x` already has `error`.
    pub fn allowance(self, functions: &Functions, x: f64, error: Allowance) -> Allowance {
        let function = |x| self.value(x);
        let mut own = Allowance::bound(self.f32_error(functions, x));
        if functions.f16_tables.iter().any(|name| name == self.name()) {
            own = own.plus(f16_table(function, x, error.limit()));
        }
        own.plus(propagate(function, x, error))
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [a] = node.all()?;
    node.maps(a)?;
    use Activation::*;
    Ok(Box::new(node.among([Relu, Silu, Gelu, GeluErf, GeluQuick])))
}

impl Op for Activation {
    fn name(&self) -> &'static str {
        match self {
            Self::Relu => "RELU",
            Self::Silu => "SILU",
            Self::Gelu => "GELU",
            Self::GeluErf => "GELU_ERF",
            Self::GeluQuick => "GELU_QUICK",
        }
    }

    fn is_unary_or_glu(&self) -> bool {
        true
    }

    fn fill(&self, _: usize, _: &RawNode, signal: Signal) -> Fill {
        sweep(signal, FAR)
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let constructor = match self {
            Self::Relu => ggml_relu,
            Self::Silu => ggml_silu,
            Self::Gelu => ggml_gelu,
            Self::GeluErf => ggml_gelu_erf,
            Self::GeluQuick => ggml_gelu_quick,
        };
        ggml.node(constructor, (sources[0],))
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        let activation = *self;
        Reference::new(sources[0].values().iter().map(|&x| activation.value(x)).collect(), move |context| {
            let allowance =
                |(index, &x)| activation.allowance(&context.arithmetic.functions, x, context.budgets[0].at(index));
            context.sources[0].values().iter().enumerate().map(allowance).collect()
        })
    }
}
