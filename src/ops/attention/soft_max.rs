//! SOFT_MAX: `softmax(scale · x + slope · mask)` along each row. Axis 2 counts heads, and the mask
//! repeats along axes 2 and 3.

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::masks::{self, Slope, softmax};
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal};
use crate::graph::{Context, Graph, NodeId, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::budget::{Allowance, Budget, F32_ROUNDING, Moments, Sum};
use crate::ops::Definition;
use crate::tensor::formats::Float;
use crate::tensor::{Layout, Operand, Type, row_index, scaled};

pub const CASES: &[Definition] = &[Definition {
    name: "SOFT_MAX",
    forms: &["type=f32,ne=[10,5,4,3],mask=0,sinks=0,m_prec=f32,nr23=[1,1],scale=1.0,max_bias=0.0,inplace=0"],
    extras: "blind=0,mask_pad=0",
    read: Some(read),
    build,
}];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let op = SoftMax {
        scale: params.real("scale"),
        max_bias: params.real("max_bias"),
        masked: params.flag("mask")?,
        has_sinks: params.flag("sinks")?,
    };
    let (blind, mask_pad) = (params.flag("blind")?, params.size("mask_pad")?);
    ensure!(
        op.masked || (op.max_bias == 0.0 && !blind && mask_pad == 0),
        "`max_bias`, `blind` and `mask_pad` need a mask"
    );
    ensure!(op.has_sinks || !blind, "`blind` needs `sinks`: a softmax of nothing is not defined");
    let (mut mask_shape, [repeat2, repeat3]) = (params.shape("ne")?, params.list("nr23")?);
    let shape = scaled(mask_shape, [1, 1, repeat2, repeat3]);
    mask_shape[1] += mask_pad;
    let mut sources = vec![graph.input("a", params.float_type("type")?, shape, params.signal()?.fill())?];
    if op.masked {
        let fill = masks::patchwork(true).then(move |row, values| {
            if blind && masks::is_blind(row.index[0], row.index[2]) {
                values.fill(f64::NEG_INFINITY);
            }
        });
        let ty = params.float_type("m_prec")?;
        graph.breach = (ty != Type::F32 && ty != Type::F16).then(|| format!("ggml takes no mask in {ty}"));
        sources.push(graph.input("mask", ty, mask_shape, fill)?);
    }
    if op.has_sinks {
        sources.push(graph.input("sinks", Type::F32, [shape[2], 1, 1, 1], masks::sinks())?);
    }
    graph.map(op, &sources, params.flag("inplace")?).map(drop)
}

#[derive(Clone, Copy)]
pub struct SoftMax {
    scale: f32,
    max_bias: f32,
    masked: bool,
    has_sinks: bool,
}

/// The two addends of one row's logits, and its sink.
struct Logits {
    scaled: Vec<f64>,
    biases: Vec<f64>,
    slope: Slope,
    sink: Option<f64>,
}

impl Logits {
    fn values(&self) -> impl Iterator<Item = f64> {
        self.scaled.iter().zip(&self.biases).map(|(scaled, bias)| scaled + bias)
    }
}

impl SoftMax {
    /// The plain softmax of each row.
    pub fn apply(graph: &mut Graph, logits: NodeId) -> Result<NodeId> {
        graph.map(Self { scale: 1.0, max_bias: 0.0, masked: false, has_sinks: false }, &[logits], false)
    }

    fn logits(self, sources: &[Operand], row: usize) -> Logits {
        let shape = sources[0].shape();
        let [query, head, sequence] = row_index(shape, row);
        let slope = Slope::of(self.max_bias, head, shape[2]);
        let read = |source: &Operand, row, factor: f64| {
            let mut values = vec![0.0; source.shape()[0]];
            source.read_rows(row, &mut values);
            values.iter_mut().for_each(|value| *value *= factor);
            values
        };
        Logits {
            scaled: read(&sources[0], row, self.scale.into()),
            biases: if self.masked {
                read(&sources[1], masks::row(&sources[1], [query, head, sequence]), slope.value())
            } else {
                vec![0.0; shape[0]]
            },
            slope,
            sink: self.has_sinks.then(|| sources[sources.len() - 1].values()[head]),
        }
    }

