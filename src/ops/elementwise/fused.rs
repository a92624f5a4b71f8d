//! Chains of elementwise ops that backends replace by one kernel.

use anyhow::{Result, ensure};

use super::activation::Activation;
use super::binary::Binary;
use super::operand::{self, FAR};
use super::scale::Scale;
use super::unary::Unary;
use crate::graph::inputs::Fill;
use crate::graph::{Graph, NodeId, Op, Params};
use crate::ops::Definition;
use crate::tensor::{Layout, Type, scaled};

const GATED: &[&str] = &["type=f32,ne=[128,2,2,2],swap=0,layout=packed,tail=\"\""];
const BIASED: &[&str] = &["type=f32,ne=[32,7,1,1],swap=0,layout=bcast,tail=\"\""];

pub const CASES: &[Definition] = &[
    Definition { name: "RELU_SQR", forms: &["type=f32,ne=[128,2,2,2]"], extras: "", read: None, build: relu_sqr },
    Definition { name: "SNAKE_FUSE", forms: &["type=f32,ne=[256,192,1,1]"], extras: "", read: None, build: snake },
    Definition {
        name: "SOFTCAP",
        forms: &["type=f32,ne=[10,10,10,10],softcap=30.0"],
        extras: "",
        read: None,
        build: softcap,
    },
    Definition {
        name: "SIGMOID_MUL",
        forms: GATED,
        extras: "",
        read: None,
        build: |params, graph| gated(Unary::Sigmoid, params, graph),
    },
    Definition {
        name: "SILU_MUL",
        forms: GATED,
        extras: "",
        read: None,
        build: |params, graph| gated(Activation::Silu, params, graph),
    },
    Definition {
        name: "SOFTPLUS_MUL",
        forms: GATED,
        extras: "",
        read: None,
        build: |params, graph| gated(Unary::Softplus, params, graph),
    },
    Definition {
        name: "GELU_MUL",
        forms: GATED,
        extras: "",
        read: None,
        build: |params, graph| gated(Activation::Gelu, params, graph),
    },
    Definition {
        name: "RELU_MUL",
        forms: GATED,
        extras: "",
        read: None,
        build: |params, graph| gated(Activation::Relu, params, graph),
    },
    Definition {
        name: "ADD_GELU_MUL",
        forms: BIASED,
        extras: "",
        read: None,
        build: |params, graph| biased(Activation::Gelu, params, graph),
    },
    Definition {
        name: "ADD_SIGMOID_MUL",
        forms: BIASED,
        extras: "",
        read: None,
        build: |params, graph| biased(Unary::Sigmoid, params, graph),
    },
    Definition {
        name: "ADD_SILU_MUL",
        forms: BIASED,
        extras: "",
        read: None,
        build: |params, graph| biased(Activation::Silu, params, graph),
    },
    Definition {
        name: "ADD_SOFTPLUS_MUL",
        forms: BIASED,
        extras: "",
        read: None,
        build: |params, graph| biased(Unary::Softplus, params, graph),
    },
    Definition {
        name: "ADD_ADD",
        forms: &["type=f32,type_addend=f32,ne=[64,5,4,3],broadcast=0"],
        extras: "v=0",
        read: None,
        build: add_add,
    },
];

/// `a + b + c`. With `broadcast`, c is one row.
fn add_add(params: &Params, graph: &mut Graph) -> Result<()> {
    let shape = params.shape("ne")?;
    let whole = if params.flag("v")? { scaled(shape, [3, 2, 1, 1]) } else { shape };
    let mut sum = graph.input_within("a", params.float_type("type")?, shape, whole, params.signal()?.fill())?;
    for (name, shape) in [("b", shape), ("c", if params.flag("broadcast")? { [shape[0], 1, 1, 1] } else { shape })] {
        let addend = graph.input(name, params.float_type("type_addend")?, shape, Fill::uniform(-1.0, 1.0))?;
        sum = Binary::Add.apply(graph, sum, addend)?;
    }
    Ok(())
}

/// `relu(x)²`.
fn relu_sqr(params: &Params, graph: &mut Graph) -> Result<()> {
    let x = operand::input(params, graph, params.signal()?.fill())?;
    let rectified = graph.map(Activation::Relu, &[x], false)?;
    Unary::Sqr.apply(graph, rectified).map(drop)
}

/// `x + gain · sin²(frequency · x)`, with one frequency and one gain for each row of a matrix.
fn snake(params: &Params, graph: &mut Graph) -> Result<()> {
    let x = operand::input(params, graph, operand::sweep(params.signal()?, 8.0))?;
    let per_row = [1, graph.shape(x)[1], 1, 1];
    let frequency = graph.input("frequency", Type::F32, per_row, Fill::uniform(0.5, 2.0))?;
    let gain = graph.input("gain", Type::F32, per_row, Fill::uniform(0.5, 2.0))?;
    let angle = Binary::Mul.apply(graph, x, frequency)?;
    let sine = Unary::Sin.apply(graph, angle)?;
    let square = Unary::Sqr.apply(graph, sine)?;
    let ripple = Binary::Mul.apply(graph, square, gain)?;
    Binary::Add.apply(graph, x, ripple).map(drop)
}

/// `softcap · tanh(x / softcap)`.
fn softcap(params: &Params, graph: &mut Graph) -> Result<()> {
    let cap = params.real("softcap");
    ensure!(cap.recip().is_finite(), "`softcap` cannot be zero");
    let x = operand::input(params, graph, operand::sweep(params.signal()?, FAR))?;
    let ratio = Scale::apply(graph, x, cap.recip(), 0.0)?;
    let bounded = Unary::Tanh.apply(graph, ratio)?;
    Scale::apply(graph, bounded, cap, 0.0).map(drop)
}

