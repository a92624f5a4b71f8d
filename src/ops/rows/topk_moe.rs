//! TOPK_MOE: the router of a mixture of experts, which backends fuse into one kernel. A gate turns each token's
//! logits into scores. The experts with the highest score plus bias are chosen, and their scores are their weights.
//! With groups, only the experts of the better half of them take part. A group scores the sum of its two best.
//!
//! The router has two results, the weights and the experts. So that both are checked, each weight is at last
//! multiplied by a random number that stands for its expert's output.

use anyhow::{Context, Result, ensure};

use super::sort::Sort;
use super::sum::Reduction;
use crate::graph::inputs::{Distribution, Fill, Row, indices, uniform};
use crate::graph::{Graph, NodeId, Params};
use crate::ops::Definition;
use crate::ops::attention::soft_max::SoftMax;
use crate::ops::elementwise::binary::Binary;
use crate::ops::elementwise::clamp::Clamp;
use crate::ops::elementwise::scale::Scale;
use crate::ops::elementwise::unary::Unary;
use crate::ops::movement::fill::Constant;
use crate::ops::movement::get_rows::GetRows;
use crate::ops::movement::set_rows::SetRows;
use crate::tensor::Type;
use crate::tensor::formats::Float;

pub const CASES: &[Definition] = &[Definition {
    name: "TOPK_MOE",
    forms: &["ne=[32,5,1,1],n_expert_used=4,with_norm=0,bias_probs=0,gating_func=0,scale_w=0.0"],
    extras: "norm_bias=0,n_expert_groups=1",
    read: None,
    build,
}];

/// Beyond these, the scores would be too close for f32 to rank them surely.
pub const MAX_EXPERTS: usize = 4096;
pub const AMPLITUDES: std::ops::RangeInclusive<f64> = 0.25..=8.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Gate {
    Softmax,
    Sigmoid,
    /// The logits are the scores, and a softmax over the chosen ones follows.
    LateSoftmax,
    SqrtSoftplus,
}

/// In the order of `gating_func`.
pub const GATES: [Gate; 4] = [Gate::Softmax, Gate::Sigmoid, Gate::LateSoftmax, Gate::SqrtSoftplus];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let (shape @ [experts, tokens, ..], used) = (params.shape("ne")?, params.size("n_expert_used")?);
    ensure!(shape[2..] == [1, 1], "`ne` must be a matrix of experts by tokens");
    let ladder = Ladder::new(params, experts)?;
    let logits = graph.input("logits", Type::F32, shape, Fill::rows(move |row, values| ladder.logits(row, values)))?;
    let scores = ladder.gate.apply(graph, logits)?;
    let mut keys = scores;
    if ladder.bias_share > 0.0 {
        let fill = Fill::rows(move |row, values| ladder.biases(row, values));
        let bias = graph.input("bias", Type::F32, [experts, 1, 1, 1], fill)?;
        keys = Binary::Add.apply(graph, scores, bias)?;
    }
    if ladder.groups > 1 {
        ensure!(used <= ladder.groups / 2 * (experts / ladder.groups), "the better groups have too few experts");
        keys = within_best_groups(graph, keys, ladder.groups)?;
    }
    let chosen = best(graph, keys, used)?;

    // Backends match the reshapes too, which is why none is left out.
    let (as_rows, as_columns) = ([used, tokens, 1, 1], [1, used, tokens, 1]);
    let table = graph.reshape(scores, [1, experts, tokens, 1])?;
    let mut weights = GetRows::apply(graph, table, chosen)?;
    if ladder.gate == Gate::LateSoftmax {
        let rows = graph.reshape(weights, as_rows)?;
        let shares = SoftMax::apply(graph, rows)?;
        weights = graph.reshape(shares, as_columns)?;
    }
    ensure!(params.flag("with_norm")? || !params.flag("norm_bias")?, "`norm_bias` needs `with_norm`");
    if params.flag("with_norm")? {
        let rows = graph.reshape(weights, as_rows)?;
        let totals = Reduction::Rows.apply(graph, rows)?;
        let divisors = if params.flag("norm_bias")? {
            Scale::apply(graph, totals, 1.0, 1e-20)?
        } else {
            Clamp::apply(graph, totals, Float::F16.min_normal() as f32, f32::INFINITY)?
        };
        let shares = Binary::Div.apply(graph, rows, divisors)?;
        weights = graph.reshape(shares, as_columns)?;
    }
    if params.real("scale_w") != 0.0 {
        weights = Scale::apply(graph, weights, params.real("scale_w"), 0.0)?;
    }

    let outputs = graph.input("outputs", Type::F32, [1, experts, tokens, 1], Fill::uniform(0.5, 2.0))?;
    let chosen_outputs = GetRows::apply(graph, outputs, chosen)?;
    Binary::Mul.apply(graph, weights, chosen_outputs).map(drop)
}

/// The positions of the `count` largest in each row.
fn best(graph: &mut Graph, keys: NodeId, count: usize) -> Result<NodeId> {
    let (ranking, [_, ne1, ne2, ne3]) = (Sort::All { descending: true }.apply(graph, keys)?, graph.shape(keys));
    graph.window(ranking, [count, ne1, ne2, ne3], 0)
}

