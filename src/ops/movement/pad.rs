//! PAD and PAD_REFLECT_1D: a border of zeros, of the tensor repeated, or of its rows mirrored about their ends.

use anyhow::{Result, bail, ensure};

use super::{convert, rearrange};
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::{Graph, NodeId, Op, OpParams, Params, RawNode, Reference};
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Shape, Type};

pub const CASES: &[Definition] = &[
    Definition {
        name: "PAD",
        forms: &[
            "type=f32,ne_a=[512,512,1,1],pad_0=1,pad_1=1,circular=0",
            "type=f32,ne_a=[512,512,3,1],lp0=1,rp0=1,lp1=1,rp1=1,lp2=1,rp2=1,lp3=1,rp3=1,tfrm=0,circular=0",
        ],
        extras: "",
        read: Some(read),
        build: build_pad,
    },
    Definition {
        name: "PAD_REFLECT_1D",
        forms: &["type=f32,ne_a=[512,34,2,1],pad_0=10,pad_1=9"],
        extras: "",
        read: Some(read),
        build: build_reflect,
    },
];

fn build_pad(params: &Params, graph: &mut Graph) -> Result<()> {
    params.float_type("type")?;
    let border = if params.flag("circular")? { Border::Circular } else { Border::Zeros };
    let stored = convert::source(params, graph, "ne_a")?;
    if params.has("pad_0") {
        let [columns, rows] = params.sizes(["pad_0", "pad_1"])?;
        return Pad { border, before: [0; 4], after: [columns, rows, 0, 0] }.apply(graph, stored);
    }
    let a = match params.integer("tfrm") {
        0 => stored,
        1 => graph.window(stored, graph.shape(stored).map(|size| size.div_ceil(2)), 0)?,
        2 => graph.permute(stored, [2, 1, 0, 3])?,
        _ => bail!("`tfrm` must be 0 (none), 1 (a view) or 2 (a permutation)"),
    };
    let (before, after) = (params.sizes(["lp0", "lp1", "lp2", "lp3"])?, params.sizes(["rp0", "rp1", "rp2", "rp3"])?);
    let wraps_once = before.into_iter().zip(graph.shape(a)).all(|(width, size)| width <= size);
    ensure!(
        border == Border::Zeros || wraps_once,
        "a circular border cannot reach further back than the tensor is long"
    );
    Pad { border, before, after }.apply(graph, a)
}

fn build_reflect(params: &Params, graph: &mut Graph) -> Result<()> {
    ensure!(params.ty("type") == Type::F32, "`type` must be f32");
    let (a, [before, after]) = (convert::source(params, graph, "ne_a")?, params.sizes(["pad_0", "pad_1"])?);
    ensure!(before.max(after) < graph.shape(a)[0], "`pad_0` and `pad_1` must be shorter than a row");
    Pad { border: Border::Mirrored, before: [before, 0, 0, 0], after: [after, 0, 0, 0] }.apply(graph, a)
}

#[derive(Clone, Copy, PartialEq)]
enum Border {
    Zeros,
    Circular,
    Mirrored,
}

impl Border {
    /// The place that `place` shows, on an axis whose own places are `0..size`.
    fn origin(self, place: i64, size: i64) -> Option<usize> {
        let origin = match self {
            _ if (0..size).contains(&place) => place,
            Self::Zeros => return None,
            Self::Circular => place.rem_euclid(size),
            Self::Mirrored => place.abs().min(2 * (size - 1) - place),
        };
        Some(origin as usize)
    }
}

#[derive(Clone, Copy)]
struct Pad {
    border: Border,
    before: Shape,
    after: Shape,
}

impl Pad {
    fn apply(self, graph: &mut Graph, a: NodeId) -> Result<()> {
        let fits = self.before.into_iter().chain(self.after).all(|width| i32::try_from(width).is_ok());
        ensure!(fits, "a border must be narrower than 2^31");
        let Layout { ty, ne, .. } = graph.layout(a);
        graph.apply(self, &[a], ty, self.shape_for(ne)).map(drop)
    }

    fn shape_for(self, source: Shape) -> Shape {
        std::array::from_fn(|axis| self.before[axis] + source[axis] + self.after[axis])
    }

    fn widths(self) -> [[i32; 4]; 2] {
        [self.before, self.after].map(|side| side.map(|width| width as i32))
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([a], [l0, r0, l1, r1, l2, r2, l3, r3, circular]) = (node.all()?, node.sizes(0)?);
    let border = if circular == 0 { Border::Zeros } else { Border::Circular };
    let mirrored = Pad { border: Border::Mirrored, before: [l0, 0, 0, 0], after: [r0, 0, 0, 0] };
    let mut pad = node.among([Pad { border, before: [l0, l1, l2, l3], after: [r0, r1, r2, r3] }, mirrored]);
    node.fits(pad.border != Border::Mirrored || l0.max(r0) < a.ne[0])?;
    if node.op_params == OpParams::default() && pad.border == Border::Zeros {
        // Builds that pad only the ends have no op_params.
        pad.after = std::array::from_fn(|axis| node.result.ne[axis].saturating_sub(a.ne[axis]));
    }
    node.maps(Layout { ne: pad.shape_for(a.ne), ..a })?;
    Ok(Box::new(pad))
}

impl Op for Pad {
    fn name(&self) -> &'static str {
        if self.border == Border::Mirrored { "PAD_REFLECT_1D" } else { "PAD" }
    }

    fn op_params(&self) -> OpParams {
        let [[l0, l1, l2, l3], [r0, r1, r2, r3]] = self.widths();
        OpParams::integers([l0, r0, l1, r1, l2, r2, l3, r3, (self.border == Border::Circular).into()])
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let [[l0, l1, l2, l3], [r0, r1, r2, r3]] = self.widths();
        let (one_side, both_sides) = match self.border {
            Border::Zeros => (ggml_pad, ggml_pad_ext),
            Border::Circular => (ggml_pad_circular, ggml_pad_ext_circular),
            Border::Mirrored => return ggml.node(ggml_pad_reflect_1d, (sources[0], l0, r0)),
        };
        if self.before == [0; 4] {
            ggml.node(one_side, (sources[0], r0, r1, r2, r3))
        } else {
            ggml.node(both_sides, (sources[0], l0, r0, l1, r1, l2, r2, l3, r3))
        }
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let (Self { border, before, .. }, shape) = (*self, sources[0].shape());
        rearrange::reference(&sources[0], result.ne, 0.0, move |index: Shape| {
            let along = |axis: usize| border.origin(index[axis] as i64 - before[axis] as i64, shape[axis] as i64);
            Some([along(0)?, along(1)?, along(2)?, along(3)?])
        })
    }
}
