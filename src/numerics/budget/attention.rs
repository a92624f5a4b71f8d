//! The error of `Σ softmax(logits) · v` for one query and one channel of the values.

use bytemuck::{Pod, Zeroable};

use super::accumulate::Adder;
use super::dot::Column;
use super::spread::Spread;
use super::table::Table;
use super::{Allowance, F32_ROUNDING, Moments, SIGMAS, Sum, WeightRow, binary_grid};
use crate::numerics::precision::{Accumulator, Functions, Mix};
use crate::tensor::Type;
use crate::tensor::formats::Float;
use crate::util::simd;
use crate::util::simd::LANES;

/// One channel of the values, over all keys.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Channel {
    values: Moments,
    centred: Moments,
    grid: f64,
    /// The largest magnitude under any key, hidden or not. A kernel may narrow a hidden value, and weigh it with zero.
    stored_peak: f64,
}

pub type Channels = Table<Channel, { size_of::<Channel>() / size_of::<f64>() }>;

impl Channel {
    /// `values` has a row of `width` channels for each key that a query sees, and `stored` for the hidden ones too, if
    /// any of them may be too large for f16.
    pub fn each(values: &[f64], stored: &[f64], width: usize) -> Channels {
        let some = |first| {
            let raw = Moments::of_columns(values, width, first, [0.0; LANES]);
            let centred = Moments::of_columns(values, width, first, raw.map(|raw| raw.mean()));
            (first..width).zip(raw).zip(centred).map(|((channel, raw), centred)| Self {
                values: raw,
                centred,
                grid: binary_grid(values[channel..].iter().step_by(width)),
                stored_peak: stored
                    .iter()
                    .skip(channel)
                    .step_by(width)
                    .fold(raw.peak, |peak, value| value.abs().max(peak)),
            })
        };
        Table::new(&(0..width).step_by(LANES).flat_map(some).collect::<Vec<_>>())
    }
}

/// One query's logits and probabilities, over all keys.
#[derive(Clone, Copy)]
pub struct Query {
    pub probabilities: Moments,
    /// The keys that the mask leaves.
    pub visible: f64,
    /// All visible keys have the same logit, so that only a sink rescales the sum, and all weights round alike.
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

/// One query under one arithmetic. What does not depend on the channel is worked out once.
#[derive(Clone, Copy)]
pub struct Weighting<'a> {
    query: Query,
    spread: Option<&'a Spread>,
    adder: Adder,
    sums_in_f16: bool,
    /// All weights are the same power of two.
    has_exact_weights: bool,
    probability_roundoff: f64,
    /// Of the format of the values: its roundoff, its subnormal error and its overflow threshold.
    value_limits: [f64; 3],
    /// The relative error of values that do not fit their format.
    value_rounding: f64,
    /// What underflow may take from a weight.
    underflow: f64,
    /// Each new largest logit rescales the sum, by a factor that is itself rounded.
    rescalings: f64,
    /// The deviation of each logit's error, which is the relative error of its weight.
    logit_sigma: f64,
    /// With a [`Spread`], bounds on the logits' errors: on the spread of those from the query, and on each of the others.
    logit_bounds: [f64; 2],
    /// With a [`Spread`], the sum of the probabilities that the accumulator may fail to take in.
    small_share: f64,
    /// The relative error of the denominator and the division.
    normalising: f64,
    scores_overflow: bool,
}

