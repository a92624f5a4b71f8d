//! CONCAT: two tensors, one after the other along an axis.

use anyhow::{Result, ensure};

use super::convert;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal};
use crate::graph::{Graph, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::budget::Budget;
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Shape, scaled};

pub const CASES: &[Definition] = &[Definition {
    name: "CONCAT",
    forms: &["type=f32,ne_a=[10,5,5,5],ne_b_d=5,dim=2,v=0"],
    extras: "",
    read: Some(read),
    build,
}];

/// For each operand, the bits of `v` that make it a view, and how much larger the tensor behind it then is.
const VIEWS: [[(usize, Shape); 2]; 2] =
    [[(1, [2, 4, 3, 1]), (4, [1, 1, 2, 4])], [(2, [3, 2, 4, 1]), (8, [1, 1, 3, 2])]];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let (ty, a_shape, [length, axis, view_bits]) =
        (params.ty("type"), params.shape("ne_a")?, params.sizes(["ne_b_d", "dim", "v"])?);
    ensure!(axis < 4, "`dim` must be from 0 to 3");
    ensure!(view_bits < 16 || (view_bits < 32 && view_bits & 10 == 0), "`v` must be below 32, and make one view of b");
    let (mut b_shape, mut joined) = (a_shape, a_shape);
    b_shape[axis] = length;
    joined[axis] += length;

    let fill = convert::source_fill(params.signal()?, ty);
    let mut operand = |name, shape, views: [(usize, Shape); 2]| {
        let view = views.into_iter().find(|(bit, _)| view_bits & bit != 0);
        graph.input_within(name, ty, shape, view.map_or(shape, |(_, factors)| scaled(shape, factors)), fill.clone())
    };
    // Bit 16 transposes b.
    let axes = if view_bits < 16 { [0, 1, 2, 3] } else { [1, 0, 2, 3] };
    let (a, b) = (operand("a", a_shape, VIEWS[0])?, operand("b", axes.map(|axis| b_shape[axis]), VIEWS[1])?);
    let sources = [a, graph.permute(b, axes)?];
    graph.apply(Concat { axis }, &sources, ty, joined).map(drop)
}

struct Concat {
    axis: usize,
}

/// Takes runs of the given lengths from `a` and `b` in turn.
fn interleave<T: Copy>(a: &[T], b: &[T], [a_run, b_run]: [usize; 2]) -> Vec<T> {
    a.chunks(a_run).zip(b.chunks(b_run)).flat_map(|(a, b)| [a, b]).collect::<Vec<_>>().concat()
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([a, b], [axis]) = (node.all()?, node.sizes(0)?);
    node.fits(axis < 4 && a.ty == b.ty && (0..4).all(|other| other == axis || a.ne[other] == b.ne[other]))?;
    node.gives(a.ty, std::array::from_fn(|other| a.ne[other] + if other == axis { b.ne[axis] } else { 0 }))?;
    Ok(Box::new(Concat { axis }))
}

impl Op for Concat {
    fn name(&self) -> &'static str {
        "CONCAT"
    }

    fn op_params(&self) -> OpParams {
        OpParams::integers([self.axis as i32])
    }

    fn fill(&self, _: usize, node: &RawNode, signal: Signal) -> Fill {
        convert::source_fill(signal, node.result.ty)
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(ggml_concat, (sources[0], sources[1], self.axis as i32))
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        let runs = [0, 1].map(|source| sources[source].shape()[..=self.axis].iter().product());
        Reference::new(interleave(&sources[0].values(), &sources[1].values(), runs), move |context| {
            if context.budgets.iter().all(|budget| budget.is_exact()) {
                return Budget::Exact;
            }
            let [a, b] = [0, 1].map(|source| {
                let count = context.sources[source].shape().iter().product();
                (0..count).map(|index| context.budgets[source].at(index)).collect::<Vec<_>>()
            });
            Budget::Each(interleave(&a, &b, runs).into())
        })
    }
}
