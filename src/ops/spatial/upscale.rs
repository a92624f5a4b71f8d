//! UPSCALE: resamples a tensor to another shape. The mode applies to axes 0 and 1; the others take the nearest sample.

use anyhow::{Context as _, Result, bail, ensure};

use super::resample::{self, Filter, Resampler, Taps};
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::{Context, Graph, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::budget::{Allowance, Budget, F32_ROUNDING};
use crate::ops::Definition;
use crate::symbol;
use crate::tensor::{Layout, Operand, Shape, Type, scaled};

pub const CASES: &[Definition] = &[Definition {
    name: "UPSCALE",
    forms: &[
        "type=f32,ne=[11,7,3,2],scale_factor=2,mode=nearest,transpose=0",
        "type=f32,ne=[11,7,3,2],ne_tgt=[17,12,3,2],mode=nearest",
    ],
    extras: "v=0,permute=[0,1,2,3]",
    read: Some(read),
    build,
}];

/// The flags of `enum ggml_scale_flag`.
const ALIGN_CORNERS: i32 = 1 << 8;
const ANTIALIAS: i32 = 1 << 9;
const FILTERS: [(Filter, i32); 4] =
    [(Filter::Nearest, 0), (Filter::Linear, 1), (Filter::Cubic, 2), (Filter::Antialiased, 1 | ANTIALIAS)];

/// Coordinates are computed in f32, which counts no further.
const MAX_SIZE: usize = 1 << 24;

/// The roundings in one weight: a cubic has up to eight operations for each of two axes.
const WEIGHT_ROUNDINGS: usize = 16;

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    ensure!(params.ty("type") == Type::F32, "ggml defines this op only for f32");
    let mut source = super::image(params, graph, Type::F32, params.shape("ne")?)?;
    source = graph.permute(source, params.shape("permute")?)?;
    let to = if params.has("ne_tgt") {
        params.shape("ne_tgt")?
    } else {
        if params.flag("transpose")? {
            source = graph.permute(source, [1, 0, 2, 3])?;
        }
        let factor = params.size("scale_factor")?;
        scaled(graph.shape(source), [factor, factor, 1, 1])
    };
    let from = graph.shape(source);
    ensure!(from.iter().chain(&to).all(|&size| size <= MAX_SIZE), "no axis can be longer than 2^24");
    let (filter, aligns_corners) = match params.word("mode") {
        "nearest" => (Filter::Nearest, false),
        "nearest|align_corners" => (Filter::Nearest, true),
        "bilinear" => (Filter::Linear, false),
        "bilinear|align_corners" => (Filter::Linear, true),
        "bilinear|antialias" => (Filter::Antialiased, false),
        "bilinear|align_corners|antialias" => (Filter::Antialiased, true),
        "bicubic" => (Filter::Cubic, false),
        "bicubic|align_corners" => (Filter::Cubic, true),
        _ => bail!(
            "`mode` must be nearest, bilinear or bicubic, then maybe |align_corners, then for bilinear |antialias"
        ),
    };
    graph.apply(Upscale { from, to, filter, aligns_corners }, &[source], Type::F32, to).map(drop)
}

/// The taps of an axis, for an error of its coordinates.
type TapsOf<'a> = &'a dyn Fn(&Resampler, f64) -> Taps;

#[derive(Clone, Copy)]
pub struct Upscale {
    from: Shape,
    to: Shape,
    filter: Filter,
    aligns_corners: bool,
}

impl Upscale {
    fn mode(&self) -> i32 {
        let (_, number) = FILTERS.into_iter().find(|(filter, _)| *filter == self.filter).expect("ggml has the filter");
        if self.aligns_corners { number | ALIGN_CORNERS } else { number }
    }

    fn resamplers(&self) -> [Resampler; 4] {
        std::array::from_fn(|axis| Resampler {
            from: self.from[axis],
            to: self.to[axis],
            filter: if axis < 2 { self.filter } else { Filter::Nearest },
            aligns_corners: axis < 2 && self.aligns_corners,
        })
    }

