//! Gated linear units: `activation(gate) · up`. The operands are two tensors, or the two halves of each row of one.

use anyhow::{Result, ensure};

use super::activation::{Activation, sigmoid, swish_error};
use super::operand::{FAR, sweep};
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal};
use crate::graph::{Context, Graph, NodeId, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::budget::functions::propagate;
use crate::numerics::budget::{Allowance, Budget, F32_ROUNDING};
use crate::numerics::precision::Functions;
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, scaled};

const FORMS: &[&str] = &["type=f32,ne_a=[128,2,2,2],v=0,swapped=0", "type=f32,ne_a=[128,2,2,2],v=0,split"];

pub const CASES: &[Definition] = &[
    Definition {
        name: "REGLU",
        forms: FORMS,
        extras: "",
        read: Some(read),
        build: |params, graph| build(Gate::Reglu, params, graph),
    },
    Definition {
        name: "GEGLU",
        forms: FORMS,
        extras: "",
        read: Some(read),
        build: |params, graph| build(Gate::Geglu, params, graph),
    },
    Definition {
        name: "SWIGLU",
        forms: FORMS,
        extras: "",
        read: Some(read),
        build: |params, graph| build(Gate::Swiglu, params, graph),
    },
    Definition {
        name: "GEGLU_ERF",
        forms: FORMS,
        extras: "",
        read: Some(read),
        build: |params, graph| build(Gate::GegluErf, params, graph),
    },
    Definition {
        name: "GEGLU_QUICK",
        forms: FORMS,
        extras: "",
        read: Some(read),
        build: |params, graph| build(Gate::GegluQuick, params, graph),
    },
    Definition {
        name: "SWIGLU_OAI",
        forms: &["type=f32,ne_a=[128,2,2,2],v=0,alpha=1.702,limit=7.0"],
        extras: "",
        read: Some(read),
        build: |params, graph| {
            build(Gate::SwigluOai { alpha: params.real("alpha"), limit: params.real("limit") }, params, graph)
        },
    },
    Definition {
        name: "SWIGLU_CLAMP",
        forms: &["type=f32,ne_a=[128,2,2,2],v=0,limit=7.0"],
        extras: "",
        read: Some(read),
        build: |params, graph| build(Gate::SwigluClamp { limit: params.real("limit") }, params, graph),
    },
];

fn build(gate: Gate, params: &Params, graph: &mut Graph) -> Result<()> {
    let (ty, shape, signal) = (params.float_type("type")?, params.shape("ne_a")?, params.signal()?);
    let whole = if params.flag("v")? { scaled(shape, [3, 1, 1, 1]) } else { shape };
    ensure!(!params.has("limit") || params.real("limit") >= 0.0, "`limit` cannot be negative");
    let fill = sweep(signal, FAR);
    let a = graph.input_within("a", ty, shape, whole, fill.clone())?;
    if params.has("swapped") {
        let operands = if params.flag("swapped")? { Operands::UpThenGate } else { Operands::GateThenUp };
        return graph.apply(Glu { gate, operands }, &[a], ty, [shape[0] / 2, shape[1], shape[2], shape[3]]).map(drop);
    }
    let b = graph.input_within("b", ty, shape, whole, fill)?;
    gate.apply(graph, a, b).map(drop)
}

#[derive(Clone, Copy)]
pub enum Gate {
    Reglu,
    Geglu,
    Swiglu,
    GegluErf,
    GegluQuick,
    /// `g · sigmoid(alpha · g) · (u + 1)`, with `g = min(gate, limit)` and `u = clamp(up, ±limit)`.
    SwigluOai {
        alpha: f32,
        limit: f32,
    },
    /// `silu(g) · u`, with the same `g` and `u`.
    SwigluClamp {
        limit: f32,
    },
}

impl Gate {
    pub fn apply(self, graph: &mut Graph, gate: NodeId, up: NodeId) -> Result<NodeId> {
        graph.map(Glu { gate: self, operands: Operands::Split }, &[gate, up], false)
    }

    /// The plain activation, or else the slope and limit of the clamped one.
    fn activation(self) -> Result<Activation, (f64, f64)> {
        match self {
            Self::Reglu => Ok(Activation::Relu),
            Self::Geglu => Ok(Activation::Gelu),
            Self::Swiglu => Ok(Activation::Silu),
            Self::GegluErf => Ok(Activation::GeluErf),
            Self::GegluQuick => Ok(Activation::GeluQuick),
            Self::SwigluOai { alpha, limit } => Err((alpha.into(), limit.into())),
            Self::SwigluClamp { limit } => Err((1.0, limit.into())),
        }
    }

    fn gate_factor(self, gate: f64) -> f64 {
        match self.activation() {
            Ok(activation) => activation.value(gate),
            Err((alpha, limit)) => gate.min(limit) * sigmoid(alpha * gate.min(limit)),
        }
    }

    fn up_factor(self, up: f64) -> f64 {
        let clamped = self.activation().map_or_else(|(_, limit)| up.clamp(-limit, limit), |_| up);
        if matches!(self, Self::SwigluOai { .. }) { clamped + 1.0 } else { clamped }
    }

