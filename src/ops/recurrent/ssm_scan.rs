//! SSM_SCAN, Mamba's selective scan (arXiv:2312.00752, 2405.21060). With `Δ = softplus(dt)`:
//! `S ← S diag(exp(Δ A)) + Δ x Bᵀ`, then `y = S C`. Sequence i starts from state `ids[i]`.
//!
//! Mamba-1 has heads of one channel and an A for each state dimension; Mamba-2 has one A for each head.
//! SSM_SCAN_ROLLBACK is Mamba-2 with snapshots, each of which must be the state of a shorter scan.
//! SSM_SCAN_CACHE_FUSION copies those into a cache.
//! `amax` scales x and the initial state.

use anyhow::{Result, ensure};

use super::narrowing::Narrowing;
use super::recurrence::{Recurrence, mostly_near};
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal, indices, uniform};
use crate::graph::{Context, Graph, NodeId, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::budget::rounded::{Math, Rounded};
use crate::numerics::budget::{Allowance, Budget, F32_ROUNDING, SIGMAS};
use crate::ops::formula::{decode, row};
use crate::ops::{Definition, formula};
use crate::symbol;
use crate::tensor::{Layout, Operand, Shape, Type};
use crate::util::simd::tuned;

const EXTRAS: &str = "dt_max=2.0,spare_states=0,write_back=none,steps=8192,weak_decay=0";

pub const CASES: &[Definition] = &[
    Definition {
        name: "SSM_SCAN",
        forms: &["type=f32,d_state=128,head_dim=64,n_head=16,n_group=2,n_seq_tokens=32,n_seqs=4,xbc_overlap=0,K=1"],
        extras: EXTRAS,
        read: Some(read),
        build,
    },
    Definition {
        name: "SSM_SCAN_ROLLBACK",
        forms: &["type=f32,d_state=128,head_dim=64,n_head=16,n_group=2,n_seq_tokens=8,n_seqs=2,K=3"],
        extras: EXTRAS,
        read: None,
        build,
    },
    Definition {
        name: "SSM_SCAN_CACHE_FUSION",
        forms: &["type=f32,d_state=128,head_dim=64,n_head=4,n_group=2,n_seq_tokens=4,n_seqs=1,K=4"],
        extras: "dt_max=2.0,spare_states=0",
        read: None,
        build: |params, graph| scan(params, graph)?.copy_to_cache(graph, 1),
    },
];

const DT_MIN: f64 = -4.0;

/// From this many tokens on, Mamba-2 may be computed in chunks, as matrix products.
const CHUNKED_FROM: usize = 64;

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    scan(params, graph).map(drop)
}

fn scan(params: &Params, graph: &mut Graph) -> Result<Recurrence> {
    let (ty, signal, dt_max) = (params.float_type("type")?, params.signal()?, f64::from(params.real("dt_max")));
    let [depth, channels, heads, groups, tokens, sequences, slots, spare] =
        params.sizes(["d_state", "head_dim", "n_head", "n_group", "n_seq_tokens", "n_seqs", "K", "spare_states"])?;
    let is_rollback = !params.has("xbc_overlap");
    let rates = if channels == 1 && !is_rollback { depth } else { 1 };
    ensure!(heads.is_multiple_of(groups), "`n_head` must be a multiple of `n_group`");
    ensure!(rates == 1 || slots <= 1, "`K` must be 1 where `head_dim` is 1");
    ensure!(i32::try_from(slots).is_ok(), "`K` must be below 2^31");
    ensure!(dt_max >= DT_MIN, "`dt_max` must be at least {DT_MIN}");

    let state = graph.input("state", ty, [depth, channels, heads, sequences + spare], signal.fill())?;
    let (x_shape, b_shape) = ([channels, heads, tokens, sequences], [depth, groups, tokens, sequences]);
    let [x, b, c] = if !is_rollback && params.flag("xbc_overlap")? {
        interleaved(graph, ty, x_shape, b_shape, signal.fill())?
    } else {
        [
            graph.input("x", ty, x_shape, signal.fill())?,
            graph.input("B", ty, b_shape, Fill::uniform(-1.0, 1.0))?,
            graph.input("C", ty, b_shape, Fill::uniform(-1.0, 1.0))?,
        ]
    };
    let dt = graph.input("dt", ty, [heads, tokens, sequences, 1], Fill::uniform(DT_MIN, dt_max))?;
    let decays = if params.is_set("weak_decay")? { Fill::uniform(-0.02, -0.005) } else { mostly_near(-0.001, -1.0) };
    let a = graph.input("A", ty, [rates, heads, 1, 1], decays)?;
    let ids = graph.input("ids", Type::I32, [sequences, 1, 1, 1], indices::distinct(sequences + spare))?;
    let recurrence = Recurrence { sequences, tokens, heads, outputs: channels, depth, slots };
    recurrence
        .apply(graph, Scan { recurrence, groups, rates }, &[state, x, dt, a, b, c, ids], None)
        .map(|()| recurrence)
}

