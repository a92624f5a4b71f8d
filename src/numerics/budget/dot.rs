//! The error of a dot product of one weight row with one column of activations.
//!
//! With a result r, a sum of squared products Q and a unit roundoff u, the variance is the sum of Σw²·d²/12 for 8-bit
//! activations of step d, u²·Q/3 for each rounded operand, and (u²/3)·L·(Q/2 + r²/3) for L roundings of the accumulator.
//! The bias covers truncating accumulators, block sums that remove the weights' offset, and data whose errors do not cancel.

use super::accumulate::Adder;
use super::conversion::{Conversion, Extremes};
use super::structure::has_repeats;
use super::weights::{WeightRow, WeightRows};
use super::{Allowance, Moments, SIGMAS, Sum, binary_grid};
use crate::numerics::precision::Dot;
use crate::tensor::Type;
use crate::tensor::formats::Float;
use crate::util::simd;
use crate::util::simd::tuned;

/// What is computed for an element whose operands are not like independent random numbers.
#[derive(Clone, Copy)]
pub struct Measured {
    /// The sum of the squared products.
    pub energy: f64,
    /// See [`Sum::running_total`].
    pub parts: f64,
    /// The error that rounding the activations really causes.
    pub error: f64,
}

/// One column of activations, as one arithmetic treats it. What does not depend on the row is worked out once.
#[derive(Clone, Copy)]
pub struct Column {
    values: Moments,
    grid: f64,
    conversion: Conversion,
    /// The sums of the activations that meet each group of weights.
    block_sums: Moments,
    adder: Adder,
    /// The sum of the activations that are too small for a running sum which holds the outliers.
    small_sum: f64,
    is_quantised: bool,
    /// Rounding may err in the same way in every column, and by how much is not known.
    shares_noise: bool,
    /// Relative errors: of weights that do not fit their format, of activations, and of their block sums.
    weight_rounding: f64,
    activation_rounding: f64,
    sum_rounding: f64,
    rounds_one_way: bool,
    /// The most that quantising a weight anew changes it by, as a share of its row's peak.
    weight_requantising: f64,
    /// Kernels may sum the unsigned codes and the offsets apart, so that each part rounds alone.
    splits_offsets: bool,
    sums_before_quantising: bool,
    /// What integer divisions cut off, less than the product of the two scales in each block, for a weight step of 1.
    cut_fractions: f64,
    /// What underflow may take from one weight.
    weight_underflow: f64,
    overflows: bool,
    /// The least weight, and the least offset, that overflows.
    weight_limit: f64,
    offset_limit: f64,
}

/// One column of activations, with what all paths share.
pub struct Activations<'a> {
    values: &'a [f64],
    weight_type: Type,
    least_weight_step: f64,
    weight_grid: f64,
    moments: Moments,
    extremes: Extremes,
    grid: f64,
    block_sums: Moments,
    conversions: Vec<(Dot, Conversion)>,
}

impl<'a> Activations<'a> {
    /// `worst` bounds the weight rows that this column meets.
    pub fn new(weight_type: Type, worst: &WeightRow, values: &'a [f64]) -> Self {
        let group = weight_type.block_format().map_or(values.len(), |format| format.group);
        let mut sums = vec![0.0; values.len().div_ceil(group)];
        tuned!(for (sum, block) in sums.iter_mut().zip(values.chunks(group)) {
            *sum = simd::sum(block);
        });
        Self {
            values,
            weight_type,
            least_weight_step: worst.least_step,
            weight_grid: worst.grid,
            moments: Moments::of(values),
            extremes: Extremes::of(values),
            grid: binary_grid(values),
            block_sums: Moments::of(&sums),
            conversions: Vec::new(),
        }
    }

    pub fn column(&mut self, dot: &Dot) -> Column {
        let shared = self.conversions.iter().find(|(other, _)| Conversion::is_shared(dot, other));
        let conversion = shared.map(|(_, conversion)| *conversion).unwrap_or_else(|| {
            let conversion = Conversion::new(dot, self.least_weight_step, self.values, self.extremes);
            self.conversions.push((*dot, conversion));
            conversion
        });
        Column::new(dot, self, conversion)
    }

    /// Whether the estimates for independent random numbers may be too low, under the paths of the columns made so far.
    /// `are_alike` says that the rows of either operand resemble each other.
    pub fn has_structure(&self, are_alike: bool) -> bool {
        let rounds = self.conversions.iter().any(|(_, conversion)| conversion.noise.peak > 0.0);
        // A probe leaves nothing to round.
        if !rounds && self.grid > 0.0 && self.weight_grid > 0.0 {
            return false;
        }
        are_alike || self.moments.has_outliers() || (rounds && has_repeats(self.values, &self.moments))
    }

