//! `range` appears where f16 must overflow or underflow, and nowhere else.

use super::attention_kernels::AttentionKernel;
use super::dot_kernels::{Conversion, DotKernel, Offset, Summing};
use super::{BACKENDS, Trial, arithmetic, check_all, cross};
use crate::numerics::judge::Verdict;
use crate::numerics::judge::Verdict::{Fail, Inconclusive, Pass, Range};
use crate::tensor::formats::Float::F16;

const F16_ACTIVATIONS: DotKernel = DotKernel::narrowing_to(F16);
const F16_TILES: DotKernel = DotKernel::floats(Conversion::Round(F16), Summing::Tiles(Conversion::Round(F16), 16));

/// A backend may clamp each part of a split sum, as Vulkan does, so that an overflow can leave any finite value.
const NEVER_CLAMP: [&str; 2] = ["CPU", "CUDA"];

fn check(id: &str, backends: &[&str], wanted: Verdict, output: impl Fn(&Trial) -> Vec<f64> + Sync) {
    let arithmetics: Vec<_> = backends.iter().map(|backend| (backend, arithmetic(backend))).collect();
    check_all(&[id.to_owned()], |trial| {
        let got = output(trial);
        let judgements = arithmetics.iter().map(|(backend, arithmetic)| (backend, trial.judge(arithmetic, &got)));
        judgements.filter_map(|(backend, judgement)| trial.complaint(backend, &judgement, &[wanted])).collect()
    });
}

fn check_product(params: &str, kernel: DotKernel, backends: &[&str], wanted: Verdict) {
    check(&format!("MUL_MAT(m=16,n=4,{params})"), backends, wanted, |trial| kernel.multiply(&trial.operands()));
}

/// The exact result, but for a NaN in place of the first element.
fn first_is_nan(trial: &Trial) -> Vec<f64> {
    [&[f64::NAN], &trial.oracle.values()[1..]].concat()
}

#[test]
fn activations_beyond_f16_are_range_unless_f32_is_required() {
    for amax in ["1e5", "1e-7"] {
        check_product(&format!("type_a=f16,amax={amax}"), F16_ACTIVATIONS, &BACKENDS, Range);
        check_product(&format!("type_a=f16,amax={amax},prec_acc=f32"), F16_ACTIVATIONS, &BACKENDS, Range);
        check_product(&format!("type_a=f16,amax={amax},prec_src=f32"), F16_ACTIVATIONS, &BACKENDS, Fail);
        check_product(&format!("type_a=f16,amax={amax}"), DotKernel::PLAIN, &BACKENDS, Pass);
    }
}

#[test]
fn a_request_for_f32_activations_lets_f16_ones_be_summed_in_f16() {
    check_product("type_a=f16,type_b=f16,prec_src=f32", F16_TILES, &["CUDA"], Pass);
    check_product("type_a=f16,type_b=f16,prec_src=f32,prec_acc=f32", F16_TILES, &["CUDA"], Fail);
    check_product("type_a=f16,type_b=f32,prec_src=f32", F16_TILES, &["CUDA"], Fail);
}

#[test]
fn quantised_weights_are_decoded_to_f16_only_for_bf16_activations() {
    check_product("type_a=q8_0,type_b=bf16,amax=1e5", F16_TILES, &["CUDA"], Range);
    check_product("type_a=q8_0,type_b=f32,amax=1e5", F16_TILES, &["CUDA"], Fail);
}

#[test]
fn overflow_is_range_only_for_types_that_have_an_f16_path() {
    for weights in ["f32", "bf16", "q8_0"] {
        check_product(&format!("type_a={weights},amax=1e5"), F16_ACTIVATIONS, &["CPU", "CUDA"], Fail);
    }
}

#[test]
fn range_starts_at_the_first_activation_that_rounds_to_infinity() {
    check("MUL_MAT(type_a=f16,dist=constant,amax=65519)", &["CPU"], Fail, first_is_nan);
    check("MUL_MAT(type_a=f16,dist=constant,amax=65520)", &["CPU"], Range, first_is_nan);
}

#[test]
fn range_starts_at_the_first_block_sum_that_rounds_to_infinity() {
    for (backend, offset) in [("CPU", Offset::QuantisedSum), ("CUDA", Offset::UnquantisedSum)] {
        let kernel = DotKernel::int8(32, F16, offset);
        check_product("type_a=q4_1,dist=burst,amax=2000", kernel, &[backend], Pass);
        check_product("type_a=q4_1,dist=burst,amax=2100", kernel, &[backend], Range);
        check_product("type_a=q4_1,dist=burst,amax=2100,prec_src=f32", kernel, &[backend], Fail);
        check("MUL_MAT(type_a=q4_1,dist=burst,amax=2000)", &[backend], Fail, first_is_nan);
    }
}

#[test]
fn a_clamped_sum_is_range_only_where_the_profile_clamps_and_the_sum_overflows() {
    let clamped = |limit: f64| move |trial: &Trial| trial.oracle.values().iter().map(|sum| sum.min(limit)).collect();
    let id = |params: &str| format!("MUL_MAT(type_a=f16,m=16,n=4,k=256,dist=positive,{params})");
    check(&id("amax=2000"), &["Metal"], Range, clamped(65504.0));
    check(&id("amax=2000"), &["CPU"], Fail, clamped(65504.0));
    check(&id("amax=2000,prec_acc=f32"), &BACKENDS, Fail, clamped(65504.0));
    check(&id("amax=2"), &BACKENDS, Fail, clamped(64.0));
    let attention = |prec: &str| format!("FLASH_ATTN_EXT(nh=1,mask=0,dist=positive,amax=60000,prec={prec})");
    check(&attention("def"), &["Metal"], Range, |trial| vec![f32::MAX.into(); trial.oracle.values().len()]);
    check(&attention("def"), &["CUDA"], Fail, |trial| vec![f32::MAX.into(); trial.oracle.values().len()]);
}