/// x, B and C as views of one tensor, which has all three for each token, as a model's projection does.
fn interleaved(graph: &mut Graph, ty: Type, x_shape: Shape, b_shape: Shape, x_fill: Fill) -> Result<[NodeId; 3]> {
    let (x_len, b_len) = (x_shape[0] * x_shape[1], b_shape[0] * b_shape[1]);
    let Fill::Values(write_x) = x_fill else { unreachable!("a signal is made of values") };
    let fill = Fill::rows(move |row, values| {
        write_x(row, &mut values[..x_len]);
        uniform(row.rng, -1.0, 1.0, &mut values[x_len..]);
    });
    let whole = graph.input("xBC", ty, [x_len + 2 * b_len, x_shape[2], x_shape[3], 1], fill)?;
    let [size, token, sequence, _] = graph.layout(whole).nb;
    let mut part = |ne: Shape, start: usize| graph.strided(whole, ne, [ne[0] * size, token, sequence], start * size);
    Ok([part(x_shape, 0)?, part(b_shape, x_len)?, part(b_shape, x_len + b_len)?])
}

#[derive(Clone, Copy)]
struct Scan {
    recurrence: Recurrence,
    groups: usize,
    /// The values of A for each head.
    rates: usize,
}

impl Scan {
    /// `narrowing` is given if the scan may run in chunks.
    fn evaluate(self, sources: &[Operand], math: Math, narrowing: Option<Narrowing>) -> Vec<Rounded> {
        let Self { recurrence, groups, rates } = self;
        let Recurrence { tokens, heads, outputs: channels, depth, .. } = recurrence;
        let [states, x, dt, a, b, c, ids] = decode(sources);
        let state_of = |&id: &f64| row(&states, heads * recurrence.state_len(), id as usize);
        let initial: Vec<f64> = ids.iter().flat_map(state_of).copied().collect();
        let delta: Vec<Rounded> = dt.iter().map(|&dt| math.softplus(dt)).collect();

        // In chunks every operand is narrowed, and a decay comes from the difference of two running sums of Δ.
        let operand_error = |owner: usize| {
            let elapsed: f64 = recurrence.steps(owner).map(|at| delta[at.row].value).sum();
            let cancelled = 4.0 * F32_ROUNDING * elapsed * a[owner % heads * rates].abs();
            narrowing.map_or(0.0, |narrowing| narrowing.rounding + cancelled)
        };
        let operand_errors: Vec<f64> = (0..ids.len() * heads).map(operand_error).collect();

        recurrence.run(&initial, |at, state, y| {
            let (delta, error) = (delta[at.row], operand_errors[at.token / tokens * heads + at.head]);
            let group = at.token * groups + at.head / (heads / groups);
            let operand = |&value: &f64| Rounded::from(value).off_by_share(error);
            let [b, c] = [&b, &c].map(|values| row(values, depth, group).iter().map(operand).collect::<Vec<_>>());
            let decay = |&a: &f64| recurrence.compounded(math.exp(delta * a));
            let decays = row(&a, rates, at.head).iter().map(decay).collect::<Vec<_>>().repeat(depth / rates);
            for ((s, x), y) in state.chunks_mut(depth).zip(row(&x, channels, at.row)).zip(y) {
                let input = delta * operand(x);
                tuned!(for ((s, &decay), &b) in s.iter_mut().zip(&decays).zip(&b) {
                    *s = *s * decay + input * b;
                });
                *y = Rounded::dot(s, &c).off_by_share(error);
            }
        })
    }