    /// The column for elements that are [`Measured`].
    pub fn measured_column(&mut self, dot: &Dot) -> Column {
        let mut column = Column { shares_noise: dot.fp4_block.is_some() || dot.int8_rows, ..self.column(dot) };
        if self.moments.has_outliers() {
            let small = column.adder.small_term(self.moments.sum.abs() + self.moments.squares.sqrt());
            column.small_sum = Moments::of_changed(self.values, move |x| if x.abs() < small { x } else { 0.0 }).sum;
        }
        column
    }
}

impl Column {
    fn new(dot: &Dot, activations: &Activations, conversion: Conversion) -> Self {
        let Activations { values, weight_type, moments, grid, block_sums, .. } = *activations;
        let (format, int8) = (weight_type.block_format(), dot.int8);
        let sum_format = int8.and_then(|int8| int8.block_sum);
        let sums_before_quantising = int8.is_some_and(|int8| int8.unquantised_sum);
        // A sum of codes is off the true sum by the rounding of up to 32 of them.
        let largest_sum =
            block_sums.peak * (1.0 + 1e-6) + if sums_before_quantising { 0.0 } else { 32.0 * conversion.noise.peak };

        let type_fits = weight_type.float().is_some_and(|stored| dot.weights.is_as_precise_as(stored));
        let converts = dot.weights == Float::F16 && (weight_type != Type::F16 || dot.flushes_subnormals);
        // Kernels that sum in f16 decode their weights first.
        let is_wide = dot.accumulator.format == Float::F32;
        let truncated_steps = int8
            .filter(|int8| int8.truncates_sums)
            .map_or(0.0, |int8| values.chunks(int8.block.get()).map(|block| simd::peak(block) / 127.0).sum());
        Self {
            values: moments,
            grid,
            block_sums,
            adder: dot.accumulator.into(),
            small_sum: 0.0,
            is_quantised: int8.is_some(),
            shares_noise: false,
            weight_rounding: if dot.weights == Float::F32 || type_fits { 0.0 } else { dot.weights.unit_roundoff() },
            activation_rounding: match int8 {
                _ if conversion.noise.peak == 0.0 => 0.0,
                Some(int8) => int8.scale.unit_roundoff() + int8.scale_product.unit_roundoff(),
                None => dot.activations.unit_roundoff(),
            },
            sum_rounding: sum_format.map_or(0.0, Float::unit_roundoff),
            // Activations of one magnitude all round the same way, just as truncated ones do.
            rounds_one_way: dot.truncates_operands || moments.has_one_magnitude_besides_zero(),
            weight_requantising: if dot.int8_rows { 1.0 / 254.0 } else { 0.0 },
            splits_offsets: format.is_some_and(|format| (format.has_minimum() && is_wide) || sum_format.is_some()),
            sums_before_quantising,
            // The least step, without the format's own fraction, stands for the weights' scales.
            cut_fractions: format.map_or(0.0, |format| truncated_steps / format.unit),
            weight_underflow: match (converts, dot.flushes_subnormals) {
                (false, _) => 0.0,
                (true, true) => Float::F16.min_normal(),
                (true, false) => Float::F16.subnormal_error(),
            },
            overflows: conversion.overflows || sum_format.is_some_and(|sum| largest_sum >= sum.overflow_threshold()),
            weight_limit: dot.weights.overflow_threshold(),
            offset_limit: int8.map_or(f64::INFINITY, |int8| int8.scale_product.overflow_threshold() / largest_sum),
            conversion,
        }
    }

    /// The sum of the squared products with `row`, or a little more.
    #[inline(always)]
    pub fn energy(&self, row: &WeightRow) -> f64 {
        row.values.energy(&self.values)
    }

    /// A bound on the length of the vector of the activations' errors, if they are also rounded by the share `extra`.
    pub fn error_length(&self, extra: f64) -> f64 {
        // No rounding error is more than √3 deviations.
        (3.0 * self.conversion.noise.squares).sqrt() + extra * self.values.squares.sqrt()
    }

    /// What a product with `row` may be off by besides that vector times the row, however the two are related.
    pub fn remaining_allowance(&self, row: &WeightRow, result: f64) -> Allowance {
        let offsets = if self.sums_before_quantising { row.offsets.squares.sqrt() } else { 0.0 };
        let measured = Measured { energy: row.values.energy_bound(&self.values), parts: 0.0, error: 0.0 };
        let without_noise = Self {
            conversion: Conversion { noise: Moments::of_zeros(0), ..self.conversion },
            activation_rounding: if self.is_quantised { self.activation_rounding } else { 0.0 },
            ..*self
        };
        without_noise.allowance(row, result, Some(measured)).plus(Allowance::bound(offsets * self.error_length(0.0)))
    }

