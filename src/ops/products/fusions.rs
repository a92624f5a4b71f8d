//! Products with what follows them in a model, which backends fuse, or for which they rearrange the weights.

use anyhow::{Result, ensure};

use super::mul_mat::MulMat;
use super::mul_mat_id::MulMatId;
use super::product;
use crate::graph::inputs::{Fill, indices};
use crate::graph::{Graph, NodeId, Params, strided};
use crate::numerics::precision::Requests;
use crate::ops::Definition;
use crate::ops::elementwise::binary::Binary;
use crate::ops::elementwise::glu::Gate;
use crate::ops::movement::get_rows::GetRows;
use crate::ops::movement::repeat::Repeat;
use crate::tensor::{Layout, Shape, Type};

pub const CASES: &[Definition] = &[
    Definition {
        name: "MUL_MAT_ADD",
        forms: &["type_a=f16,m=64,n=3,k=256,mode=mm+res"],
        extras: "",
        read: None,
        build: with_residual,
    },
    Definition {
        name: "MUL_MAT_GET_ROWS",
        forms: &["type=q8_0,n=256,m=16,r=4"],
        extras: "",
        read: None,
        build: then_lookup,
    },
    Definition {
        name: "MUL_MAT_TWO_BATCHES",
        forms: &["type=q8_0,n=64,m=64"],
        extras: "k=256",
        read: None,
        build: two_batches,
    },
    Definition {
        name: "MUL_MAT_ID_SHARED",
        forms: &["type=q8_0,n=2"],
        extras: "m=128,k=512",
        read: None,
        build: shared_expert,
    },
    Definition {
        name: "MOE_REDUCE",
        forms: &[
            "n_embd=63,n_expert_used=4,n_tokens=5,unaligned_experts=0,with_expert_scale=0,interleaved_views_adds=1",
        ],
        extras: "",
        read: None,
        build: sum_of_experts,
    },
];

fn weights(params: &Params, graph: &mut Graph, name: &'static str, ty: Type, shape: Shape) -> Result<NodeId> {
    graph.input(name, ty, shape, params.signal()?.weights())
}

fn activations(params: &Params, graph: &mut Graph, weights: Type, k: usize, tokens: usize) -> Result<NodeId> {
    graph.input("b", Type::F32, [k, tokens, 1, 1], product::activations(params.signal()?, weights))
}

fn multiply(graph: &mut Graph, a: NodeId, b: NodeId) -> Result<NodeId> {
    MulMat { requests: Requests::default() }.apply(graph, a, b)
}

/// `mode` spells the sum: `mm` is the product, `b` its activations, `mm2` another product, and `+=` works in place.
fn with_residual(params: &Params, graph: &mut Graph) -> Result<()> {
    let (ty, [m, n, k]) = (params.real_type("type_a")?, params.sizes(["m", "n", "k"])?);
    let mode = params
        .choice("mode", &["mm+res", "res+mm", "mm+row", "res+=mm", "mm2+mm", "b+=mm"].map(|mode| (mode, mode)))?;
    ensure!(mode != "b+=mm" || m == k, "this `mode` needs `m` and `k` equal");
    let (a, b) = (weights(params, graph, "a", ty, [k, m, 1, 1])?, activations(params, graph, ty, k, n)?);
    let product = multiply(graph, a, b)?;
    let other = match mode {
        "b+=mm" => b,
        "mm2+mm" => weights(params, graph, "a", ty, [k, m, 1, 1]).and_then(|a| multiply(graph, a, b))?,
        "mm+row" => graph.input("residual", Type::F32, [m, 1, 1, 1], Fill::uniform(-1.0, 1.0))?,
        _ => graph.input("residual", Type::F32, [m, n, 1, 1], Fill::uniform(-1.0, 1.0))?,
    };
    let sources = if mode.starts_with("mm+") { [product, other] } else { [other, product] };
    graph.map(Binary::Add, &sources, mode.contains("+=")).map(drop)
}

