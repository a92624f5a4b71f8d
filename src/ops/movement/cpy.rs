//! CPY: writes the elements of one tensor into another, in logical order, converting their type.

use anyhow::{Result, ensure};

use super::convert;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal};
use crate::graph::{Graph, NodeId, Op, Params, RawNode, Reference};
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Type};

pub const CASES: &[Definition] = &[Definition {
    name: "CPY",
    forms: &[
        "type_src=f32,type_dst=f32,ne_src=[256,4,4,4],permute_src=[0,0,0,0],permute_dst=[0,0,0,0],_src_transpose=0",
        "type_src=f32,type_dst=f32,ne_src=[256,4,4,4],ne_dst=[256,4,4,4],permute_src=[0,0,0,0],permute_dst=[0,0,0,0],_src_transpose=0",
        "type_src=f32,type_dst=f32,ne_src=[256,4,4,4],ne_dst=[256,4,4,4],permute_src=[0,0,0,0],permute_dst=[0,0,0,0],_src_transpose=0,dst_alloc=[256,4,4,4]",
    ],
    extras: "",
    read: Some(read),
    build,
}];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    // A permutation of all zeros stands for none.
    let permute = |graph: &mut Graph, node: NodeId, name| match params.shape(name)? {
        [0, 0, 0, 0] => Ok(node),
        axes => graph.permute(node, axes),
    };
    let (from, to) = (params.ty("type_src"), params.ty("type_dst"));
    if let (Some(format), true) = (from.float(), to.is_integer()) {
        // C leaves the result undefined beyond the integer's range. `dist=offset` reaches `amax + 1`.
        let limit = (8.0 * to.block_bytes() as f64 - 1.0).exp2();
        ensure!(format.round(params.signal()?.amax + 1.0) < limit, "`amax` is beyond the range of {to}");
    }
    let stored = graph.input("source", from, params.shape("ne_src")?, convert::source_fill(params.signal()?, from))?;
    let mut source = permute(graph, stored, "permute_src")?;
    if params.flag("_src_transpose")? {
        source = graph.permute(source, [1, 0, 2, 3])?;
    }

    let shape = if params.has("ne_dst") { params.shape("ne_dst")? } else { graph.shape(source) };
    let whole = if params.has("dst_alloc") { params.shape("dst_alloc")? } else { shape };

    let stored = graph.input_within("destination", to, shape, whole, old_contents())?;
    let destination = permute(graph, stored, "permute_dst")?;
    ensure!(
        graph.layout(source).elements() == graph.layout(destination).elements(),
        "`ne_src` and `ne_dst` differ in size"
    );
    graph.apply_onto(Cpy::Onto, &[source, destination], destination);
    Ok(())
}

/// Values that no source has, so that an element left out shows.
fn old_contents() -> Fill {
    Fill::uniform(-3000.0, -2000.0)
}

pub enum Cpy {
    /// Into the second source.
    Onto,
    /// Into memory of its own. ggml gives such a node itself as a second source, which ours leave out.
    Cast(Type),
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([source], [destination]) = node.with_optional()?;
    let Layout { ty, ne, .. } = destination.unwrap_or(Layout { ne: source.ne, ..node.result });
    node.gives(ty, ne)?;
    node.fits(source.elements() == node.result.elements())?;
    Ok(Box::new(if destination.is_some() { Cpy::Onto } else { Cpy::Cast(ty) }))
}

impl Op for Cpy {
    fn name(&self) -> &'static str {
        "CPY"
    }

    fn destination(&self) -> Option<usize> {
        matches!(self, Self::Onto).then_some(1)
    }

    fn fill(&self, slot: usize, node: &RawNode, signal: Signal) -> Fill {
        match node.source(0) {
            Some(source) if slot == 0 => convert::source_fill(signal, source.ty),
            _ => old_contents(),
        }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        match *self {
            Self::Onto => ggml.node(ggml_cpy, (sources[0], sources[1])),
            Self::Cast(ty) => ggml.node(ggml_cast, (sources[0], ty)),
        }
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        convert::whole(&sources[0], result.ty)
    }
}
