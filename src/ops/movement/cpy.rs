//! CPY: writes the elements of one tensor into another, in logical order, converting their type.

use anyhow::{Result, ensure};

use super::convert;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::Fill;
use crate::graph::{Graph, NodeId, Op, Params, Reference};
use crate::ops::Definition;
use crate::symbol;
use crate::tensor::{Layout, Operand};

pub const CASES: &[Definition] = &[Definition {
    name: "CPY",
    forms: &[
        "type_src=f32,type_dst=f32,ne_src=[256,4,4,4],permute_src=[0,0,0,0],permute_dst=[0,0,0,0],_src_transpose=0",
        "type_src=f32,type_dst=f32,ne_src=[256,4,4,4],ne_dst=[256,4,4,4],permute_src=[0,0,0,0],permute_dst=[0,0,0,0],_src_transpose=0",
        "type_src=f32,type_dst=f32,ne_src=[256,4,4,4],ne_dst=[256,4,4,4],permute_src=[0,0,0,0],permute_dst=[0,0,0,0],_src_transpose=0,dst_alloc=[256,4,4,4]",
    ],
    extras: "",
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
    // Old contents that no source has, so that an element left out shows.
    let stored = graph.input_within("destination", to, shape, whole, Fill::uniform(-3000.0, -2000.0))?;
    let destination = permute(graph, stored, "permute_dst")?;
    ensure!(
        graph.layout(source).elements() == graph.layout(destination).elements(),
        "`ne_src` and `ne_dst` differ in size"
    );
    graph.apply_onto(Cpy, &[source, destination], destination);
    Ok(())
}

struct Cpy;

impl Op for Cpy {
    fn name(&self) -> &'static str {
        "CPY"
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(symbol!(ggml_cpy), (sources[0], sources[1]))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        convert::reference(sources[0].values().into_owned(), sources[0].ty(), result.ty)
    }
}

#[cfg(test)]
mod tests {
    use crate::cases::Case;

    #[test]
    fn reals_must_fit_the_integers_that_they_become() {
        assert!(Case::parse("CPY(type_dst=i32,amax=2e9)").is_ok());
        assert!(Case::parse("CPY(type_dst=i32,amax=3e9)").is_err());
    }
}
