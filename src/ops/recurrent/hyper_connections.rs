//! Hyper-connections (arXiv:2512.24880) keep `n_hc` residual streams for each token.
//!
//! - DSV4_HC_PRE joins them: `y = Σₕ xₕ · weightₕ`, or with `gated` the mean of `xₕ ∘ sigmoid(gateₕ)`.
//! - DSV4_HC_POST adds a layer's output to them: `yₕ = x · postₕ + Σₛ residualₛ · comb[h, s]`.
//!   With `identity` there is no comb, and each stream keeps its own residual. With `gated`, post is
//!   `2 · sigmoid(gate / n_hc)`, computed in the graph.

use anyhow::{Result, ensure};

use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::Fill;
use crate::graph::{Graph, NodeId, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::budget::rounded::{Math, Rounded};
use crate::ops::elementwise::scale::Scale;
use crate::ops::elementwise::unary::Unary;
use crate::ops::formula::decode;
use crate::ops::{Definition, formula};
use crate::symbol;
use crate::tensor::{Layout, Operand, Shape, Type, row_index, scaled};

const FORMS: &[&str] = &["n_embd=31,n_tokens=17"];

pub const CASES: &[Definition] = &[
    Definition {
        name: "DSV4_HC_PRE",
        forms: FORMS,
        extras: "n_hc=4,gated=0,v=0",
        read: Some(read_pre),
        build: build_pre,
    },
    Definition {
        name: "DSV4_HC_POST",
        forms: FORMS,
        extras: "n_hc=4,identity=0,v=0,gated=0",
        read: Some(read_post),
        build: build_post,
    },
];

fn input(params: &Params, graph: &mut Graph, name: &'static str, shape: Shape, fill: Fill) -> Result<NodeId> {
    let whole = if params.flag("v")? { scaled(shape, [3, 2, 1, 1]) } else { shape };
    graph.input_within(name, Type::F32, shape, whole, fill)
}

fn build_pre(params: &Params, graph: &mut Graph) -> Result<()> {
    let [width, streams, tokens] = params.sizes(["n_embd", "n_hc", "n_tokens"])?;
    let gate_scale = params.flag("gated")?.then(|| (streams as f32).recip());
    let x = input(params, graph, "x", [width, streams, tokens, 1], params.signal()?.fill())?;
    let weights = match gate_scale {
        Some(_) => input(params, graph, "gate", [width, streams, tokens, 1], Fill::uniform(-4.0, 4.0))?,
        None => input(params, graph, "weights", [streams, tokens, 1, 1], Fill::uniform(0.1, 1.0))?,
    };
    graph.apply(Pre { gate_scale }, &[x, weights], Type::F32, [width, tokens, 1, 1]).map(drop)
}

fn build_post(params: &Params, graph: &mut Graph) -> Result<()> {
    let ([width, streams, tokens], signal) = (params.sizes(["n_embd", "n_hc", "n_tokens"])?, params.signal()?);
    let mut sources = vec![
        input(params, graph, "x", [width, tokens, 1, 1], signal.fill())?,
        input(params, graph, "residual", [width, streams, tokens, 1], signal.fill())?,
    ];
    sources.push(if params.flag("gated")? {
        let gate = graph.input("gate", Type::F32, [streams, tokens, 1, 1], Fill::uniform(-8.0, 8.0))?;
        let logit = Scale::apply(graph, gate, (streams as f32).recip(), 0.0)?;
        let share = Unary::Sigmoid.apply(graph, logit)?;
        Scale::apply(graph, share, 2.0, 0.0)?
    } else {
        input(params, graph, "post", [streams, tokens, 1, 1], Fill::uniform(0.1, 2.0))?
    });
    if !params.flag("identity")? {
        sources.push(input(params, graph, "comb", [streams, streams, tokens, 1], Fill::uniform(0.1, 1.0))?);
    }
    graph.apply(Post, &sources, Type::F32, [width, streams, tokens, 1]).map(drop)
}

#[derive(Clone, Copy)]
struct Pre {
    gate_scale: Option<f32>,
}

impl Pre {
    fn evaluate(self, sources: &[Operand], math: Math) -> Vec<Rounded> {
        let ([width, streams, tokens, _], [x, weights]) = (sources[0].shape(), decode(sources));
        let element = |index: usize| {
            let (i, token) = (index % width, index / width);
            let rows = token * streams..(token + 1) * streams;
            match self.gate_scale {
                None => rows.map(|row| Rounded::from(weights[row]) * x[row * width + i]).sum(),
                Some(scale) => {
                    let term = |row: usize| math.sigmoid(weights[row * width + i]) * x[row * width + i];
                    rows.map(term).sum::<Rounded>() * f64::from(scale)
                }
            }
        };
        (0..width * tokens).map(element).collect()
    }
}

fn read_pre(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([x, weights], [scale]) = (node.all()?, node.reals(0));
    let ([width, streams, tokens, last], gate_scale) = (x.ne, (node.integers(1) != [0]).then_some(scale));
    node.fits(last == 1 && weights.ne == if gate_scale.is_some() { x.ne } else { [streams, tokens, 1, 1] })?;
    node.gives(Type::F32, [width, tokens, 1, 1])?;
    Ok(Box::new(Pre { gate_scale }))
}

fn read_post(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([x, residual, post], [comb]) = node.with_optional()?;
    let [width, streams, tokens, _] = residual.ne;
    node.fits(x.ne == [width, tokens, 1, 1] && post.ne == [streams, tokens, 1, 1] && residual.ne[3] == 1)?;
    node.fits(comb.is_none_or(|comb| comb.ne == [streams, streams, tokens, 1]))?;
    node.gives(Type::F32, residual.ne)?;
    Ok(Box::new(Post))
}

impl Op for Pre {
    fn name(&self) -> &'static str {
        "DSV4_HC_PRE"
    }

    fn op_params(&self) -> OpParams {
        OpParams::reals([self.gate_scale.unwrap_or(1.0)]).and_integers(1, [self.gate_scale.is_some().into()])
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        match self.gate_scale {
            None => ggml.node(ggml_dsv4_hc_pre, (sources[0], sources[1])),
            Some(scale) => ggml.node(ggml_dsv4_hc_pre_gated, (sources[0], sources[1], scale)),
        }
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        let op = *self;
        formula::reference(sources, move |sources, math| op.evaluate(sources, math))
    }
}

