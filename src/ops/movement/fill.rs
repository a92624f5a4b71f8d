//! FILL: a tensor of the source's shape, with `c` in every element.

use anyhow::{Result, ensure};

use super::convert;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::{Graph, Op, OpParams, Params, RawNode, Reference};
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Type};

pub const CASES: &[Definition] = &[Definition {
    name: "FILL",
    forms: &["type=f32,ne=[10,10,4,3],c=2.0"],
    extras: "inplace=0",
    read: Some(read),
    build,
}];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let (ty, in_place) = (params.ty("type"), params.flag("inplace")?);
    ensure!(ty == Type::F32 || ty == Type::F16, "`type` must be f32 or f16");
    let a = convert::source(params, graph, "ne")?;
    graph.map(Constant { value: params.real("c") }, &[a], in_place).map(drop)
}

pub struct Constant {
    pub value: f32,
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [a] = node.all()?;
    node.maps(a)?;
    let [value] = node.reals(0);
    Ok(Box::new(Constant { value }))
}

impl Op for Constant {
    fn name(&self) -> &'static str {
        "FILL"
    }

    fn op_params(&self) -> OpParams {
        OpParams::reals([self.value])
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(ggml_fill, (sources[0], self.value))
    }

    fn reference(&self, _: &[Operand], result: &Layout) -> Reference {
        convert::reference(vec![self.value.into(); result.elements()], Type::F32, result.ty)
    }

    fn share_read(&self, _: &[Layout]) -> f64 {
        0.0
    }
}
