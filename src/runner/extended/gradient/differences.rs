//! Finite differences of the reference, which reads its inputs as f32 and computes in f64.

use super::decode;
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, NodeId, Oracle};
use crate::tensor::Type;
use crate::tensor::formats::Float;

/// A step, as a share of its element's size. f64 leaves the differences ten digits, and few steps cross a kink.
const STEP: f64 = 1.0 / (1 << 20) as f64;
/// Elements below this share of the largest step as if they were that large.
const SMALL: f64 = 1.0 / 64.0;
/// The relative error of the reference itself.
const NOISE: f64 = 16.0 * f64::EPSILON;
/// Differences that bend by less, as a share of their length, are those of a straight line.
const STRAIGHT: f64 = STEP / 4.0;
/// A probe whose differences disagree by more, as a share of their size, lies on a kink or a jump.
const MAX_ROUGHNESS: f64 = 0.01;

/// A power of two for each element.
pub fn steps(values: &[f64]) -> Vec<f64> {
    let largest = values.iter().filter(|value| value.is_finite()).fold(0.0, |largest, value| value.abs().max(largest));
    let least = if largest == 0.0 { 1.0 } else { (SMALL * largest).max(Float::F32.min_normal()) };
    let size = |value: f64| if value.is_finite() { value.abs().max(least) } else { least };
    let power_of_two = |size: f64| Float::F32.half_ulp(size) / Float::F32.unit_roundoff();
    values.iter().map(|&value| STEP * power_of_two(size(value))).collect()
}

/// Rounds the last bits of an f32 input away, so that f32 holds it exactly after any step.
pub fn make_room(bytes: &mut [u8]) {
    let mut values = decode(bytes);
    for (step, value) in steps(&values).into_iter().zip(&mut values) {
        // Away from zero, which may lie outside the op's domain.
        *value = (value.abs() / step * 2.0).ceil().copysign(*value) * step / 2.0;
    }
    Type::F32.encode(&values, bytes);
}

/// The derivative of the loss along a probe. It has one term for each element of the result.
#[derive(Clone, Copy, Debug, Default)]
pub struct Derivative {
    pub value: f64,
    /// A bound on the error of `value`. Infinite where the differences tell nothing.
    pub uncertainty: f64,
    /// The root of the sum of the terms' squares.
    pub size: f64,
    /// How many terms are not zero.
    pub terms: usize,
    /// The largest element of the result that hardly moves.
    pub largest_stiff: f64,
    /// The largest of those that do move, times its weight.
    pub largest_stiff_term: f64,
}

pub struct Loss<'a> {
    pub graph: &'a Graph,
    pub inputs: &'a Inputs,
    pub result: &'a [f64],
    pub weights: &'a [f64],
}

impl Loss<'_> {
    /// How the result changes when `change` is made to an input. An infinity that stays, as in a mask, does not.
    fn response(&self, input: NodeId, change: impl FnOnce(&mut [f64])) -> Vec<f64> {
        let (mut inputs, mut values) = (Inputs(self.inputs.0.clone()), decode(self.inputs.bytes(input)));
        change(&mut values);
        Type::F32.encode(&values, &mut inputs.0[input]);
        let oracle = Oracle::evaluate(self.graph, &inputs);
        let pairs = oracle.values().iter().zip(self.result);
        pairs.map(|(after, before)| if after == before { 0.0 } else { after - before }).collect()
    }

    /// Central differences over one step and over two. For a smooth function they agree, and so do the curvatures
    /// that they imply. Their disagreement bounds the error, also that from a kink within the steps.
    pub fn derivative(&self, input: NodeId, probe: &[(usize, f64)], length: f64) -> Derivative {
        let after = |count: f64| {
            self.response(input, |values| probe.iter().for_each(|(element, step)| values[*element] += count * step))
        };
        let [back, ahead] = [-1.0, 1.0].map(after);
        // Where the result runs straight, as in the products that cost the most, longer steps would tell nothing new.
        let bends: f64 = back.iter().zip(&ahead).map(|(back, ahead)| (back + ahead).abs()).sum();
        let is_straight = bends <= STRAIGHT * ahead.iter().map(|change| change * change).sum::<f64>().sqrt();
        let [far_back, far_ahead] = match is_straight {
            true => [&back, &ahead].map(|changes| changes.iter().map(|change| 2.0 * change).collect()),
            false => [-2.0, 2.0].map(after),
        };
        let (mut derivative, mut roughness, mut magnitude) = (Derivative::default(), 0.0, 0.0);
        // An element that does not move may have a slope that f64 cannot resolve.
        let mut unmoved = 0.0;
        for (at, (weight, result)) in self.weights.iter().zip(self.result).enumerate() {
            let (slope, wide_slope) = ((ahead[at] - back[at]) / 2.0, (far_ahead[at] - far_back[at]) / 4.0);
            let (bend, wide_bend) = (ahead[at] + back[at], (far_ahead[at] + far_back[at]) / 2.0);
            if slope.abs() < SMALL * STEP * result.abs() && result.is_finite() {
                derivative.largest_stiff = derivative.largest_stiff.max(result.abs());
                if slope != 0.0 {
                    derivative.largest_stiff_term = derivative.largest_stiff_term.max((weight * result).abs());
                }
            }
            if [slope, wide_slope, bend] != [0.0; 3] {
                let term = weight * slope / length;
                roughness +=
                    weight.abs() * (4.0 * (slope - wide_slope).abs() + (2.0 * bend - wide_bend).abs()) / length;
                magnitude += term.abs();
                derivative.value += term;
                derivative.uncertainty += NOISE * (weight * result).abs() / length;
                derivative.size += term * term;
                derivative.terms += 1;
            } else if result.is_finite() {
                unmoved += (weight * result).powi(2);
            }
        }
        derivative.uncertainty += NOISE * unmoved.sqrt() / length;
        let is_smooth = roughness <= MAX_ROUGHNESS * magnitude + derivative.uncertainty && magnitude.is_finite();
        derivative.uncertainty = if is_smooth { derivative.uncertainty + roughness } else { f64::INFINITY };
        derivative.size = derivative.size.sqrt();
        derivative
    }

    /// Whether the result changes in proportion when the input is halved and doubled.
    pub fn is_linear_in(&self, input: NodeId) -> bool {
        let [half, double] = [0.5, 2.0]
            .map(|factor| self.response(input, |values| values.iter_mut().for_each(|value| *value *= factor)));
        let largest = double.iter().fold(0.0, |largest, change| change.abs().max(largest));
        // A result that stays as it is may be saturated.
        let moves = double.iter().zip(self.result).any(|(change, result)| change.abs() > STEP * STEP * result.abs());
        moves && half.iter().zip(&double).all(|(half, double)| (2.0 * half + double).abs() <= STEP * largest)
    }
}