struct Post;

impl Op for Post {
    fn name(&self) -> &'static str {
        "DSV4_HC_POST"
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let comb = sources.get(3).copied();
        // Older builds need a comb. Those that have the gated DSV4_HC_PRE do not.
        let allows_none = ggml.has(symbol!(ggml_dsv4_hc_pre_gated));
        ensure!(comb.is_some() || allows_none, "the build lacks ggml_dsv4_hc_post without a comb");
        ggml.node(ggml_dsv4_hc_post, (sources[0], sources[1], sources[2], comb))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let result = *result;
        let Reference { values, model } = formula::reference(sources, move |sources, _| {
            let ([width, streams, ..], [x, residual, post]) = (result.ne, decode(sources));
            let comb = sources.get(3).map(Operand::values);
            let element = |index: usize| {
                let (i, [stream, token, _]) = (index % width, row_index(result.ne, index / width));
                let layer = Rounded::from(x[token * width + i]) * post[token * streams + stream];
                let Some(comb) = &comb else { return layer + residual[index] };
                let mixed = |row: usize| Rounded::from(residual[row * width + i]) * comb[row * streams + stream];
                (token * streams..(token + 1) * streams).map(mixed).chain([layer]).sum()
            };
            (0..result.elements()).map(element).collect()
        });
        Reference::new(values, move |context| {
            let ([width, streams, ..], own, x) = (result.ne, model(context), context.sources[0].values());
            let with_error_of_post = |index: usize| {
                let (row, token) = (index / width, index / width / streams);
                own.at(index).plus(context.budgets[2].at(row).times(x[token * width + index % width]))
            };
            if context.budgets[2].is_exact() { own } else { (0..result.elements()).map(with_error_of_post).collect() }
        })
    }
}
