//! The budgets must admit the narrow arithmetic that a profile allows, and reject small faults under any profile.

use crate::cases::Case;
use crate::ggml::Device;
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, Oracle};
use crate::numerics::judge::{Expectation, Verdict};
use crate::numerics::precision::{Environment, Profile};
use crate::ops::formula::row;
use crate::tensor::Operand;
use crate::tensor::formats::Float;

struct Trial {
    graph: Graph,
    inputs: Inputs,
}

impl Trial {
    fn new(id: &str, seed: u64) -> Self {
        let case = Case::parse(id).unwrap();
        let graph = case.graph();
        Self { inputs: Inputs::generate(&graph, case.id(), seed), graph }
    }

    fn node(&self, name: &str) -> usize {
        self.graph.inputs().find(|(_, input)| input.name == name).unwrap().0
    }

    fn input(&self, name: &str) -> Vec<f64> {
        let node = self.node(name);
        Operand::stored(&self.graph.layout(node), self.inputs.bytes(node)).values().into_owned()
    }

    fn exact(&self) -> Vec<f64> {
        Oracle::evaluate(&self.graph, &self.inputs).values().to_vec()
    }

    /// The exact result if one row of an input were read as zeros.
    fn without_row(mut self, name: &str, row: usize) -> Vec<f64> {
        let node = self.node(name);
        self.graph.layout(node).row_spans(row).for_each(|span| self.inputs.0[node][span].fill(0));
        self.exact()
    }

    fn verdict(&self, backend: &str, got: &[f64]) -> Verdict {
        let device = Device::imagined(backend);
        let arithmetic = Profile::for_backend(backend).unwrap().resolve(&device, &Environment::new());
        let oracle = Oracle::evaluate(&self.graph, &self.inputs);
        let (shape, budget) = (self.graph.result().layout.ne, &oracle.budget(&arithmetic));
        Expectation { shape, format: Some(Float::F32), values: oracle.values(), budget }.judge(got).verdict
    }
}

fn rounded_dot(format: Float, pairs: impl Iterator<Item = (f64, f64)>) -> f64 {
    pairs.fold(0.0, |sum, (a, b)| Float::F32.round(sum + format.round(a) * format.round(b)))
}

/// Mamba-2's dual form as one chunk, for one sequence and group, with all products in f16 or TF32.
fn scan_as_products(trial: &Trial) -> Vec<f64> {
    let [state, x, dt, a, b, c] = ["state", "x", "dt", "A", "B", "C"].map(|name| trial.input(name));
    let [channels, heads, tokens, _] = trial.graph.shape(trial.node("x"));
    let depth = b.len() / tokens;
    let tf32_dot =
        |a: &[f64], b: &[f64], gain: f64| rounded_dot(Float::Tf32, a.iter().zip(b).map(|(a, b)| (a * gain, *b)));
    let (mut y, mut states) = (vec![0.0; x.len()], Vec::new());
    for head in 0..heads {
        let delta: Vec<f64> = (0..tokens).map(|t| dt[t * heads + head].exp().ln_1p()).collect();
        let mut elapsed = vec![0.0];
        (0..tokens).for_each(|t| elapsed.push(Float::F32.round(elapsed[t] + delta[t])));
        let decay = |from: usize, to: usize| (a[head] * (elapsed[to] - elapsed[from])).exp();
        let input = |t: usize, channel: usize| delta[t] * x[(t * heads + head) * channels + channel];
        let initial = |channel: usize| row(&state, depth, head * channels + channel);
        for t in 0..tokens {
            let weight = |s: usize| decay(s + 1, t + 1) * tf32_dot(row(&c, depth, t), row(&b, depth, s), 1.0);
            let weights: Vec<f64> = (0..=t).map(weight).collect();
            for channel in 0..channels {
                y[(t * heads + head) * channels + channel] =
                    tf32_dot(row(&c, depth, t), initial(channel), decay(0, t + 1))
                        + rounded_dot(Float::F16, (0..=t).map(|s| (weights[s], input(s, channel))));
            }
        }
        for (channel, n) in (0..channels * depth).map(|index| (index / depth, index % depth)) {
            let terms = (0..tokens).map(|s| (b[s * depth + n] * decay(s + 1, tokens), input(s, channel)));
            states.push(initial(channel)[n] * decay(0, tokens) + rounded_dot(Float::F16, terms));
        }
    }
    [y, states].concat()
}

/// For one stream, with queries and keys in f16.
fn index_in_f16(trial: &Trial) -> Vec<f64> {
    let [q, k, w, mask] = ["q", "k", "w", "mask"].map(|name| trial.input(name));
    let ([depth, heads, ..], keys) = (trial.graph.shape(trial.node("q")), trial.graph.shape(trial.node("k"))[2]);
    let score = |(index, mask): (usize, &f64)| {
        let (key, token) = (row(&k, depth, index % keys), index / keys);
        let product = |head| rounded_dot(Float::F16, row(&q, depth, head).iter().copied().zip(key.iter().copied()));
        (token * heads..(token + 1) * heads).map(|head| w[head] * product(head).max(0.0)).sum::<f64>() + mask
    };
    mask.iter().enumerate().map(score).collect()
}

