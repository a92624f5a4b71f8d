//! MUL_MAT_VEC_FUSION: the up half of a feed-forward layer, which backends fuse into one kernel.
//!
//! Each lane, gate and up, is `weights · x`, times a scale, plus a bias. A GLU joins them. A dense layer
//! then adds another bias; a mixture of experts weights each slot. Here `m` counts tokens and `n` outputs.

use anyhow::{Context, Result, ensure};

use super::mul_mat::MulMat;
use super::mul_mat_id::{MulMatId, expert_ids};
use super::product;
use crate::graph::inputs::Fill;
use crate::graph::{Graph, NodeId, Params};
use crate::ops::Definition;
use crate::ops::elementwise::add_id::AddId;
use crate::ops::elementwise::binary::Binary;
use crate::ops::elementwise::glu::Gate;
use crate::ops::movement::get_rows::GetRows;
use crate::ops::movement::repeat::Repeat;
use crate::tensor::{Shape, Type};

pub const CASES: &[Definition] = &[Definition {
    name: "MUL_MAT_VEC_FUSION",
    forms: &[
        "type=f32,glu_op=2,m=1,n=32,k=256,use_id=0,n_mats=16,n_used=8,b=0,with_bias=0,with_gate=1,with_lane_scale=0,batch_dims=[1,1]",
    ],
    extras: "prec_acc=def,prec_src=def,skip=0",
    read: None,
    build,
}];

/// The gates in the order of `glu_op`.
const GATES: [Gate; 7] = [
    Gate::Reglu,
    Gate::Geglu,
    Gate::Swiglu,
    Gate::SwigluOai { alpha: 1.702, limit: 7.0 },
    Gate::GegluErf,
    Gate::GegluQuick,
    Gate::SwigluClamp { limit: 10.0 },
];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let can_skip = params.flag("use_id")? && !params.flag("with_lane_scale")?;
    ensure!(can_skip || !params.flag("skip")?, "`skip` needs `use_id`, and does not go with `with_lane_scale`");
    if params.flag("use_id")? { mixture(params, graph) } else { dense(params, graph) }
}

fn factor(graph: &mut Graph, name: &'static str, shape: Shape) -> Result<NodeId> {
    graph.input(name, Type::F32, shape, Fill::uniform(-1.0, 1.0))
}

fn gated(params: &Params, graph: &mut Graph, lane: impl Fn(&mut Graph) -> Result<NodeId>) -> Result<NodeId> {
    let gate = GATES.get(params.size("glu_op")?).context("`glu_op` must be from 0 to 6")?;
    let up = lane(graph)?;
    if !params.flag("with_gate")? {
        return Ok(up);
    }
    let gating = lane(graph)?;
    gate.apply(graph, gating, up)
}

fn dense(params: &Params, graph: &mut Graph) -> Result<()> {
    let (ty, signal) = (params.real_type("type")?, params.signal()?);
    let ([tokens, outputs, k], [channels, samples]) = (params.sizes(["m", "n", "k"])?, params.list("batch_dims")?);
    let x = graph.input("x", Type::F32, [k, tokens, channels, samples], product::activations(signal, ty))?;
    let add_bias = |graph: &mut Graph, node| {
        let bias = factor(graph, "bias", [outputs, 1, channels, samples])?;
        Binary::Add.apply(graph, node, bias)
    };
    let joined = gated(params, graph, |graph| {
        let weights = graph.input("weights", ty, [k, outputs, channels, samples], signal.weights())?;
        let mut lane = MulMat { requests: params.requests()? }.apply(graph, weights, x)?;
        if params.flag("with_lane_scale")? {
            let scale = factor(graph, "scale", [1; 4])?;
            lane = Binary::Mul.apply(graph, lane, scale)?;
        }
        if params.flag("with_bias")? { add_bias(graph, lane) } else { Ok(lane) }
    })?;
    add_bias(graph, joined).map(drop)
}

fn mixture(params: &Params, graph: &mut Graph) -> Result<()> {
    let (ty, signal) = (params.real_type("type")?, params.signal()?);
    let [tokens, outputs, k, experts, used] = params.sizes(["m", "n", "k", "n_mats", "n_used"])?;
    let ids = expert_ids(params, graph, experts, used, tokens)?;
    let slots = if params.flag("b")? { 1 } else { used };
    let x = graph.input("x", Type::F32, [k, slots, tokens, 1], product::activations(signal, ty))?;
    let joined = gated(params, graph, |graph| {
        let weights = graph.input("experts", ty, [k, outputs, experts, 1], signal.weights())?;
        let mut lane = MulMatId { requests: params.requests()? }.apply(graph, weights, x, ids)?;
        if params.flag("with_lane_scale")? {
            let scales = factor(graph, "scales", [experts, 1, 1, 1])?;
            graph.input_mut(scales).constant = true;
            let as_rows = graph.reshape(scales, [1, experts, 1, 1])?;
            let per_token = Repeat::apply(graph, as_rows, [1, experts, tokens, 1])?;
            let per_slot = GetRows::apply(graph, per_token, ids)?;
            lane = Binary::Mul.apply(graph, lane, per_slot)?;
        }
        if params.flag("with_bias")? {
            let biases = factor(graph, "biases", [outputs, experts, 1, 1])?;
            lane = graph.map(AddId, &[lane, biases, ids], false)?;
        }
        Ok(lane)
    })?;
    let routing = factor(graph, "routing", [1, used, tokens, 1])?;
    Binary::Mul.apply(graph, joined, routing).map(drop)
}
