//! IM2COL and IM2COL_3D unfold an image: `columns[tap, channel, place] = image[pixel(place, tap), channel]`.
//! IM2COL_BACK and COL2IM_1D are the transpose: each pixel is the sum of the entries that would be copies of it.

use anyhow::{Result, ensure};

use super::sums::Sums;
use super::window::{Axis, Direction, Window};
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal};
use crate::graph::{Graph, NodeId, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::precision::Requests;
use crate::ops::Definition;
use crate::ops::products::mul_mat::MulMat;
use crate::tensor::{Layout, Operand, Shape, Type};

pub const CASES: &[Definition] = &[
    Definition {
        name: "IM2COL",
        forms: &["type_input=f32,type_kernel=f16,dst_type=f32,ne_input=[11,9,3,2],ne_kernel=[3,2,3,1],\
                  s0=1,s1=1,p0=1,p1=1,d0=1,d1=1,is_2D=1"],
        extras: "v=0",
        read: Some(read_im2col),
        build: build_im2col,
    },
    Definition {
        name: "IM2COL_3D",
        forms: &["type_input=f32,type_kernel=f16,dst_type=f32,ne_input=[9,8,7,6],ne_kernel=[4,3,2,3],IC=3,\
                  s0=1,s1=1,s2=1,p0=1,p1=1,p2=1,d0=1,d1=1,d2=1,v=0"],
        extras: "",
        read: Some(read_im2col_3d),
        build: build_im2col_3d,
    },
    Definition {
        name: "IM2COL_BACK",
        forms: &["type=f32,type_kernel=f32,ne_input=[11,9,3,2],ne_kernel=[3,2,3,1],\
                  s0=1,s1=1,p0=1,p1=1,d0=1,d1=1,is_2D=1"],
        extras: "",
        read: Some(read_im2col_back),
        build: build_im2col_back,
    },
    Definition {
        name: "COL2IM_1D",
        forms: &["type=f32,K=4,OC=3,T_in=7,s0=2,p0=0"],
        extras: "",
        read: Some(read_col2im),
        build: build_col2im,
    },
    Definition {
        name: "CONV_1D_DW",
        forms: &["ne_input=[64,16,1,1],ne_kernel=[3,1,16,1],type_kernel=f32,stride=1,padding=0,dilation=1"],
        extras: "",
        read: None,
        build: build_depthwise,
    },
];

/// ggml takes the window's size from a kernel, and reads nothing else of it.
fn kernel(params: &Params, graph: &mut Graph) -> Result<NodeId> {
    graph.input("kernel", params.float_type("type_kernel")?, params.shape("ne_kernel")?, unread())
}

fn unread() -> Fill {
    Fill::rows(|_, values| values.fill(0.0))
}

/// The geometry of IM2COL and its transpose, and the shape of the columns.
fn planar(image: Shape, kernel: Shape, x_steps: [usize; 3], y_steps: Option<[usize; 3]>) -> Result<(Columns, Shape)> {
    let x = Axis::over(image[0], kernel[0], x_steps)?;
    let (y, channels, [rows, batch]) = if let Some(y_steps) = y_steps {
        ensure!(image[2] == kernel[2], "`ne_input[2]` and `ne_kernel[2]`, the channels, must be equal");
        let y = Axis::over(image[1], kernel[1], y_steps)?;
        (y, image[2], [y.places, image[3]])
    } else {
        ensure!(image[1] == kernel[1] && image[3] == 1, "the shapes must be [length,IC,N,1] and [taps,IC,OC,1]");
        (Axis::SINGLE, image[1], [image[2], 1])
    };
    let columns = Columns { window: Window::new([x, y]), channels, dimensions: if y_steps.is_some() { 2 } else { 1 } };
    Ok((columns, [columns.depth(), x.places, rows, batch]))
}

fn planar_case(params: &Params) -> Result<(Columns, Shape)> {
    let y_steps = params.flag("is_2D")?.then(|| params.sizes(["s1", "p1", "d1"])).transpose()?;
    planar(params.shape("ne_input")?, params.shape("ne_kernel")?, params.sizes(["s0", "p0", "d0"])?, y_steps)
}

/// The same for IM2COL_3D, with the stride, padding and dilation of each axis.
fn volume(image: Shape, kernel: Shape, steps: [[usize; 3]; 3], channels: usize) -> Result<(Columns, Shape)> {
    ensure!((1..=image[3]).contains(&channels), "`IC` must be from 1 to `ne_input[3]`");
    let axis = |axis: usize| Axis::over(image[axis], kernel[axis], steps[axis]);
    let (x, y, z) = (axis(0)?, axis(1)?, axis(2)?);
    let columns = Columns { window: Window::new([x, y, z]), channels, dimensions: 3 };
    Ok((columns, [columns.depth(), x.places, y.places, z.places.saturating_mul(image[3] / channels)]))
}

fn build_im2col(params: &Params, graph: &mut Graph) -> Result<()> {
    let ((columns, shape), ty) = (planar_case(params)?, params.float_type("dst_type")?);
    let kernel = kernel(params, graph)?;
    let image = super::image(params, graph, params.float_type("type_input")?, params.shape("ne_input")?)?;
    graph.apply(Unfold { columns, ty }, &[kernel, image], ty, shape).map(drop)
}

/// The graph of `ggml_conv_1d_dw`: each channel is unfolded, and multiplied with its own filter.
fn build_depthwise(params: &Params, graph: &mut Graph) -> Result<()> {
    let (shape @ [length, channels, ..], filters) = (params.shape("ne_input")?, params.shape("ne_kernel")?);
    ensure!(
        shape[2..] == [1, 1] && filters[1..] == [1, channels, 1],
        "the shapes must be [length,C,1,1] and [taps,1,C,1]"
    );
    let (kernel_type, signal) = (params.float_type("type_kernel")?, params.signal()?);
    let kernel = graph.input("kernel", kernel_type, filters, signal.weights())?;
    let input = graph.input("input", Type::F32, shape, signal.fill())?;
    let image = graph.reshape(input, [length, 1, channels, 1])?;
    let (columns, unfolded) =
        planar(graph.shape(image), filters, params.sizes(["stride", "padding", "dilation"])?, None)?;
    let ty = if kernel_type.name() == "bf16" { Type::F32 } else { Type::F16 };
    let patches = graph.apply(Unfold { columns, ty }, &[kernel, image], ty, unfolded)?;
    let result = MulMat { requests: Requests::default() }.apply(graph, patches, kernel)?;
    graph.reshape(result, [unfolded[1], channels, 1, 1]).map(drop)
}

fn build_im2col_3d(params: &Params, graph: &mut Graph) -> Result<()> {
    let (whole, channels, ty) = (params.shape("ne_input")?, params.size("IC")?, params.float_type("dst_type")?);
    ensure!((1..=whole[3].min(i32::MAX as usize)).contains(&channels), "`IC` must be from 1 to `ne_input[3]`");
    let mut shape = if params.flag("v")? { whole.map(|size| size.saturating_sub(2)) } else { whole };
    // A view with fewer channels than one image has would leave no result to judge.
    shape[3] = shape[3].max(channels);
    let kernel = kernel(params, graph)?;
    let image = graph.input_within("input", params.float_type("type_input")?, shape, whole, params.signal()?.fill())?;
    let steps =
        [params.sizes(["s0", "p0", "d0"])?, params.sizes(["s1", "p1", "d1"])?, params.sizes(["s2", "p2", "d2"])?];
    let (columns, result) = volume(shape, graph.shape(kernel), steps, channels)?;
    graph.apply(Unfold { columns, ty }, &[kernel, image], ty, result).map(drop)
}

fn build_im2col_back(params: &Params, graph: &mut Graph) -> Result<()> {
    let ((columns, shape), image) = (planar_case(params)?, params.shape("ne_input")?);
    let gradient = graph.input("gradient", params.float_type("type")?, shape, params.signal()?.fill())?;
    let kernel = kernel(params, graph)?;
    graph.apply(Fold { columns, gradient_of: Some(image) }, &[gradient, kernel], Type::F32, image)?;
    columns.check_folding(graph.layout(gradient))
}

fn build_col2im(params: &Params, graph: &mut Graph) -> Result<()> {
    let ([taps, channels, places, stride, padding], ty) =
        (params.sizes(["K", "OC", "T_in", "s0", "p0"])?, params.float_type("type")?);
    ensure!(i32::try_from(channels).is_ok(), "`OC` must be below 2^31");
    let x = Axis::covered(places, taps, stride, padding)?;
    let columns = Columns { window: Window::new([x]), channels, dimensions: 1 };
    let source = graph.input("columns", ty, [columns.depth(), places, 1, 1], params.signal()?.fill())?;
    graph.apply(Fold { columns, gradient_of: None }, &[source], ty, [x.pixels, channels, 1, 1])?;
    columns.check_folding(graph.layout(source))
}

#[derive(Clone, Copy)]
struct Columns {
    window: Window,
    channels: usize,
    dimensions: usize,
}

impl Columns {
    fn depth(&self) -> usize {
        self.window.taps().saturating_mul(self.channels)
    }

    fn op_params(&self) -> OpParams {
        let [_, [s0, s1, s2], [p0, p1, p2], [d0, d1, d2]] = self.window.arguments();
        match self.dimensions {
            3 => OpParams::integers([s0, s1, s2, p0, p1, p2, d0, d1, d2, self.channels as i32]),
            dimensions => OpParams::integers([s0, s1, p0, p1, d0, d1, (dimensions == 2).into()]),
        }
    }

    fn check_folding(&self, entries: Layout) -> Result<()> {
        self.window.check_work(Direction::Transposed, entries.elements() / self.window.taps())
    }
}

struct Unfold {
    columns: Columns,
    ty: Type,
}

fn read_im2col(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([kernel, image], [s0, s1, p0, p1, d0, d1, is_2d]) = (node.all()?, node.sizes(0)?);
    let (columns, shape) = planar(image.ne, kernel.ne, [s0, p0, d0], (is_2d != 0).then_some([s1, p1, d1]))?;
    unfold(node, columns, shape)
}

fn read_im2col_3d(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([kernel, image], [s0, s1, s2, p0, p1, p2, d0, d1, d2, channels]) = (node.all()?, node.sizes(0)?);
    let (columns, shape) = volume(image.ne, kernel.ne, [[s0, p0, d0], [s1, p1, d1], [s2, p2, d2]], channels)?;
    unfold(node, columns, shape)
}

fn unfold(node: &RawNode, columns: Columns, shape: Shape) -> Result<Box<dyn Op>> {
    node.maps(Layout { ne: shape, ..node.result })?;
    Ok(Box::new(Unfold { columns, ty: node.result.ty }))
}

fn read_im2col_back(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([gradient, kernel], [s0, s1, p0, p1, d0, d1, is_2d], image) = (node.all()?, node.sizes(0)?, node.result.ne);
    let (columns, shape) = planar(image, kernel.ne, [s0, p0, d0], (is_2d != 0).then_some([s1, p1, d1]))?;
    node.fits(gradient.ne == shape)?;
    node.gives(Type::F32, image)?;
    Ok(Box::new(Fold { columns, gradient_of: Some(image) }))
}

fn read_col2im(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([source], [stride, channels, padding]) = (node.all()?, node.sizes(0)?);
    node.fits(source.ne[0].is_multiple_of(channels) && source.rows() == source.ne[1])?;
    let x = Axis::covered(source.ne[1], source.ne[0] / channels, stride, padding)?;
    node.maps(Layout { ne: [x.pixels, channels, 1, 1], ..source })?;
    Ok(Box::new(Fold { columns: Columns { window: Window::new([x]), channels, dimensions: 1 }, gradient_of: None }))
}

impl Op for Unfold {
    fn name(&self) -> &'static str {
        if self.columns.dimensions == 3 { "IM2COL_3D" } else { "IM2COL" }
    }

    fn op_params(&self) -> OpParams {
        self.columns.op_params()
    }

    fn fill(&self, slot: usize, _: &RawNode, signal: Signal) -> Fill {
        if slot == 0 { unread() } else { signal.fill() }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let Columns { window, channels, dimensions } = self.columns;
        let [_, [s0, s1, s2], [p0, p1, p2], [d0, d1, d2]] = window.arguments();
        let (kernel, image, ty) = (sources[0], sources[1], self.ty);
        if dimensions == 3 {
            ggml.node(ggml_im2col_3d, (kernel, image, channels as i64, s0, s1, s2, p0, p1, p2, d0, d1, d2, ty))
        } else {
            ggml.node(ggml_im2col, (kernel, image, s0, s1, p0, p1, d0, d1, dimensions == 2, ty))
        }
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let Columns { window, channels, .. } = self.columns;
        super::movement(sources, result.ty, |images| {
            let unfold = |image| window.patches(Direction::Forward, image, 0..window.places());
            images.chunks_exact(window.pixels() * channels).map(unfold).collect::<Vec<_>>().concat()
        })
    }
}

