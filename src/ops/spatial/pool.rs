//! POOL_1D and POOL_2D: the maximum or the mean of the pixels under a window. POOL_2D_BACK is the gradient of POOL_2D.
//!
//! ggml's conventions: the mean of POOL_2D counts padding as zeros, and that of POOL_1D leaves it out. A window that
//! holds only padding has the mean 0, and the lowest finite f32 as its maximum. Of equal maxima, the first has
//! the gradient.

use anyhow::{Result, ensure};

use super::sums::Sums;
use super::window::{Axis, Direction, Window};
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::Fill;
use crate::graph::{Graph, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::budget::{Allowance, Budget};
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Shape, Type};

const PLANAR: &[&str] = &["pool_type=avg,type_input=f32,ne_input=[11,9,3,2],k0=3,k1=3,s0=1,s1=1,p0=1,p1=1"];

pub const CASES: &[Definition] = &[
    Definition {
        name: "POOL_1D",
        forms: &["pool_type=avg,type_input=f32,ne_input=[24,3,2,2],k0=3,s0=3,p0=0"],
        extras: "v=0",
        read: Some(read),
        build,
    },
    Definition { name: "POOL_2D", forms: PLANAR, extras: "v=0", read: Some(read), build },
    Definition { name: "POOL_2D_BACK", forms: PLANAR, extras: "", read: Some(read_back), build: build_back },
];

/// No tensor bounds the size of a pooling window, as a kernel does for a convolution.
const MAX_TAPS: usize = 1 << 20;

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let (pool, pooled) = Pool::parse(params)?;
    let image = super::image(params, graph, params.float_type("type_input")?, params.shape("ne_input")?)?;
    graph.apply(pool, &[image], Type::F32, pooled)?;
    pool.window.check_work(Direction::Forward, graph.layout(image).elements())
}

fn build_back(params: &Params, graph: &mut Graph) -> Result<()> {
    let ((pool, pooled), shape) = (Pool::parse(params)?, params.shape("ne_input")?);
    let gradient = graph.input("gradient", Type::F32, pooled, params.signal()?.fill())?;
    let image = graph.input("input", params.float_type("type_input")?, shape, Fill::weights())?;
    graph.apply(PoolBack(pool), &[gradient, image], Type::F32, shape)?;
    pool.window.check_work(Direction::Transposed, graph.layout(gradient).elements())
}

/// Numbered as in `enum ggml_op_pool`.
#[derive(Clone, Copy, PartialEq)]
enum Statistic {
    Maximum = 0,
    Mean = 1,
}

#[derive(Clone, Copy)]
struct Pool {
    statistic: Statistic,
    window: Window,
    is_2d: bool,
}

impl Pool {
    /// The op, and the shape of its result.
    fn parse(params: &Params) -> Result<(Self, Shape)> {
        let statistic = params.choice("pool_type", &[("avg", Statistic::Mean), ("max", Statistic::Maximum)])?;
        let y = params.has("k1").then(|| params.sizes(["k1", "s1", "p1"])).transpose()?;
        Self::new(statistic, params.shape("ne_input")?, params.sizes(["k0", "s0", "p0"])?, y)
    }

    fn read(node: &RawNode, image: Shape, is_2d: bool) -> Result<(Self, Shape)> {
        let [statistic, k0, k1, s0, s1, p0, p1] = node.sizes(0)?;
        let statistic = if statistic == 0 { Statistic::Maximum } else { Statistic::Mean };
        if is_2d {
            Self::new(statistic, image, [k0, s0, p0], Some([k1, s1, p1]))
        } else {
            Self::new(statistic, image, node.sizes(1)?, None)
        }
    }

    /// Each axis has its taps, its stride and its padding.
    fn new(statistic: Statistic, image: Shape, x: [usize; 3], y: Option<[usize; 3]>) -> Result<(Self, Shape)> {
        let ([width, height, channels, batch], is_2d) = (image, y.is_some());
        let axis = |pixels, [taps, stride, padding]: [usize; 3]| {
            ensure!(taps <= pixels + 2 * padding, "a window of {taps} does not fit in the padded input");
            Axis::over(pixels, taps, [stride, padding, 1])
        };
        let (x, y) = (axis(width, x)?, y.map_or(Ok(Axis::SINGLE), |y| axis(height, y))?);
        let window = Window::new([x, y]);
        ensure!(window.taps() <= MAX_TAPS, "a window cannot have more than {MAX_TAPS} elements");
        Ok((Self { statistic, window, is_2d }, [x.places, if is_2d { y.places } else { height }, channels, batch]))
    }

    /// Calls `visit` with the index of each element of the input under the window of result `index`.
    fn under(&self, index: usize, mut visit: impl FnMut(usize)) {
        let (pixels, places) = self.window.planes(Direction::Forward);
        self.window.visit(Direction::Forward, index % places, |_, pixel| visit(index / places * pixels + pixel));
    }

