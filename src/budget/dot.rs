//! The error of a dot product of one weight row with one column of activations.

use super::moments::binary_grid;
use super::{Allowance, Moments, SIGMAS, Sum};
use crate::formats::{Float, Group, Type};
use crate::precision::{Dot, Int8};

/// What the model needs to know of a row of weights, whatever the arithmetic.
#[derive(Clone, Copy, Debug, Default)]
pub struct WeightRow {
    values: Moments,
    /// What is subtracted from each weight's unsigned code.
    offsets: Moments,
    grid: f64,
    least_step: f64,
}

impl WeightRow {
    pub fn new(values: &[f64], groups: impl Iterator<Item = Group>) -> Self {
        let mut least_step = f64::INFINITY;
        let note_step = |group: Group| {
            least_step = if group.step == 0.0 { least_step } else { least_step.min(group.step.abs()) };
            group.offset
        };
        let offsets: Vec<f64> = groups.map(note_step).collect();
        Self {
            values: Moments::of(values),
            offsets: values
                .len()
                .checked_div(offsets.len())
                .map_or_else(Moments::default, |group| Moments::repeated(&offsets, group)),
            grid: binary_grid(values),
            least_step,
        }
    }

    /// A row that is at least as hard as each of `rows`.
    pub fn worst(rows: &[Self]) -> Self {
        let or = |a: Self, b: Self| Self {
            values: a.values.or(b.values),
            offsets: a.offsets.or(b.offsets),
            grid: a.grid.min(b.grid),
            least_step: a.least_step.min(b.least_step),
        };
        rows.iter().copied().reduce(or).unwrap_or_default()
    }
}

/// What converting one column of activations does to it, element by element.
struct Conversion {
    /// Deviations of the rounding errors.
    noise: Vec<f64>,
    /// Bounds on what underflow takes.
    lost: Vec<f64>,
    /// A bound on the sum of what underflow takes.
    lost_sum: f64,
    overflows: bool,
}

impl Conversion {
    fn underflow(dot: &Dot, format: Float, value: f64) -> f64 {
        match value.abs() {
            size if size >= format.min_normal() => 0.0,
            size if dot.flushes_subnormals => size,
            size if format.round(size) == size => 0.0,
            size => size.min(format.subnormal_error()),
        }
    }

    fn to_float(dot: &Dot, values: &[f64]) -> Self {
        let format = dot.activations;
        let deviation =
            |&value: &f64| if format.holds_digits_of(value) { 0.0 } else { format.half_ulp(value) / 3f64.sqrt() };
        let lost: Vec<f64> = values.iter().map(|&value| Self::underflow(dot, format, value)).collect();
        Self {
            noise: values.iter().map(deviation).collect(),
            lost_sum: lost.iter().zip(values).map(|(lost, value)| lost.copysign(*value)).sum::<f64>().abs(),
            lost,
            overflows: values.iter().any(|value| value.abs() >= format.overflow_threshold()),
        }
    }

    /// E2M1 has one fraction bit, and steps of half the scale below 1. The scale puts the peak at 2√2 or above.
    fn to_fp4(block: usize, values: &[f64]) -> Self {
        let mut noise = Vec::with_capacity(values.len());
        for block in values.chunks(block) {
            let scale = block.iter().fold(0.0, |peak: f64, value| peak.max(value.abs())) / 8f64.sqrt();
            let deviation = |size: f64| if size < scale / 4.0 { size } else { size.max(scale) / 4.0 / 3f64.sqrt() };
            noise.extend(block.iter().map(|value| deviation(value.abs())));
        }
        Self { noise, lost: vec![0.0; values.len()], lost_sum: 0.0, overflows: false }
    }