struct Fold {
    columns: Columns,
    /// For IM2COL_BACK, the shape of the image.
    gradient_of: Option<Shape>,
}

impl Op for Fold {
    fn name(&self) -> &'static str {
        if self.gradient_of.is_some() { "IM2COL_BACK" } else { "COL2IM_1D" }
    }

    fn op_params(&self) -> OpParams {
        let [_, [stride, ..], [padding, ..], _] = self.columns.window.arguments();
        match self.gradient_of {
            Some(_) => self.columns.op_params(),
            None => OpParams::integers([stride, self.columns.channels as i32, padding]),
        }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let Columns { window, channels, dimensions } = self.columns;
        let [_, [s0, s1, _], [p0, p1, _], [d0, d1, _]] = window.arguments();
        let Some(image) = self.gradient_of else {
            return ggml.node(ggml_col2im_1d, (sources[0], s0, channels as i32, p0));
        };
        let image = image.map(|size| size as i64);

        ggml.node(ggml_im2col_back, (sources[0], sources[1], image, s0, s1, p0, p1, d0, d1, dimensions == 2))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let (Columns { window, channels, .. }, entries) = (self.columns, sources[0].values());
        let (pixels, places, taps) = (window.pixels(), window.places(), window.taps());
        let sums = Sums::new(result.elements(), |index, terms| {
            let (pixel, channel, image) = (index % pixels, index / pixels % channels, index / pixels / channels);
            window.visit(Direction::Transposed, pixel, |tap, place| {
                terms.push(entries[((image * places + place) * channels + channel) * taps + tap]);
            });
        });
        sums.reference()
    }
}
