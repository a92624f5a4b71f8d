//! CONV_2D and CONV_3D: `result[place, o] = Σ kernel[tap, i, o] · input[pixel(place, tap), i]` over taps and input
//! channels, with zeros for padding. In CONV_2D_DW each channel has a filter of its own, and meets no other.

use anyhow::{Result, ensure};

use super::convolution::Convolution;
use super::window::{Axis, Direction, Window};
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal};
use crate::graph::{Graph, NodeId, Op, OpParams, Params, RawNode, Reference};
use crate::ops::Definition;
use crate::symbol;
use crate::tensor::{Layout, Operand, Shape, Type};

pub const CASES: &[Definition] = &[
    Definition {
        name: "CONV_2D",
        forms: &["ne_input=[19,13,5,2],ne_kernel=[3,2,5,4],type_kernel=f32,stride0=1,stride1=1,padding0=0,padding1=0,\
                  dilation0=1,dilation1=1,cwhn=0"],
        extras: "v=0",
        read: Some(read_2d),
        build: build_2d,
    },
    Definition {
        name: "CONV_2D_DW",
        forms: &["ne_input=[19,13,9,2],ne_kernel=[3,2,1,9],type_kernel=f32,stride=1,padding=0,dilation=1,cwhn=0"],
        extras: "v=0",
        read: Some(read_2d),
        build: build_depthwise,
    },
    Definition {
        name: "CONV_3D",
        forms: &["N=2,IC=3,ID=5,IH=7,IW=9,OC=4,KD=2,KH=3,KW=4,s0=1,s1=1,s2=1,p0=0,p1=0,p2=0,d0=1,d1=1,d2=1,\
                  type_kernel=f32"],
        extras: "v=0",
        read: Some(read_3d),
        build: build_3d,
    },
];

/// From the order in memory to the logical order, where channels run fastest.
const IMAGE_AXES: Shape = [2, 0, 1, 3];
const KERNEL_AXES: Shape = [3, 2, 0, 1];

/// The kernel and the input of a two-dimensional convolution.
fn operands(params: &Params, graph: &mut Graph) -> Result<[NodeId; 2]> {
    let (kernel, input) = (params.shape("ne_kernel")?, params.shape("ne_input")?);
    let (ty, signal) = (params.float_type("type_kernel")?, params.signal()?);
    if !params.flag("cwhn")? {
        return Ok([
            graph.input("kernel", ty, kernel, signal.weights())?,
            super::image(params, graph, Type::F32, input)?,
        ]);
    }
    ensure!(!params.flag("v")?, "`cwhn` and `v` do not go together");
    let mut permuted = |name, ty, shape: Shape, axes: Shape, fill| {
        let stored = graph.input(name, ty, axes.map(|axis| shape[axis]), fill)?;
        graph.permute(stored, axes)
    };
    Ok([
        permuted("kernel", ty, kernel, KERNEL_AXES, signal.weights())?,
        permuted("input", Type::F32, input, IMAGE_AXES, signal.fill())?,
    ])
}

fn build_2d(params: &Params, graph: &mut Graph) -> Result<()> {
    let sources = operands(params, graph)?;
    let [[taps_x, taps_y, inputs, outputs], [width, height, channels, batch]] = sources.map(|node| graph.shape(node));
    ensure!(inputs == channels, "the kernel has {inputs} input channels, and the input {channels}");
    let x = Axis::over(width, taps_x, params.sizes(["stride0", "padding0", "dilation0"])?)?;
    let y = Axis::over(height, taps_y, params.sizes(["stride1", "padding1", "dilation1"])?)?;
    let op = Conv::new(Kind::Planar, Window::new([x, y]), [inputs, outputs, 1]);
    op.convolution.apply(graph, op, sources, [x.places, y.places, outputs, batch]).map(drop)
}

fn build_depthwise(params: &Params, graph: &mut Graph) -> Result<()> {
    let sources = operands(params, graph)?;
    let [[taps_x, taps_y, inputs, filters], [width, height, channels, batch]] = sources.map(|node| graph.shape(node));
    ensure!(inputs == 1 && filters == channels, "`ne_kernel` must end in 1 and the input's {channels} channels");
    let steps = params.sizes(["stride", "padding", "dilation"])?;
    let (x, y) = (Axis::over(width, taps_x, steps)?, Axis::over(height, taps_y, steps)?);
    let op = Conv::new(Kind::Depthwise, Window::new([x, y]), [1, 1, channels]);
    let shape = [x.places, y.places, channels, batch];
    let result = op.convolution.apply(graph, op, sources, shape)?;
    if params.flag("cwhn")? {
        // ggml recognises this layout by its strides, and gives it to the result too.
        ensure!(width > 1 && channels > 1, "`cwhn` needs more than one column and more than one channel");
        let stored = Layout::contiguous(Type::F32, IMAGE_AXES.map(|axis| shape[axis]))?;
        graph.nodes[result].layout = stored.permuted(IMAGE_AXES)?;
    }
    Ok(())
}