    fn to_int8(dot: &Dot, int8: &Int8, least_weight_step: f64, values: &[f64]) -> Self {
        let mut conversion = Self {
            noise: Vec::with_capacity(values.len()),
            lost: Vec::with_capacity(values.len()),
            lost_sum: 0.0,
            overflows: false,
        };
        for block in values.chunks(int8.block.get()) {
            let step = block.iter().fold(0.0, |peak: f64, value| peak.max(value.abs())) / 127.0;
            let grid = binary_grid(block);
            let is_exact = step == 0.0 || step == grid;
            // Values below half a step become zero, so their error is their size.
            let deviation = |value: &f64| if value.abs() < step / 2.0 { value.abs() } else { step / 12f64.sqrt() };
            conversion.noise.extend(block.iter().map(|value| if is_exact { 0.0 } else { deviation(value) }));

            let share_lost = |format, scale: f64| {
                if scale > 0.0 && scale.is_finite() { Self::underflow(dot, format, scale) / scale } else { 0.0 }
            };
            let mut share = share_lost(int8.scale, step);
            // The least step stands for all the weights' steps, so its own luck in rounding does not count.
            let product = step * least_weight_step;
            if !is_exact && product < int8.scale_product.min_normal() {
                share += if dot.flushes_subnormals {
                    1.0
                } else {
                    (int8.scale_product.subnormal_error() / product).min(1.0)
                };
            }
            conversion.lost.extend(block.iter().map(|value| value.abs() * share));
            conversion.lost_sum += share * block.iter().sum::<f64>().abs();
            conversion.overflows |= step * (1.0 + 1e-6) >= int8.scale.overflow_threshold();
        }
        conversion
    }
}

/// One column of activations, as one arithmetic treats it.
pub struct Column<'a> {
    dot: &'a Dot,
    weight_type: Type,
    values: Moments,
    grid: f64,
    noise: Moments,
    lost: Moments,
    lost_sum: f64,
    overflows: bool,
    /// The sums of the activations that meet each group of weights.
    block_sums: Moments,
    /// The sum of the steps of the blocks whose integer sums are truncated.
    truncated_steps: f64,
}

impl<'a> Column<'a> {
    /// `worst` bounds the weight rows that this column meets.
    pub fn new(dot: &'a Dot, weight_type: Type, worst: &WeightRow, values: &[f64]) -> Self {
        let conversion = match (&dot.int8, dot.fp4_block) {
            (Some(int8), _) => Conversion::to_int8(dot, int8, worst.least_step, values),
            (None, Some(block)) => Conversion::to_fp4(block.get(), values),
            (None, None) => Conversion::to_float(dot, values),
        };
        let truncated_steps = dot
            .int8
            .filter(|int8| int8.truncates_sums)
            .map_or(0.0, |int8| values.chunks(int8.block.get()).map(|block| Moments::of(block).peak / 127.0).sum());
        let group = weight_type.block_format().map_or(values.len(), |format| format.group);
        let block_sums: Vec<f64> = values.chunks(group).map(|block| block.iter().sum()).collect();
        Self {
            dot,
            weight_type,
            values: Moments::of(values),
            grid: binary_grid(values),
            noise: Moments::of(&conversion.noise),
            lost: Moments::of(&conversion.lost),
            lost_sum: conversion.lost_sum,
            overflows: conversion.overflows,
            block_sums: Moments::of(&block_sums),
            truncated_steps,
        }
    }

    /// The sum of the squared products with `row`, or a little more.
    pub fn energy(&self, row: &WeightRow) -> f64 {
        row.values.energy(&self.values)
    }

    fn rounds_weights(&self, row: &WeightRow) -> bool {
        let format = self.dot.weights;
        let type_fits = self.weight_type.float().is_some_and(|stored| format.is_as_precise_as(stored));
        let values_fit = row.values.peak * format.unit_roundoff() <= row.grid;
        !(format == Float::F32 || type_fits || values_fit)
    }

    /// Whether kernels may sum the unsigned codes and the offsets apart, so that each part rounds alone.
    fn splits_offsets(&self) -> bool {
        // Kernels that sum in f16 decode their weights first.
        let is_wide = self.dot.accumulator.format == Float::F32;
        let keeps_sums = self.dot.int8.is_some_and(|int8| int8.block_sum.is_some());
        self.weight_type.block_format().is_some_and(|format| (format.has_minimum() && is_wide) || keeps_sums)
    }

    /// What integer divisions cut off: less than the product of the two scales in each block.
    fn cut_fractions(&self, row: &WeightRow) -> f64 {
        // The least step, without the format's own fraction, stands for the weights' scales.
        let format = self.weight_type.block_format().filter(|_| row.least_step.is_finite());
        format.map_or(0.0, |format| self.truncated_steps * row.least_step / format.unit)
    }