    /// How far each result moves from `exact` as the coordinates move within the relative error `doubt`.
    fn drift(&self, source: &[f64], exact: &[f64], doubt: f64, taps_of: TapsOf) -> Vec<f64> {
        let choices = self.resamplers().map(|resampler| {
            let errors: &[f64] = if resampler.is_certain() { &[0.0] } else { &[-doubt, 0.0, doubt] };
            let mut choices: Vec<Taps> = errors.iter().map(|&error| taps_of(&resampler, error)).collect();
            choices.dedup();
            choices
        });
        let mut drift = vec![0.0f64; exact.len()];
        for mut combination in 0..choices.iter().map(Vec::len).product() {
            let taps = choices.each_ref().map(|choices| {
                let choice = &choices[combination % choices.len()];
                combination /= choices.len();
                choice
            });
            for ((drift, moved), exact) in drift.iter_mut().zip(resample::apply(source, self.from, taps)).zip(exact) {
                *drift = drift.max((moved - exact).abs());
            }
        }
        drift
    }

    /// The error of computing the weights and the weighted sums.
    fn rounding(&self, source: &[f64], divide_error: f64, taps_of: TapsOf) -> Vec<f64> {
        // A small weight is a difference of larger numbers, so it errs as much as the largest of its sample.
        let mut envelopes = self.resamplers().map(|resampler| taps_of(&resampler, 0.0));
        for taps in envelopes.iter_mut().flatten() {
            let largest = taps.iter().fold(0.0, |largest: f64, (_, weight)| largest.max(weight.abs()));
            taps.iter_mut().for_each(|(_, weight)| *weight = largest);
        }
        let terms: usize = envelopes.iter().map(|taps| taps.iter().map(Vec::len).max().unwrap_or(0)).product();
        let relative = match self.filter {
            Filter::Nearest => 0.0,
            Filter::Linear | Filter::Cubic => (WEIGHT_ROUNDINGS + terms) as f64 * F32_ROUNDING,
            // The weights are summed too. Each axis divides twice for its radius, and the sum is divided once.
            _ => (WEIGHT_ROUNDINGS + 2 * terms) as f64 * F32_ROUNDING + 5.0 * divide_error,
        };
        let errors: Vec<f64> = source.iter().map(|value| relative * value.abs()).collect();
        resample::apply(&errors, self.from, envelopes.each_ref())
    }

    pub fn budget(&self, context: &Context, taps_of: TapsOf) -> Budget {
        let (source, divide_error) = (context.sources[0].values(), context.arithmetic.functions.divide_error());
        // A coordinate is an index divided by a quotient of sizes, and shifted.
        let doubt = 2.0 * (divide_error + F32_ROUNDING);
        let drift = self.drift(&source, context.result, doubt, taps_of);
        let errors = drift.into_iter().zip(self.rounding(&source, divide_error, taps_of));
        errors.map(|(drift, rounding)| Allowance::bound(drift + rounding)).collect()
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([source], [mode], to) = (node.all()?, node.integers(0), node.result.ne);
    let filter =
        FILTERS.into_iter().find(|(_, number)| *number == mode & !ALIGN_CORNERS).context("we do not know its mode")?.0;
    node.fits(source.ty == Type::F32 && source.ne.iter().chain(&to).all(|&size| size <= MAX_SIZE))?;
    node.gives(Type::F32, to)?;
    Ok(Box::new(Upscale { from: source.ne, to, filter, aligns_corners: mode & ALIGN_CORNERS != 0 }))
}

impl Op for Upscale {
    fn name(&self) -> &'static str {
        "UPSCALE"
    }

    fn op_params(&self) -> OpParams {
        OpParams::integers([self.mode()])
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        // A mode leaves no symbol of its own, so each is told by one that ggml gained at about the same time.
        let marker = match self.filter {
            Filter::Nearest | Filter::Linear => symbol!(ggml_upscale),
            Filter::Cubic => symbol!(ggml_solve_tri),
            _ => symbol!(ggml_argsort_top_k),
        };
        ensure!(ggml.has(marker), "the build is older than this mode of UPSCALE");
        if self.aligns_corners || ggml.has(symbol!(ggml_interpolate)) {
            let [ne0, ne1, ne2, ne3] = self.to.map(|size| size as i64);

            ggml.node(ggml_interpolate, (sources[0], ne0, ne1, ne2, ne3, self.mode()))
        } else {
            let [ne0, ne1, ne2, ne3] = self.to.map(|size| size as i32);
            ggml.node(ggml_upscale_ext, (sources[0], ne0, ne1, ne2, ne3, self.mode()))
        }
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        let (upscale, taps) = (*self, self.resamplers().map(|resampler| resampler.taps(0.0)));
        let values = resample::apply(&sources[0].values(), self.from, taps.each_ref());
        Reference::new(values, move |context| upscale.budget(context, &Resampler::taps))
    }
}
