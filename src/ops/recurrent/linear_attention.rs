//! Linear attention with a square state for each head. `amax` scales the values and the initial state.
//!
//! - RWKV_WKV6 (arXiv:2404.05892): `y = r (S + diag(u) kᵀv)`, then `S ← diag(w) S + kᵀv`.
//! - GATED_LINEAR_ATTN (arXiv:2312.06635): `S ← diag(w) S + kᵀv`, then `y = scale · r S`.
//! - RWKV_WKV7 (arXiv:2503.14456): `S ← S (diag(w) + aᵀb) + vᵀk`, then `y = r Sᵀ`.

use anyhow::Result;

use super::recurrence::{Recurrence, mostly_near, unit_rows};
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal};
use crate::graph::{Graph, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::budget::rounded::Rounded;
use crate::ops::formula::row;
use crate::ops::{Definition, formula};
use crate::tensor::{Layout, Operand};

const FORMS: &[&str] = &["type=f32,head_count=32,head_size=64,n_seq_tokens=32,n_seqs=1"];
const EXTRAS: &str = "write_back=none,steps=8192";

pub const CASES: &[Definition] = &[
    Definition {
        name: "RWKV_WKV6",
        forms: FORMS,
        extras: EXTRAS,
        read: Some(read),
        build: |params, graph| build(Rule::Wkv6, params, graph),
    },
    Definition {
        name: "RWKV_WKV7",
        forms: FORMS,
        extras: EXTRAS,
        read: Some(read),
        build: |params, graph| build(Rule::Wkv7, params, graph),
    },
    Definition {
        name: "GATED_LINEAR_ATTN",
        forms: FORMS,
        extras: EXTRAS,
        read: Some(read),
        build: |params, graph| {
            let scale = (params.size("head_size")? as f32).sqrt().recip();
            build(Rule::Gated { scale }, params, graph)
        },
    },
];

fn build(rule: Rule, params: &Params, graph: &mut Graph) -> Result<()> {
    let (ty, signal) = (params.float_type("type")?, params.signal()?);
    let [heads, size, tokens, sequences] = params.sizes(["head_count", "head_size", "n_seq_tokens", "n_seqs"])?;
    let per_token = [size, heads, tokens.saturating_mul(sequences), 1];
    let mut sources = vec![0; rule.sources().len()];
    // The order in which inputs are made fixes their bytes.
    for name in ["r", "w", "k", "v", "state", "u", "a", "b"].into_iter().filter(|name| rule.sources().contains(name)) {
        let shape = match name {
            "state" => [(size * heads).saturating_mul(size), sequences, 1, 1],
            "u" => [size, heads, 1, 1],
            _ => per_token,
        };
        sources[rule.position(name)] = graph.input(name, ty, shape, fill(name, signal))?;
    }
    let recurrence = Recurrence { sequences, tokens, heads, outputs: size, depth: size, slots: 1 };
    recurrence.apply(graph, LinearAttention { rule, recurrence }, &sources, Some(size * heads))
}

fn fill(name: &str, signal: Signal) -> Fill {
    match name {
        "w" => mostly_near(1.0, 0.5),
        "v" | "state" => signal.fill(),
        "a" | "b" => unit_rows(),
        _ => Fill::uniform(-1.0, 1.0),
    }
}

#[derive(Clone, Copy)]
enum Rule {
    Wkv6,
    Wkv7,
    Gated { scale: f32 },
}

impl Rule {
    fn sources(self) -> &'static [&'static str] {
        match self {
            Self::Wkv6 => &["k", "v", "r", "u", "w", "state"],
            Self::Wkv7 => &["r", "w", "k", "v", "a", "b", "state"],
            Self::Gated { .. } => &["k", "v", "r", "w", "state"],
        }
    }

    fn position(self, name: &str) -> usize {
        self.sources().iter().position(|source| *source == name).expect("the rule has this source")
    }
}

#[derive(Clone, Copy)]
struct LinearAttention {
    rule: Rule,
    recurrence: Recurrence,
}

/// `S ← diag(w) S + kᵀv`.
fn decay_and_add(state: &mut [Rounded], w: &[f64], k: &[f64], v: &[f64]) {
    for ((row, &w), &k) in state.chunks_mut(v.len()).zip(w).zip(k) {
        row.iter_mut().zip(v).for_each(|(s, &v)| *s = *s * w + Rounded::from(k) * v);
    }
}

