use super::curve::{Drift, round};
use super::{checked_steps, decoded, inputs};
use crate::cases::{Case, Extent};
use crate::ggml::Device;
use crate::graph::Oracle;
use crate::graph::inputs::Inputs;
use crate::numerics::judge::Verdict;
use crate::numerics::precision::{Environment, Profile};
use crate::ops::recurrent::write_back::Series;
use crate::tensor::formats::Float;

fn series(id: &str) -> (Case, Series) {
    let case = Case::parse(id).unwrap();
    let Extent::Stepped(series) = case.extent() else { panic!("{id} has no steps") };
    (case, series)
}

/// The verdict other than a pass for a backend that takes exact steps, and then lets `store` round its state.
fn problem(id: &str, seed: u64, store: impl Fn(&Series, &mut [f64])) -> Option<Verdict> {
    let (case, series) = series(id);
    let (inputs, checked) = (inputs(&series, &case, seed), checked_steps(series.steps));
    let (mut state, mut states) = (decoded(&series, inputs.bytes(series.state)), Vec::new());
    for step in 1..=series.steps {
        state = series.advance(&inputs, step - 1, &state);
        store(&series, &mut state);
        states.extend(checked.contains(&step).then(|| (step, state.clone())));
    }
    let arithmetic = Profile::for_backend("CPU").unwrap().resolve(&Device::imagined("CPU"), &Environment::new());
    Drift::measure(&series, &inputs, &arithmetic, states.into_iter()).problem.map(|(verdict, _)| verdict)
}

/// A correct rounding that is not the ideal's: through f32, and by our own codec.
fn by_codec(series: &Series, state: &mut [f64]) {
    let mut bytes = vec![0; series.ty.bytes_for(state.len())];
    series.ty.encode(state, &mut bytes);
    series.ty.decode(&bytes, state);
}

const SMALL: [&str; 5] = [
    "GATED_DELTA_NET(head_count=1,head_size=8",
    "RWKV_WKV6(head_count=1,head_size=8,n_seq_tokens=1",
    "RWKV_WKV7(head_count=1,head_size=8,n_seq_tokens=1",
    "GATED_LINEAR_ATTN(head_count=1,head_size=8,n_seq_tokens=2",
    "SSM_SCAN(d_state=16,head_dim=1,n_head=4,n_group=1,n_seq_tokens=1,n_seqs=1",
];

#[test]
fn steps_add_up_to_the_recurrence_over_all_tokens() {
    for op in SMALL {
        let (case, series) = series(&format!("{op},write_back=f32,steps=20)"));
        let inputs = Inputs::generate(&series.whole, case.id(), 0);
        let initial = decoded(&series, inputs.bytes(series.state));
        let state = (0..20).fold(initial, |state, step| series.advance(&inputs, step, &state));
        assert!(Oracle::evaluate(&series.whole, &inputs).values().ends_with(&state), "{op}");
    }
}

#[test]
fn correct_roundings_pass() {
    for (op, ty) in SMALL.into_iter().flat_map(|op| ["f32", "f16", "bf16", "q8_0"].map(|ty| (op, ty))) {
        for seed in 0..5 {
            assert_eq!(problem(&format!("{op},write_back={ty},steps=512)"), seed, by_codec), None, "{op} {ty}");
        }
    }
}

#[test]
fn a_leak_below_the_rounding_and_a_narrower_cache_fail() {
    let leak = |series: &Series, state: &mut [f64]| {
        state.iter_mut().for_each(|value| *value *= 1.0 - Float::F16.unit_roundoff() / 4.0);
        round(series.ty, state);
    };
    let narrower = |_: &Series, state: &mut [f64]| round("bf16".parse().unwrap(), state);
    for id in SMALL.map(|op| format!("{op},write_back=f16,steps=2048)")) {
        assert_eq!([problem(&id, 0, leak), problem(&id, 0, narrower)], [Some(Verdict::Fail); 2], "{id}");
    }
}

#[test]
fn only_a_state_that_outgrows_its_cache_may_overflow() {
    let id = |amax| format!("{},amax={amax},write_back=f16,steps=512)", SMALL[1]);
    assert_eq!(problem(&id(3e4), 0, |series, state| round(series.ty, state)), Some(Verdict::Range));
    assert_eq!(problem(&id(1.0), 0, |_, state| state[0] = f64::INFINITY), Some(Verdict::Fail));
}
