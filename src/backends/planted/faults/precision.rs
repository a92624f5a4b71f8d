//! Digits, tiny values or special values are lost without a sign.

use std::f64::consts::FRAC_2_PI;

use super::{Call, Fault, only_if};
use crate::ggml::PRECISION_F32;
use crate::tensor::formats::Float;

/// The distance between the numbers of `format` near `value`.
fn spacing(format: Float, value: f64) -> f64 {
    2.0 * format.half_ulp(value).max(format.subnormal_error())
}

fn rounded_by(round: fn(f64) -> f64, format: Float, value: f64) -> f64 {
    if value.abs() <= format.max() { round(value / spacing(format, value)) * spacing(format, value) } else { value }
}

/// Rounds to the digits of `format`, whatever the exponent.
fn with_digits_of(format: Float, value: f64) -> f64 {
    let step = 2.0 * format.half_ulp(value);
    if step.is_normal() { (value / step).round_ties_even() * step } else { value }
}

fn flushed_as_f16(value: f64) -> f64 {
    if value.abs() < Float::F16.min_normal() { 0.0f64.copysign(value) } else { value }
}

fn convert_by(call: &mut Call, ty: &str, convert: impl Fn(f64) -> f64) -> Option<()> {
    only_if(call.typed(0, "f32").is_some() && call.result.layout.ty.name() == ty)?;
    call.misread(0, convert)
}

/// The variance is the mean of the squares less the square of the mean, each rounded to f32 once.
fn variance_in_one_pass(call: &mut Call) -> Option<()> {
    let (inputs, eps) = (call.values(&call.source(0)?)?, f64::from(call.real_param(0)));
    call.spoil_rows(|number, row| {
        let inputs = &inputs[number * row.len()..][..row.len()];
        let mean_of = |power| inputs.iter().map(|x| x.powi(power)).sum::<f64>() / inputs.len() as f64;
        let (mean, squares) = (mean_of(1), mean_of(2));
        let cancelled = f64::from(squares as f32 - mean as f32 * mean as f32);
        let gain = ((squares - mean * mean + eps) / (cancelled + eps)).sqrt();
        row.iter_mut().for_each(|value| *value *= gain);
    })
}

pub const FAULTS: &[Fault] = &[
    Fault::new("scale-128-over-127", "MUL_MAT", "q4_1 results are 0.8 % too large", |call| {
        call.typed(0, "q4_1")?;
        call.spoil(|_, value| value * 128.0 / 127.0)
    }),
    Fault::new("f32-product-in-bf16", "MUL_MAT", "f32 products round their activations to bf16", |call| {
        call.typed(0, "f32")?;
        call.misread(1, |value| with_digits_of(Float::Bf16, value))
    }),
    Fault::new("activations-truncated", "MUL_MAT", "activations are cut to f16, not rounded", |call| {
        call.typed(0, "f16")?;
        call.misread(1, |value| rounded_by(f64::trunc, Float::F16, value))
    }),
    Fault::new("f32-request-ignored", "MUL_MAT", "results have f16's digits although F32 is requested", |call| {
        only_if(call.result.params[0] == PRECISION_F32)?;
        call.spoil(|_, value| with_digits_of(Float::F16, value))
    }),
    Fault::new("tiny-activations-flushed", "MUL_MAT_ID", "bf16 experts read activations below 6e-5 as zero", |call| {
        call.typed(0, "bf16")?;
        call.misread(1, flushed_as_f16)
    }),
    Fault::new("ties-away-from-zero", "CPY", "f32 to f16 rounds ties away from zero", |call| {
        convert_by(call, "f16", |value| rounded_by(f64::round, Float::F16, value))
    }),
    Fault::new("bf16-truncated", "SET_ROWS", "f32 to bf16 drops the low bits", |call| {
        convert_by(call, "bf16", |value| rounded_by(f64::trunc, Float::Bf16, value))
    }),
    Fault::new("f16-subnormals-flushed", "CPY", "f32 to f16 makes no subnormals", |call| {
        convert_by(call, "f16", flushed_as_f16)
    }),
    Fault::new("position-in-f16", "ROPE", "positions have f16's digits, so they are exact up to 2,048", |call| {
        call.misread(1, |position| with_digits_of(Float::F16, position))
    }),
    Fault::new("fixed-epsilon", "RMS_NORM", "an eps of 1e-6 is taken for 1e-5", |call| {
        only_if(call.real_param(0) == 1e-6)?;
        call.misread_real_param(0, 1e-5)
    }),
    Fault::new("variance-in-one-pass", "NORM", "the variance cancels where the mean is large", variance_in_one_pass),
    Fault::new("erf-by-tanh", "GELU_ERF", "it is the tanh form, which is up to 5e-4 off", |call| {
        let by_tanh = |x: f64| x / 2.0 * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh());
        call.spoil_by_input(|x, result| if x.is_finite() { by_tanh(x) } else { result })
    }),
    Fault::new("coarse-exp", "EXP", "results are 1e-5 too small", |call| call.spoil(|_, value| value * (1.0 - 1e-5))),
    Fault::new("state-in-f16", "GATED_DELTA_NET", "the incoming state has f16's digits", |call| {
        call.misread(5, |value| with_digits_of(Float::F16, value))
    }),
    Fault::new("nan-compiled-away", "SIGMOID", "a clamp turns NaN into 0", |call| {
        call.spoil(|_, value| if value.is_nan() { 0.0 } else { value })
    }),
];