#[test]
fn overflow_of_an_f16_sum_is_range_unless_f32_is_required() {
    let params = "type_a=f16,k=4096,dist=positive,amax=100";
    check_product(params, F16_TILES, &["CUDA", "Metal"], Range);
    check_product(params, F16_TILES, &["CPU"], Fail);
    check_product(&format!("{params},prec_acc=f32"), F16_TILES, &BACKENDS, Fail);
    check("MUL_MAT(type_a=f16,m=16,n=4,k=4096,dist=positive,amax=30)", &BACKENDS, Fail, first_is_nan);
}

#[test]
fn attention_that_sums_in_f16_is_range_unless_f32_is_required() {
    let f16_sums = |trial: &Trial| AttentionKernel::F16_SUM.attend(&trial.operands(), |_| ());
    // The first sum stalls at 2048, and the second overflows.
    for params in ["kv=4096", "kv=256,amax=1000"] {
        let id = |prec| format!("FLASH_ATTN_EXT(hsk=8,hsv=8,nh=1,nb=2,mask=0,dist=constant,{params},prec={prec})");
        check(&id("def"), &BACKENDS, Range, f16_sums);
        check(&id("f32"), &BACKENDS, Fail, f16_sums);
    }
}

/// About half of these columns hold an activation beyond f16.
const SOME_COLUMNS_OVERFLOW: &str = "MUL_MAT(type_a=f16,m=16,n=32,k=32,amax=67000)";

#[test]
fn range_excuses_only_the_columns_that_overflow() {
    let spoil_a_finite_element = |spoil: fn(f64) -> f64| {
        move |trial: &Trial| {
            let mut got = F16_ACTIVATIONS.multiply(&trial.operands());
            let victim = got.iter_mut().find(|value| value.is_finite() && value.abs() > 1e4).unwrap();
            *victim = spoil(*victim);
            got
        }
    };
    check(SOME_COLUMNS_OVERFLOW, &BACKENDS, Range, spoil_a_finite_element(|value| value));
    check(SOME_COLUMNS_OVERFLOW, &NEVER_CLAMP, Fail, spoil_a_finite_element(|value| -value));
    check(SOME_COLUMNS_OVERFLOW, &["CPU"], Fail, spoil_a_finite_element(|_| f64::NAN));
}

#[test]
fn predicted_overflow_excuses_no_finite_error() {
    let clamped = |trial: &Trial| trial.oracle.values().iter().map(|value| value.clamp(-65504.0, 65504.0)).collect();
    check("MUL_MAT(type_a=f16,amax=1e5)", &NEVER_CLAMP, Fail, clamped);
}

#[test]
fn zeros_are_range_only_where_every_activation_underflows() {
    let zeros = |trial: &Trial| vec![0.0; trial.oracle.values().len()];
    check("MUL_MAT(type_a=f16,amax=1e-8)", &BACKENDS, Range, zeros);
    check("MUL_MAT(type_a=f16,amax=1e-5)", &["CPU", "CUDA"], Fail, zeros);
    check("MUL_MAT(type_a=f32,amax=1e-8)", &["CPU", "CUDA"], Fail, zeros);
}

#[test]
fn nothing_is_range_under_both_requests() {
    let signals = ["amax=1e-8", "amax=1e7", "dist=positive,amax=1000", "dist=burst,amax=2100"];
    let weights = ["type_a=f32", "type_a=f16", "type_a=bf16", "type_a=q4_1", "type_a=q8_0", "type_a=q4_K"];
    for id in cross("MUL_MAT", &[&weights, &signals, &["m=8,n=2,prec_acc=f32,prec_src=f32"]]) {
        check(&id, &BACKENDS, Fail, first_is_nan);
        check(&id, &BACKENDS, Fail, |trial| vec![0.0; trial.oracle.values().len()]);
    }
}

#[test]
fn a_sum_too_long_for_f16_is_inconclusive() {
    let verdicts = Trial::with("MUL_MAT(type_a=f16,m=1,n=1,k=1048576)", 0, |trial| {
        ["Metal", "CPU"].map(|backend| trial.judge(&arithmetic(backend), trial.oracle.values()).verdict)
    });
    assert_eq!(verdicts, [Inconclusive, Pass]);
}

#[test]
fn a_norm_whose_squares_leave_f32_is_out_of_range() {
    for (params, got, wanted) in [
        ("amax=1e20", 0.0, Range),
        ("amax=1e17", 0.0, Fail),
        ("eps=0,amax=1e-30", f64::INFINITY, Range),
        ("eps=0,amax=1e-17", f64::INFINITY, Fail),
    ] {
        Trial::with(&format!("RMS_NORM(ne=[64,1,1,1],{params})"), 0, |trial| {
            assert_eq!(trial.judge(&arithmetic("CPU"), &[got; 64]).verdict, wanted, "{params}");
        });
    }
}
