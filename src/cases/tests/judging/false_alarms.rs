//! No kernel that a profile admits may fail.

use std::sync::LazyLock;

use super::attention_kernels::legal_attention;
use super::dot_kernels::{Conversion, DotKernel, Legal, Summing, TENSOR_CORE, legal_products};
use super::{BACKENDS, Trial, arithmetic, arithmetic_of, check_all, cross};
use crate::cases::Variant;
use crate::ggml::Device;
use crate::numerics::judge::Verdict;
use crate::numerics::judge::Verdict::{Fail, Inconclusive, Pass, Range};
use crate::numerics::precision::Arithmetic;
use crate::tensor::formats::Float::{Bf16, F16};

static ARITHMETICS: LazyLock<[Arithmetic; 3]> = LazyLock::new(|| BACKENDS.map(arithmetic));

const WEIGHTS: &[&str] = &[
    "type_a=f32",
    "type_a=f16",
    "type_a=bf16",
    "type_a=q4_0",
    "type_a=q4_1",
    "type_a=q5_0",
    "type_a=q5_1",
    "type_a=q8_0",
    "type_a=q2_K",
    "type_a=q3_K",
    "type_a=q4_K",
    "type_a=q5_K",
    "type_a=q6_K",
];

const PRODUCT_SHAPES: &[&str] = &["m=24,n=6,k=256", "m=4,n=2,k=4096"];

const CACHES: &[&str] = &[
    "type_K=f16,type_V=f16",
    "type_K=f32,type_V=f32",
    "type_K=bf16,type_V=bf16",
    "type_K=q4_0,type_V=q8_0",
    "type_K=q4_1,type_V=q4_1",
    "type_K=q8_0,type_V=f16",
];

/// Without a request for F32, which would forbid the f16 sums.
const ATTENTION_SHAPES: &[&str] = &[
    "prec=def,nh=1,hsk=32,hsv=32,kv=9,nb=9,causal=1",
    "prec=def,nh=1,hsk=96,hsv=32,kv=113,nb=4",
    "prec=def,nh=1,hsk=32,hsv=32,kv=1024,nb=1,mask=0",
];

/// Signals that f16 holds with room to spare, and in which sums cancel.
const EASY_SIGNALS: &[&str] = &["dist=uniform", "dist=probe", "amax=30", "dist=outliers,amax=100"];

/// Signals on which an f16 operand or sum may overflow, underflow or stall.
const HARD_SIGNALS: &[&str] = &[
    "dist=positive",
    "dist=positive,amax=1000",
    "dist=constant",
    "dist=constant,amax=0.7",
    "dist=outliers,amax=60000",
    "dist=burst,amax=2000",
    "dist=burst,amax=2100",
    "dist=offset,amax=100",
    "dist=dominant",
    "dist=probe,amax=1e5",
    "amax=1e-8",
    "amax=1e-5",
    "amax=0.001",
    "amax=2000",
    "amax=70000",
    "amax=1e7",
];

/// Judges the output of each kernel that takes the `typed`th operand, under each profile that admits it.
pub fn kernel_complaints<Kernel>(
    trial: &Trial,
    kernels: &[Legal<Kernel>],
    typed: usize,
    run: impl Fn(&Kernel, &Trial) -> Vec<f64>,
    wanted: &[Verdict],
) -> Vec<String> {
    let budgets = ARITHMETICS.each_ref().map(|arithmetic| trial.oracle.budget(arithmetic));
    let mut complaints = Vec::new();
    for legal in kernels.iter().filter(|legal| legal.takes(trial.operands()[typed].ty())) {
        let got = run(&legal.kernel, trial);
        for (backend, budget) in BACKENDS.iter().zip(&budgets).filter(|(name, _)| legal.backends.contains(name)) {
            let what = format!("{} on {backend}", legal.name);
            complaints.extend(trial.complaint(&what, &trial.judge_within(budget, &got), wanted));
        }
    }
    complaints
}

