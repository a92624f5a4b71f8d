//! CONT and DUP: a contiguous copy of any view.

use anyhow::Result;

use super::convert;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal};
use crate::graph::{Graph, NodeId, Op, Params, RawNode, Reference};
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Shape};

pub const CASES: &[Definition] = &[
    Definition {
        name: "CONT",
        forms: &["type=f32,ne=[10,10,10,1],use_view_slice=0,permute=[0,0,0,0]"],
        extras: "",
        read: Some(read_cont),
        build: build_cont,
    },
    Definition {
        name: "DUP",
        forms: &["type=f32,ne=[10,10,20,1]", "type=f32,ne=[10,10,20,1],permute=[0,0,0,0]"],
        extras: "",
        read: Some(read_dup),
        build: build_dup,
    },
];

/// A permutation of all zeros stands for none.
const UNPERMUTED: [usize; 4] = [0; 4];

/// The source is permuted, or else one row of each matrix at an offset, or else transposed.
fn build_cont(params: &Params, graph: &mut Graph) -> Result<()> {
    let stored = convert::source(params, graph, "ne")?;
    let Layout { ne: [ne0, ne1, ne2, ne3], nb, .. } = graph.layout(stored);
    let view = match (params.shape("permute")?, params.flag("use_view_slice")?) {
        (UNPERMUTED, true) => graph.window(stored, [ne0, 1, ne2, ne3], (ne1 - 1) * nb[0])?,
        (UNPERMUTED, false) => graph.permute(stored, [1, 0, 2, 3])?,
        (axes, _) => graph.permute(stored, axes)?,
    };
    Cont::apply(graph, view).map(drop)
}

fn build_dup(params: &Params, graph: &mut Graph) -> Result<()> {
    let mut source = convert::source(params, graph, "ne")?;
    if params.has("permute") && params.shape("permute")? != UNPERMUTED {
        source = graph.permute(source, params.shape("permute")?)?;
    }
    graph.map(Dup, &[source], false).map(drop)
}

pub struct Cont {
    /// The shape of the result, if that is not the source's.
    reshaped: Option<Shape>,
}

impl Cont {
    pub fn apply(graph: &mut Graph, view: NodeId) -> Result<NodeId> {
        graph.map(Self { reshaped: None }, &[view], false)
    }
}

fn read_cont(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([a], shape) = (node.all()?, node.result.ne);
    node.fits(a.elements() == node.result.elements())?;
    node.gives(a.ty, shape)?;
    Ok(Box::new(Cont { reshaped: (shape != a.ne).then_some(shape) }))
}

fn read_dup(node: &RawNode) -> Result<Box<dyn Op>> {
    let [a] = node.all()?;
    node.gives(a.ty, a.ne)?;
    Ok(Box::new(Dup))
}

impl Op for Cont {
    fn name(&self) -> &'static str {
        "CONT"
    }

    fn fill(&self, _: usize, node: &RawNode, signal: Signal) -> Fill {
        convert::source_fill(signal, node.result.ty)
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        match self.reshaped.map(|shape| shape.map(|size| size as i64)) {
            Some([ne0, ne1, ne2, ne3]) => ggml.node(ggml_cont_4d, (sources[0], ne0, ne1, ne2, ne3)),
            None => ggml.node(ggml_cont, (sources[0],)),
        }
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        Reference::new(sources[0].values().into_owned(), |context| context.budgets[0].clone())
    }
}

struct Dup;

impl Op for Dup {
    fn name(&self) -> &'static str {
        "DUP"
    }

    fn fill(&self, _: usize, node: &RawNode, signal: Signal) -> Fill {
        convert::source_fill(signal, node.result.ty)
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(ggml_dup, (sources[0],))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        Cont { reshaped: None }.reference(sources, result)
    }
}