    fn allowances(self, context: &Context, row: usize, probabilities: &[f64]) -> Vec<Allowance> {
        let (logits, functions) = (self.logits(context.sources, row), &context.arithmetic.functions);
        let top = logits.values().chain(logits.sink).fold(f64::NEG_INFINITY, f64::max);
        let rounding = |value: f64| if Float::F32.holds_digits_of(value) { 0.0 } else { Float::F32.half_ulp(value) };
        let slope_error = logits.slope.error(functions);
        let width = probabilities.len();
        let inherited = |column: usize| context.budgets[0].at(row * width + column).times(self.scale.into());
        let worst = (0..width).map(inherited).fold(Allowance::default(), Allowance::or);
        // An absolute error in a logit is a relative error in its exponential.
        let error_of = |(column, (&scaled, &bias)): (usize, (&f64, &f64))| {
            let sum_rounding = if bias == 0.0 { 0.0 } else { F32_ROUNDING * (scaled + bias).abs() };
            let error =
                rounding(scaled) + bias.abs() * slope_error + sum_rounding + functions.exp_error(scaled + bias - top);
            if (scaled + bias).is_finite() { error + inherited(column).limit() } else { 0.0 }
        };
        let errors: Vec<f64> = logits.scaled.iter().zip(&logits.biases).enumerate().map(error_of).collect();

        let moments = Moments::of(probabilities);
        let sum = Sum { terms: moments.count, energy: moments.squares, total: 1.0, grid: 0.0 };
        let sink_error = logits.sink.map_or(0.0, |sink| (1.0 - moments.sum) * functions.exp_error(sink - top));
        let total_error =
            probabilities.iter().zip(&errors).map(|(probability, error)| probability * error).sum::<f64>()
                + sink_error
                + sum.allowance(context.arithmetic.reduction).limit()
                + functions.divide_error()
                + F32_ROUNDING;
        let allowance = |(&probability, error): (&f64, &f64)| {
            let bias = (error + total_error).exp_m1();
            let loss = (1.0 + bias) * (2.0 * worst.loss).exp_m1();
            Allowance { sigma: 0.0, bias, loss, overflows: worst.overflows }.times(probability)
        };
        probabilities.iter().zip(&errors).map(allowance).collect()
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([a], [mask, sinks]) = node.with_optional()?;
    node.maps(a)?;
    node.fits(mask.is_none_or(|mask| masks::covers(mask, a.ne)) && sinks.is_none_or(|sinks| sinks.ne[0] == a.ne[2]))?;
    let [scale, max_bias] = node.reals(0);
    Ok(Box::new(SoftMax { scale, max_bias, masked: mask.is_some(), has_sinks: sinks.is_some() }))
}

impl Op for SoftMax {
    fn name(&self) -> &'static str {
        "SOFT_MAX"
    }

    fn op_params(&self) -> OpParams {
        OpParams::reals([self.scale, self.max_bias])
    }

    fn slot(&self, position: usize) -> usize {
        position + usize::from(position == 1 && !self.masked)
    }

    fn fill(&self, slot: usize, _: &RawNode, signal: Signal) -> Fill {
        match slot {
            0 => signal.fill(),
            1 => masks::patchwork(true),
            _ => masks::sinks(),
        }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let mask = self.masked.then(|| sources[1]);
        let node = ggml.node(ggml_soft_max_ext, (sources[0], mask, self.scale, self.max_bias))?;
        if self.has_sinks {
            ggml.set(ggml_soft_max_add_sinks, (node, sources[sources.len() - 1]))?;
        }
        Ok(node)
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let (op, width) = (*self, result.ne[0]);
        let mut values = vec![0.0; result.elements()];
        values.par_chunks_mut(width).enumerate().for_each(|(row, values)| {
            let logits = op.logits(sources, row);
            values.iter_mut().zip(logits.values()).for_each(|(value, logit)| *value = logit);
            softmax(values, logits.sink);
        });
        Reference::new(values, move |context| {
            let rows = context.result.par_chunks(width).enumerate();
            Budget::Each(
                rows.flat_map_iter(|(row, probabilities)| op.allowances(context, row, probabilities)).collect(),
            )
        })
    }
}
