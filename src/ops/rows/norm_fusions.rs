//! A norm with the additions before it and the weight and bias after it, which backends fuse into one kernel.

use anyhow::Result;

use super::norm::{Kind, Norm};
use crate::graph::inputs::Fill;
use crate::graph::{Graph, NodeId, Params};
use crate::ops::Definition;
use crate::ops::elementwise::binary::Binary;
use crate::tensor::{Shape, scaled};

const FORMS: &[&str] = &["type=f32,ne=[64,5,4,3],eps=0.000001,broadcast=0"];

pub const CASES: &[Definition] = &[
    Definition { name: "ADD_RMS_NORM", forms: FORMS, extras: "", read: None, build: add_rms_norm },
    Definition {
        name: "NORM_MUL_ADD",
        forms: FORMS,
        extras: "",
        read: None,
        build: |params, graph| {
            let a = activations(params, graph, [1, 2, 2, 2])?;
            norm_mul_add(Kind::Layer, 1, a, params, graph)
        },
    },
    Definition {
        name: "RMS_NORM_MUL_ADD",
        forms: &["type=f32,ne=[64,5,4,3],eps=0.000001,broadcast=0,multi_add=0"],
        extras: "",
        read: None,
        build: |params, graph| {
            let a = activations(params, graph, RMS_REPEATS)?;
            norm_mul_add(Kind::Rms, if params.flag("multi_add")? { 2 } else { 1 }, a, params, graph)
        },
    },
    Definition {
        name: "GROUP_NORM_MUL_ADD",
        forms: &["type=f32,ne=[9,9,64,1],num_groups=4,eps=0.00001"],
        extras: "",
        read: None,
        build: |params, graph| {
            let a = graph.input("a", params.float_type("type")?, params.shape("ne")?, params.signal()?.fill())?;
            norm_mul_add(Kind::groups(params)?, 0, a, params, graph)
        },
    },
];

const RMS_REPEATS: Shape = [2, 3, 3, 4];

/// With `broadcast` they are larger than the other operands, by `repeats`.
fn activations(params: &Params, graph: &mut Graph, repeats: Shape) -> Result<NodeId> {
    let repeats = if params.flag("broadcast")? { repeats } else { [1; 4] };
    graph.input("a", params.float_type("type")?, scaled(params.shape("ne")?, repeats), params.signal()?.fill())
}

fn operand(params: &Params, graph: &mut Graph, name: &'static str) -> Result<NodeId> {
    graph.input(name, params.float_type("type")?, params.shape("ne")?, Fill::uniform(-1.0, 1.0))
}

fn add_rms_norm(params: &Params, graph: &mut Graph) -> Result<()> {
    let (a, b) = (activations(params, graph, RMS_REPEATS)?, operand(params, graph, "b")?);
    let sum = Binary::Add.apply(graph, a, b)?;
    Norm::new(Kind::Rms, params)?.apply(graph, sum).map(drop)
}

/// `norm(a + rounds · (weight + bias)) · weight + bias`
fn norm_mul_add(kind: Kind, rounds: usize, mut a: NodeId, params: &Params, graph: &mut Graph) -> Result<()> {
    let (weight, bias) = (operand(params, graph, "weight")?, operand(params, graph, "bias")?);
    for addend in [weight, bias].repeat(rounds) {
        a = Binary::Add.apply(graph, a, addend)?;
    }
    let normalised = Norm::new(kind, params)?.apply(graph, a)?;
    let weighted = Binary::Mul.apply(graph, normalised, weight)?;
    Binary::Add.apply(graph, weighted, bias).map(drop)
}
