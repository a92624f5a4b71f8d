//! Linear attention with a square state for each head. `amax` scales the values and the initial state.
//!
//! - RWKV_WKV6 (arXiv:2404.05892): `y = r (S + diag(u) kᵀv)`, then `S ← diag(w) S + kᵀv`.
//! - GATED_LINEAR_ATTN (arXiv:2312.06635): `S ← diag(w) S + kᵀv`, then `y = scale · r S`.
//! - RWKV_WKV7 (arXiv:2503.14456): `S ← S (diag(w) + aᵀb) + vᵀk`, then `y = r Sᵀ`.

use anyhow::Result;

use super::recurrence::{Recurrence, mostly_near, unit_rows};
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::Fill;
use crate::graph::{Graph, Op, Params, Reference};
use crate::numerics::budget::rounded::Rounded;
use crate::ops::formula::{read, row};
use crate::ops::{Definition, formula};
use crate::symbol;
use crate::tensor::{Layout, Operand};

const FORMS: &[&str] = &["type=f32,head_count=32,head_size=64,n_seq_tokens=32,n_seqs=1"];
const EXTRAS: &str = "write_back=none,steps=8192";

pub const CASES: &[Definition] = &[
    Definition {
        name: "RWKV_WKV6",
        forms: FORMS,
        extras: EXTRAS,
        build: |params, graph| build(Rule::Wkv6, params, graph),
    },
    Definition {
        name: "RWKV_WKV7",
        forms: FORMS,
        extras: EXTRAS,
        build: |params, graph| build(Rule::Wkv7, params, graph),
    },
    Definition {
        name: "GATED_LINEAR_ATTN",
        forms: FORMS,
        extras: EXTRAS,
        build: |params, graph| build(Rule::Gated, params, graph),
    },
];

fn build(rule: Rule, params: &Params, graph: &mut Graph) -> Result<()> {
    let (ty, signal) = (params.float_type("type")?, params.signal()?);
    let [heads, size, tokens, sequences] = params.sizes(["head_count", "head_size", "n_seq_tokens", "n_seqs"])?;
    let per_token = [size, heads, tokens.saturating_mul(sequences), 1];
    let mut sources = vec![
        graph.input("r", ty, per_token, Fill::uniform(-1.0, 1.0))?,
        graph.input("w", ty, per_token, mostly_near(1.0, 0.5))?,
        graph.input("k", ty, per_token, Fill::uniform(-1.0, 1.0))?,
        graph.input("v", ty, per_token, signal.fill())?,
        graph.input("state", ty, [(size * heads).saturating_mul(size), sequences, 1, 1], signal.fill())?,
    ];
    match rule {
        Rule::Wkv6 => sources.push(graph.input("u", ty, [size, heads, 1, 1], Fill::uniform(-1.0, 1.0))?),
        Rule::Wkv7 => {
            sources
                .extend([graph.input("a", ty, per_token, unit_rows())?, graph.input("b", ty, per_token, unit_rows())?]);
        }
        Rule::Gated => {}
    }
    let recurrence = Recurrence { sequences, tokens, heads, outputs: size, depth: size, slots: 1 };
    recurrence.apply(graph, LinearAttention { rule, recurrence }, &sources, Some(size * heads))
}

#[derive(Clone, Copy)]
enum Rule {
    Wkv6,
    Wkv7,
    Gated,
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
    fn scale(self) -> f32 {
        (self.recurrence.depth as f32).sqrt().recip()
    }

    fn evaluate(self, sources: &[Operand]) -> Vec<Rounded> {
        let n = self.recurrence.depth;
        let [r, w, k, v, initial] = read(sources);
        let others: Vec<_> = sources[5..].iter().map(Operand::values).collect();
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
                Rule::Gated => {
                    decay_and_add(state, w, k, v);
                    for (j, y) in y.iter_mut().enumerate() {
                        *y = (0..n).map(|i| state[i * n + j] * r[i] * f64::from(self.scale())).sum();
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

impl Op for LinearAttention {
    fn name(&self) -> &'static str {
        match self.rule {
            Rule::Wkv6 => "RWKV_WKV6",
            Rule::Wkv7 => "RWKV_WKV7",
            Rule::Gated => "GATED_LINEAR_ATTN",
        }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let [r, w, k, v, state] = std::array::from_fn(|index| sources[index]);
        match self.rule {
            Rule::Wkv6 => ggml.node(symbol!(ggml_rwkv_wkv6), (k, v, r, sources[5], w, state)),
            Rule::Wkv7 => ggml.node(symbol!(ggml_rwkv_wkv7), (r, w, k, v, sources[5], sources[6], state)),
            Rule::Gated => ggml.node(symbol!(ggml_gated_linear_attn), (k, v, r, w, state, self.scale())),
        }
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        let op = *self;
        formula::reference(sources, move |sources, _| op.evaluate(sources))
            .void_under("vector-loop-overrun")
            .void_under("lost-heads")
            .void_under("fixed-head-size")
    }
}