fn check_kernels<Kernel: Sync>(
    ids: &[String],
    kernels: &[Legal<Kernel>],
    typed: usize,
    run: impl Fn(&Kernel, &Trial) -> Vec<f64> + Sync,
    wanted: &[Verdict],
) {
    check_all(ids, |trial| kernel_complaints(trial, kernels, typed, &run, wanted));
}

fn check_products(axes: &[&[&str]], wanted: &[Verdict]) {
    let ids = cross("MUL_MAT", axes);
    check_kernels(&ids, &legal_products(), 0, |kernel, trial| kernel.multiply(&trial.operands()), wanted);
}

fn check_attention(axes: &[&[&str]], wanted: &[Verdict]) {
    let ids = cross("FLASH_ATTN_EXT", axes);
    check_kernels(&ids, &legal_attention(), 1, |kernel, trial| kernel.attend(&trial.operands(), |_| ()), wanted);
}

#[test]
fn correct_products_pass() {
    check_products(&[WEIGHTS, &PRODUCT_SHAPES[..1], EASY_SIGNALS], &[Pass]);
    check_products(&[WEIGHTS, &PRODUCT_SHAPES[1..], EASY_SIGNALS], &[Pass, Inconclusive]);
}

#[test]
fn correct_products_of_long_rows_are_conclusive() {
    check_products(&[WEIGHTS, &PRODUCT_SHAPES[1..], EASY_SIGNALS], &[Pass]);
}

#[test]
fn correct_products_never_fail_on_hard_signals() {
    check_products(&[WEIGHTS, PRODUCT_SHAPES, HARD_SIGNALS], &[Pass, Range, Inconclusive]);
}

/// Many elements make the tests of the RMS and the slope sharp.
#[test]
fn correct_products_with_many_elements_pass() {
    let weights = ["type_a=f32", "type_a=f16", "type_a=bf16", "type_a=q4_1", "type_a=q8_0"];
    let shapes = ["m=1024,n=1,k=32", "m=1,n=512,k=64", "m=48,n=48,k=32"];
    let signals = ["dist=uniform", "dist=positive", "dist=outliers,amax=100"];
    check_products(&[&weights, &shapes, &signals], &[Pass]);
    // One row of weights then gives a single value, which may be near zero.
    check_products(&[&weights, &shapes, &["dist=constant,amax=0.7"]], &[Pass, Inconclusive]);
}

/// Activations of one magnitude all round the same way, which scales the result.
#[test]
fn correct_products_of_probes_off_the_grid_pass() {
    check_products(&[WEIGHTS, &["m=48,n=16,k=256,dist=probe"], &["amax=0.7", "amax=1.1"]], &[Pass]);
}

#[test]
fn a_path_that_needs_a_switch_or_a_device_is_admitted_only_there() {
    let (cuda, arm) =
        (Device::imagined("CUDA"), Device { features: vec!["FP16_VA".into()], ..Device::imagined("CPU") });
    let pascal = Device { capability: Some(6.1), ..cuda.clone() };
    let f16_sums = |summing| DotKernel::floats(Conversion::Round(F16), summing);
    let f16_tiles = f16_sums(Summing::Tiles(Conversion::Round(F16), 16));
    for (device, variant, params, kernel) in [
        (&cuda, "cublas-f16", "type_a=f32", f16_tiles),
        (&cuda, "cublas-bf16", "type_a=f32", DotKernel::floats(Conversion::Round(Bf16), TENSOR_CORE)),
        (&pascal, "default", "type_a=q8_0,dist=probe", f16_tiles),
        (&arm, "default", "type_a=f16", f16_sums(Summing::Lanes(F16, 32))),
    ] {
        let variant = Variant::find(variant, &Variant::catalogue(None).unwrap()).unwrap();
        let (there, elsewhere) = (arithmetic_of(device, &variant.env), arithmetic(&device.backend));
        check_all(&[format!("MUL_MAT(m=16,n=8,k=4096,{params})")], |trial| {
            let got = kernel.multiply(&trial.operands());
            let admitted = trial.complaint(&variant.name, &trial.judge(&there, &got), &[Pass]);
            admitted.into_iter().chain(trial.complaint("elsewhere", &trial.judge(&elsewhere, &got), &[Fail])).collect()
        });
    }
}

