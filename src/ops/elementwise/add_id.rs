//! ADD_ID: `result[i, slot, token] = a[i, slot, token] + biases[i, ids[slot, token]]`. An id of -1 adds nothing.

use anyhow::Result;

use super::binary::Binary;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal, indices};
use crate::graph::{Graph, Op, Params, RawNode, Reference};
use crate::ops::Definition;
use crate::ops::products::mul_mat_id::{SKIPPED, expert_ids};
use crate::tensor::{Layout, Operand, Type};

pub const CASES: &[Definition] = &[Definition {
    name: "ADD_ID",
    forms: &["type_a=f32,type_b=f32,n_embd=128,n_experts=16,n_experts_used=8,n_token=10"],
    extras: "skip=0",
    read: Some(read),
    build,
}];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let [width, experts, used, tokens] = params.sizes(["n_embd", "n_experts", "n_experts_used", "n_token"])?;
    let a = graph.input("a", params.float_type("type_a")?, [width, used, tokens, 1], params.signal()?.fill())?;
    let biases =
        graph.input("biases", params.float_type("type_b")?, [width, experts, 1, 1], Fill::uniform(-1.0, 1.0))?;
    let ids = expert_ids(params, graph, experts, used, tokens)?;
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
        let (ids, width) = (sources[2].values(), sources[0].shape()[0]);
        // A skipped slot is given the first bias, which is then taken back.
        let mut sum = Binary::Add.reference_with(sources, ids.iter().map(|&id| id as usize).collect());
        for (row, _) in ids.iter().enumerate().filter(|(_, id)| **id == SKIPPED) {
            sources[0].read_rows(row, &mut sum.values[row * width..][..width]);
        }
        sum
    }
}
