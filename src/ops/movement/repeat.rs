//! REPEAT: tiles a tensor along every axis.

use anyhow::Result;

use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal};
use crate::graph::{Graph, NodeId, Op, Params, RawNode, Reference};
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Shape, row_index, row_number, scaled, tiles};

pub const CASES: &[Definition] = &[Definition {
    name: "REPEAT",
    forms: &["type=f32,ne=[10,5,4,3],nr=[2,2,2,2]"],
    extras: "",
    read: Some(read),
    build,
}];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let (ty, shape) = (params.ty("type"), params.shape("ne")?);
    let source = graph.input("a", ty, shape, super::convert::source_fill(params.signal()?, ty))?;
    Repeat::apply(graph, source, scaled(shape, params.shape("nr")?)).map(drop)
}

/// For each row of a tensor of shape `whole`, the row of the `tile` that it repeats.
pub fn repeated_rows(tile: Shape, whole: Shape) -> Vec<usize> {
    let origin = |row| {
        let [i1, i2, i3] = row_index(whole, row);
        row_number(tile, [i1 % tile[1], i2 % tile[2], i3 % tile[3]])
    };
    (0..whole[1..].iter().product()).map(origin).collect()
}

/// The same for each element.
fn repeated_picks(tile: Shape, whole: Shape) -> Vec<usize> {
    let of_row = |row: usize| (row * tile[0]..(row + 1) * tile[0]).cycle().take(whole[0]);
    repeated_rows(tile, whole).into_iter().flat_map(of_row).collect()
}

pub struct Repeat {
    shape: Shape,
}

impl Repeat {
    pub fn apply(graph: &mut Graph, source: NodeId, shape: Shape) -> Result<NodeId> {
        graph.apply(Self { shape }, &[source], graph.layout(source).ty, shape)
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([a], shape) = (node.all()?, node.result.ne);
    node.fits(tiles(a.ne, shape))?;
    node.gives(a.ty, shape)?;
    Ok(Box::new(Repeat { shape }))
}

impl Op for Repeat {
    fn name(&self) -> &'static str {
        "REPEAT"
    }

    fn fill(&self, _: usize, node: &RawNode, signal: Signal) -> Fill {
        super::convert::source_fill(signal, node.result.ty)
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let [ne0, ne1, ne2, ne3] = self.shape.map(|size| size as i64);
        ggml.node(ggml_repeat_4d, (sources[0], ne0, ne1, ne2, ne3))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let (tile, picks) = (sources[0].values(), repeated_picks(sources[0].shape(), result.ne));
        Reference::new(picks.iter().map(|&pick| tile[pick]).collect(), move |context| context.budgets[0].gather(&picks))
    }
}