#[test]
fn correct_products_of_short_rows_pass() {
    let shapes = ["m=64,n=9,k=1", "m=64,n=9,k=2", "m=64,n=9,k=7"];
    check_products(&[&WEIGHTS[..3], &shapes, &["dist=uniform", "dist=positive", "dist=probe"]], &[Pass]);
}

#[test]
fn correct_attention_passes() {
    check_attention(&[CACHES, ATTENTION_SHAPES, EASY_SIGNALS], &[Pass]);
}

#[test]
fn correct_attention_never_fails_on_hard_signals() {
    check_attention(&[CACHES, ATTENTION_SHAPES, HARD_SIGNALS], &[Pass, Range, Inconclusive]);
}

#[test]
fn a_sink_may_rescale_the_sum_of_flat_attention() {
    let keys: Vec<String> = (2..40).map(|count| format!("kv={count}")).collect();
    let keys: Vec<&str> = keys.iter().map(String::as_str).collect();
    let ids = cross("FLASH_ATTN_EXT", &[&["prec=def,nh=1,hsk=64,hsv=64,nb=3,mask=0,sinks=1,dist=probe"], &keys]);
    check_kernels(&ids, &legal_attention(), 1, |kernel, trial| kernel.attend_with_sink(&trial.operands()), &[Pass]);
}

/// Zero takes XIELU's other branch, whose result has a rounding error of its own.
#[test]
fn a_flushed_subnormal_is_rounded_as_zero_is() {
    check_all(&["XIELU(ne=[67,5,1,1],amax=10,beta=1,eps=-1,special=denormals)".to_owned()], |trial| {
        let at_zero = (1.0 + 4f32.exp().ln_1p()) * (-1f32).exp_m1();
        let inputs = trial.operands()[0].values().into_owned();
        assert!(inputs.iter().any(|&x| x > 0.0 && (x as f32).is_subnormal()));
        let flushing = |(&x, &exact): (&f64, &f64)| if (x as f32).is_subnormal() { at_zero } else { exact as f32 };
        let got: Vec<f64> = inputs.iter().zip(trial.oracle.values()).map(flushing).map(f64::from).collect();
        trial.complaint("flushing", &trial.judge(&arithmetic("CUDA"), &got), &[Pass]).into_iter().collect()
    });
}

#[test]
fn a_strided_norm_may_sum_repeated_squares_one_at_a_time() {
    let ids = cross("NORM", &[&["ne=[4097,16,1,1],eps=0,noncontig_rows=1,dist=probe"], &["amax=0.7", "amax=1000"]]);
    check_all(&ids, |trial| {
        let normalised = |row: &[f64]| {
            let mean = row.iter().map(|&x| x as f32).sum::<f32>() / row.len() as f32;
            let variance = row.iter().map(|&x| (x as f32 - mean).powi(2)).sum::<f32>() / row.len() as f32;
            row.iter().map(|&x| f64::from((x as f32 - mean) / variance.sqrt())).collect::<Vec<_>>()
        };
        let got: Vec<f64> = trial.operands()[0].values().chunks(4097).flat_map(normalised).collect();
        trial.complaint("running sums", &trial.judge(&arithmetic("CPU"), &got), &[Pass]).into_iter().collect()
    });
}

#[test]
fn a_tally_of_two_magnitudes_may_drift() {
    let id = "FLASH_ATTN_EXT(hsk=8,hsv=256,nh=1,kv=9000,nb=1,mask=0,type_K=f32,type_V=q4_K,kv_view=0,dist=probe)";
    check_all(&[id.to_owned()], |trial| {
        let values = trial.operands()[2].values().into_owned();
        let mean = |channel: usize| values[channel..].iter().step_by(256).map(|&v| v as f32).sum::<f32>() / 9000.0;
        let got: Vec<f64> = (0..256).map(|channel| mean(channel).into()).collect();
        trial.complaint("a running sum", &trial.judge(&arithmetic("CPU"), &got), &[Pass]).into_iter().collect()
    });
}
