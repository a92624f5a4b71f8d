//! A norm with the additions before it and the weight and bias after it, which backends fuse into one kernel.

use anyhow::{Result, ensure};

use super::norm::{Kind, Norm};
use crate::graph::inputs::Fill;
use crate::graph::{Graph, NodeId, Params};
use crate::ops::Definition;
use crate::ops::elementwise::binary::Binary;
use crate::ops::elementwise::scale::Scale;
use crate::tensor::{Shape, Type, scaled};

const FORMS: &[&str] = &["type=f32,ne=[64,5,4,3],eps=0.000001,broadcast=0"];

pub const CASES: &[Definition] = &[
    Definition { name: "ADD_RMS_NORM", forms: FORMS, extras: "", read: None, build: add_rms_norm },
    Definition {
        name: "NORM_MUL_ADD",
        forms: FORMS,
        extras: "affine=0,bias=1",
        read: None,
        build: |params, graph| {
            let a = activations(params, graph, [1, 2, 2, 2])?;
            norm_mul_add(Kind::Layer, 1, a, params, graph)
        },
    },
    Definition {
        name: "RMS_NORM_MUL_ADD",
        forms: &["type=f32,ne=[64,5,4,3],eps=0.000001,broadcast=0,multi_add=0"],
        extras: "post_mul=0,alias_rms_input=0,weight_broadcast=0,type_w=same,type_add=same,swap=0",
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
    Definition {
        name: "ADD_RMS_NORM_MUL",
        forms: &["ne=[1024,3,1,1],eps=0.000001"],
        extras: "",
        read: None,
        build: residual,
    },
    Definition {
        name: "NORM_SCALE",
        forms: &["type=f32,ne=[64,5,4,3],eps=0.000001,rms=0,scale=1.5"],
        extras: "",
        read: None,
        build: |params, graph| norm_scale(Kind::Layer, params, graph),
    },
    Definition {
        name: "RMS_NORM_SCALE",
        forms: &["type=f32,ne=[64,5,4,3],eps=0.000001,rms=1,scale=1.5"],
        extras: "",
        read: None,
        build: |params, graph| norm_scale(Kind::Rms, params, graph),
    },
    Definition {
        name: "L2_NORM_BATCH",
        forms: &["type=f32,ne=[64,5,4,3],n_norms=4,eps=0.000001,strided=1"],
        extras: "",
        read: None,
        build: l2_batch,
    },
];

const RMS_REPEATS: Shape = [2, 3, 3, 4];

/// With `broadcast` they are larger than the other operands, by `repeats`.
fn activations(params: &Params, graph: &mut Graph, repeats: Shape) -> Result<NodeId> {
    let repeats = if params.is_set("broadcast")? { repeats } else { [1; 4] };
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

/// The type that `name` gives, if the op has that parameter and it is not `same`.
fn type_or(params: &Params, name: &str, same: Type) -> Result<Type> {
    let ty = if params.has(name) && params.word(name) != "same" { params.word(name).parse()? } else { same };
    ensure!(ty.float().is_some(), "`{name}` must be f32, f16 or bf16");
    Ok(ty)
}

/// `norm(a + rounds · (weight + bias)) · weight + bias`. With `alias_rms_input`, the norm's operand takes the place of
/// the last bias, and is overwritten. With `post_mul`, one number is added before the norm and multiplies the result.
fn norm_mul_add(kind: Kind, rounds: usize, mut a: NodeId, params: &Params, graph: &mut Graph) -> Result<()> {
    let (shape, weight_type) = (params.shape("ne")?, type_or(params, "type_w", params.ty("type"))?);
    let mut input = |name, ty, shape| graph.input(name, ty, shape, Fill::uniform(-1.0, 1.0));
    let (row, is_affine) = ([shape[0], 1, 1, 1], params.is_set("affine")?);
    let weight =
        input("weight", weight_type, if is_affine || params.is_set("weight_broadcast")? { row } else { shape })?;
    let bias = input("bias", type_or(params, "type_add", weight_type)?, if is_affine { row } else { shape })?;
    let factor = params.is_set("post_mul")?.then(|| input("factor", weight_type, [1; 4])).transpose()?;
    for round in 0..rounds {
        for addend in [weight, bias].into_iter().chain(factor.filter(|_| round == 0)) {
            a = Binary::Add.apply(graph, a, addend)?;
        }
    }

    let swapped = params.is_set("swap")?;
    let join = |graph: &mut Graph, op: Binary, chain, other| {
        if swapped { op.apply(graph, other, chain) } else { op.apply(graph, chain, other) }
    };
    let normalised = Norm::new(kind, params)?.apply(graph, a)?;
    let mut result = join(graph, Binary::Mul, normalised, weight)?;
    if params.is_set("alias_rms_input")? {
        result = graph.map(Binary::Add, &[a, result], true)?;
    } else if !params.has("bias") || params.flag("bias")? {
        result = join(graph, Binary::Add, result, bias)?;
    }
    factor.map_or(Ok(result), |factor| Binary::Mul.apply(graph, result, factor)).map(drop)
}

/// `rms_norm(sum) · weight + sum`, where `sum = a + b` must outlive a fused kernel.
fn residual(params: &Params, graph: &mut Graph) -> Result<()> {
    let shape = params.shape("ne")?;
    let a = graph.input("a", Type::F32, shape, params.signal()?.fill())?;
    let b = graph.input("b", Type::F32, shape, Fill::uniform(-1.0, 1.0))?;
    let weight = graph.input("weight", Type::F32, [shape[0], 1, 1, 1], Fill::uniform(-1.0, 1.0))?;
    let sum = Binary::Add.apply(graph, a, b)?;
    let normalised = Norm::new(Kind::Rms, params)?.apply(graph, sum)?;
    let weighted = Binary::Mul.apply(graph, normalised, weight)?;
    Binary::Add.apply(graph, weighted, sum).map(drop)
}

fn norm_scale(kind: Kind, params: &Params, graph: &mut Graph) -> Result<()> {
    ensure!(params.flag("rms")? == (kind == Kind::Rms), "`rms` is 1 for RMS_NORM_SCALE, and 0 for NORM_SCALE");
    let (norm, a) = (Norm::new(kind, params)?, activations(params, graph, [1; 4])?);
    norm.check_signal(params, graph.shape(a)[0] <= 32)?;
    let normalised = norm.apply(graph, a)?;
    Scale::apply(graph, normalised, params.real("scale"), 0.0).map(drop)
}

/// The sum of several norms that follow each other. With `strided`, their operands are parts of one tensor.
fn l2_batch(params: &Params, graph: &mut Graph) -> Result<()> {
    let (shape, count, norm) = (params.shape("ne")?, params.count("n_norms")?, Norm::new(Kind::L2, params)?);
    let (ty, fill) = (params.float_type("type")?, params.signal()?.fill());
    let whole = params.flag("strided")?.then(|| graph.input("a", ty, scaled(shape, [1, count, 1, 1]), fill.clone()));
    let (whole, mut norms) = (whole.transpose()?, Vec::new());
    for part in 0..count {
        let a = match whole {
            Some(whole) => graph.window(whole, shape, part * shape[1] * graph.layout(whole).nb[1])?,
            None => graph.input("a", ty, shape, fill.clone())?,
        };
        norms.push(norm.apply(graph, a)?);
    }
    let last = norms[count - 1];
    norms.into_iter().rev().skip(1).try_fold(last, |sum, norm| Binary::Add.apply(graph, norm, sum)).map(drop)
}