    /// The allowance of the product with `row`, whose exact value is `result`.
    pub fn allowance(&self, row: &WeightRow, result: f64) -> Allowance {
        let dot = self.dot;
        let (energy, total) = (self.energy(row), result.abs());
        let weight_rounding = if self.rounds_weights(row) { dot.weights.unit_roundoff() } else { 0.0 };
        let activation_rounding = match dot.int8 {
            _ if self.noise.peak == 0.0 => 0.0,
            Some(int8) => int8.scale.unit_roundoff() + int8.scale_product.unit_roundoff(),
            None => dot.activations.unit_roundoff(),
        };
        let rounding = weight_rounding + activation_rounding;
        let is_exact = rounding == 0.0 && (dot.int8.is_none() || row.grid > 0.0);

        let mut sum =
            Sum { terms: self.values.count, energy, total, grid: if is_exact { row.grid * self.grid } else { 0.0 } };
        let mut offset_error = 0.0;
        let offsets = if self.splits_offsets() { row.offsets } else { Moments::default() };
        if offsets.peak > 0.0 {
            let offset_total = (offsets.mean() * self.values.sum).abs();
            sum.energy = 2.0 * energy + 3.0 * offsets.energy(&self.values);
            sum.total += 2.0 * offset_total;
            if !is_exact {
                let sum_rounding = dot.int8.and_then(|int8| int8.block_sum).map_or(0.0, Float::unit_roundoff);
                let spread = offsets.peak * (self.block_sums.squares / 3.0).sqrt();
                offset_error = (2.0 * rounding + sum_rounding) * (SIGMAS * spread + offset_total);
            }
            if dot.int8.is_some_and(|int8| int8.unquantised_sum) {
                // Rows have similar offsets, so this error is much the same down a column.
                offset_error += SIGMAS * offsets.energy(&self.noise).sqrt();
            }
        }
        let summing = sum.allowance(dot.accumulator);

        let operand_variance = row.values.energy(&self.noise) + weight_rounding * weight_rounding / 3.0 * energy;
        let sigma = (operand_variance + summing.sigma * summing.sigma).sqrt();
        let shared = row.values.coherence().max(self.values.coherence()) * (SIGMAS * sigma + rounding * total);
        // Activations of one magnitude all round the same way, just as truncated ones do.
        let rounds_one_way = dot.truncates_operands || self.values.has_one_magnitude();
        let truncation = if rounds_one_way { rounding * total } else { 0.0 };
        Allowance {
            sigma,
            bias: shared + truncation + self.cut_fractions(row) + offset_error + summing.bias,
            loss: self.loss(row, &offsets) + summing.loss,
            overflows: summing.overflows || self.operands_overflow(row),
        }
    }

    fn loss(&self, row: &WeightRow, offsets: &Moments) -> f64 {
        let format = self.dot.weights;
        let mut loss = 0.0;
        if self.lost.peak > 0.0 {
            let spread = row.values.energy(&self.lost).sqrt() + offsets.energy(&self.lost).sqrt();
            loss += SIGMAS * spread + (row.values.mean().abs() + offsets.mean().abs()) * self.lost_sum;
        }
        let converts = format == Float::F16 && (self.weight_type != Type::F16 || self.dot.flushes_subnormals);
        if converts && row.grid == 0.0 {
            let each = if self.dot.flushes_subnormals { format.min_normal() } else { format.subnormal_error() };
            loss += each.min(row.values.peak) * (SIGMAS * self.values.squares.sqrt() + self.values.sum.abs());
        }
        loss
    }

    fn operands_overflow(&self, row: &WeightRow) -> bool {
        let sums_overflow = self.dot.int8.is_some_and(|int8| {
            // A sum of codes is off the true sum by the rounding of up to 32 of them.
            let largest =
                self.block_sums.peak * (1.0 + 1e-6) + if int8.unquantised_sum { 0.0 } else { 32.0 * self.noise.peak };
            int8.block_sum.is_some_and(|format| largest >= format.overflow_threshold())
                || largest * row.offsets.peak >= int8.scale_product.overflow_threshold()
        });
        self.overflows || sums_overflow || row.values.peak >= self.dot.weights.overflow_threshold()
    }
}

