//! One step of an optimiser, in place. `amax` scales the weights, and `grad_max` the gradients.
//!
//! - OPT_STEP_SGD: `w ← w (1 - α λ) - α g`.
//! - OPT_STEP_ADAMW (arXiv:1711.05101): `m ← β₁ m + (1 - β₁) g`, `v ← β₂ v + (1 - β₂) g²`, then
//!   `w ← w (1 - α λ) - α c₁ m / (√(c₂ v) + ε)`, where c₁ and c₂ correct the moments' bias.
//!   The case's result has three rows: w, m and v.

use anyhow::Result;

use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal, uniform, unit_interval};
use crate::graph::{Graph, NodeId, Op, Params, RawNode, Reference};
use crate::numerics::budget::rounded::{Math, Rounded};
use crate::ops::formula::decode;
use crate::ops::{Definition, formula};
use crate::tensor::{Layout, Operand, Type};

const FORMS: &[&str] = &["type=f32,ne=[10,5,4,3]"];

pub const CASES: &[Definition] = &[
    Definition { name: "OPT_STEP_SGD", forms: FORMS, extras: "grad_max=1.0", read: Some(read_sgd), build: build_sgd },
    Definition {
        name: "OPT_STEP_ADAMW",
        forms: FORMS,
        extras: "grad_max=1.0",
        read: Some(read_adamw),
        build: build_adamw,
    },
];

// The settings are far larger than in training, so that each leaves a mark after one step.
const RATE: (f64, f64) = (0.05, 0.5);
const WEIGHT_DECAY: (f64, f64) = (0.05, 0.5);
const BETA: (f64, f64) = (0.5, 0.95);
const CORRECTION: (f64, f64) = (1.5, 4.0);

/// In bytes. Some backends bind a view only at such an offset.
const ALIGNMENT: usize = 256;

fn settings<const N: usize>(ranges: [(f64, f64); N]) -> Fill {
    Fill::rows(move |row, values| {
        for (value, (low, high)) in values.iter_mut().zip(ranges) {
            *value = low + (high - low) * unit_interval(row.rng);
        }
    })
}

/// For gradients up to `size`.
fn adamw_settings(size: f64) -> Fill {
    settings([RATE, BETA, BETA, (0.01 * size, 0.1 * size), WEIGHT_DECAY, CORRECTION, CORRECTION])
}

fn gradients(params: &Params, graph: &mut Graph) -> Result<(NodeId, f64)> {
    let size = super::magnitude(params, "grad_max")?;
    Ok((graph.input("grad", params.float_type("type")?, params.shape("ne")?, Fill::uniform(-size, size))?, size))
}

fn build_sgd(params: &Params, graph: &mut Graph) -> Result<()> {
    let weights = graph.input("w", params.float_type("type")?, params.shape("ne")?, params.signal()?.fill())?;
    let (grad, _) = gradients(params, graph)?;
    let sources = [weights, grad, graph.input("settings", Type::F32, [2, 1, 1, 1], settings([RATE, WEIGHT_DECAY]))?];
    graph.map(Sgd, &sources, true).map(drop)
}

/// The weights and both moments are rows of one tensor, so that one result can show all three.
fn build_adamw(params: &Params, graph: &mut Graph) -> Result<()> {
    let (grad, size) = gradients(params, graph)?;
    let layout = graph.layout(grad);
    let Fill::Values(write_weights) = params.signal()?.fill() else { unreachable!("a signal is made of values") };
    let fill = Fill::rows(move |row, values| match row.index[0] {
        0 => write_weights(row, values),
        1 => uniform(row.rng, -size, size, values),
        _ => uniform(row.rng, 0.0, size * size, values),
    });
    let (count, stride) = (layout.elements(), layout.end().next_multiple_of(ALIGNMENT));
    let state = graph.input_within("wmv", layout.ty, [count, 3, 1, 1], [stride / layout.nb[0], 3, 1, 1], fill)?;
    let mut part = |row: usize| {
        let flat = graph.window(state, [count, 1, 1, 1], row * stride)?;
        graph.reshape(flat, layout.ne)
    };
    let [w, m, v] = [part(0)?, part(1)?, part(2)?];
    let settings = graph.input("settings", Type::F32, [7, 1, 1, 1], adamw_settings(size))?;
    let stepped = graph.apply_onto(AdamW, &[w, grad, m, v, settings], w);
    graph.apply_onto(WithMoments(graph.layout(state)), &[w, grad, m, v, settings, stepped], state);
    Ok(())
}

