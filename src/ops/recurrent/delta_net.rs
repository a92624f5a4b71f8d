//! GATED_DELTA_NET (arXiv:2412.06464): `S ← S diag(exp g)`, `S ← S + β (v - S k) kᵀ`, then `y = S q / √size`.
//!
//! With `kda` the gate g has a value for each key dimension, and otherwise one for the head.
//! With `correlated` all keys are the same and the state hardly decays, so that each update cancels most of the last.
//! GATED_DELTA_NET_CACHE_FUSION copies the snapshots into a cache.
//! `amax` scales the values and the initial state.

use anyhow::{Result, ensure};

use super::recurrence::{Recurrence, mostly_near, unit_rows};
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal};
use crate::graph::{Graph, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::budget::rounded::{Math, Rounded, RoundedLanes};
use crate::ops::formula::{decode, row};
use crate::ops::{Definition, formula};
use crate::symbol;
use crate::tensor::{Layout, Operand, Type};
use crate::util::simd::{LANES, padded};

pub const CASES: &[Definition] = &[
    Definition {
        name: "GATED_DELTA_NET",
        forms: &["type=f32,head_count=4,head_size=16,n_seq_tokens=1,n_seqs=1,v_repeat=1,permuted=0,kda=0,K=1"],
        extras: "g_min=-0.5,write_back=none,steps=8192,correlated=0,padded_v=0,padded_q=0,permuted_k=0,final_only=0",
        read: Some(read),
        build,
    },
    Definition {
        name: "GATED_DELTA_NET_CACHE_FUSION",
        forms: &["type=f32,head_count=4,head_size=32,n_seq_tokens=2,n_seqs=1,K=2"],
        extras: "g_min=-0.5",
        read: None,
        build: |params, graph| delta_net(params, graph, 1)?.copy_to_cache(graph, 0),
    },
];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let recurrence = delta_net(params, graph, params.size("v_repeat")?)?;
    if params.flag("final_only")? {
        ensure!(recurrence.slots > 1, "`final_only` needs a `K` above 1");
        recurrence.drop_snapshots(graph, recurrence.outputs * recurrence.heads)?;
    }
    Ok(())
}

fn delta_net(params: &Params, graph: &mut Graph, repeat: usize) -> Result<Recurrence> {
    let (ty, signal, g_min) = (params.ty("type"), params.signal()?, f64::from(params.real("g_min")));
    ensure!(ty == Type::F32, "`type` must be f32, since ggml makes this op of no other");
    ensure!(g_min <= 0.0, "`g_min` cannot be positive");
    let [key_heads, size, tokens, sequences, slots] =
        params.sizes(["head_count", "head_size", "n_seq_tokens", "n_seqs", "K"])?;
    ensure!(i32::try_from(slots).is_ok(), "`K` must be below 2^31");
    let heads = key_heads.saturating_mul(repeat);
    let permuted = params.is_set("permuted")?;
    let mut vectors = |name, heads, is_permuted: bool, is_padded: bool, fill| {
        let axes = if is_permuted { [0, 2, 1, 3] } else { [0, 1, 2, 3] };
        let shape = axes.map(|axis| [size, heads, tokens, sequences][axis]);
        let stored =
            graph.input_within(name, ty, shape, [size + usize::from(is_padded), shape[1], shape[2], shape[3]], fill)?;
        graph.permute(stored, axes)
    };
    let gates = if params.is_set("kda")? { size } else { 1 };
    let (keys, decays, rates) = if params.is_set("correlated")? {
        (Fill::uniform(0.0, 0.0).then(|_, key| key[0] = 1.0), Fill::uniform(-1e-4, -1e-4), Fill::uniform(0.9, 0.9))
    } else {
        (unit_rows(), mostly_near(0.0, g_min), Fill::uniform(0.1, 1.0))
    };
    let sources = [
        vectors("q", key_heads, permuted, params.is_set("padded_q")?, unit_rows())?,
        vectors("k", key_heads, permuted || params.is_set("permuted_k")?, false, keys)?,
        vectors("v", heads, permuted, params.is_set("padded_v")?, signal.fill())?,
        graph.input("g", ty, [gates, heads, tokens, sequences], decays)?,
        graph.input("beta", ty, [1, heads, tokens, sequences], rates)?,
        graph.input("state", ty, [size, size, heads, sequences], signal.fill())?,
    ];
    let recurrence = Recurrence { sequences, tokens, heads, outputs: size, depth: size, slots };
    recurrence.apply(graph, DeltaNet(recurrence), &sources, Some(size * heads)).map(|()| recurrence)
}

