//! The error of `Σ softmax(logits) · v` for one query and one channel of the values.

use super::dot::{Column, WeightRow};
use super::moments::binary_grid;
use super::{Allowance, F32_ROUNDING, Moments, SIGMAS, Sum};
use crate::formats::{Float, Type};
use crate::precision::{Accumulator, Functions, Mix};

/// One channel of the values, over all keys.
pub struct Channel {
    values: Moments,
    centred: Moments,
    grid: f64,
}

impl Channel {
    pub fn new(mut values: Vec<f64>) -> Self {
        let (moments, grid) = (Moments::of(&values), binary_grid(&values));
        values.iter_mut().for_each(|value| *value -= moments.mean());
        Self { values: moments, centred: Moments::of(&values), grid }
    }
}

/// One query's logits and probabilities, over all keys.
#[derive(Clone, Copy)]
pub struct Query {
    pub probabilities: Moments,
    /// The keys that the mask leaves.
    pub visible: f64,
    /// All visible keys have the same logit, so that there is no rescaling and all weights round alike.
    pub is_flat: bool,
    /// The largest magnitude of a dot product with a key.
    pub largest_score: f64,
    /// The RMS of the mask's addends, weighted by the squared probabilities.
    pub typical_bias: f64,
}

/// How scores become logits.
#[derive(Clone, Copy)]
pub struct Logits {
    pub scale: f64,
    pub softcap: f64,
    pub slope_error: f64,
}

/// One query under one arithmetic.
pub struct Weighting<'a> {
    query: Query,
    mix: &'a Mix,
    value_type: Type,
    /// The deviation of each logit's error, which is the relative error of its weight.
    logit_sigma: f64,
    /// The relative error of the denominator and the division.
    normalising: f64,
    scores_overflow: bool,
}

impl<'a> Weighting<'a> {
    pub fn new(
        query: Query,
        logits: Logits,
        (column, keys): (&Column, &WeightRow),
        mix: &'a Mix,
        value_type: Type,
        functions: &Functions,
    ) -> Self {
        let score = column.allowance(keys, query.largest_score);
        let largest = logits.scale * query.largest_score;
        // Scaling a query rounds the scale, and each product.
        let scaling = mix.query_scale.unit_roundoff() * (logits.scale * column.energy(keys).sqrt() + largest / 2.0);
        let capping = if logits.softcap == 0.0 {
            0.0
        } else {
            functions.tanh_error * largest.min(logits.softcap.abs()) + 4.0 * F32_ROUNDING * logits.softcap.abs()
        };
        let masking = query.typical_bias * (logits.slope_error + F32_ROUNDING);
        // Keys whose logit is more than about ln(visible) below the largest add nothing.
        let exponential = functions.exp_error(query.visible.ln() + 4.0);
        let logit_sigma = logits.scale * score.reach() / SIGMAS + scaling + (capping + masking + exponential) / 2.0;

        let denominator = Sum { terms: query.visible, energy: query.probabilities.squares, total: 1.0, grid: 0.0 };
        let normalising =
            denominator.allowance(Accumulator::default()).limit() + functions.divide_error() + 2.0 * exponential;
        Self { query, mix, value_type, logit_sigma, normalising, scores_overflow: score.overflows }
    }

    pub fn allowance(&self, channel: &Channel, result: f64) -> Allowance {
        let (p, size) = (&self.query.probabilities, result.abs());
        let energy = p.energy(&channel.values);
        // What all keys but the strongest can add to or take from the result.
        let minority = (1.0 - p.peak).max(0.0) * 2.0 * channel.values.peak;

        // A key whose weight is off moves the result towards or away from its own value.
        let logit_sigma = if self.query.is_flat && p.sum > 1.0 - 1e-12 { 0.0 } else { self.logit_sigma };
        let sigma = logit_sigma * p.energy(&channel.centred).sqrt().min(2.0 * minority);
        let common = logit_sigma * ((result - channel.values.mean()).abs() * p.squares.sqrt()).min(2.0 * minority);
        let concentration = if p.peak > 0.0 { p.peak / p.squares.sqrt() } else { 0.0 };

        // The remaining errors are much the same for queries that share their values, so they are bounds.
        let scatter = SIGMAS * (energy / 3.0).sqrt();
        let weights = self.mix.probabilities.unit_roundoff()
            * (size + if self.query.is_flat { 0.0 } else { scatter.min(minority) });
        let values = self.value_rounding(channel) * (size + scatter);
        let summing = self.summing(channel, energy, size, minority);

        let underflow = self.mix.probabilities.subnormal_error().max(self.mix.accumulator.format.subnormal_error());
        let per_key = f64::from(self.mix.headroom_bits).exp2() * underflow * (1.0 + channel.values.peak);
        let lost = (p.peak * self.query.visible * per_key + self.mix.values.subnormal_error()).min(channel.values.peak);
        Allowance {
            sigma,
            bias: SIGMAS * (common + concentration * sigma) + weights + values + summing.bias + self.normalising * size,
            loss: lost + summing.loss,
            overflows: self.scores_overflow
                || summing.overflows
                || channel.values.peak >= self.mix.values.overflow_threshold(),
        }
    }

    fn value_rounding(&self, channel: &Channel) -> f64 {
        let format = self.mix.values;
        match self.value_type.float() {
            Some(stored) if format.is_as_precise_as(stored) => 0.0,
            _ if channel.values.peak * format.unit_roundoff() <= channel.grid => 0.0,
            Some(_) => format.unit_roundoff(),
            // Decoding rounds a product and a difference, each up to twice the value.
            None => 3.0 * format.unit_roundoff(),
        }
    }

    /// Kernels sum `exp(logit - largest logit so far) · v`, and divide at the end.
    fn summing(&self, channel: &Channel, energy: f64, size: f64, minority: f64) -> Allowance {
        let Query { probabilities: p, visible, is_flat, .. } = self.query;
        let (accumulator, unit) = (self.mix.accumulator, p.peak.max(f64::MIN_POSITIVE));
        let u = accumulator.format.unit_roundoff();
        let sum = Sum {
            terms: visible,
            energy: energy / unit / unit,
            total: size / unit,
            grid: if is_flat { channel.grid } else { 0.0 },
        };
        // A kernel may also divide first, and then even a tally is not exact in f32.
        let divided_first = Sum { grid: 0.0, ..sum }.allowance(Accumulator::default());
        let adding = sum.allowance(accumulator).or(divided_first).times(unit);
        // Under equal weights, equal values round the same way. That cancels only between values of one magnitude.
        let drifts = is_flat && !channel.values.has_one_magnitude() && !sum.is_exact_in(Float::F32);
        let drift = if drifts { visible * F32_ROUNDING * sum.peak() / 2.0 * unit } else { 0.0 };
        // Each new largest logit rescales the sum, by a factor that is itself rounded.
        let rescalings = if is_flat { 0.0 } else { 2.0 * (visible.ln() + 1.0) };
        let rescaling = SIGMAS * u * (rescalings / 3.0 * (energy + size * size)).sqrt();
        // Until the largest logit arrives, any key can have a weight of 1.
        let unweighted =
            Sum { terms: visible, energy: channel.values.squares, total: channel.values.sum.abs(), grid: 0.0 };
        Allowance {
            sigma: 0.0,
            bias: (adding.limit() + drift + rescaling).min(minority) + 4.0 * u * size,
            loss: adding.loss.min(minority),
            overflows: accumulator.format == Float::F16 && unweighted.peak() >= Float::F16.overflow_threshold(),
        }
    }
}