    /// Lets the allowances of the products with `rows` admit this arithmetic too.
    pub fn widen(self, allowances: &mut [Allowance], rows: &WeightRows, results: &[f64]) {
        rows.widen(
            0,
            allowances,
            [results],
            #[inline(always)]
            move |row, [result]| self.allowance(row, result, None),
        );
    }

    /// The same for the rows from `first` on. `inputs` are the results, and the fields of [`Measured`].
    pub fn widen_measured(self, first: usize, allowances: &mut [Allowance], rows: &WeightRows, inputs: [&[f64]; 4]) {
        rows.widen(
            first,
            allowances,
            inputs,
            #[inline(always)]
            move |row, [result, energy, parts, error]| {
                self.allowance(row, result, Some(Measured { energy, parts, error }))
            },
        );
    }

    /// The allowance of the product with `row`, whose exact value is `result`.
    #[inline(always)]
    pub fn allowance(&self, row: &WeightRow, result: f64, measured: Option<Measured>) -> Allowance {
        let (estimate, total, noise) = (self.energy(row), result.abs(), &self.conversion.noise);
        let energy = measured.map_or(estimate, |measured| simd::larger(measured.energy, estimate));
        let weights_fit = row.values.peak * self.weight_rounding <= row.grid;
        let weight_rounding = if weights_fit { 0.0 } else { self.weight_rounding };
        let rounding = weight_rounding + self.activation_rounding;
        let is_exact = (rounding == 0.0) & (!self.is_quantised | (row.grid > 0.0));

        let running = measured.map_or(total, |measured| Sum::running_total(total, measured.parts, energy));
        let grid = if is_exact { row.grid * self.grid } else { 0.0 };
        let mut sum = Sum { terms: self.values.count, energy, total: running, grid };
        let (offsets, mut offset_error) = (&row.offsets, 0.0);
        let has_offsets = self.splits_offsets & (offsets.peak > 0.0);
        if has_offsets {
            let offset_total = (offsets.mean() * self.values.sum).abs();
            sum.energy = 2.0 * energy + 3.0 * offsets.energy(&self.values);
            sum.total += 2.0 * offset_total;
            if !is_exact {
                let spread = offsets.peak * (self.block_sums.squares / 3.0).sqrt();
                offset_error = (2.0 * rounding + self.sum_rounding) * (SIGMAS * spread + offset_total);
            }
            if self.sums_before_quantising {
                // Rows have similar offsets, so this error is much the same down a column.
                offset_error += SIGMAS * offsets.energy(noise).sqrt();
            }
        }
        let mut summing = sum.allowance(self.adder);

        // These errors depend on how a kernel decodes and adds, so they cannot be measured.
        let weight_error = self.weight_requantising * row.values.peak;
        let kernel_variance = weight_rounding * weight_rounding * 3f64.recip() * energy
            + weight_error * weight_error * 3f64.recip() * self.values.squares
            + summing.sigma * summing.sigma;
        let mut variance = row.values.energy(noise) + kernel_variance;
        let mut coherence = row.values.coherence().max(self.values.coherence());
        let (mut always_shared, mut known_error) = (0.0, 0.0);
        if let Some(Measured { error, .. }) = measured {
            // The estimate of the noise misses what that of the energy misses.
            variance += self.activation_rounding * self.activation_rounding * 3f64.recip() * (energy - estimate);
            coherence = if self.shares_noise { 1.0 } else { coherence };
            always_shared = SIGMAS * kernel_variance.sqrt() + rounding * total;
            known_error = simd::larger(error, 0.0);
            let small_sum = if summing.sigma > 0.0 { (row.values.mean() * self.small_sum).abs() } else { 0.0 };
            summing = summing.plus(self.adder.absorption(small_sum, sum.terms, running + energy.sqrt()));
        }
        let sigma = variance.sqrt();
        let shared = simd::larger(always_shared, coherence * (SIGMAS * sigma + rounding * total));
        let truncation = if self.rounds_one_way { rounding * total } else { 0.0 };
        let cut_fractions = if row.least_step < f64::INFINITY { self.cut_fractions * row.least_step } else { 0.0 };
        let operands_overflow = (row.values.peak >= self.weight_limit) | (offsets.peak >= self.offset_limit);
        let overflows = summing.overflows | self.overflows | operands_overflow;
        Allowance {
            sigma,
            bias: shared + known_error + truncation + cut_fractions + offset_error + summing.bias,
            loss: self.loss(row, has_offsets) + summing.loss + self.adder.clamping_loss(overflows),
            overflows,
        }
    }

    #[inline(always)]
    fn loss(&self, row: &WeightRow, has_offsets: bool) -> f64 {
        let (Conversion { lost, lost_sum, .. }, mut loss) = (&self.conversion, 0.0);
        if lost.peak > 0.0 {
            let through = |weights: &Moments| SIGMAS * weights.energy(lost).sqrt() + weights.mean().abs() * lost_sum;
            loss += through(&row.values) + if has_offsets { through(&row.offsets) } else { 0.0 };
        }
        if (self.weight_underflow > 0.0) & (row.grid == 0.0) {
            let each = self.weight_underflow.min(row.values.peak);
            loss += each * (SIGMAS * self.values.squares.sqrt() + self.values.sum.abs());
        }
        loss
    }
}