    fn allowance(
        self,
        functions: &Functions,
        (gate, gate_error): (f64, Allowance),
        (up, up_error): (f64, Allowance),
    ) -> Allowance {
        let (gated, factor) = (self.gate_factor(gate), self.up_factor(up));
        let (gated_error, factor_error) = match self.activation() {
            Ok(activation) => (activation.allowance(functions, gate, gate_error), up_error),
            Err((alpha, limit)) => (
                propagate(|gate| self.gate_factor(gate), gate, gate_error).plus(Allowance::bound(swish_error(
                    functions,
                    alpha,
                    gate.min(limit),
                ))),
                propagate(|up| self.up_factor(up), up, up_error).plus(Allowance::bound(F32_ROUNDING * factor.abs())),
            ),
        };
        Allowance::of_product((gated, gated_error), (factor, factor_error))
            .plus(Allowance::bound(F32_ROUNDING * (gated * factor).abs()))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Operands {
    Split,
    GateThenUp,
    UpThenGate,
}

#[derive(Clone, Copy)]
pub struct Glu {
    pub gate: Gate,
    operands: Operands,
}

impl Glu {
    pub fn is_split(&self) -> bool {
        self.operands == Operands::Split
    }

    /// For each element of the result, the positions of its gate in the first source and its up in the last.
    fn positions(self, sources: &[Operand]) -> impl Iterator<Item = (usize, usize)> + use<> {
        let shape = sources[0].shape();
        let width = if self.is_split() { shape[0] } else { shape[0] / 2 };
        let (gate, up) = match self.operands {
            Operands::Split => (0, 0),
            Operands::GateThenUp => (0, width),
            Operands::UpThenGate => (width, 0),
        };
        let starts = (0..shape.iter().product()).step_by(shape[0]);
        starts.flat_map(move |start| (start..start + width).map(move |index| (index + gate, index + up)))
    }

    fn budget(self, context: &Context) -> Budget {
        let last = context.sources.len() - 1;
        let (gates, ups) = (context.sources[0].values(), context.sources[last].values());
        let allowance = |(gate, up): (usize, usize)| {
            self.gate.allowance(
                &context.arithmetic.functions,
                (gates[gate], context.budgets[0].at(gate)),
                (ups[up], context.budgets[last].at(up)),
            )
        };
        self.positions(context.sources).map(allowance).collect()
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([a], [b]) = node.with_optional()?;
    let ([swapped], [alpha, limit]) = (node.integers(1), node.reals(2));
    let (oai, clamp) = (Gate::SwigluOai { alpha, limit }, Gate::SwigluClamp { limit });
    let operands = match b {
        Some(_) => Operands::Split,
        None if swapped == 0 => Operands::GateThenUp,
        None => Operands::UpThenGate,
    };
    let gates = [Gate::Reglu, Gate::Geglu, Gate::Swiglu, Gate::GegluErf, Gate::GegluQuick, oai, clamp];
    let glu = node.among(gates.map(|gate| Glu { gate, operands }));
    node.fits(limit >= 0.0 && b.map_or(glu.gate.activation().is_ok(), |b| b.ne == a.ne))?;
    let width = if glu.is_split() { a.ne[0] } else { a.ne[0] / 2 };
    node.maps(Layout { ne: [width, a.ne[1], a.ne[2], a.ne[3]], ..a })?;
    Ok(Box::new(glu))
}

impl Op for Glu {
    fn name(&self) -> &'static str {
        match self.gate {
            Gate::Reglu => "REGLU",
            Gate::Geglu => "GEGLU",
            Gate::Swiglu => "SWIGLU",
            Gate::GegluErf => "GEGLU_ERF",
            Gate::GegluQuick => "GEGLU_QUICK",
            Gate::SwigluOai { .. } => "SWIGLU_OAI",
            Gate::SwigluClamp { .. } => "SWIGLU_CLAMP",
        }
    }

    fn is_unary_or_glu(&self) -> bool {
        true
    }

    fn op_params(&self) -> OpParams {
        let constants = match self.gate {
            Gate::SwigluOai { alpha, limit } => [alpha, limit],
            Gate::SwigluClamp { limit } => [0.0, limit],
            _ => [0.0; 2],
        };
        OpParams::integers([0, (self.operands == Operands::UpThenGate).into()]).and_reals(2, constants)
    }

    fn fill(&self, _: usize, _: &RawNode, signal: Signal) -> Fill {
        sweep(signal, FAR)
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let (split, halves, swapped) = match self.gate {
            Gate::Reglu => (ggml_reglu_split, ggml_reglu, ggml_reglu_swapped),
            Gate::Geglu => (ggml_geglu_split, ggml_geglu, ggml_geglu_swapped),
            Gate::Swiglu => (ggml_swiglu_split, ggml_swiglu, ggml_swiglu_swapped),
            Gate::GegluErf => (ggml_geglu_erf_split, ggml_geglu_erf, ggml_geglu_erf_swapped),
            Gate::GegluQuick => (ggml_geglu_quick_split, ggml_geglu_quick, ggml_geglu_quick_swapped),
            Gate::SwigluOai { alpha, limit } => {
                return ggml.node(ggml_swiglu_oai, (sources[0], sources[1], alpha, limit));
            }
            Gate::SwigluClamp { limit } => {
                return ggml.node(ggml_swiglu_clamp, (sources[0], sources[1], limit));
            }
        };
        match self.operands {
            Operands::Split => ggml.node(split, (sources[0], sources[1])),
            Operands::GateThenUp => ggml.node(halves, (sources[0],)),
            Operands::UpThenGate => ggml.node(swapped, (sources[0],)),
        }
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        let (glu, gates, ups) = (*self, sources[0].values(), sources[sources.len() - 1].values());
        let values =
            glu.positions(sources).map(|(gate, up)| glu.gate.gate_factor(gates[gate]) * glu.gate.up_factor(ups[up]));
        Reference::new(values.collect(), move |context| glu.budget(context))
    }
}