fn build_3d(params: &Params, graph: &mut Graph) -> Result<()> {
    let axis = |pixels, taps, steps| Axis::over(params.size(pixels)?, params.size(taps)?, params.sizes(steps)?);
    let x = axis("IW", "KW", ["s0", "p0", "d0"])?;
    let y = axis("IH", "KH", ["s1", "p1", "d1"])?;
    let z = axis("ID", "KD", ["s2", "p2", "d2"])?;
    let counts @ [batch, inputs, outputs] = params.sizes(["N", "IC", "OC"])?;
    ensure!(counts.iter().all(|&count| i32::try_from(count).is_ok()), "`N`, `IC` and `OC` must be below 2^31");
    let (ty, weights) = (params.float_type("type_kernel")?, params.signal()?.weights());
    let kernel = graph.input("kernel", ty, [x.taps, y.taps, z.taps, inputs * outputs], weights)?;
    let input = super::image(params, graph, Type::F32, [x.pixels, y.pixels, z.pixels, inputs * batch])?;
    let op = Conv::new(Kind::Volume { batch }, Window::new([x, y, z]), [inputs, outputs, 1]);
    op.convolution.apply(graph, op, [kernel, input], [x.places, y.places, z.places, outputs * batch]).map(drop)
}

enum Kind {
    Planar,
    Depthwise,
    Volume { batch: usize },
}

struct Conv {
    kind: Kind,
    convolution: Convolution,
}

impl Conv {
    fn new(kind: Kind, window: Window, [inputs, outputs, groups]: [usize; 3]) -> Self {
        Self { kind, convolution: Convolution { window, direction: Direction::Forward, inputs, outputs, groups } }
    }
}

fn read_2d(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([kernel, input], [s0, s1, p0, p1, d0, d1]) = (node.all()?, node.sizes(0)?);
    let ([_, _, inputs, outputs], [_, _, channels, batch]) = (kernel.ne, input.ne);
    let (x, y) =
        (Axis::over(input.ne[0], kernel.ne[0], [s0, p0, d0])?, Axis::over(input.ne[1], kernel.ne[1], [s1, p1, d1])?);
    let window = Window::new([x, y]);
    let op = node.among([
        Conv::new(Kind::Planar, window, [inputs, outputs, 1]),
        Conv::new(Kind::Depthwise, window, [1, 1, outputs]),
    ]);
    node.fits(inputs == op.convolution.inputs && channels == inputs * op.convolution.groups)?;
    node.fits(kernel.ty.float().is_some() && input.ty == Type::F32)?;
    node.gives(Type::F32, [x.places, y.places, outputs, batch])?;
    Ok(Box::new(op))
}

fn read_3d(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([kernel, input], [s0, s1, s2, p0, p1, p2, d0, d1, d2, inputs, batch, outputs]) = (node.all()?, node.sizes(0)?);
    let axis = |axis: usize, steps| Axis::over(input.ne[axis], kernel.ne[axis], steps);
    let (x, y, z) = (axis(0, [s0, p0, d0])?, axis(1, [s1, p1, d1])?, axis(2, [s2, p2, d2])?);
    node.fits(kernel.ne[3] == inputs * outputs && input.ne[3] == inputs * batch)?;
    node.fits(kernel.ty.float().is_some() && input.ty == Type::F32)?;
    node.gives(Type::F32, [x.places, y.places, z.places, outputs * batch])?;
    Ok(Box::new(Conv::new(Kind::Volume { batch }, Window::new([x, y, z]), [inputs, outputs, 1])))
}

impl Op for Conv {
    fn name(&self) -> &'static str {
        match self.kind {
            Kind::Planar => "CONV_2D",
            Kind::Depthwise => "CONV_2D_DW",
            Kind::Volume { .. } => "CONV_3D",
        }
    }

    fn op_params(&self) -> OpParams {
        let Convolution { window, inputs, outputs, .. } = self.convolution;
        let [_, [s0, s1, s2], [p0, p1, p2], [d0, d1, d2]] = window.arguments();
        match self.kind {
            Kind::Planar | Kind::Depthwise => OpParams::integers([s0, s1, p0, p1, d0, d1]),
            Kind::Volume { batch } => OpParams::integers([s0, s1, s2, p0, p1, p2, d0, d1, d2])
                .and_integers(9, [inputs, batch, outputs].map(|count| count as i32)),
        }
    }

    fn fill(&self, slot: usize, _: &RawNode, signal: Signal) -> Fill {
        if slot == 0 { signal.weights() } else { signal.fill() }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let Convolution { window, inputs, outputs, .. } = self.convolution;
        let (kernel, input, [_, [s0, s1, s2], [p0, p1, p2], [d0, d1, d2]]) =
            (sources[0], sources[1], window.arguments());
        match self.kind {
            Kind::Planar => ggml.node(ggml_conv_2d_direct, (kernel, input, s0, s1, p0, p1, d0, d1)),
            Kind::Depthwise => ggml.node(ggml_conv_2d_dw_direct, (kernel, input, s0, s1, p0, p1, d0, d1)),
            Kind::Volume { batch } => {
                // The op was made by ggml_conv_3d until that name went to a graph around IM2COL_3D.
                let has_old_name = ggml.has(ggml_conv_3d_as_one_op) && !ggml.has(symbol!(ggml_im2col_3d));
                let constructor = if has_old_name { ggml_conv_3d_as_one_op } else { ggml_conv_3d_direct };
                let [inputs, batch, outputs] = [inputs, batch, outputs].map(|count| count as i32);
                ggml.node(constructor, (kernel, input, s0, s1, s2, p0, p1, p2, d0, d1, d2, inputs, batch, outputs))
            }
        }
    }

    fn flops(&self, sources: &[Layout], result: &Layout) -> f64 {
        let Convolution { outputs, groups, .. } = self.convolution;
        2.0 * (sources[0].elements() / (outputs * groups)) as f64 * result.elements() as f64
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        self.convolution.reference(sources)
    }
}