#[cfg(test)]
mod quantised_tests {
    use rand::{Rng as _, SeedableRng};

    use super::*;
    use crate::budget::Budget;
    use crate::inputs::{Rng, uniform};
    use crate::judge::{Expectation, Verdict};

    const DEPTH: usize = 1024;
    const SIDE: usize = 64;

    fn product(a: &[f64], b: &[f64]) -> f64 {
        a.iter().zip(b).map(|(a, b)| a * b).sum()
    }

    /// The verdict on `kernel`, which multiplies one block of 32, for probes or for uniform activations.
    fn verdict(ty: &str, dot: &str, is_probe: bool, kernel: impl Fn(&[f64], &[f64]) -> f64) -> Verdict {
        let (ty, dot): (Type, Dot) = (ty.parse().unwrap(), toml::from_str(dot).unwrap());
        let (format, mut rng) = (ty.block_format().unwrap(), Rng::seed_from_u64(1));
        let mut bytes = vec![0; ty.bytes_for(SIDE * DEPTH)];
        let (mut weights, mut activations) = (vec![0.0; SIDE * DEPTH], vec![0.0; SIDE * DEPTH]);
        rng.fill_bytes(&mut bytes);
        bytes.chunks_mut(format.bytes).for_each(|block| format.tame(block, 1.0, 1.0));
        ty.decode(&bytes, &mut weights);
        uniform(&mut rng, -3.0, 3.0, &mut activations);
        for (index, value) in activations.iter_mut().enumerate().filter(|_| is_probe) {
            *value = if index % 32 == 0 { 127f64.copysign(*value) } else { value.round() };
        }

        let (mut values, mut got, mut allowances) = (Vec::new(), Vec::new(), Vec::new());
        for activations in activations.chunks(DEPTH) {
            for (weights, bytes) in weights.chunks(DEPTH).zip(bytes.chunks(ty.bytes_for(DEPTH))) {
                let row = WeightRow::new(weights, bytes.chunks(format.bytes).flat_map(|block| format.groups(block)));
                let exact = product(weights, activations);
                values.push(exact);
                got.push(weights.chunks(32).zip(activations.chunks(32)).map(|(a, b)| kernel(a, b)).sum());
                allowances.push(Column::new(&dot, ty, &row, activations).allowance(&row, exact));
            }
        }
        let budget = Budget::Each(allowances);
        Expectation { shape: [SIDE, SIDE, 1, 1], format: None, values: &values, budget: &budget }.judge(&got).verdict
    }

    #[test]
    fn truncated_sums_pass_only_where_declared() {
        let int8 = |truncates| format!("int8 = {{ block = 32, scale = 'f16', truncates_sums = {truncates} }}");
        // The scale of a tamed iq2_xxs block is 1/256.
        let divided = |a: &[f64], b: &[f64]| (product(a, b) * 256.0).trunc() / 256.0;
        assert_eq!(verdict("iq2_xxs", &int8(true), true, divided), Verdict::Pass);
        assert_eq!(verdict("iq2_xxs", &int8(false), true, divided), Verdict::Fail);
        assert_eq!(verdict("iq2_xxs", &int8(true), true, |a, b| divided(a, b) * 128.0 / 127.0), Verdict::Fail);
    }

    #[test]
    fn four_bit_activations_pass_only_where_declared() {
        let format = "mxfp4".parse::<Type>().unwrap().block_format().unwrap();
        let narrowed = |a: &[f64], b: &[f64]| {
            let step = (Moments::of(b).peak.log2().round() - 3.0).exp2();
            a.iter().zip(b).map(|(a, b)| a * step * format.nearest_level(b / step)).sum::<f64>()
        };
        for is_probe in [false, true] {
            assert_eq!(verdict("mxfp4", "fp4_block = 32", is_probe, narrowed), Verdict::Pass);
            assert_eq!(verdict("mxfp4", "int8 = { block = 32, scale = 'f16' }", is_probe, narrowed), Verdict::Fail);
            assert_eq!(verdict("mxfp4", "fp4_block = 32", is_probe, |a, b| narrowed(a, b) / 2.0), Verdict::Fail);
        }
    }
}