    /// Calls `visit` with the index of each result whose window covers element `index` of the input.
    fn over(&self, index: usize, mut visit: impl FnMut(usize)) {
        let (pixels, places) = self.window.planes(Direction::Forward);
        self.window.visit(Direction::Transposed, index % pixels, |_, place| visit(index / pixels * places + place));
    }

    fn results(&self, image: &[f64]) -> usize {
        image.len() / self.window.pixels() * self.window.places()
    }

    /// For each result, the index of its first maximum.
    fn winners(&self, image: &[f64]) -> Vec<Option<usize>> {
        let winner = |index| {
            let mut best: Option<usize> = None;
            self.under(index, |pixel| best = best.filter(|&best| image[best] >= image[pixel]).or(Some(pixel)));
            best
        };
        (0..self.results(image)).map(winner).collect()
    }

    fn maxima(&self, image: &[f64]) -> Vec<f64> {
        self.winners(image).into_iter().map(|winner| winner.map_or(f32::MIN.into(), |pixel| image[pixel])).collect()
    }

    fn means(&self, image: &[f64]) -> Sums {
        Sums::new(self.results(image), |index, terms| {
            self.under(index, |pixel| terms.push(image[pixel]));
            let count = if self.is_2d { self.window.taps() } else { terms.len() };
            terms.iter_mut().for_each(|term| *term /= count as f64);
        })
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([image], is_2d) = (node.all()?, node.op == "POOL_2D");
    let (pool, pooled) = Pool::read(node, image.ne, is_2d)?;
    node.fits(image.ty.float().is_some())?;
    node.gives(Type::F32, pooled)?;
    Ok(Box::new(pool))
}

fn read_back(node: &RawNode) -> Result<Box<dyn Op>> {
    let [gradient, image] = node.all()?;
    let (pool, pooled) = Pool::read(node, image.ne, true)?;
    node.fits(gradient.ne == pooled)?;
    node.gives(Type::F32, image.ne)?;
    Ok(Box::new(PoolBack(pool)))
}

impl Op for Pool {
    fn name(&self) -> &'static str {
        if self.is_2d { "POOL_2D" } else { "POOL_1D" }
    }

    fn op_params(&self) -> OpParams {
        let (statistic, [[k0, k1, _], [s0, s1, _], [p0, p1, _], _]) = (self.statistic as i32, self.window.arguments());
        if self.is_2d {
            OpParams::integers([statistic, k0, k1, s0, s1, p0, p1])
        } else {
            OpParams::integers([statistic, k0, s0, p0])
        }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let (statistic, [[k0, k1, _], [s0, s1, _], [p0, p1, _], _]) = (self.statistic as i32, self.window.arguments());
        if self.is_2d {
            ggml.node(ggml_pool_2d, (sources[0], statistic, k0, k1, s0, s1, p0 as f32, p1 as f32))
        } else {
            ggml.node(ggml_pool_1d, (sources[0], statistic, k0, s0, p0))
        }
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        let (pool, image) = (*self, sources[0].values());
        if pool.statistic == Statistic::Maximum {
            return Reference::new(pool.maxima(&image), move |context| {
                // Not bit for bit, since either of 0 and -0 is their maximum.
                Budget::Each(vec![Allowance::default(); context.result.len()].into())
            });
        }
        let means = pool.means(&image);
        Reference::new(means.values.clone(), move |context| means.budget(context.arithmetic.functions.divide_error()))
    }
}

struct PoolBack(Pool);

impl Op for PoolBack {
    fn name(&self) -> &'static str {
        "POOL_2D_BACK"
    }

    fn op_params(&self) -> OpParams {
        self.0.op_params()
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let (statistic, [[k0, k1, _], [s0, s1, _], [p0, p1, _], _]) =
            (self.0.statistic as i32, self.0.window.arguments());
        ggml.node(ggml_pool_2d_back, (sources[0], sources[1], statistic, k0, k1, s0, s1, p0 as f32, p1 as f32))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let (pool, gradient) = (self.0, sources[0].values());
        if pool.statistic == Statistic::Mean {
            let taps = pool.window.taps() as f64;
            let sums =
                Sums::new(result.elements(), |pixel, terms| pool.over(pixel, |at| terms.push(gradient[at] / taps)));
            return Reference::new(sums.values.clone(), move |context| {
                sums.budget(context.arithmetic.functions.divide_error())
            });
        }
        let winners = pool.winners(&sources[1].values());
        let sums = Sums::new(result.elements(), |pixel, terms| {
            pool.over(pixel, |at| terms.extend((winners[at] == Some(pixel)).then_some(gradient[at])));
        });
        Reference::new(sums.values.clone(), move |_| sums.budget(0.0))
    }
}
