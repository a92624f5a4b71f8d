//! How far a gradient may be off. A backward pass is made of the same kinds of operation as the forward pass, and
//! reads its results, so it gets a small multiple of the relative error that the profile allows the forward pass.

use super::decode;
use super::differences::{Derivative, Loss};
use crate::graph::{Graph, NodeId, Oracle};
use crate::numerics::budget::{Budget, F32_ROUNDING, SIGMAS};
use crate::numerics::precision::{Arithmetic, Requests};
use crate::tensor::Type;
use crate::tensor::formats::Float;

/// The most operations of that accuracy that a backward pass puts in a row.
const DEPTH: f64 = 4.0;
/// A derivative may square a number, which f32 holds only between the inverse of this and this.
pub const SQUARABLE: f64 = (1u64 << 60) as f64;

fn rms(values: impl Iterator<Item = f64>) -> f64 {
    let finite = values.filter(|value| value.is_finite());
    let (count, squares) = finite.fold((0.0, 0.0), |(count, squares), value| (count + 1.0, squares + value * value));
    if count == 0.0 { 0.0 } else { (squares / count).sqrt() }
}

pub fn largest(values: &[f64]) -> f64 {
    values.iter().filter(|value| value.is_finite()).fold(0.0, |largest, value| value.abs().max(largest))
}

/// The size of the numbers from which the gradient by one input is computed.
pub struct Scale {
    /// Errors are relative to this at least, since a small element may be a difference of ordinary ones.
    floor: f64,
    /// The most terms that one element sums.
    terms: usize,
    is_linear: bool,
}

impl Scale {
    pub fn of(loss: &Loss, input: NodeId, directions: &[Derivative], elements: &[Derivative]) -> Self {
        let mut floor = rms(directions.iter().map(|direction| direction.size));
        let is_linear = loss.is_linear_in(input);
        if !is_linear {
            // Where a function saturates, as softmax and the norms do, its derivative is the small difference of two
            // numbers of the size of the result, or of the result over the input.
            let values = decode(loss.inputs.bytes(input));
            let (argument, result) = (rms(values.iter().copied()), rms(loss.result.iter().copied()));
            let stiff = directions.iter().map(|direction| direction.largest_stiff).fold(f64::INFINITY, f64::min);
            floor += stiff.min(1.0) + if argument == 0.0 { 0.0 } else { result.min(1.0) / argument };
            if largest(&values).max(largest(loss.result)) > SQUARABLE || (argument > 0.0 && argument < 1.0 / SQUARABLE)
            {
                floor = f64::INFINITY;
            }
        }
        Self { floor, terms: elements.iter().map(|element| element.terms).max().unwrap_or(0), is_linear }
    }
}

/// The relative error of one operation of the backward pass.
pub struct Accuracy(f64);

impl Accuracy {
    pub fn of(graph: &Graph, oracle: &Oracle, arithmetic: &Arithmetic) -> Self {
        let mut arithmetic = arithmetic.clone();
        if graph.ops().count() == 1 {
            // The backward pass of a lone product multiplies in f32 whatever the weights, and never reads its result.
            arithmetic.products.retain(|path| path.types.is_empty() || path.types.contains(&Type::F32));
            arithmetic.products.iter_mut().for_each(|path| path.types.clear());
        }
        let (budget, values) = (oracle.budget(&arithmetic), oracle.values());
        let allowances = || (0..values.len()).filter(|at| values[*at].is_finite()).map(|at| budget.at(at));
        if allowances().any(|allowance| allowance.overflows || !allowance.reach().is_finite()) {
            return Self(f64::INFINITY);
        }
        let size = rms(values.iter().copied());
        let forward = if size == 0.0 { 0.0 } else { rms(allowances().map(|allowance| allowance.reach())) / size };
        // A probe leaves the forward pass nothing to round, but the gradients that flow back are no probe.
        let dots = arithmetic.dots(Type::F32, Requests::default());
        let narrowing = dots.iter().map(|dot| dot.activations.unit_roundoff()).fold(0.0, f64::max);
        let forward = if forward == 0.0 && matches!(budget, Budget::Each(_)) { 2.0 * narrowing } else { forward };
        // A derivative may divide, or take a sine, where the function does not.
        let functions = &arithmetic.functions;
        // A sine's error is absolute, so a gradient that has a small sine as a factor gets a large share of it.
        let sines = graph.ops().filter(|(node, op, _)| op.name() == "SIN" && *node + 1 < graph.nodes.len());
        let sizes = sines.map(|(node, ..)| rms(oracle.values_of(node).into_iter()));
        let sine = functions.sin_error / sizes.filter(|size| *size > 0.0).fold(1.0, f64::min);
        Self(forward + 2.0 * F32_ROUNDING * (functions.divide_ulps + functions.exp_ulps) + sine)
    }

    /// Not finite where the probe cannot be judged.
    pub fn allowance(&self, scale: &Scale, derivative: &Derivative) -> f64 {
        // The weights have random signs, so partial sums walk at random, and so do their roundings.
        let summation = SIGMAS * F32_ROUNDING * (scale.terms as f64 / 3.0).sqrt();
        let flushed = Float::F32.min_normal() * (1 + scale.terms) as f64;
        // A saturated gate's derivative, such as y (1 - y), has the error of y, times whatever multiplies the gate.
        let gated = if scale.is_linear || derivative.terms > 1 { 0.0 } else { derivative.largest_stiff_term };
        let rounding = (DEPTH * self.0 + summation) * (derivative.size + scale.floor) + self.0 * gated;
        rounding + flushed + derivative.uncertainty
    }
}
