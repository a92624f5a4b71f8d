//! SET and ACC: `a`, with `b` written over or added to the elements that an offset and three strides select.

use anyhow::{Result, bail, ensure};

use super::{convert, rearrange};
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal};
use crate::graph::{Graph, NodeId, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::budget::Budget;
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Shape, Type};

pub const CASES: &[Definition] = &[
    Definition {
        name: "SET",
        forms: &["type_src=f32,type_dst=f32,ne=[6,5,4,3],dim=1,inplace=0"],
        extras: "strided=0",
        read: Some(read),
        build: build_set,
    },
    Definition {
        name: "ACC",
        forms: &["type=f32,ne_a=[256,17,2,3],ne_b=[256,16,2,3],stride_dim=-1"],
        extras: "corner=[0,0,0,0],inplace=0",
        read: Some(read),
        build: build_acc,
    },
];

/// ggml keeps the offset and the strides in 32 bits, and asserts this limit on the offset.
const MAX_BYTES: usize = 1 << 30;

/// `a` is twice as long as `b` on the first `dim` axes. `b` starts at the corner that centres it, and goes in as
/// one run of memory, or as a block if `strided`.
fn build_set(params: &Params, graph: &mut Graph) -> Result<()> {
    let (ty, shape, doubled) = (params.ty("type_dst"), params.shape("ne")?, params.size("dim")?);
    ensure!(params.ty("type_src") == ty, "`type_src` and `type_dst` must be equal");
    ensure!(ty.block_len() == 1, "`type_dst` cannot be a quantised type");
    ensure!(doubled <= 4, "`dim` must be from 0 to 4");
    let margins: Shape = std::array::from_fn(|axis| if axis < doubled { shape[axis] } else { 0 });
    let fill = convert::source_fill(params.signal()?, ty);
    let a = graph.input("a", ty, std::array::from_fn(|axis| shape[axis] + margins[axis]), fill.clone())?;
    let b = graph.input("b", ty, shape, fill)?;
    let strides = graph.layout(if params.flag("strided")? { a } else { b }).nb;
    let start = rearrange::position(graph.shape(a), margins.map(|margin| margin / 2));
    Patch { adds: false, start, strides, in_place: params.flag("inplace")? }.apply(graph, a, b)
}

/// `b` is added to the block of `a` at `corner`. With a `stride_dim`, it is a view that starts one row into a
/// tensor that is longer by one on that axis.
fn build_acc(params: &Params, graph: &mut Graph) -> Result<()> {
    let (whole, shape, corner) = (params.shape("ne_a")?, params.shape("ne_b")?, params.shape("corner")?);
    ensure!(params.ty("type") == Type::F32, "`type` must be f32");
    ensure!((0..4).all(|axis| corner[axis] + shape[axis] <= whole[axis]), "`ne_b` at `corner` does not fit in `ne_a`");
    let a = graph.input("a", Type::F32, whole, params.signal()?.fill())?;
    let mut stored = shape;
    match params.integer("stride_dim") {
        -1 => {}
        axis @ 1..=3 => stored[axis as usize] += 1,
        _ => bail!("`stride_dim` must be -1 (none), 1, 2 or 3"),
    }
    let mut b = graph.input("b", Type::F32, stored, Fill::uniform(-1.0, 1.0))?;
    if stored != shape {
        b = graph.window(b, shape, graph.layout(b).nb[1])?;
    }
    let (start, strides) = (rearrange::position(whole, corner), graph.layout(a).nb);
    Patch { adds: true, start, strides, in_place: params.flag("inplace")? }.apply(graph, a, b)
}

#[derive(Clone, Copy)]
struct Patch {
    adds: bool,
    /// In elements.
    start: usize,
    /// In bytes; the first is the size of an element.
    strides: Shape,
    in_place: bool,
}

impl Patch {
    fn apply(self, graph: &mut Graph, a: NodeId, b: NodeId) -> Result<()> {
        ensure!(graph.layout(a).end() <= MAX_BYTES, "the destination cannot be larger than 1 GiB");
        graph.map(self, &[a, b], self.in_place).map(drop)
    }

    /// For each element of `b`, its position in `a`.
    fn targets(self, b: Shape) -> impl Iterator<Item = usize> {
        let steps = self.strides.map(|bytes| bytes / self.strides[0]);
        rearrange::indices(b).map(move |index| self.start + (0..4).map(|axis| index[axis] * steps[axis]).sum::<usize>())
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([a, b], [nb1, nb2, nb3, offset, in_place]) = (node.all()?, node.sizes(0)?);
    let size = a.ty.block_bytes();
    let part = Layout { nb: [size, nb1, nb2, nb3], offset, ..b };
    part.check()?;
    node.gives(a.ty, a.ne)?;
    node.fits(a.ty == b.ty && a.ty.block_len() == 1 && part.end() <= a.elements() * size)?;
    let patch = |adds| Patch { adds, start: offset / size, strides: part.nb, in_place: in_place != 0 };
    Ok(Box::new(node.among([patch(false), patch(true)])))
}

impl Op for Patch {
    fn name(&self) -> &'static str {
        if self.adds { "ACC" } else { "SET" }
    }

    fn op_params(&self) -> OpParams {
        let [size, nb1, nb2, nb3] = self.strides;
        OpParams::integers([nb1, nb2, nb3, self.start * size, self.in_place.into()].map(|value| value as i32))
    }

    fn destination(&self) -> Option<usize> {
        self.in_place.then_some(0)
    }

    fn fill(&self, _: usize, node: &RawNode, signal: Signal) -> Fill {
        convert::source_fill(signal, node.result.ty)
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let constructor = match (self.adds, self.in_place) {
            (true, false) => ggml_acc,
            (true, true) => ggml_acc_inplace,
            (false, false) => ggml_set,
            (false, true) => ggml_set_inplace,
        };
        let [size, nb1, nb2, nb3] = self.strides;
        ggml.node(constructor, (sources[0], sources[1], nb1, nb2, nb3, self.start * size))
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        let (patch, shape, mut values) = (*self, sources[1].shape(), sources[0].values().into_owned());
        for (target, &b) in patch.targets(shape).zip(sources[1].values().iter()) {
            values[target] = if patch.adds { values[target] + b } else { b };
        }
        Reference::new(values, move |context| {
            if !patch.adds && context.budgets.iter().all(|budget| budget.is_exact()) {
                return Budget::Exact;
            }
            let mut errors: Vec<_> = (0..context.result.len()).map(|index| context.budgets[0].at(index)).collect();
            for (index, target) in patch.targets(shape).enumerate() {
                let b_error = context.budgets[1].at(index);
                errors[target] = if patch.adds { errors[target].plus(b_error) } else { b_error };
            }
            Budget::Each(errors.into())
        })
    }
}
