//! ADD_ID: `result[i, slot, token] = a[i, slot, token] + biases[i, ids[slot, token]]`.

use anyhow::Result;

use super::binary::Binary;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal, indices};
use crate::graph::{Graph, Op, Params, RawNode, Reference};
use crate::ops::Definition;
use crate::ops::products::mul_mat_id::expert_ids;
use crate::tensor::{Layout, Operand, Type};

pub const CASES: &[Definition] = &[Definition {
    name: "ADD_ID",
    forms: &["type_a=f32,type_b=f32,n_embd=128,n_experts=16,n_experts_used=8,n_token=10"],
    extras: "",
    read: Some(read),
    build,
}];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let [width, experts, used, tokens] = params.sizes(["n_embd", "n_experts", "n_experts_used", "n_token"])?;
    let a = graph.input("a", params.float_type("type_a")?, [width, used, tokens, 1], params.signal()?.fill())?;
    let biases =
        graph.input("biases", params.float_type("type_b")?, [width, experts, 1, 1], Fill::uniform(-1.0, 1.0))?;
    let ids = expert_ids(graph, experts, used, tokens, false)?;
    graph.map(AddId, &[a, biases, ids], false).map(drop)
}

pub struct AddId;

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [a, biases, ids] = node.all()?;
    node.maps(a)?;
    node.fits(biases.ne[0] == a.ne[0] && ids.ty == Type::I32 && ids.ne == [a.ne[1], a.ne[2], 1, 1] && a.ne[3] == 1)?;
    node.fits(biases.ne[1] >= a.ne[1])?;
    Ok(Box::new(AddId))
}

impl Op for AddId {
    fn name(&self) -> &'static str {
        "ADD_ID"
    }

    fn fill(&self, slot: usize, node: &RawNode, signal: Signal) -> Fill {
        match slot {
            0 => signal.fill(),
            1 => Fill::uniform(-1.0, 1.0),
            _ => indices::distinct(node.shape(1)[1]),
        }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(ggml_add_id, (sources[0], sources[1], sources[2]))
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        Binary::Add.reference_with(sources, sources[2].values().iter().map(|&id| id as usize).collect())
    }
}