    fn budget(self, context: &Context) -> Budget {
        let (recurrence, math) = (self.recurrence, Math(Some(context.arithmetic)));
        let Recurrence { sequences, tokens, heads, outputs: channels, depth, .. } = recurrence;
        let narrowing = Narrowing::of(context.arithmetic).filter(|_| self.rates == 1 && tokens >= CHUNKED_FROM);
        let allowances = self.evaluate(context.sources, math, narrowing).into_iter().map(Rounded::allowance);
        let Some(Narrowing { range, .. }) = narrowing else { return allowances.collect() };

        // B and C are at most 1, so only Δx can overflow. Underflow takes a little of it, or of what it multiplies.
        let [_, x, dt] = decode(context.sources);
        let range_of = |owner: usize| {
            let inputs = recurrence.steps(owner).flat_map(|at| {
                let delta = math.softplus(dt[at.row]);
                row(&x, channels, at.row).iter().map(move |&x| delta * x.abs())
            });
            let peak = inputs.map(|input| input.value + input.allowance().limit()).fold(0.0, f64::max);
            let loss = SIGMAS * ((tokens * depth) as f64).sqrt() * range.subnormal_error() * (1.0 + peak);
            Allowance { loss, overflows: peak >= range.overflow_threshold(), ..Allowance::default() }
        };
        let ranges: Vec<Allowance> = (0..sequences * heads).map(range_of).collect();
        allowances.enumerate().map(|(element, allowance)| allowance.plus(ranges[recurrence.owner(element)])).collect()
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([state, x, dt, a, b, c, ids], [slots]) = (node.all()?, node.sizes(0)?);
    let ([channels, heads, tokens, sequences], [depth, groups, ..], rates) = (x.ne, b.ne, a.ne[0]);
    node.fits(
        state.ne[..3] == [depth, channels, heads] && state.ne[3] >= sequences && dt.ne == [heads, tokens, sequences, 1],
    )?;
    node.fits([1, depth].contains(&rates) && a.ne[1..] == [heads, 1, 1] && heads.is_multiple_of(groups))?;
    node.fits(
        b.ne[2..] == [tokens, sequences] && c.ne == b.ne && (ids.ty, ids.ne) == (Type::I32, [sequences, 1, 1, 1]),
    )?;
    let recurrence = Recurrence { sequences, tokens, heads, outputs: channels, depth, slots: slots.max(1) };
    recurrence.check(node)?;
    Ok(Box::new(Scan { recurrence, groups, rates }))
}

impl Op for Scan {
    fn name(&self) -> &'static str {
        "SSM_SCAN"
    }

    fn op_params(&self) -> OpParams {
        OpParams::integers([self.recurrence.slots as i32])
    }

    fn fill(&self, slot: usize, node: &RawNode, signal: Signal) -> Fill {
        match slot {
            0 | 1 => signal.fill(),
            2 => Fill::uniform(DT_MIN, 2.0),
            3 => mostly_near(-0.001, -1.0),
            4 | 5 => Fill::uniform(-1.0, 1.0),
            _ => indices::distinct(node.shape(0)[3]),
        }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        // The heads, groups and ids of Mamba-2 came just before this symbol.
        ensure!(ggml.has(symbol!(ggml_geglu_erf)), "the build's ggml_ssm_scan has no heads and no state ids");
        // The snapshots came a week after this one. Builds in between ignore the last argument, which the size of their result shows.
        let has_snapshots = ggml.has(symbol!(ggml_build_forward_order));
        ensure!(self.recurrence.slots == 1 || has_snapshots, "the build lacks snapshots of the state of SSM_SCAN");
        let [state, x, dt, a, b, c, ids] = std::array::from_fn(|index| sources[index]);
        ggml.node(ggml_ssm_scan, (state, x, dt, a, b, c, ids, self.recurrence.slots as i64))
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        let scan = *self;
        Reference::new(formula::values(&scan.evaluate(sources, Math(None), None)), move |context| scan.budget(context))
    }
}
