//! The reconstruction error of a quantiser that is no worse than rounding to nearest.

use super::{Allowance, Budget};
use crate::formats::{BlockFormat, Float};

pub fn budget(format: &BlockFormat, values: &[f64]) -> Budget {
    values.chunks(format.len).flat_map(|block| std::iter::repeat_n(allowance(format, block), block.len())).collect()
}

fn allowance(format: &BlockFormat, block: &[f64]) -> Allowance {
    let (low, high) = block.iter().fold((0.0f64, 0.0f64), |(low, high), &value| (low.min(value), high.max(value)));
    let peak = high.max(-low);
    let step = if format.has_minimum() { high - low } else { 2.0 * peak } / (format.levels() - 1.0);
    let (scale_format, group_scale) = (Float::F16, format.largest_group_scale());
    // Formats with one more code below zero than above it clip the values nearest the top by up to a step,
    // and searching quantisers clip on purpose. Both pull the result towards zero.
    let clipping = step / 8.0;
    // A searching quantiser may also choose a coarser step than the plain one.
    let largest_field = if format.has_minimum() { peak.max(2.0 * step) } else { 2.0 * step } / group_scale;
    Allowance {
        sigma: step / 12f64.sqrt(),
        bias: clipping + 2.0 * scale_format.unit_roundoff() * peak,
        loss: (scale_format.subnormal_error() * group_scale * (format.levels() + 1.0)).min(2.0 * peak),
        overflows: largest_field >= scale_format.overflow_threshold(),
    }
}
