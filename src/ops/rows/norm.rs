//! The norms, each `(x - centre) / spread`:
//!
//! | Op | Over | Centre | Spread |
//! |---|---|---|---|
//! | NORM | a row | the mean | `sqrt(variance + eps)` |
//! | RMS_NORM | a row | 0 | `sqrt(mean(x²) + eps)` |
//! | L2_NORM | a row | 0 | `max(sqrt(Σ x²), eps)` |
//! | GROUP_NORM | `ceil(ne2 / groups)` matrices, or as many as axis 2 has left | the mean | `sqrt(variance + eps)` |

use std::ops::Range;

use anyhow::{Result, ensure};

use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::Distribution;
use crate::graph::{Context, Graph, NodeId, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::budget::{Allowance, Allowances, Budget, F32_ROUNDING, Moments, SIGMAS, Sum};
use crate::numerics::precision::Accumulator;
use crate::ops::Definition;
use crate::tensor::formats::Float;
use crate::tensor::{Layout, Operand, Shape};

pub const CASES: &[Definition] = &[
    Definition {
        name: "NORM",
        forms: &["type=f32,ne=[64,5,4,3],v=0,eps=0.000001,noncontig_rows=0"],
        extras: "",
        read: Some(read),
        build: |params, graph| build(Kind::Layer, params, graph),
    },
    Definition {
        name: "RMS_NORM",
        forms: &["type=f32,ne=[64,5,4,3],v=0,eps=0.000001,inplace=0"],
        extras: "",
        read: Some(read),
        build: |params, graph| build(Kind::Rms, params, graph),
    },
    Definition {
        name: "L2_NORM",
        forms: &["type=f32,ne=[64,5,4,3],eps=0.000001,v=0,noncontig_rows=0"],
        extras: "",
        read: Some(read),
        build: |params, graph| build(Kind::L2, params, graph),
    },
    Definition {
        name: "GROUP_NORM",
        forms: &["type=f32,ne=[9,9,64,1],num_groups=32,eps=0.000001"],
        extras: "v=0",
        read: Some(read),
        build: |params, graph| build(Kind::groups(params)?, params, graph),
    },
];

fn build(kind: Kind, params: &Params, graph: &mut Graph) -> Result<()> {
    let op = Norm::new(kind, params)?;
    let shape = params.shape("ne")?;
    let axes = if params.is_set("noncontig_rows")? { [1, 0, 2, 3] } else { [0, 1, 2, 3] };
    op.check_signal(params, axes[0] == 1 || shape[0] <= 32)?;
    let stored = graph.input("a", params.float_type("type")?, axes.map(|axis| shape[axis]), params.signal()?.fill())?;
    let mut a = graph.permute(stored, axes)?;
    if params.flag("v")? {
        a = graph.window(a, shape.map(|size| size / 2), 0)?;
    }
    graph.map(op, &[a], params.is_set("inplace")?).map(drop)
}

/// What equal terms add to the error of a running f32 sum. They all round the same way, so each value's error counts
/// as often as it occurs, and only different values are independent.
fn drift_of_repeats(mut terms: Vec<f64>) -> f64 {
    terms.sort_by(f64::total_cmp);
    let pairs: usize = terms.chunk_by(|a, b| a == b).map(|run| run.len() * (run.len() - 1)).sum();
    let aligned = (SIGMAS * (pairs as f64 / 3.0).sqrt()).min(terms.len() as f64);
    // On average, the running sum is half of the total.
    aligned * F32_ROUNDING * terms.iter().sum::<f64>().abs() / 2.0
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Layer,
    Rms,
    L2,
    Groups(usize),
}

impl Kind {
    pub fn groups(params: &Params) -> Result<Self> {
        let groups = params.size("num_groups")?;
        ensure!((1..=1 << 24).contains(&groups), "`num_groups` must be from 1 to 2^24");
        Ok(Self::Groups(groups))
    }
}

#[derive(Clone, Copy)]
pub struct Norm {
    kind: Kind,
    eps: f32,
}

impl Norm {
    pub fn new(kind: Kind, params: &Params) -> Result<Self> {
        ensure!(params.real("eps") >= 0.0, "`eps` cannot be negative");
        Ok(Self { kind, eps: params.real("eps") })
    }

    /// A burst is the first 32 elements of each stored row, so it may make up whole rows.
    pub fn check_signal(self, params: &Params, burst_fills_rows: bool) -> Result<()> {
        let dist = params.signal()?.dist;
        let is_level = dist == Distribution::Constant || (dist == Distribution::Burst && burst_fills_rows);
        ensure!(
            !(self.kind == Kind::Layer && self.eps == 0.0 && is_level),
            "with `eps=0`, a row of equal values gives 0/0"
        );
        Ok(())
    }

    pub fn apply(self, graph: &mut Graph, a: NodeId) -> Result<NodeId> {
        graph.map(self, &[a], false)
    }

    fn is_centred(self) -> bool {
        matches!(self.kind, Kind::Layer | Kind::Groups(_))
    }

    /// The runs of elements that are normalised together.
    pub fn spans(self, shape: Shape) -> impl Iterator<Item = Range<usize>> {
        let (length, period) = match self.kind {
            Kind::Groups(groups) => (shape[0] * shape[1] * shape[2].div_ceil(groups), shape[0] * shape[1] * shape[2]),
            _ => (shape[0], shape[0]),
        };
        (0..shape.iter().product()).step_by(period).flat_map(move |first: usize| {
            (first..first + period).step_by(length).map(move |start| start..(start + length).min(first + period))
        })
    }

    /// The centre and the squared spread, with means taken over `count` elements.
    pub fn statistics(self, span: &[f64], count: usize) -> (f64, f64) {
        let (count, eps) = (count as f64, f64::from(self.eps));
        let mean = if self.is_centred() { span.iter().sum::<f64>() / count } else { 0.0 };
        let squares = span.iter().map(|x| (x - mean) * (x - mean)).sum::<f64>();
        (mean, if self.kind == Kind::L2 { squares.max(eps * eps) } else { squares / count + eps })
    }

    pub fn normalise(self, span: &mut [f64], count: usize) {
        let (mean, variance) = self.statistics(span, count);
        span.iter_mut().for_each(|x| *x = (*x - mean) / variance.sqrt());
    }

    /// What turns a mean of squares into the squared spread.
    fn weight(self, span: &[f64]) -> f64 {
        if self.kind == Kind::L2 { span.len() as f64 } else { 1.0 }
    }

    /// The error of the mean of `terms`.
    pub fn mean_error(context: &Context, terms: impl Iterator<Item = f64>) -> f64 {
        // A kernel may sum elements that are not side by side one at a time.
        let (arithmetic, strided) = (context.arithmetic, !context.sources[0].layout().is_packed_on(0));
        let accumulator = if strided { Accumulator::default() } else { arithmetic.reduction };
        let terms: Vec<f64> = terms.collect();
        let moments = Moments::of(&terms);
        let drift = if strided { drift_of_repeats(terms) } else { 0.0 };
        let sum = Sum { terms: moments.count, energy: moments.squares, total: moments.sum.abs(), grid: 0.0 };
        (sum.allowance(accumulator).reach() + drift + sum.total * arithmetic.functions.divide_error()) / sum.terms
    }

    /// Whether f32 cannot hold the sums or the squared spread, which then becomes Inf or zero.
    fn leaves_f32(self, span: &[f64], mean: f64, variance: f64) -> bool {
        let sum = if self.is_centred() { span.iter().map(|x| x.abs()).sum() } else { 0.0 };
        let squares: f64 = span.iter().map(|x| (x - mean) * (x - mean)).sum();
        squares.max(sum) >= Float::F32.max() || variance < Float::F32.min_normal()
    }

    /// The errors of the norm's own arithmetic.
    fn allowances(self, context: &Context, span: &[f64], results: &[f64]) -> Vec<Allowance> {
        let arithmetic = context.arithmetic;
        let (mean, variance) = self.statistics(span, span.len());
        let shift = if self.is_centred() { Self::mean_error(context, span.iter().copied()) } else { 0.0 };
        let squares = span.iter().map(|x| (x - mean) * (x - mean));
        let variance_error = Self::mean_error(context, squares) * self.weight(span) + shift * shift;
        let relative = variance_error / variance / 2.0 + 2.0 * arithmetic.functions.divide_error() + 4.0 * F32_ROUNDING;

        // The square of the mean's error is a part of the variance too.
        let is_lost = self.leaves_f32(span, mean + shift, variance);
        let allowance = |result: &f64| {
            let bias = shift / variance.sqrt() + result.abs() * relative;
            let loss = if is_lost { f64::INFINITY } else { 0.0 };
            Allowance { sigma: 0.0, bias, loss, overflows: is_lost }
        };
        results.iter().map(allowance).collect()
    }

    /// How far each result moves when each element is off by up to its entry of `errors`. By the triangle
    /// inequality, the spread moves by no more than the errors' own spread.
    fn displacements(self, span: &[f64], results: &[f64], errors: Vec<f64>) -> impl Iterator<Item = f64> {
        let moments = Moments::of(&errors);
        let shift = if self.is_centred() { moments.mean() } else { 0.0 };
        let stretch = (moments.squares / moments.count * self.weight(span)).sqrt();
        let least_spread = self.statistics(span, span.len()).1.sqrt() - stretch;
        errors.into_iter().zip(results).map(move |(error, result)| {
            if least_spread > 0.0 { (error + shift + result.abs() * stretch) / least_spread } else { f64::INFINITY }
        })
    }

    fn inherited(self, span: &[f64], results: &[f64], errors: &[Allowance]) -> impl Iterator<Item = Allowance> {
        let overflows = errors.iter().any(|error| error.overflows);
        let limits = self.displacements(span, results, errors.iter().map(Allowance::limit).collect());
        let reaches = self.displacements(span, results, errors.iter().map(Allowance::reach).collect());
        limits.zip(reaches).map(move |(bias, reach)| {
            // An infinite spread turns the other elements into zeros.
            let loss = if overflows { f64::INFINITY } else { (reach - bias).max(0.0) };
            Allowance { sigma: 0.0, bias, loss, overflows }
        })
    }

    fn budget(self, context: &Context) -> Budget {
        let (source, shape) = (context.sources[0].values(), context.sources[0].shape());
        let mut allowances = Allowances::Bounds(Vec::with_capacity(source.len()));
        for range in self.spans(shape) {
            let (span, results) = (&source[range.clone()], &context.result[range.clone()]);
            let mut own = self.allowances(context, span, results);
            if let Budget::Each(errors) = context.budgets[0] {
                let errors = errors.part(range);
                let inherited = self.inherited(span, results, &errors);
                own.iter_mut().zip(inherited).for_each(|(own, inherited)| *own = own.plus(inherited));
            }
            allowances.extend(own);
        }
        Budget::Each(allowances)
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [a] = node.all()?;
    node.maps(a)?;
    let ([eps, group_eps], [groups]) = (node.reals(0), node.integers(0));
    let kinds =
        [(Kind::Layer, eps), (Kind::Rms, eps), (Kind::L2, eps), (Kind::Groups(groups.max(0) as usize), group_eps)];
    let norm = node.among(kinds.map(|(kind, eps)| Norm { kind, eps }));
    node.fits(norm.eps >= 0.0 && norm.kind != Kind::Groups(0))?;
    Ok(Box::new(norm))
}

impl Op for Norm {
    fn name(&self) -> &'static str {
        match self.kind {
            Kind::Layer => "NORM",
            Kind::Rms => "RMS_NORM",
            Kind::L2 => "L2_NORM",
            Kind::Groups(_) => "GROUP_NORM",
        }
    }

    fn op_params(&self) -> OpParams {
        match self.kind {
            Kind::Groups(groups) => OpParams::integers([groups as i32]).and_reals(1, [self.eps]),
            _ => OpParams::reals([self.eps]),
        }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let constructor = match self.kind {
            Kind::Layer => ggml_norm,

            Kind::Rms => ggml_rms_norm,
            Kind::L2 => ggml_l2_norm,
            Kind::Groups(groups) => return ggml.node(ggml_group_norm, (sources[0], groups as i32, self.eps)),
        };
        ggml.node(constructor, (sources[0], self.eps))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let (norm, mut values) = (*self, sources[0].values().into_owned());
        norm.spans(result.ne).for_each(|span| norm.normalise(&mut values[span.clone()], span.len()));
        Reference::new(values, move |context| norm.budget(context))
    }
}