struct DeltaNet(Recurrence);

fn evaluate<const HAS_ERRORS: bool>(recurrence: Recurrence, sources: &[Operand], math: Math) -> Vec<Rounded> {
    let (n, key_heads, gates) = (recurrence.depth, sources[1].shape()[1], sources[3].shape()[0]);
    let [q, k, v, g, beta, initial] = decode(sources);
    let scale = math.divide(1.0, math.sqrt((n as f64).into()));
    recurrence.run_in_lanes(&initial, |at, state, y| {
        let [q, k] = [&q, &k].map(|values| row(values, n, at.token * key_heads + at.head % key_heads));
        let decay: Vec<_> = row(&g, gates, at.row).iter().map(|&g| recurrence.compounded(math.exp(g.into()))).collect();
        let decay = &decay.repeat(n / gates)[..];
        for ((s, v), y) in state.chunks_mut(n).zip(row(&v, n, at.row).chunks(LANES)).zip(y.chunks_mut(LANES)) {
            let v = padded(v, 0.0);
            let recalled = RoundedLanes::change_and_dot::<HAS_ERRORS>(
                s,
                #[inline(always)]
                |i, _, s| s * decay[i],
                k,
            );
            let correction = RoundedLanes::from_fn(|j| (Rounded::from(v[j]) - recalled.at(j)) * beta[at.row]);
            let read = RoundedLanes::change_and_dot::<HAS_ERRORS>(
                s,
                #[inline(always)]
                move |i, j, s| s + correction.at(j) * k[i],
                q,
            );
            y.iter_mut().enumerate().for_each(|(j, y)| *y = read.at(j) * scale);
        }
    })
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([q, k, v, g, beta, state], [slots]) = (node.all()?, node.sizes(0)?);
    let ([size, heads, tokens, sequences], key_heads) = (v.ne, k.ne[1]);
    node.fits(q.ne == k.ne && k.ne == [size, key_heads, tokens, sequences] && heads.is_multiple_of(key_heads))?;
    node.fits([1, size].contains(&g.ne[0]) && g.ne[1..] == v.ne[1..] && beta.ne == [1, heads, tokens, sequences])?;
    // Builds before June 2026 have a flat state, some of them with its rows and columns exchanged.
    ensure!(state.ne == [size, size, heads, sequences], "its state has an older layout");
    let recurrence = Recurrence { sequences, tokens, heads, outputs: size, depth: size, slots: slots.max(1) };
    recurrence.check(node)?;
    Ok(Box::new(DeltaNet(recurrence)))
}

impl Op for DeltaNet {
    fn name(&self) -> &'static str {
        "GATED_DELTA_NET"
    }

    fn op_params(&self) -> OpParams {
        OpParams::integers([self.0.slots as i32])
    }

    fn fill(&self, slot: usize, _: &RawNode, signal: Signal) -> Fill {
        match slot {
            0 | 1 => unit_rows(),
            3 => mostly_near(0.0, -0.5),
            4 => Fill::uniform(0.1, 1.0),
            _ => signal.fill(),
        }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let ([q, k, v, g, beta, state], constructor) =
            (std::array::from_fn(|index| sources[index]), ggml_gated_delta_net);
        let Recurrence { sequences, heads, slots, .. } = self.0;
        if ggml.has(symbol!(ggml_lightning_indexer)) || !ggml.has(constructor) {
            return ggml.node(constructor, (q, k, v, g, beta, state, slots as i64));
        }
        // Each signature aborts on the other's state. These symbols mark a span of builds that surely have the older.
        let is_known = ggml.has(symbol!(ggml_mul_mat_set_hint)) && !ggml.has(symbol!(ggml_col2im_1d));
        ensure!(is_known, "the build's signature and state layout of ggml_gated_delta_net are not recognised");
        ensure!(slots == 1, "the build's ggml_gated_delta_net takes no number of snapshots");
        let flat = (state, (self.0.state_len() * heads) as i64, 1i64, sequences as i64);
        ggml.node(ggml_gated_delta_net_without_snapshots, (q, k, v, g, beta, ggml.node(ggml_reshape_3d, flat)?))
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        let recurrence = self.0;
        formula::reference(sources, move |sources, math| match math {
            Math(None) => evaluate::<false>(recurrence, sources, math),
            Math(Some(_)) => evaluate::<true>(recurrence, sources, math),
        })
    }
}