#[test]
fn a_long_scan_may_use_matrix_units_only_where_the_profile_has_them() {
    for seed in 0..3 {
        for (signal, verdict) in [
            ("amax=1", Verdict::Pass),
            ("amax=1000,dist=outliers", Verdict::Pass),
            ("dist=constant", Verdict::Pass),
            ("amax=1e5", Verdict::Range),
            ("amax=1e-6", Verdict::Range),
        ] {
            let trial = Trial::new(
                &format!("SSM_SCAN(head_dim=16,n_head=6,n_group=1,n_seq_tokens=200,n_seqs=1,{signal})"),
                seed,
            );
            let got = scan_as_products(&trial);
            assert_eq!((trial.verdict("CUDA", &got), trial.verdict("CPU", &got)), (verdict, Verdict::Fail), "{signal}");
        }
    }
}

#[test]
fn the_indexer_may_use_matrix_units_only_where_the_profile_has_them() {
    for seed in 0..3 {
        for (params, verdict) in [
            ("type_K=f16", Verdict::Pass),
            ("type_K=q4_1,nh=32", Verdict::Pass),
            ("type_K=f32,nh=4", Verdict::Pass),
            ("type_K=q8_0,dist=positive", Verdict::Pass),
            ("type_K=q4_0,dist=outliers", Verdict::Pass),
            ("amax=0.3,dist=constant", Verdict::Pass),
            ("amax=1e5", Verdict::Range),
            ("amax=1e-6", Verdict::Range),
        ] {
            let trial = Trial::new(&format!("LIGHTNING_INDEXER({params})"), seed);
            let got = index_in_f16(&trial);
            assert_eq!((trial.verdict("CUDA", &got), trial.verdict("CPU", &got)), (verdict, Verdict::Fail), "{params}");
        }
    }
}

#[test]
fn a_dropped_row_and_a_scale_of_128_over_127_fail() {
    for (id, input) in [
        ("SSM_CONV()", "a"),
        ("SSM_SCAN(head_dim=16,n_head=4,n_seq_tokens=300,n_seqs=1)", "B"),
        ("SSM_SCAN(d_state=16,head_dim=1,n_head=8,n_group=1,n_seq_tokens=300,n_seqs=1)", "state"),
        ("SSM_SCAN_ROLLBACK(head_dim=16,n_head=4)", "x"),
        ("RWKV_WKV6(head_count=2,n_seq_tokens=300)", "k"),
        ("RWKV_WKV7(head_count=2,n_seq_tokens=300)", "a"),
        ("GATED_LINEAR_ATTN(head_count=2,n_seq_tokens=300)", "v"),
        ("GATED_DELTA_NET(n_seq_tokens=300)", "state"),
        ("LIGHTNING_INDEXER(type_K=q4_1)", "q"),
        ("DSV4_HC_COMB(n_iter=20)", "mixes"),
        ("DSV4_HC_PRE()", "x"),
        ("DSV4_HC_POST()", "comb"),
        ("SILU_BACK()", "x"),
        ("RMS_NORM_BACK()", "x"),
        ("SOFT_MAX_BACK()", "dy"),
        ("REPEAT_BACK()", "dy"),
        ("GET_ROWS_BACK()", "dy"),
        ("CROSS_ENTROPY_LOSS()", "labels"),
        ("CROSS_ENTROPY_LOSS_BACK()", "labels"),
        ("OPT_STEP_SGD()", "grad"),
        ("OPT_STEP_ADAMW()", "grad"),
    ] {
        let trial = Trial::new(id, 0);
        let (exact, dropped) = (trial.exact(), Trial::new(id, 0).without_row(input, 1));
        let scaled: Vec<f64> = exact.iter().map(|value| value * 128.0 / 127.0).collect();
        for backend in ["CPU", "CUDA", "Metal"] {
            let verdicts = [&exact, &dropped, &scaled].map(|got| trial.verdict(backend, got));
            assert_eq!(verdicts, [Verdict::Pass, Verdict::Fail, Verdict::Fail], "{id} on {backend}");
        }
    }
}

#[test]
fn adamw_fails_if_a_moment_is_not_updated() {
    let trial = Trial::new("OPT_STEP_ADAMW(ne=[64,1,1,1])", 0);
    for element in [64 + 5, 128 + 5] {
        let mut got = trial.exact();
        got[element] = trial.input("wmv")[element];
        assert_eq!(trial.verdict("CPU", &got), Verdict::Fail);
    }
}

#[test]
fn the_gradient_of_silu_may_be_flushed_before_its_last_factor() {
    let flush = |value: f32| if value.is_subnormal() { 0.0 } else { value };
    let gradient = |(dy, x): (f64, f64)| {
        let (dy, x) = (dy as f32, x as f32);
        let sigmoid = flush(1.0 / (1.0 + (-x).exp()));
        f64::from(flush(flush(dy * sigmoid) * (1.0 + x * (1.0 - sigmoid))))
    };
    let fails = |&seed: &u64| {
        let trial = Trial::new("SILU_BACK(x_max=100)", seed);
        let names: Vec<&str> = trial.graph.inputs().map(|(_, input)| &*input.name).collect();
        let got: Vec<f64> = trial.input(names[0]).into_iter().zip(trial.input(names[1])).map(gradient).collect();
        trial.verdict("CUDA", &got) != Verdict::Pass
    };
    assert_eq!((0..200).filter(fails).collect::<Vec<_>>(), [0u64; 0]);
}
