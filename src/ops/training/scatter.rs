//! Gradients of data movement, which add up all that was copied from one place.
//!
//! REPEAT_BACK sums the tiles of a tensor. GET_ROWS_BACK adds row i to row `rows[i]` of a matrix of zeros.

use anyhow::{Result, ensure};

use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal, indices};
use crate::graph::{Graph, Op, Params, RawNode, Reference};
use crate::numerics::budget::rounded::Rounded;
use crate::ops::formula::row;
use crate::ops::{Definition, formula};
use crate::tensor::{Layout, Operand, Shape, Type, row_index, row_number, scaled, tiles};

pub const CASES: &[Definition] = &[
    Definition {
        name: "REPEAT_BACK",
        forms: &["type=f32,ne=[8,6,4,2],nr=[2,2,2,2],v=0"],
        extras: "",
        read: Some(read_repeat),
        build: build_repeat,
    },
    Definition {
        name: "GET_ROWS_BACK",
        forms: &["type=f32,n=10,m=5,r=3,b=1,v=0"],
        extras: "",
        read: Some(read_get_rows),
        build: build_get_rows,
    },
];

fn build_repeat(params: &Params, graph: &mut Graph) -> Result<()> {
    let (ty, shape, repeats) = (params.float_type("type")?, params.shape("ne")?, params.shape("nr")?);
    let used = if params.flag("v")? { repeats.map(|count| count.div_ceil(2)) } else { repeats };
    let dy = graph.input_within("dy", ty, scaled(shape, used), scaled(shape, repeats), params.signal()?.fill())?;
    graph.apply(RepeatBack(shape), &[dy], ty, shape).map(drop)
}

fn build_get_rows(params: &Params, graph: &mut Graph) -> Result<()> {
    let (ty, [width, height, count, batches]) = (params.ty("type"), params.sizes(["n", "m", "r", "b"])?);
    ensure!(batches == 1, "`b` must be 1, since ggml makes this op of matrices only");
    ensure!(i32::try_from(height).is_ok(), "`m` must be below 2^31");
    let fill = if ty.block_format().is_some() { Fill::weights() } else { params.signal()?.fill() };
    let dy = graph.input("dy", ty, [width, count, 1, 1], fill)?;
    // The view has fewer indices than dy has rows. The other rows go nowhere.
    let used = if params.flag("v")? { count / 2 } else { count };
    let rows = graph.input_within("rows", Type::I32, [used, 1, 1, 1], [count, 1, 1, 1], indices::any(height))?;
    let shape = [width, height, 1, 1];
    graph.apply(GetRowsBack(shape), &[dy, rows], Type::F32, shape).map(drop)
}

/// A tensor from which a constructor takes only the shape of its result.
fn template(ggml: &Builder, shape: Shape) -> Tensor {
    ggml.tensor(Type::F32.ggml_id(), shape)
}

/// The first source is cut into pieces as long as a row of the result. Piece i is added to row `targets[i]`.
fn scatter(sources: &[Operand], result: &Layout, targets: impl Iterator<Item = usize>) -> Reference {
    let (width, mut pieces) = (result.ne[0], vec![Vec::new(); result.rows()]);
    targets.enumerate().for_each(|(piece, target)| pieces[target].push(piece));
    formula::reference(sources, move |sources, _| {
        let dy = sources[0].values();
        let sum =
            |pieces: &[usize], i: usize| pieces.iter().map(|&piece| Rounded::from(row(&dy, width, piece)[i])).sum();
        pieces.iter().flat_map(|pieces| (0..width).map(|i| sum(pieces, i))).collect()
    })
}

struct RepeatBack(Shape);

fn read_repeat(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([dy], shape) = (node.all()?, node.result.ne);
    node.fits(tiles(shape, dy.ne))?;
    node.maps(Layout { ne: shape, ..dy })?;
    Ok(Box::new(RepeatBack(shape)))
}

fn read_get_rows(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([dy, rows], height) = (node.all()?, node.result.ne[1]);
    node.fits(rows.ty == Type::I32 && rows.rows() == 1 && rows.ne[0] <= dy.ne[1] && dy.rows() == dy.ne[1])?;
    node.gives(Type::F32, [dy.ne[0], height, 1, 1])?;
    Ok(Box::new(GetRowsBack(node.result.ne)))
}

impl Op for RepeatBack {
    fn name(&self) -> &'static str {
        "REPEAT_BACK"
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(ggml_repeat_back, (sources[0], template(ggml, self.0)))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let (tiled, ne) = (sources[0].shape(), result.ne);
        let target = |piece: usize| {
            let [i1, i2, i3] = row_index(tiled, piece / (tiled[0] / ne[0]));
            row_number(ne, [i1 % ne[1], i2 % ne[2], i3 % ne[3]])
        };
        scatter(sources, result, (0..tiled.iter().product::<usize>() / ne[0]).map(target))
    }
}

struct GetRowsBack(Shape);

impl Op for GetRowsBack {
    fn name(&self) -> &'static str {
        "GET_ROWS_BACK"
    }

    fn fill(&self, slot: usize, _: &RawNode, signal: Signal) -> Fill {
        if slot == 0 { signal.fill() } else { indices::any(self.0[1]) }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(ggml_get_rows_back, (sources[0], sources[1], template(ggml, self.0)))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        scatter(sources, result, sources[1].values().iter().map(|&row| row as usize))
    }
}