/// Where the two operands of a gated product lie.
#[derive(Clone, Copy, PartialEq)]
enum Placement {
    Packed,
    GateRowsPadded,
    OtherRowsPadded,
    GateMatricesPadded,
    HalvesOfEachRow,
    OtherIsOneRow,
    OtherIsQuarterRows,
    /// The view is a node between the function and the product.
    OtherIsFirstHalves,
    GateIsOneColumn,
}

const PLACEMENTS: &[(&str, Placement)] = &[
    ("packed", Placement::Packed),
    ("pad_unary", Placement::GateRowsPadded),
    ("pad_other", Placement::OtherRowsPadded),
    ("strided_dim1", Placement::GateMatricesPadded),
    ("halves", Placement::HalvesOfEachRow),
    ("bcast", Placement::OtherIsOneRow),
    ("rep_ne0", Placement::OtherIsQuarterRows),
    ("view_mid", Placement::OtherIsFirstHalves),
    ("gate", Placement::GateIsOneColumn),
];

/// What is added to a gated product.
#[derive(Clone, Copy)]
enum Tail {
    Nothing,
    /// The fusion still applies, and must not swallow the sum.
    Other,
    /// A result within the chain has a second reader, which forbids the fusion.
    Reused,
}

/// `function(gate) · other`.
fn gated(function: impl Op, params: &Params, graph: &mut Graph) -> Result<()> {
    let placement = params.choice("layout", PLACEMENTS)?;
    let (gate, other) = gated_operands(placement, params, graph)?;
    let gate = graph.map(function, &[gate], false)?;
    // Only the second factor can repeat.
    let swapped = match (placement, params.flag("swap")?) {
        (Placement::OtherIsOneRow | Placement::OtherIsFirstHalves, _) => false,
        (_, swap) => swap || placement == Placement::GateIsOneColumn,
    };
    product_and_tail(params, graph, [gate, other], swapped, gate)
}

/// `function(x + bias) · scale`.
fn biased(function: impl Op, params: &Params, graph: &mut Graph) -> Result<()> {
    let x = operand::input(params, graph, operand::sweep(params.signal()?, FAR))?;
    let Layout { ty, ne, .. } = graph.layout(x);
    let shape = params
        .choice("layout", &[("bcast", [ne[0], 1, 1, 1]), ("same_shape", ne), ("rep_ne0", [ne[0] / 4, 1, 1, 1])])?;
    let bias = graph.input("bias", ty, shape, Fill::uniform(-1.0, 1.0))?;
    let scale = graph.input("scale", ty, shape, Fill::uniform(-1.0, 1.0))?;
    let sum = Binary::Add.apply(graph, x, bias)?;
    let gate = graph.map(function, &[sum], false)?;
    product_and_tail(params, graph, [gate, scale], params.flag("swap")?, sum)
}

fn product_and_tail(
    params: &Params,
    graph: &mut Graph,
    [gate, other]: [NodeId; 2],
    swapped: bool,
    reused: NodeId,
) -> Result<()> {
    let (first, second) = if swapped { (other, gate) } else { (gate, other) };
    let product = Binary::Mul.apply(graph, first, second)?;
    match params.choice("tail", &[("", Tail::Nothing), ("consumer", Tail::Other), ("reuse", Tail::Reused)])? {
        Tail::Nothing => Ok(()),
        Tail::Other => Binary::Add.apply(graph, product, other).map(drop),
        Tail::Reused => Binary::Add.apply(graph, product, reused).map(drop),
    }
}

fn gated_operands(placement: Placement, params: &Params, graph: &mut Graph) -> Result<(NodeId, NodeId)> {
    let (ty, shape) = (params.float_type("type")?, params.shape("ne")?);
    let (gate_fill, other_fill) = (operand::sweep(params.signal()?, FAR), Fill::uniform(-1.0, 1.0));
    let [width, ne1, ne2, ne3] = shape;
    let gate_shape = if placement == Placement::GateIsOneColumn { [1, ne1, ne2, ne3] } else { shape };
    let (gate_whole, other_shape, other_whole) = match placement {
        Placement::Packed | Placement::GateIsOneColumn => (gate_shape, shape, shape),
        Placement::OtherIsQuarterRows => (shape, [width / 4, ne1, ne2, ne3], [width / 4, ne1, ne2, ne3]),
        Placement::OtherIsFirstHalves => (shape, shape, scaled(shape, [2, 1, 1, 1])),
        Placement::GateRowsPadded => (scaled(shape, [3, 1, 1, 1]), shape, shape),
        Placement::OtherRowsPadded => (shape, shape, scaled(shape, [3, 1, 1, 1])),
        Placement::GateMatricesPadded => (scaled(shape, [1, 3, 1, 1]), shape, shape),
        Placement::OtherIsOneRow => (shape, [shape[0], 1, 1, 1], [shape[0], 1, 1, 1]),
        Placement::HalvesOfEachRow => {
            let both = graph.input("halves", ty, scaled(shape, [2, 1, 1, 1]), gate_fill)?;
            return Ok((graph.window(both, shape, ty.bytes_for(shape[0]))?, graph.window(both, shape, 0)?));
        }
    };
    let gate = graph.input_within("gate", ty, gate_shape, gate_whole, gate_fill)?;
    Ok((gate, graph.input_within("other", ty, other_shape, other_whole, other_fill)?))
}
