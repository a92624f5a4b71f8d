//! What converting one column of activations to a kernel's format does to it.

use super::{Moments, binary_grid};
use crate::formats::Float;
use crate::precision::{Dot, Int8};
use crate::simd::{self, tuned};

#[derive(Clone, Copy)]
pub struct Conversion {
    /// Of the deviations of the rounding errors.
    pub noise: Moments,
    /// Of the bounds on what underflow takes.
    pub lost: Moments,
    /// A bound on the sum of what underflow takes.
    pub lost_sum: f64,
    pub overflows: bool,
}

fn underflow(dot: &Dot, format: Float, value: f64) -> f64 {
    match value.abs() {
        size if size >= format.min_normal() => 0.0,
        size if dot.flushes_subnormals => size,
        size if format.round(size) == size => 0.0,
        size => size.min(format.subnormal_error()),
    }
}

impl Conversion {
    pub fn new(dot: &Dot, least_weight_step: f64, values: &[f64]) -> Self {
        match (&dot.int8, dot.fp4_block) {
            (Some(int8), _) => Self::to_int8(dot, int8, least_weight_step, values),
            (None, Some(block)) => Self::to_fp4(block.get(), values),
            (None, None) => Self::to_float(dot, values),
        }
    }

    fn to_float(dot: &Dot, values: &[f64]) -> Self {
        let (format, mut noise) = (dot.activations, vec![0.0; values.len()]);
        let (peak, all_normal) = tuned!({
            let (format, least, mut all_normal) = (format, format.min_normal(), true);
            for (noise, &value) in noise.iter_mut().zip(values) {
                *noise = if format.holds_digits_of(value) { 0.0 } else { format.half_ulp(value) * 3f64.sqrt().recip() };
                all_normal &= (value.abs() >= least) | (value == 0.0);
            }
            (simd::peak(values), all_normal)
        });
        let lost: Vec<f64> =
            if all_normal { Vec::new() } else { values.iter().map(|&value| underflow(dot, format, value)).collect() };
        Self {
            noise: Moments::of(&noise),
            lost: Moments::of(&lost),
            lost_sum: lost.iter().zip(values).map(|(lost, value)| lost.copysign(*value)).sum::<f64>().abs(),
            overflows: peak >= format.overflow_threshold(),
        }
    }

    /// E2M1 has one fraction bit, and steps of half the scale below 1. The scale puts the peak at 2√2 or above.
    fn to_fp4(block: usize, values: &[f64]) -> Self {
        let mut noise = Vec::with_capacity(values.len());
        for block in values.chunks(block) {
            let scale = simd::peak(block) / 8f64.sqrt();
            let deviation = |size: f64| if size < scale / 4.0 { size } else { size.max(scale) / 4.0 / 3f64.sqrt() };
            noise.extend(block.iter().map(|value| deviation(value.abs())));
        }
        Self { noise: Moments::of(&noise), lost: Moments::default(), lost_sum: 0.0, overflows: false }
    }

    fn to_int8(dot: &Dot, int8: &Int8, least_weight_step: f64, values: &[f64]) -> Self {
        let (mut noise, mut lost, mut lost_sum, mut overflows) = (vec![0.0; values.len()], Vec::new(), 0.0, false);
        let len = int8.block.get();
        tuned!(for (first, (block, noise)) in (0..).step_by(len).zip(values.chunks(len).zip(noise.chunks_mut(len))) {
            let step = simd::peak(block) / 127.0;
            let is_exact = step == 0.0 || step == binary_grid(block);
            // Values below half a step become zero, so their error is their size.
            let (half, typical) = if is_exact { (0.0, 0.0) } else { (step / 2.0, step / 12f64.sqrt()) };
            for (noise, value) in noise.iter_mut().zip(block) {
                *noise = if value.abs() < half { value.abs() } else { typical };
            }

            let mut share = if step > 0.0 && step.is_finite() { underflow(dot, int8.scale, step) / step } else { 0.0 };
            // The least step stands for all the weights' steps, so its own luck in rounding does not count.
            let product = step * least_weight_step;
            if !is_exact && product < int8.scale_product.min_normal() {
                let rounded = (int8.scale_product.subnormal_error() / product).min(1.0);
                share += if dot.flushes_subnormals { 1.0 } else { rounded };
            }
            if share > 0.0 {
                lost.resize(values.len(), 0.0);
                lost[first..].iter_mut().zip(block).for_each(|(lost, value)| *lost = value.abs() * share);
                lost_sum += share * simd::sum(block).abs();
            }
            overflows |= step * (1.0 + 1e-6) >= int8.scale.overflow_threshold();
        });
        Self { noise: Moments::of(&noise), lost: Moments::of(&lost), lost_sum, overflows }
    }
}
