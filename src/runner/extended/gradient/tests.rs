use super::*;
use crate::cases::Case;
use crate::ggml::Device;
use crate::numerics::precision::Profile;

fn arithmetic(backend: &str) -> Arithmetic {
    let device = Device::imagined(backend);
    Profile::for_backend(backend).unwrap().resolve(&device, &Default::default())
}

/// The verdict on the gradient by the first input that `formula` makes of all inputs' values and the weights.
fn verdict(backend: &str, id: &str, seed: u64, formula: impl Fn(&[Vec<f64>], &[f64]) -> Vec<f64>) -> Verdict {
    let graph = Case::parse(id).unwrap().graph();
    let point = Point::new(&graph, id, seed);
    let inputs: Vec<_> = graph.inputs().map(|(input, _)| decode(point.inputs.bytes(input))).collect();
    let gradient = formula(&inputs, &decode(&point.weights));
    let bytes: Vec<u8> = gradient.iter().flat_map(|value| (*value as f32).to_le_bytes()).collect();
    Expected::measure(&graph, &point, &[0]).judge(&arithmetic(backend), &bytes).verdict
}

fn each(derivative: impl Fn(f64) -> f64) -> impl Fn(&[Vec<f64>], &[f64]) -> Vec<f64> {
    move |inputs, weights| inputs[0].iter().zip(weights).map(|(x, weight)| weight * derivative(*x)).collect()
}

#[test]
fn a_factor_or_a_missing_term_fails() {
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    let right = move |x: f64| sigmoid(x) * (1.0 + x * (1.0 - sigmoid(x)));
    for backend in ["CPU", "CUDA"] {
        let id = "SILU(type=f32)";
        assert_eq!(verdict(backend, id, 0, each(right)), Verdict::Pass);
        assert_eq!(verdict(backend, id, 0, each(move |x| right(x) * 1.001)), Verdict::Fail);
        assert_eq!(verdict(backend, id, 0, each(sigmoid)), Verdict::Fail);
    }
}

#[test]
fn a_saturated_gate_may_have_the_error_of_its_value_times_the_other_factor() {
    let id = "SIGMOID_MUL(type=f32,ne=[128,1,1,1],swap=1,layout=halves,tail=reuse)";
    let in_f32 = |factor: f64| {
        move |inputs: &[Vec<f64>], weights: &[f64]| {
            let (others, gates) = inputs[0].split_at(128);
            let y = |at: usize| f64::from(1.0 / (1.0 + (-gates[at] as f32).exp()));
            let by_gate = |at: usize| factor * weights[at] * (others[at] + 1.0) * y(at) * (1.0 - y(at));
            (0..128).map(|at| weights[at] * y(at)).chain((0..128).map(by_gate)).collect()
        }
    };
    for seed in 0..10 {
        assert_eq!(verdict("CPU", id, seed, in_f32(1.0)), Verdict::Pass);
        assert_eq!(verdict("CPU", id, seed, in_f32(1.001)), Verdict::Fail);
    }
}

#[test]
fn a_small_sine_may_have_the_absolute_error_of_the_profile() {
    let id = "GRAPH(nodes=[a=f32[64],b=f32[64],c=f32[64],s=scale[b,scale=1e-4],d=sin[s],e=mul[a,d],f=add[e,c]])";
    let off_by = |error: f64| {
        move |inputs: &[Vec<f64>], weights: &[f64]| {
            inputs[1].iter().zip(weights).map(|(x, weight)| weight * ((1e-4 * x).sin() + error)).collect()
        }
    };
    assert_eq!(verdict("CUDA", id, 0, off_by(3e-7)), Verdict::Pass);
    assert_eq!(verdict("CUDA", id, 0, off_by(1e-5)), Verdict::Fail);
}

#[test]
fn a_view_that_ggml_cannot_make_is_not_differentiated() {
    let is_admitted = |view: &str| {
        let id = format!("GRAPH(nodes=[a=f32[8,3],b=f32[8,3,view={view}],c=mul[a,b]])");
        admits(&Case::parse(&id).unwrap().graph()).is_ok()
    };
    assert_eq!(["rows", "transposed"].map(is_admitted), [true, false]);
}

#[test]
fn one_wrong_element_fails_although_few_are_probed_alone() {
    for (seed, wrong) in [(0, 0.0), (1, f64::NAN), (2, 2.1)] {
        let formula = |_: &[Vec<f64>], weights: &[f64]| {
            weights.iter().enumerate().map(|(at, weight)| weight * if at == 7777 { wrong } else { 2.0 }).collect()
        };
        assert_eq!(verdict("CPU", "SCALE(ne=[100,100,1,1],scale=2)", seed, formula), Verdict::Fail);
    }
}

#[test]
fn either_side_of_a_kink_is_no_fault() {
    for at_zero in [0.0, 0.5, 1.0] {
        let slope = move |x: f64| if x == 0.0 { at_zero } else { f64::from(x > 0.0) };
        assert_eq!(verdict("CPU", "RELU(type=f32,amax=0)", 0, each(slope)), Verdict::Inconclusive);
        assert_eq!(verdict("CPU", "RELU(type=f32,ne_a=[1024,256,1,1],dist=outliers)", 0, each(slope)), Verdict::Pass);
    }
}

#[test]
fn a_product_may_round_its_operands_only_as_the_profile_says() {
    let (m, n, k) = (8, 64, 32);
    let id = format!("MUL_MAT(type_a=f32,m={m},n={n},k={k})");
    let in_tf32 = |columns: usize| {
        move |inputs: &[Vec<f64>], weights: &[f64]| {
            let cut = |value: f64| f64::from(f32::from_bits((value as f32).to_bits() & !0x1fff));
            let term =
                |at: usize, column: usize| cut(weights[column * m + at / k]) * cut(inputs[1][column * k + at % k]);
            (0..m * k).map(|at| (0..columns).map(|column| term(at, column)).sum()).collect()
        }
    };
    for seed in 0..5 {
        assert_eq!(verdict("CUDA", &id, seed, in_tf32(n)), Verdict::Pass);
        assert_eq!(verdict("CUDA", &id, seed, in_tf32(n - 1)), Verdict::Fail);
        assert_eq!(verdict("CPU", &id, seed, in_tf32(n)), Verdict::Fail);
    }
}