/// The keys, with -Inf for the experts of the worse groups.
fn within_best_groups(graph: &mut Graph, keys: NodeId, groups: usize) -> Result<NodeId> {
    let shape @ [experts, tokens, ..] = graph.shape(keys);
    let grouped = graph.reshape(keys, [experts / groups, groups, tokens, 1])?;
    let leaders = best(graph, grouped, 2)?;
    let table = graph.reshape(grouped, [1, experts / groups, groups, tokens])?;
    let pairs = GetRows::apply(graph, table, leaders)?;
    let pairs = graph.reshape(pairs, [2, groups, tokens, 1])?;
    let scores = Reduction::Rows.apply(graph, pairs)?;
    let scores = graph.reshape(scores, [groups, tokens, 1, 1])?;
    let winners = best(graph, scores, groups / 2)?;
    let kept = GetRows::apply(graph, grouped, winners)?;
    let hidden = graph.map(Constant { value: f32::NEG_INFINITY }, &[grouped], false)?;
    let masked = SetRows::apply(graph, hidden, kept, winners)?;
    graph.reshape(masked, shape)
}

impl Gate {
    fn apply(self, graph: &mut Graph, logits: NodeId) -> Result<NodeId> {
        match self {
            Self::Softmax => SoftMax::apply(graph, logits),
            Self::Sigmoid => Unary::Sigmoid.apply(graph, logits),
            Self::LateSoftmax => Ok(logits),
            Self::SqrtSoftplus => Unary::Softplus.apply(graph, logits).and_then(|soft| Unary::Sqrt.apply(graph, soft)),
        }
    }

    /// The score before a softmax divides it by the row's total. `libm` gives the same bits on every machine.
    fn score(self, logit: f64) -> f64 {
        match self {
            Self::Softmax => libm::exp(logit),
            Self::Sigmoid => 1.0 / (1.0 + libm::exp(-logit)),
            Self::LateSoftmax => logit,
            Self::SqrtSoftplus => libm::log1p(libm::exp(logit)).sqrt(),
        }
    }

    fn logit(self, score: f64) -> f64 {
        match self {
            Self::Softmax => libm::log(score),
            Self::Sigmoid => libm::log(score / (1.0 - score)),
            Self::LateSoftmax => score,
            Self::SqrtSoftplus => libm::log(libm::expm1(score * score)),
        }
    }
}

/// Inputs whose ranking rounding cannot change. Each expert draws a rung of a ladder for its score plus bias,
/// and its logit, which stays within ±amax, is worked out from that.
#[derive(Clone, Copy)]
struct Ladder {
    gate: Gate,
    lowest_score: f64,
    span: f64,
    /// The share of the span that the biases cover.
    bias_share: f64,
    groups: usize,
}

impl Ladder {
    fn new(params: &Params, experts: usize) -> Result<Self> {
        let gate = *GATES.get(params.size("gating_func")?).context("`gating_func` must be from 0 to 3")?;
        let signal = params.signal()?;
        ensure!(
            experts <= MAX_EXPERTS && AMPLITUDES.contains(&signal.amax) && signal.dist == Distribution::Uniform,
            "rounding would decide the ranking: it takes up to {MAX_EXPERTS} experts, an `amax` in {AMPLITUDES:?} and no `dist`"
        );
        let groups = params.size("n_expert_groups")?;
        ensure!(
            groups == 1 || (experts.is_multiple_of(groups) && experts > groups),
            "`n_expert_groups` must divide the experts into groups of two or more"
        );
        let lowest_score = gate.score(-signal.amax);
        let bias_share = if params.flag("bias_probs")? { 1.0 / 3.0 } else { 0.0 };
        Ok(Self { gate, lowest_score, span: gate.score(signal.amax) - lowest_score, bias_share, groups })
    }

    /// What each expert's score has on top of its rung, the same for all tokens. The bias takes it away again.
    fn handicaps(self, row: &Row, experts: usize) -> Vec<f64> {
        let mut handicaps = vec![0.0; experts];
        uniform(&mut row.shared_rng(0), 0.0, self.span * self.bias_share, &mut handicaps);
        handicaps
    }

    /// The score at `height`, from 0 to 1, on the ladder.
    fn rung(self, height: f64) -> f64 {
        self.lowest_score + self.span * (1.0 - self.bias_share) * height
    }

    fn logits(self, row: &mut Row, values: &mut [f64]) {
        let experts = values.len();
        // The jitter sets tokens apart. It leaves half of each gap, and sums to zero so that all rows have one total.
        let mut jitter = vec![0.0; experts];
        uniform(row.rng, 0.0, 0.5, &mut jitter);
        indices::draw_distinct(row.rng, experts, values);
        if self.groups > 1 {
            self.raise_best_groups(values, &mut jitter);
        }
        let centre = jitter.iter().sum::<f64>() / experts as f64;
        for ((value, jitter), handicap) in values.iter_mut().zip(jitter).zip(self.handicaps(row, experts)) {
            *value = self.gate.logit(self.rung((*value + 0.5 + jitter - centre) / experts as f64) + handicap);
        }
    }

    /// Groups may tie, so those that win get the most jitter and the others none.
    fn raise_best_groups(self, rungs: &[f64], jitter: &mut [f64]) {
        let size = rungs.len() / self.groups;
        let score = |&group: &usize| {
            let mut rungs: Vec<usize> = rungs[group * size..][..size].iter().map(|&rung| rung as usize).collect();
            rungs.sort_unstable();
            rungs[size - 1] + rungs[size - 2]
        };
        let mut order: Vec<usize> = (0..self.groups).collect();
        order.sort_by_cached_key(score);
        for (place, group) in order.into_iter().rev().enumerate() {
            jitter[group * size..][..size].fill(if place < self.groups / 2 { 0.5 } else { 0.0 });
        }
    }

    fn biases(self, row: &Row, values: &mut [f64]) {
        let handicaps = self.handicaps(row, values.len());
        let total = values.len() as f64 * self.rung(0.5) + handicaps.iter().sum::<f64>();
        let divisor = if self.gate == Gate::Softmax { total } else { 1.0 };
        let middle = self.span * self.bias_share / 2.0;
        values.iter_mut().zip(handicaps).for_each(|(value, handicap)| *value = (middle - handicap) / divisor);
    }
}
