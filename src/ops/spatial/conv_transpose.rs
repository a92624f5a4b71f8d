//! CONV_TRANSPOSE_1D and CONV_TRANSPOSE_2D: `result[place · stride + tap, o] += kernel[tap, o, i] · input[place, i]`.

use anyhow::{Result, ensure};

use super::convolution::Convolution;
use super::window::{Axis, Direction, Window};
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal};
use crate::graph::{Graph, NodeId, Op, OpParams, Params, RawNode, Reference};
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Type};

pub const CASES: &[Definition] = &[
    Definition {
        name: "CONV_TRANSPOSE_1D",
        forms: &["ne_input=[23,7,1,1],ne_kernel=[5,3,7,1],s0=1,p0=0,d0=1"],
        extras: "type_kernel=f32,v=0",
        read: Some(read_1d),
        build: build_1d,
    },
    Definition {
        name: "CONV_TRANSPOSE_2D",
        forms: &["kernel_type=f16,ne_input=[10,7,5,1],ne_kernel=[3,2,4,5],stride=1"],
        extras: "v=0",
        read: Some(read_2d),
        build: build_2d,
    },
];

fn operands(params: &Params, graph: &mut Graph, kernel_type: &str) -> Result<[NodeId; 2]> {
    let (ty, weights) = (params.float_type(kernel_type)?, params.signal()?.weights());
    let kernel = graph.input("kernel", ty, params.shape("ne_kernel")?, weights)?;
    Ok([kernel, super::image(params, graph, Type::F32, params.shape("ne_input")?)?])
}

fn build_1d(params: &Params, graph: &mut Graph) -> Result<()> {
    let sources = operands(params, graph, "type_kernel")?;
    let [[taps, outputs, inputs, kernels], [places, rest @ ..]] = sources.map(|node| graph.shape(node));
    ensure!(kernels == 1 && rest == [inputs, 1, 1], "the shapes must be [length,IC,1,1] and [taps,OC,IC,1]");
    ensure!(params.sizes(["p0", "d0"])? == [0, 1], "ggml defines this op only for `p0=0` and `d0=1`");
    let x = Axis::covered(places, taps, params.size("s0")?, 0)?;
    let op = ConvTranspose::new(false, Window::new([x]), inputs, outputs);
    op.convolution.apply(graph, op, sources, [x.pixels, outputs, 1, 1]).map(drop)
}

fn build_2d(params: &Params, graph: &mut Graph) -> Result<()> {
    let sources = operands(params, graph, "kernel_type")?;
    let [[taps_x, taps_y, outputs, inputs], [width, height, channels, batch]] = sources.map(|node| graph.shape(node));
    ensure!(inputs == channels, "the kernel has {inputs} input channels, and the input {channels}");
    let stride = params.size("stride")?;
    let (x, y) = (Axis::covered(width, taps_x, stride, 0)?, Axis::covered(height, taps_y, stride, 0)?);
    let op = ConvTranspose::new(true, Window::new([x, y]), inputs, outputs);
    op.convolution.apply(graph, op, sources, [x.pixels, y.pixels, outputs, batch]).map(drop)
}

struct ConvTranspose {
    is_2d: bool,
    convolution: Convolution,
}

impl ConvTranspose {
    fn new(is_2d: bool, window: Window, inputs: usize, outputs: usize) -> Self {
        Self {
            is_2d,
            convolution: Convolution { window, direction: Direction::Transposed, inputs, outputs, groups: 1 },
        }
    }
}

fn read_1d(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([kernel, input], [stride]) = (node.all()?, node.sizes(0)?);
    let ([taps, outputs, inputs, kernels], [places, rest @ ..]) = (kernel.ne, input.ne);
    let x = Axis::covered(places, taps, stride, 0)?;
    node.fits(kernel.ty.float().is_some() && kernels == 1 && rest == [inputs, 1, 1])?;
    node.gives(Type::F32, [x.pixels, outputs, 1, 1])?;
    Ok(Box::new(ConvTranspose::new(false, Window::new([x]), inputs, outputs)))
}

fn read_2d(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([kernel, input], [stride]) = (node.all()?, node.sizes(0)?);
    let ([taps_x, taps_y, outputs, inputs], [width, height, channels, batch]) = (kernel.ne, input.ne);
    let (x, y) = (Axis::covered(width, taps_x, stride, 0)?, Axis::covered(height, taps_y, stride, 0)?);
    node.fits(kernel.ty.float().is_some() && inputs == channels)?;
    node.gives(Type::F32, [x.pixels, y.pixels, outputs, batch])?;
    Ok(Box::new(ConvTranspose::new(true, Window::new([x, y]), inputs, outputs)))
}

impl Op for ConvTranspose {
    fn name(&self) -> &'static str {
        if self.is_2d { "CONV_TRANSPOSE_2D" } else { "CONV_TRANSPOSE_1D" }
    }

    fn op_params(&self) -> OpParams {
        let [_, [stride, ..], [padding, ..], [dilation, ..]] = self.convolution.window.arguments();
        if self.is_2d { OpParams::integers([stride]) } else { OpParams::integers([stride, padding, dilation]) }
    }

    fn fill(&self, slot: usize, _: &RawNode, signal: Signal) -> Fill {
        if slot == 0 { signal.weights() } else { signal.fill() }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let [_, [stride, ..], [padding, ..], [dilation, ..]] = self.convolution.window.arguments();
        if self.is_2d {
            ggml.node(ggml_conv_transpose_2d_p0, (sources[0], sources[1], stride))
        } else {
            ggml.node(ggml_conv_transpose_1d, (sources[0], sources[1], stride, padding, dilation))
        }
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        self.convolution.reference(sources)
    }
}