impl LinearAttention {
    fn evaluate(self, sources: &[Operand]) -> Vec<Rounded> {
        let n = self.recurrence.depth;
        let source = |name: &str| sources[self.rule.position(name)].values();
        let [r, w, k, v, initial] = ["r", "w", "k", "v", "state"].map(source);
        let others: Vec<_> =
            ["u", "a", "b"].into_iter().filter(|name| self.rule.sources().contains(name)).map(source).collect();
        self.recurrence.run(&initial, |at, state, y| {
            let [r, w, k, v] = [&r, &w, &k, &v].map(|values| row(values, n, at.row));
            match self.rule {
                Rule::Wkv6 => {
                    let u = row(&others[0], n, at.head);
                    for (j, y) in y.iter_mut().enumerate() {
                        *y = (0..n).map(|i| (state[i * n + j] + Rounded::from(u[i]) * k[i] * v[j]) * r[i]).sum();
                    }
                    decay_and_add(state, w, k, v);
                }
                Rule::Gated { scale } => {
                    decay_and_add(state, w, k, v);
                    for (j, y) in y.iter_mut().enumerate() {
                        *y = (0..n).map(|i| state[i * n + j] * r[i] * f64::from(scale)).sum();
                    }
                }
                Rule::Wkv7 => {
                    let (a, b) = (row(&others[0], n, at.row), row(&others[1], n, at.row));
                    for ((s, &v), y) in state.chunks_mut(n).zip(v).zip(y) {
                        let recalled = Rounded::dot(s, a);
                        (0..n).for_each(|j| s[j] = s[j] * w[j] + recalled * b[j] + Rounded::from(v) * k[j]);
                        *y = Rounded::dot(s, r);
                    }
                }
            }
        })
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [scale] = node.reals(0);
    let rule = match node.op.as_str() {
        "RWKV_WKV6" => Rule::Wkv6,
        "RWKV_WKV7" => Rule::Wkv7,
        _ => Rule::Gated { scale },
    };
    let sources: Vec<Layout> = node.sources.iter().map_while(|source| *source).collect();
    node.fits(sources.len() == rule.sources().len() && node.sources.iter().flatten().count() == sources.len())?;
    let (per_token @ [size, heads, all_tokens, last], state) = (sources[0].ne, sources[rule.position("state")]);
    let (sequences, fits) = (state.ne[1], |(name, source): (&&str, &Layout)| match *name {
        "state" => source.elements() == size * size * heads * source.ne[1],
        "u" => source.elements() == size * heads,
        _ => source.ne == per_token,
    });
    node.fits(last == 1 && all_tokens.is_multiple_of(sequences) && rule.sources().iter().zip(&sources).all(fits))?;
    let recurrence =
        Recurrence { sequences, tokens: all_tokens / sequences, heads, outputs: size, depth: size, slots: 1 };
    recurrence.check(node)?;
    Ok(Box::new(LinearAttention { rule, recurrence }))
}

impl Op for LinearAttention {
    fn name(&self) -> &'static str {
        match self.rule {
            Rule::Wkv6 => "RWKV_WKV6",
            Rule::Wkv7 => "RWKV_WKV7",
            Rule::Gated { .. } => "GATED_LINEAR_ATTN",
        }
    }

    fn op_params(&self) -> OpParams {
        if let Rule::Gated { scale } = self.rule { OpParams::reals([scale]) } else { OpParams::default() }
    }

    fn fill(&self, slot: usize, _: &RawNode, signal: Signal) -> Fill {
        fill(self.rule.sources()[slot], signal)
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let source = |name| sources[self.rule.position(name)];
        let [r, w, k, v, state] = ["r", "w", "k", "v", "state"].map(source);
        match self.rule {
            Rule::Wkv6 => ggml.node(ggml_rwkv_wkv6, (k, v, r, source("u"), w, state)),
            Rule::Wkv7 => ggml.node(ggml_rwkv_wkv7, (r, w, k, v, source("a"), source("b"), state)),
            Rule::Gated { scale } => ggml.node(ggml_gated_linear_attn, (k, v, r, w, state, scale)),
        }
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        let op = *self;
        formula::reference(sources, move |sources, _| op.evaluate(sources))
    }
}