fn decayed(weight: f64, rate: f64, decay: f64) -> Rounded {
    (Rounded::from(1.0) - Rounded::from(rate) * decay) * weight
}

struct Sgd;

fn read_sgd(node: &RawNode) -> Result<Box<dyn Op>> {
    let [w, grad, settings] = node.all()?;
    node.maps(w)?;
    node.fits(grad.ne == w.ne && settings.elements() == 2)?;
    Ok(Box::new(Sgd))
}

fn read_adamw(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([w, grad, m, v, settings], [stepped]) = node.with_optional()?;
    node.fits([grad, m, v].iter().all(|source| source.ne == w.ne) && settings.elements() == 7)?;
    if stepped.is_some() {
        node.gives(w.ty, [w.elements(), 3, 1, 1])?;
        return Ok(Box::new(WithMoments(node.result)));
    }
    node.maps(w)?;
    Ok(Box::new(AdamW))
}

impl Op for Sgd {
    fn name(&self) -> &'static str {
        "OPT_STEP_SGD"
    }

    fn destination(&self) -> Option<usize> {
        Some(0)
    }

    fn fill(&self, slot: usize, _: &RawNode, signal: Signal) -> Fill {
        match slot {
            0 => signal.fill(),
            1 => Fill::uniform(-1.0, 1.0),
            _ => settings([RATE, WEIGHT_DECAY]),
        }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.set(ggml_set_param, (sources[0],))?;
        ggml.node(ggml_opt_step_sgd, (sources[0], sources[1], sources[2]))
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        formula::reference(sources, |sources, _| {
            let [w, g, settings] = decode(sources);
            let (rate, decay) = (settings[0], settings[1]);
            w.iter().zip(g.iter()).map(|(&w, &g)| decayed(w, rate, decay) - Rounded::from(g) * rate).collect()
        })
    }
}

/// The new weights, first moments and second moments.
fn adamw(sources: &[Operand], math: Math) -> [Vec<Rounded>; 3] {
    let [w, g, m, v, settings] = decode(sources);
    let [rate, beta1, beta2, eps, decay, correction1, correction2] = std::array::from_fn(|index| settings[index]);
    let blend = |old: f64, new: Rounded, beta: f64| Rounded::from(old) * beta + new * (Rounded::from(1.0) - beta);
    let m: Vec<_> = m.iter().zip(g.iter()).map(|(&m, &g)| blend(m, g.into(), beta1)).collect();
    let v: Vec<_> = v.iter().zip(g.iter()).map(|(&v, &g)| blend(v, Rounded::from(g) * g, beta2)).collect();
    let step = |i: usize| math.divide(m[i] * correction1 * rate, math.sqrt(v[i] * correction2) + eps);
    [(0..w.len()).map(|i| decayed(w[i], rate, decay) - step(i)).collect(), m, v]
}

struct AdamW;

impl Op for AdamW {
    fn name(&self) -> &'static str {
        "OPT_STEP_ADAMW"
    }

    fn destination(&self) -> Option<usize> {
        Some(0)
    }

    fn fill(&self, slot: usize, _: &RawNode, signal: Signal) -> Fill {
        match slot {
            0 => signal.fill(),
            1 | 2 => Fill::uniform(-1.0, 1.0),
            3 => Fill::uniform(0.0, 1.0),
            _ => adamw_settings(1.0),
        }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        // A parameter must not be the result of an op, and this kind of view is none.
        let weights = ggml.node(ggml_view_tensor, (sources[0],))?;
        ggml.set(ggml_set_param, (weights,))?;
        ggml.node(ggml_opt_step_adamw, (weights, sources[1], sources[2], sources[3], sources[4]))
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        formula::reference(sources, |sources, math| {
            let [weights, ..] = adamw(sources, math);
            weights
        })
    }
}

/// A view that widens the result of [`AdamW`], its last source, to the moments behind the weights.
struct WithMoments(Layout);

impl Op for WithMoments {
    fn name(&self) -> &'static str {
        AdamW.name()
    }

    fn name_in_ggml(&self) -> &'static str {
        "VIEW"
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let ([ne0, ne1, ne2, ne3], [_, nb1, nb2, nb3]) = (self.0.ne.map(|size| size as i64), self.0.nb);
        ggml.node(ggml_view_4d, (sources[5], ne0, ne1, ne2, ne3, nb1, nb2, nb3, 0usize))
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        formula::reference(sources, |sources, math| adamw(sources, math).concat())
    }
}
