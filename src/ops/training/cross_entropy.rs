//! CROSS_ENTROPY_LOSS: the mean over rows of `-Σ labels · ln softmax(logits)`.
//! CROSS_ENTROPY_LOSS_BACK: its gradient, `(softmax(logits) - labels) · grad / rows`.
//!
//! Each row of labels sums to 1. `amax` scales the logits.

use anyhow::Result;

use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal, uniform};
use crate::graph::{Graph, NodeId, Op, Params, RawNode, Reference};
use crate::numerics::budget::rounded::{Math, Rounded};
use crate::ops::formula::decode;
use crate::ops::{Definition, formula};
use crate::tensor::{Layout, Operand, Type};

const FORMS: &[&str] = &["type=f32,ne=[10,5,4,3]"];

pub const CASES: &[Definition] = &[
    Definition { name: "CROSS_ENTROPY_LOSS", forms: FORMS, extras: "", read: Some(read_loss), build: build_loss },
    Definition {
        name: "CROSS_ENTROPY_LOSS_BACK",
        forms: FORMS,
        extras: "",
        read: Some(read_gradient),
        build: build_gradient,
    },
];

/// Rows of positive values that sum to 1.
pub fn probabilities() -> Fill {
    Fill::rows(|row, values| {
        uniform(row.rng, 0.05, 1.0, values);
        let sum: f64 = values.iter().sum();
        values.iter_mut().for_each(|value| *value /= sum);
    })
}

fn inputs(params: &Params, graph: &mut Graph) -> Result<[NodeId; 2]> {
    let (ty, shape) = (params.float_type("type")?, params.shape("ne")?);
    Ok([graph.input("logits", ty, shape, params.signal()?.fill())?, graph.input("labels", ty, shape, probabilities())?])
}

fn build_loss(params: &Params, graph: &mut Graph) -> Result<()> {
    let sources = inputs(params, graph)?;
    graph.apply(Loss, &sources, params.ty("type"), [1; 4]).map(drop)
}

fn build_gradient(params: &Params, graph: &mut Graph) -> Result<()> {
    let [logits, labels] = inputs(params, graph)?;
    let grad = graph.input("grad", Type::F32, [1; 4], Fill::uniform(1.5, 4.0))?;
    graph.apply(Gradient, &[grad, logits, labels], params.ty("type"), graph.shape(logits)).map(drop)
}

/// The logits less their maximum.
fn lowered(logits: &[Rounded]) -> impl Iterator<Item = Rounded> {
    let top = logits.iter().map(|logit| logit.value).fold(f64::NEG_INFINITY, f64::max);
    logits.iter().map(move |&logit| logit - top)
}

pub fn soft_max(logits: &[Rounded], math: Math) -> impl Iterator<Item = Rounded> + use<> {
    let powers: Vec<Rounded> = lowered(logits).map(|logit| math.exp(logit)).collect();
    let inverse = math.divide(1.0, Rounded::related_sum(powers.iter().copied()));
    powers.into_iter().map(move |power| power * inverse)
}

fn exact(values: &[f64]) -> Vec<Rounded> {
    values.iter().map(|&value| value.into()).collect()
}

struct Loss;

fn read_loss(node: &RawNode) -> Result<Box<dyn Op>> {
    let [logits, labels] = node.all()?;
    node.fits(logits.ne == labels.ne)?;
    node.maps(Layout { ne: [1; 4], ..logits })?;
    Ok(Box::new(Loss))
}

fn read_gradient(node: &RawNode) -> Result<Box<dyn Op>> {
    let [grad, logits, labels] = node.all()?;
    node.fits(grad.elements() == 1 && logits.ne == labels.ne)?;
    node.maps(logits)?;
    Ok(Box::new(Gradient))
}

impl Op for Loss {
    fn name(&self) -> &'static str {
        "CROSS_ENTROPY_LOSS"
    }

    fn fill(&self, slot: usize, _: &RawNode, signal: Signal) -> Fill {
        if slot == 0 { signal.fill() } else { probabilities() }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(ggml_cross_entropy_loss, (sources[0], sources[1]))
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        formula::reference(sources, |sources, math| {
            let ([logits, labels], width) = (decode(sources), sources[0].shape()[0]);
            let of_row = |(logits, labels): (&[f64], &[f64])| {
                let logits = exact(logits);
                let log_sum = math.ln(Rounded::related_sum(lowered(&logits).map(|logit| math.exp(logit))));
                Rounded::related_sum(lowered(&logits).zip(labels).map(|(logit, &label)| (log_sum - logit) * label))
            };
            let total = Rounded::related_sum(logits.chunks(width).zip(labels.chunks(width)).map(of_row));
            vec![math.divide(total, (logits.len() / width) as f64)]
        })
    }
}

struct Gradient;

impl Op for Gradient {
    fn name(&self) -> &'static str {
        "CROSS_ENTROPY_LOSS_BACK"
    }

    fn fill(&self, slot: usize, _: &RawNode, signal: Signal) -> Fill {
        match slot {
            0 => Fill::uniform(1.5, 4.0),
            1 => signal.fill(),
            _ => probabilities(),
        }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(ggml_cross_entropy_loss_back, (sources[0], sources[1], sources[2]))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let (width, rows) = (result.ne[0], result.rows());
        formula::reference(sources, move |sources, math| {
            let [grad, logits, labels] = decode(sources);
            let share = math.divide(grad[0], rows as f64);
            let predicted = logits.chunks(width).flat_map(|logits| soft_max(&exact(logits), math));
            predicted.zip(labels.iter()).map(|(predicted, &label)| (predicted - label) * share).collect()
        })
    }
}