impl<'a> Weighting<'a> {
    pub fn new(
        (query, spread): (Query, Option<&'a Spread>),
        logits: Logits,
        (column, keys): (&Column, &WeightRow),
        mix: &Mix,
        value_type: Type,
        functions: &Functions,
    ) -> Self {
        let score = match spread {
            Some(_) => column.remaining_allowance(keys, query.largest_score),
            None => column.allowance(keys, query.largest_score, None),
        };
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

        let logit_bounds = spread.map_or([0.0; 2], |spread| {
            // What all logits share cancels in the softmax, unless a cap bends them first.
            let shared = if logits.softcap == 0.0 { spread.mean_key_squares } else { 0.0 };
            let key_spread = (spread.key_squares - shared).max(0.0).sqrt();
            let of_query = column.error_length(2.0 * mix.query_scale.unit_roundoff()) * key_spread;
            let of_logit = F32_ROUNDING * largest.abs() + (capping + masking + exponential) * SIGMAS / 2.0;
            [logits.scale.abs() * of_query, logits.scale.abs() * score.reach() + of_logit]
        });
        let sums_in_f16 = mix.accumulator.format == Float::F16;
        let all_but_largest = spread.map_or(0.0, |_| (1.0 - query.probabilities.peak).max(0.0));

        let denominator = Sum { terms: query.visible, energy: query.probabilities.squares, total: 1.0, grid: 0.0 };
        let wide = Adder::from(Accumulator::default());
        let summing = denominator.allowance(wide).plus(wide.absorption(all_but_largest, query.visible, 1.0));
        let normalising = summing.limit() + functions.divide_error() + 2.0 * exponential;
        let underflow = mix.probabilities.subnormal_error().max(mix.accumulator.format.subnormal_error());
        let has_sink = query.probabilities.sum <= 1.0 - 1e-12;
        Self {
            query,
            spread,
            adder: mix.accumulator.into(),
            sums_in_f16,
            has_exact_weights: query.is_flat && !mix.rounds_headroom,
            probability_roundoff: mix.probabilities.unit_roundoff(),
            value_limits: [mix.values.unit_roundoff(), mix.values.subnormal_error(), mix.values.overflow_threshold()],
            value_rounding: match value_type.float() {
                Some(stored) if mix.values.is_as_precise_as(stored) => 0.0,
                Some(_) => mix.values.unit_roundoff(),
                // Decoding rounds a product and a difference, each up to twice the value.
                None => 3.0 * mix.values.unit_roundoff(),
            },
            underflow: f64::from(mix.headroom_bits).exp2() * underflow,
            rescalings: 2.0 * if query.is_flat { f64::from(has_sink) } else { query.visible.ln() + 1.0 },
            logit_sigma: if query.is_flat && !has_sink { 0.0 } else { logit_sigma },
            logit_bounds,
            small_share: spread.filter(|_| sums_in_f16).map_or(all_but_largest, |spread| spread.small_share),
            normalising,
            scores_overflow: score.overflows,
        }
    }

    /// Lets the allowances of this query's channels admit this arithmetic too.
    pub fn widen(self, allowances: &mut [Allowance], channels: &Channels, results: &[f64]) {
        match self.spread {
            None => channels.widen(
                0,
                allowances,
                [results],
                #[inline(always)]
                move |channel, [result]| self.allowance(channel, result, None),
            ),
            Some(spread) => channels.widen(
                0,
                allowances,
                [results, &spread.value_squares, &spread.energies, &spread.parts],
                #[inline(always)]
                move |channel, [result, square, energy, parts]| {
                    self.allowance(channel, result, Some([square, energy, parts]))
                },
            ),
        }
    }

    /// `measured` is the channel's part of a [`Spread`].
    #[inline(always)]
    fn allowance(&self, channel: &Channel, result: f64, measured: Option<[f64; 3]>) -> Allowance {
        let (p, size) = (&self.query.probabilities, result.abs());
        let estimate = p.energy(&channel.values);
        let energy = measured.map_or(estimate, |[_, energy, _]| simd::larger(energy, estimate));
        let [value_roundoff, value_underflow, value_overflow] = self.value_limits;
        // What all keys but the strongest can add to or take from the result. f64 hides a share below its last place.
        let rest = (1.0 - p.peak).max(0.0) + f64::EPSILON;
        let minority = rest * 2.0 * channel.values.peak;

        // A key whose weight is off moves the result towards or away from its own value.
        let (sigma, shared) = match measured {
            None => self.independent_logits(channel, result, minority),
            // By Cauchy-Schwarz, that is at most the spread of the logits' errors times the spread of the values.
            Some([square, ..]) => {
                let (spread, [of_query, other]) = (simd::larger(square - size * size, 0.0).sqrt(), self.logit_bounds);
                // The mean distance from the result is less than the spread if one key has nearly all the weight.
                let distance = spread * (2.0 * rest.sqrt()).min(1.0);
                (0.0, of_query * spread + other * distance)
            }
        };

        // The remaining errors are much the same for queries that share their values, so they are bounds.
        let scatter = SIGMAS * (energy * 3f64.recip()).sqrt();
        // Repeated keys round alike, and then the terms' magnitudes add up.
        let scatter = measured.map_or(scatter, |[square, ..]| simd::larger(square.sqrt(), scatter));
        let weights = self.probability_roundoff * (size + if self.query.is_flat { 0.0 } else { scatter.min(minority) });
        let values_fit = channel.values.peak * value_roundoff <= channel.grid;
        let values = if values_fit { 0.0 } else { self.value_rounding } * (size + scatter);
        let running = measured.map_or(size, |[.., parts]| Sum::running_total(size, parts, energy));
        let mut summing = self.summing(channel, energy, running, minority);
        if measured.is_some() {
            let typical = (channel.values.squares * self.query.visible.max(1.0).recip()).sqrt();
            let small_sum = (self.small_share * typical).min(minority);
            summing = summing.plus(self.adder.absorption(small_sum, self.query.visible, running + energy.sqrt()));
        }

        let per_key = self.underflow * (1.0 + channel.values.peak);
        // The sum is rounded again as a sink rescales it, and as it is divided.
        let at_the_end = 2.0 * self.adder.subnormal_error;
        let lost = (p.peak * self.query.visible * per_key + value_underflow + at_the_end).min(channel.values.peak);
        let overflows = self.scores_overflow | summing.overflows | (channel.stored_peak >= value_overflow);
        Allowance {
            sigma,
            bias: shared + weights + values + summing.bias + self.normalising * size,
            loss: lost + summing.loss + self.adder.clamping_loss(overflows),
            overflows,
        }
    }

    /// The deviation that independent errors of the logits cause, and a bound on the part that all channels share.
    #[inline(always)]
    fn independent_logits(&self, channel: &Channel, result: f64, minority: f64) -> (f64, f64) {
        let (p, logit_sigma) = (&self.query.probabilities, self.logit_sigma);
        let sigma = logit_sigma * p.energy(&channel.centred).sqrt().min(2.0 * minority);
        let common = logit_sigma * ((result - channel.values.mean()).abs() * p.squares.sqrt()).min(2.0 * minority);
        let concentration = if p.peak > 0.0 { p.peak / p.squares.sqrt() } else { 0.0 };
        (sigma, SIGMAS * (common + concentration * sigma))
    }

    /// Kernels sum `exp(logit - largest logit so far) · v`, and divide at the end.
    #[inline(always)]
    fn summing(&self, channel: &Channel, energy: f64, size: f64, minority: f64) -> Allowance {
        let Query { probabilities: p, visible, is_flat, .. } = self.query;
        let (u, unit) = (self.adder.roundoff, p.peak.max(f64::MIN_POSITIVE));
        let sum = Sum {
            terms: visible,
            energy: energy * unit.recip() * unit.recip(),
            total: size * unit.recip(),
            grid: if self.has_exact_weights { channel.grid } else { 0.0 },
        };
        // A kernel may also divide first, and then even a tally is not exact in f32.
        let divided_first = Sum { grid: 0.0, ..sum }.allowance(Accumulator::default());
        let adding = sum.allowance(self.adder).or(divided_first).times(unit);
        // Under equal weights, equal values round the same way. That cancels only between values of one magnitude.
        let drifts = is_flat & !channel.values.has_one_magnitude() & !sum.is_exact_in(Accumulator::default().into());
        let drift = if drifts { visible * F32_ROUNDING * sum.peak() / 2.0 * unit } else { 0.0 };
        let rescaling = SIGMAS * u * (self.rescalings / 3.0 * (energy + size * size)).sqrt();
        // Until the largest logit arrives, any key can have a weight of 1.
        let unweighted =
            Sum { terms: visible, energy: channel.values.squares, total: channel.values.sum.abs(), grid: 0.0 };
        Allowance {
            sigma: 0.0,
            bias: (adding.limit() + drift + rescaling).min(minority) + 4.0 * u * size,
            loss: adding.loss.min(minority),
            overflows: self.sums_in_f16 & (unweighted.peak() >= self.adder.overflow_threshold),
        }
    }
}
