//! ADD1: adds one scalar to every element.

use anyhow::Result;

use super::binary::Binary;
use super::operand;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::Fill;
use crate::graph::{Graph, Op, Params, RawNode, Reference};
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Type};

pub const CASES: &[Definition] =
    &[Definition { name: "ADD1", forms: &["type=f32,ne=[10,5,4,3]"], extras: "b_f32=0", read: Some(read), build }];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let a = operand::input(params, graph, params.signal()?.fill())?;
    let ty = if params.flag("b_f32")? { Type::F32 } else { params.ty("type") };
    let scalar = graph.input("scalar", ty, [1; 4], Fill::uniform(0.5, 1.0))?;
    graph.map(Add1, &[a, scalar], false).map(drop)
}

struct Add1;

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [a, scalar] = node.all()?;
    node.maps(a)?;
    node.fits(scalar.elements() == 1)?;
    Ok(Box::new(Add1))
}

impl Op for Add1 {
    fn name(&self) -> &'static str {
        "ADD1"
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(ggml_add1, (sources[0], sources[1]))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        Binary::Add.reference(sources, result)
    }
}