/// The weights' product with one column, and then `second`, another use of them. The result is the sum of both.
fn after_one_column(
    params: &Params,
    graph: &mut Graph,
    k: usize,
    second: impl FnOnce(&mut Graph, NodeId) -> Result<NodeId>,
) -> Result<()> {
    let (ty, m) = (params.real_type("type")?, params.size("m")?);
    let (a, column) = (weights(params, graph, "a", ty, [k, m, 1, 1])?, activations(params, graph, ty, k, 1)?);
    let (first, second) = (multiply(graph, a, column)?, second(graph, a)?);
    ensure!(graph.shape(second)[0].is_multiple_of(m), "`m` must divide `n`");
    let repeated = Repeat::apply(graph, first, graph.shape(second))?;
    Binary::Add.apply(graph, repeated, second).map(drop)
}

fn then_lookup(params: &Params, graph: &mut Graph) -> Result<()> {
    let [width, height, count] = params.sizes(["n", "m", "r"])?;
    after_one_column(params, graph, width, |graph, table| {
        let rows = graph.input("rows", Type::I32, [count, 1, 1, 1], indices::any(height))?;
        GetRows::apply(graph, table, rows)
    })
}

fn two_batches(params: &Params, graph: &mut Graph) -> Result<()> {
    let [tokens, k] = params.sizes(["n", "k"])?;
    after_one_column(params, graph, k, |graph, a| {
        activations(params, graph, params.ty("type"), k, tokens).and_then(|b| multiply(graph, a, b))
    })
}

/// The up half of three experts out of eight, each added to that of an expert which all tokens share.
fn shared_expert(params: &Params, graph: &mut Graph) -> Result<()> {
    const EXPERTS: usize = 8;
    let (ty, [tokens, m, k]) = (params.real_type("type")?, params.sizes(["n", "m", "k"])?);
    let b = activations(params, graph, ty, k, tokens)?;
    let ids = graph.input("ids", Type::I32, [3, tokens, 1, 1], indices::distinct(EXPERTS))?;
    let one_slot = graph.reshape(b, [k, 1, tokens, 1])?;
    let mut lane = |count| {
        let a = weights(params, graph, if count == 1 { "shared" } else { "experts" }, ty, [k, m, count, 1])?;
        if count == 1 {
            multiply(graph, a, b)
        } else {
            MulMatId { requests: Requests::default() }.apply(graph, a, one_slot, ids)
        }
    };
    let [gate, up, shared_gate, shared_up] = [lane(EXPERTS)?, lane(EXPERTS)?, lane(1)?, lane(1)?];
    let (routed, shared) = (Gate::Swiglu.apply(graph, gate, up)?, Gate::Swiglu.apply(graph, shared_gate, shared_up)?);
    let shared = graph.reshape(shared, [m, 1, tokens, 1])?;
    Binary::Add.apply(graph, routed, shared).map(drop)
}

/// The weighted sum of each token's experts, added up one view at a time.
fn sum_of_experts(params: &Params, graph: &mut Graph) -> Result<()> {
    let ([width, tokens], used) = (params.sizes(["n_embd", "n_tokens"])?, params.count("n_expert_used")?);
    ensure!(params.flag("interleaved_views_adds")?, "our graphs cannot put all views before the first sum");
    let offset = Type::F32.bytes_for(params.flag("unaligned_experts")?.into());
    let layout = Layout { offset, ..Layout::contiguous(Type::F32, [width, used, tokens, 1])? };
    let mut weighted = strided::input(graph, "experts".into(), params.signal()?.fill(), &layout, f64::NAN)?;
    for name in params.flag("with_expert_scale")?.then_some("scales").into_iter().chain(["weights"]) {
        let factors = graph.input(name, Type::F32, [1, used, tokens, 1], Fill::uniform(-1.0, 1.0))?;
        weighted = Binary::Mul.apply(graph, weighted, factors)?;
    }
    let [_, row, token, all] = layout.nb;
    let view =
        |graph: &mut Graph, slot: usize| graph.strided(weighted, [width, tokens, 1, 1], [token, all, all], slot * row);
    let mut sum = view(graph, 0)?;
    for slot in 1..used {
        let next = view(graph, slot)?;
        sum = Binary::Add.apply(graph, sum, next)?;
    }
    Ok(())
}
