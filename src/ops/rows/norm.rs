//! NORM: `(x - mean) / sqrt(variance + eps)` along each row. RMS_NORM is the same with the mean taken as 0.

use anyhow::{Result, ensure};

use crate::budget::{Allowance, F32_ROUNDING, Moments, Sum};
use crate::case::Params;
use crate::graph::{Graph, Layout, Operand};
use crate::ops::{Definition, Op, Reference};
use crate::precision::Arithmetic;
use crate::symbol;
use crate::targets::ggml::{Builder, Tensor};

pub const CASES: &[Definition] = &[
    Definition {
        name: "NORM",
        forms: &["type=f32,ne=[64,5,4,3],v=0,eps=0.000001,noncontig_rows=0"],
        extras: "",
        build,
    },
    Definition { name: "RMS_NORM", forms: &["type=f32,ne=[64,5,4,3],v=0,eps=0.000001,inplace=0"], extras: "", build },
];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let centred = params.has("noncontig_rows");
    let op = Norm { centred, eps: params.real("eps"), in_place: !centred && params.flag("inplace")? };
    ensure!(op.eps >= 0.0, "`eps` cannot be negative");
    let shape = params.shape("ne")?;
    let axes = if centred && params.flag("noncontig_rows")? { [1, 0, 2, 3] } else { [0, 1, 2, 3] };
    let stored = graph.input("a", params.float_type("type")?, axes.map(|axis| shape[axis]), params.signal()?.fill())?;
    let mut a = graph.permute(stored, axes)?;
    if params.flag("v")? {
        a = graph.window(a, shape.map(|size| size / 2), 0)?;
    }
    graph.map(op, &[a], op.in_place).map(drop)
}

#[derive(Clone, Copy)]
struct Norm {
    centred: bool,
    eps: f32,
    in_place: bool,
}

/// The error of the mean of `terms`.
fn mean_error(arithmetic: &Arithmetic, terms: impl Iterator<Item = f64>) -> f64 {
    let moments = Moments::of(&terms.collect::<Vec<_>>());
    let sum = Sum { terms: moments.count, energy: moments.squares, total: moments.sum.abs(), grid: 0.0 };
    (sum.allowance(arithmetic.reduction).reach() + sum.total * arithmetic.functions.divide_error()) / sum.terms
}

impl Norm {
    /// The mean, and the variance plus eps.
    fn statistics(self, row: &[f64]) -> (f64, f64) {
        let count = row.len() as f64;
        let mean = if self.centred { row.iter().sum::<f64>() / count } else { 0.0 };
        (mean, row.iter().map(|x| (x - mean) * (x - mean)).sum::<f64>() / count + f64::from(self.eps))
    }

    fn allowances<'a>(
        self,
        arithmetic: &Arithmetic,
        row: &[f64],
        results: &'a [f64],
    ) -> impl Iterator<Item = Allowance> + use<'a> {
        let (mean, variance) = self.statistics(row);
        let shift = if self.centred { mean_error(arithmetic, row.iter().copied()) } else { 0.0 };
        let variance_error = mean_error(arithmetic, row.iter().map(|x| (x - mean) * (x - mean))) + shift * shift;
        let relative = variance_error / variance / 2.0 + 2.0 * arithmetic.functions.divide_error() + 4.0 * F32_ROUNDING;

        // A variance that is computed as E[x²] - E[x]².
        let cancelled = if arithmetic.has_defect("one-pass-variance") {
            (mean_error(arithmetic, row.iter().map(|x| x * x)) + 2.0 * mean.abs() * shift) / variance
        } else {
            0.0
        };
        results.iter().map(move |result| {
            let bias = shift / variance.sqrt() + result.abs() * relative;
            let loss = if cancelled < 1.0 {
                (result.abs() + bias) * ((1.0 - cancelled).sqrt().recip() - 1.0)
            } else {
                f64::INFINITY
            };
            Allowance { sigma: 0.0, bias, loss, overflows: cancelled >= 1.0 }
        })
    }
}

impl Op for Norm {
    fn name(&self) -> &'static str {
        if self.centred { "NORM" } else { "RMS_NORM" }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let constructor = match (self.centred, self.in_place) {
            (true, _) => symbol!(ggml_norm),
            (false, false) => symbol!(ggml_rms_norm),
            (false, true) => symbol!(ggml_rms_norm_inplace),
        };
        ggml.node(constructor, (sources[0], self.eps))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let (norm, width) = (*self, result.ne[0]);
        let mut values = sources[0].values().into_owned();
        for row in values.chunks_mut(width) {
            let (mean, variance) = norm.statistics(row);
            row.iter_mut().for_each(|x| *x = (*x - mean) / variance.sqrt());
        }
        Reference::new(values, move |context| {
            let source = context.sources[0].values();
            let rows = source.chunks(width).zip(context.result.chunks(width));
            rows.flat_map(|(row, results)| norm.allowances(context.arithmetic, row, results)).collect()
        })
    }
}
