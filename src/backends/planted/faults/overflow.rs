//! An operand, a sum or a result passes the range of its format. Nothing is rounded, so small values stay right.

use super::{Fault, only_if};
use crate::tensor::formats::Float;

fn overflows(value: f64) -> bool {
    value.is_finite() && value.abs() >= Float::F16.overflow_threshold()
}

fn in_f16_range(value: f64) -> f64 {
    if overflows(value) { f64::INFINITY.copysign(value) } else { value }
}

fn exp_overflows(value: f64) -> bool {
    value.exp() > Float::F32.max()
}

pub const FAULTS: &[Fault] = &[
    Fault::new("product-result-f16", "MUL_MAT", "results pass through the range of f16", |call| {
        call.spoil(|_, value| in_f16_range(value))
    }),
    Fault::new("block-sum-f16", "MUL_MAT", "q5_0 keeps the sum of 32 activations in f16", |call| {
        call.typed(0, "q5_0")?;
        call.lose_rows(1, f64::NAN, |row| row.chunks(32).any(|block| overflows(block.iter().sum())))
    }),
    Fault::new("expert-activations-f16", "MUL_MAT_ID", "batches for bf16 experts are staged in f16", |call| {
        only_if(call.typed(0, "bf16").is_some() && call.result.layout.ne[2] > 8)?;
        call.misread(1, in_f16_range)
    }),
    Fault::new("attention-values-f16", "FLASH_ATTN_EXT", "bf16 values are converted to f16", |call| {
        call.typed(2, "bf16")?;
        call.misread(2, in_f16_range)
    }),
    Fault::new("norm-squares-f16", "RMS_NORM", "a square beyond f16 makes the row zero", |call| {
        call.lose_rows(0, 0.0, |row| row.iter().any(|value| overflows(value * value)))
    }),
    Fault::new("gate-product-f16", "SWIGLU", "the gated product is held in f16", |call| {
        call.spoil(|_, value| in_f16_range(value))
    }),
    Fault::new("running-sum-f16", "SUM_ROWS", "the running sum has the range of f16", |call| {
        call.lose_rows(0, f64::INFINITY, |row| {
            row.iter().try_fold(0.0, |sum, value| Some(sum + value).filter(|sum| !overflows(*sum))).is_none()
        })
    }),
    Fault::new("softmax-keeps-maximum", "SOFT_MAX", "without a mask, the maximum is not subtracted", |call| {
        only_if(call.source(1).is_none())?;
        let scale = f64::from(call.real_param(0));
        call.lose_rows(0, f64::NAN, |row| row.iter().any(|logit| exp_overflows(scale * logit)))
    }),
    Fault::new("tanh-by-exp", "TANH", "it divides two exponentials, which overflow past 44", |call| {
        call.spoil_by_input(|x, result| if exp_overflows(2.0 * x) { f64::NAN } else { result })
    }),
];
