//! WIN_PART cuts an image `[channels, width, height]` into squares of `w` by `w` pixels, row by row, with zeros past
//! its edges. WIN_UNPART puts them together again. In both, `ne` is the image's shape.

use anyhow::{Result, ensure};

use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::{Graph, Op, OpParams, Params, RawNode, Reference};
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Shape, Type};

const FORMS: &[&str] = &["ne=[5,10,7,1],w=4"];

pub const CASES: &[Definition] = &[
    Definition {
        name: "WIN_PART",
        forms: FORMS,
        extras: "v=0",
        read: Some(read),
        build: |params, graph| build(params, graph, false),
    },
    Definition {
        name: "WIN_UNPART",
        forms: FORMS,
        extras: "v=0",
        read: Some(read),
        build: |params, graph| build(params, graph, true),
    },
];

/// ggml counts the squares in a C int.
const MAX_SIDE: usize = 1 << 15;

fn build(params: &Params, graph: &mut Graph, joins: bool) -> Result<()> {
    let (image @ [_, width, height, batch], side) = (params.shape("ne")?, params.size("w")?);
    ensure!(batch == 1, "`ne[3]` must be 1");
    let fits = |size| (1..=MAX_SIDE).contains(&size);
    ensure!(fits(width) && fits(height) && fits(side), "`ne[1]`, `ne[2]` and `w` must be from 1 to {MAX_SIDE}");
    let op = Partition { image, side, joins };
    let (from, to) = if joins { (op.squares(), image) } else { (image, op.squares()) };
    let source = super::image(params, graph, Type::F32, from)?;
    graph.apply(op, &[source], Type::F32, to).map(drop)
}

#[derive(Clone, Copy)]
struct Partition {
    image: Shape,
    side: usize,
    joins: bool,
}

impl Partition {
    fn squares(self) -> Shape {
        let Self { image: [channels, width, height, _], side, .. } = self;
        [channels, side, side, width.div_ceil(side) * height.div_ceil(side)]
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([source], joins) = (node.all()?, node.op == "WIN_UNPART");
    let ([side], image, squares) =
        if joins { (node.sizes(0)?, node.result.ne, source.ne) } else { (node.sizes(2)?, source.ne, node.result.ne) };
    let op = Partition { image, side, joins };
    node.fits(side > 0 && image[3] == 1 && squares == op.squares())?;
    node.maps(Layout { ne: node.result.ne, ..source })?;
    Ok(Box::new(op))
}

impl Op for Partition {
    fn name(&self) -> &'static str {
        if self.joins { "WIN_UNPART" } else { "WIN_PART" }
    }

    fn op_params(&self) -> OpParams {
        let Self { image: [_, width, height, _], side, joins } = *self;
        if joins {
            OpParams::integers([side as i32])
        } else {
            OpParams::integers([width.div_ceil(side), height.div_ceil(side), side].map(|size| size as i32))
        }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let [width, height, side] = [self.image[1], self.image[2], self.side].map(|size| size as i32);
        if self.joins {
            ggml.node(ggml_win_unpart, (sources[0], width, height, side))
        } else {
            ggml.node(ggml_win_part, (sources[0], side))
        }
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let (Self { image: [channels, width, height, _], side, joins }, elements) = (*self, result.elements());
        super::movement(sources, result.ty, |source| {
            let mut moved = vec![0.0; elements];
            for pixel in 0..width * height {
                let (x, y) = (pixel % width, pixel / width);
                let square = y / side * width.div_ceil(side) + x / side;
                let in_squares = (square * side + y % side) * side + x % side;
                let (from, to) = if joins { (in_squares, pixel) } else { (pixel, in_squares) };
                moved[to * channels..][..channels].copy_from_slice(&source[from * channels..][..channels]);
            }
            moved
        })
    }
}