#[cfg(test)]
mod quantised_tests {
    use rand::Rng as _;

    use super::*;
    use crate::numerics::budget::Budget;
    use crate::numerics::judge::{Expectation, Verdict};
    use crate::numerics::random::{generator, uniform};

    const DEPTH: usize = 1024;
    const SIDE: usize = 64;

    fn product(a: &[f64], b: &[f64]) -> f64 {
        a.iter().zip(b).map(|(a, b)| a * b).sum()
    }

    /// The verdict on `kernel`, which multiplies one block of 32, for probes or for uniform activations.
    fn verdict(ty: &str, dot: &str, is_probe: bool, kernel: impl Fn(&[f64], &[f64]) -> f64) -> Verdict {
        verdict_on_rows(ty, dot, is_probe, |a, b| a.chunks(32).zip(b.chunks(32)).map(|(a, b)| kernel(a, b)).sum())
    }

    fn verdict_on_rows(ty: &str, dot: &str, is_probe: bool, kernel: impl Fn(&[f64], &[f64]) -> f64) -> Verdict {
        let (ty, dot): (Type, Dot) = (ty.parse().unwrap(), toml::from_str(dot).unwrap());
        let (format, mut rng) = (ty.block_format().unwrap(), generator(1));
        let mut bytes = vec![0; ty.bytes_for(SIDE * DEPTH)];
        let mut weights = vec![0.0; SIDE * DEPTH];
        rng.fill_bytes(&mut bytes);
        format.set_block_scales(&mut bytes, || (1.0, 1.0));
        let mut groups = Vec::new();
        format.decode(&bytes, &mut weights, Some(&mut groups));
        let mut activations = uniform(&mut rng, -3.0..3.0, SIDE * DEPTH);
        for (index, value) in activations.iter_mut().enumerate().filter(|_| is_probe) {
            *value = if index % 32 == 0 { 127f64.copysign(*value) } else { value.round() };
        }

        let (mut values, mut got, mut allowances) = (Vec::new(), Vec::new(), Vec::new());
        for activations in activations.chunks(DEPTH) {
            for (weights, row) in weights.chunks(DEPTH).zip(WeightRow::each(&weights, &groups, DEPTH)) {
                let exact = product(weights, activations);
                values.push(exact);
                got.push(kernel(weights, activations));
                allowances.push(Activations::new(ty, &row, activations).column(&dot).allowance(&row, exact, None));
            }
        }
        let budget = Budget::Each(allowances.into());
        Expectation { shape: [SIDE, SIDE, 1, 1], format: None, values: &values, budget: &budget }.judge(&got).verdict
    }

    #[test]
    fn truncated_sums_pass_only_where_declared() {
        let int8 = |truncates| format!("int8 = {{ block = 32, scale = 'f16', truncates_sums = {truncates} }}");
        // The scale of these iq2_xxs blocks is 1/256.
        let divided = |a: &[f64], b: &[f64]| (product(a, b) * 256.0).trunc() / 256.0;
        assert_eq!(verdict("iq2_xxs", &int8(true), true, divided), Verdict::Pass);
        assert_eq!(verdict("iq2_xxs", &int8(false), true, divided), Verdict::Fail);
        assert_eq!(verdict("iq2_xxs", &int8(true), true, |a, b| divided(a, b) * 128.0 / 127.0), Verdict::Fail);
    }

    #[test]
    fn rows_quantised_anew_pass_only_where_declared() {
        let requantised = |a: &[f64], b: &[f64]| {
            let (least, most) = b.iter().fold((0f64, 0f64), |(least, most), it| (least.min(*it), most.max(*it)));
            let (step_a, step_b) = (Moments::of(a).peak / 127.0, (most - least) / 255.0);
            let codes = a.iter().zip(b).map(|(a, b)| (a / step_a).round() * (b / step_b).round());
            codes.sum::<f64>() * step_a * step_b
        };
        for (ty, is_probe) in [("q8_0", false), ("q8_0", true), ("q6_K", false), ("q6_K", true)] {
            let verdict = |dot, factor: f64| verdict_on_rows(ty, dot, is_probe, |a, b| factor * requantised(a, b));
            assert_eq!(verdict("int8_rows = true", 1.0), Verdict::Pass);
            assert_eq!(verdict("int8_rows = true", 1.1), Verdict::Fail);
            assert!(!is_probe || verdict("int8 = { block = 32, scale = 'f16' }", 1.0) == Verdict::Fail);
        }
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
