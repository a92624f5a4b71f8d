//! Checks a backend's gradients against finite differences of the f64 reference.
//!
//! The loss is the sum of the result times random weights. A probe is one element of an input, or a random direction
//! through all of them; its derivative is compared with the same projection of the backend's gradient.
//!
//! A probe may be off by `(4 ρ + s) · (size + floor) + doubt`. ρ is the relative error that the profile allows the forward
//! pass, plus that of a division, an exponential and a sine. `s` is 7.5 deviations of summing the derivative's terms in f32,
//! `size` is the root of the sum of their squares, and `floor` is the same for a typical element. `doubt` is the
//! disagreement of the differences over one step and over two, plus the rounding of f64. Where one element of the result
//! depends on a probe, and hardly moves, ρ times that element is added.

mod differences;
mod tolerance;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use rand::{Rng as _, SeedableRng};
use rayon::prelude::*;

use crate::graph::inputs::{Inputs, Rng};
use crate::graph::{Graph, Kind, Node, NodeId, Oracle, View, inputs};
use crate::numerics::judge::{Judgement, Metrics, Verdict, Witness};
use crate::numerics::precision::Arithmetic;
use crate::tensor::{Layout, Type, row_index};
use differences::{Derivative, Loss};
use tolerance::{Accuracy, Scale};

const DIRECTIONS: usize = 3;
/// Single elements are probed until the reference has passed over this many bytes for an input, within these bounds.
const PROBED_BYTES: usize = 1 << 20;
const ELEMENTS: (usize, usize) = (3, 64);
/// The factor for inputs whose result is out of range.
const SHRINK_FACTOR: f64 = 1.0 / 32.0;
const MOST_SHRINKS: usize = 5;
/// A tolerance above this share of the gradient would let gross faults through.
const USEFUL_TOLERANCE: f64 = 0.25;
/// The same where the whole gradient is zero.
const USEFUL_AT_ZERO: f64 = 1e-4;

/// A reference that rounds to a narrow type is a staircase, whose differences are no derivatives.
pub fn admits(graph: &Graph) -> Result<()> {
    let narrow = graph.ops().find(|(node, ..)| graph.layout(*node).ty != Type::F32);
    ensure!(narrow.is_none(), "gradients are checked only where every result is f32");
    // No constructor makes such a view, so ggml's backward pass takes the first stride of a VIEW for granted.
    let has_element_gaps =
        |node: &Node| matches!(node.kind, Kind::View { how: View::Window { .. }, .. }) && !node.layout.is_packed_on(0);
    ensure!(
        !graph.nodes.iter().any(has_element_gaps),
        "gradients are not checked through a VIEW with gaps between elements"
    );
    Ok(())
}

/// Where the gradients are taken. The case id and the seed fix it.
pub struct Point {
    pub inputs: Inputs,
    /// The loss's weight of each element of the result, as f32.
    pub weights: Vec<u8>,
    seed: u64,
}

fn decode(bytes: &[u8]) -> Vec<f64> {
    let mut values = vec![0.0; bytes.len() / Type::F32.block_bytes()];
    Type::F32.decode(bytes, &mut values);
    values
}

impl Point {
    pub fn new(graph: &Graph, case_id: &str, seed: u64) -> Self {
        let mut inputs = Inputs::generate(graph, case_id, seed);
        let reals: Vec<NodeId> =
            graph.inputs().map(|(input, _)| input).filter(|input| graph.layout(*input).ty == Type::F32).collect();
        let change = |inputs: &mut Inputs, change: fn(f64) -> f64| {
            for &input in &reals {
                let values: Vec<f64> = decode(inputs.bytes(input)).into_iter().map(change).collect();
                Type::F32.encode(&values, &mut inputs.0[input]);
            }
        };
        // The gaps of a view hold NaN, and ggml makes a gradient's zeros by multiplying the input with 0.
        change(&mut inputs, |value| if value.is_nan() { 0.0 } else { value });
        // Tests drive functions such as the exponential to the end of f32's range, where no gradient can be judged.
        for _ in 0..MOST_SHRINKS {
            let oracle = Oracle::evaluate(graph, &inputs);
            if tolerance::largest(oracle.values()) <= tolerance::SQUARABLE && !oracle.values().contains(&f64::INFINITY)
            {
                break;
            }
            drop(oracle);
            change(&mut inputs, |value| value * SHRINK_FACTOR);
        }
        reals.iter().for_each(|&input| differences::make_room(&mut inputs.0[input]));
        let seed = xxhash_rust::xxh3::xxh3_64_with_seed(case_id.as_bytes(), seed);
        // None is near zero, so that every element of the result counts.
        let mut rng = Rng::seed_from_u64(seed);
        let mut weight = || (0.5 + inputs::unit_interval(&mut rng)) * sign(&mut rng);
        let weights = (0..graph.result().layout.elements()).flat_map(|_| (weight() as f32).to_le_bytes()).collect();
        Self { inputs, weights, seed }
    }

    /// The point that a kernel sees which takes the rows of a view to be evenly spaced.
    pub fn at_even_rows(&self, graph: &Graph) -> Self {
        let mut inputs = Inputs(self.inputs.0.clone());
        for node in graph.nodes.iter().filter(|node| matches!(node.kind, Kind::View { .. })) {
            let (Layout { ne, nb, .. }, stored) = (node.layout, self.inputs.bytes(node.storage));
            let even = Layout { nb: [nb[0], nb[1], nb[1] * ne[1], nb[1] * ne[1] * ne[2]], ..node.layout };
            if even.end() <= stored.len() {
                for (meant, read) in node.layout.spans().zip(even.spans()) {
                    inputs.0[node.storage][meant].copy_from_slice(&stored[read]);
                }
            }
        }
        Self { inputs, weights: self.weights.clone(), seed: self.seed }
    }
}

fn sign(rng: &mut Rng) -> f64 {
    if rng.next_u32() & 1 == 0 { 1.0 } else { -1.0 }
}

/// The step of each element that moves.
type Probe = Vec<(usize, f64)>;

/// What the reference says of the gradient by one input.
struct Slopes {
    input: NodeId,
    /// The directions come first. Each has length 1.
    probes: Vec<(Probe, Derivative)>,
    scale: Scale,
}

impl Slopes {
    fn measure(loss: &Loss, input: NodeId, seed: u64) -> Self {
        let (steps, mut rng) = (differences::steps(&decode(loss.inputs.bytes(input))), Rng::seed_from_u64(seed));
        rng.set_stream(1 + input as u64);
        let direction = |_| steps.iter().map(|step| step * sign(&mut rng)).enumerate().collect();
        let mut probes: Vec<Probe> = (0..DIRECTIONS).map(direction).collect();

        let count = (PROBED_BYTES / loss.graph.traffic().max(1)).clamp(ELEMENTS.0, ELEMENTS.1).min(steps.len());
        let mut elements = BTreeSet::from([0, steps.len() - 1]);
        while elements.len() < count {
            elements.insert(inputs::indices::below(&mut rng, steps.len()));
        }
        probes.extend(elements.into_iter().map(|element| vec![(element, steps[element])]));

        let measure = |mut probe: Probe| {
            let length = probe.iter().map(|(_, step)| step * step).sum::<f64>().sqrt();
            let derivative = loss.derivative(input, &probe, length);
            probe.iter_mut().for_each(|(_, step)| *step /= length);
            (probe, derivative)
        };
        let probes: Vec<_> = probes.into_par_iter().map(measure).collect();
        let derivatives: Vec<Derivative> = probes.iter().map(|(_, derivative)| *derivative).collect();
        let (directions, elements) = derivatives.split_at(DIRECTIONS);
        Self { input, scale: Scale::of(loss, input, directions, elements), probes }
    }
}

/// One probe of one input, with what the backend made of it.
struct Comparison {
    input: NodeId,
    /// `None` for a direction.
    element: Option<usize>,
    expected: f64,
    got: f64,
    allowed: f64,
}

impl Comparison {
    fn used(&self) -> f64 {
        let error = (self.got - self.expected).abs();
        if self.got.is_finite() { error / self.allowed } else { f64::INFINITY }
    }
}

/// The reference's side of a case, which serves every arm.
pub struct Expected<'a> {
    graph: &'a Graph,
    oracle: Oracle<'a>,
    slopes: Vec<Slopes>,
}

impl<'a> Expected<'a> {
    pub fn measure(graph: &'a Graph, point: &'a Point, by: &[NodeId]) -> Self {
        let oracle = Oracle::evaluate(graph, &point.inputs);
        let loss = Loss { graph, inputs: &point.inputs, result: oracle.values(), weights: &decode(&point.weights) };
        let slopes = by.iter().map(|&input| Slopes::measure(&loss, input, point.seed)).collect();
        Self { graph, oracle, slopes }
    }

    /// `bytes` are the gradients by the inputs that were measured, one after the other.
    fn compare(&self, arithmetic: &Arithmetic, mut bytes: &[u8]) -> Vec<Comparison> {
        let (accuracy, mut comparisons) = (Accuracy::of(self.graph, &self.oracle, arithmetic), Vec::new());
        for Slopes { input, probes, scale } in &self.slopes {
            let gradient = decode(bytes.split_off(..self.graph.layout(*input).end()).expect("the length was checked"));
            for (number, (probe, derivative)) in probes.iter().enumerate() {
                let allowed = accuracy.allowance(scale, derivative);
                comparisons.extend(allowed.is_finite().then(|| Comparison {
                    input: *input,
                    element: (number >= DIRECTIONS).then_some(probe[0].0),
                    expected: derivative.value,
                    got: probe.iter().map(|(element, share)| gradient[*element] * share).sum(),
                    allowed,
                }));
            }
        }
        comparisons
    }

    pub fn judge(&self, arithmetic: &Arithmetic, bytes: &[u8]) -> Judgement {
        let comparisons = self.compare(arithmetic, bytes);
        let metrics = metrics(&comparisons);
        let wrong: Vec<&Comparison> = comparisons.iter().filter(|probe| probe.used() > 1.0).collect();
        // An element tells more than a direction.
        let rank = |probe: &Comparison| (probe.element.is_some(), probe.used().to_bits());
        let Some(worst) = wrong.iter().max_by_key(|probe| rank(probe)) else {
            let is_useful = |probe: &Comparison| probe.allowed < USEFUL_TOLERANCE * probe.expected.abs();
            let is_zero = |probe: &Comparison| probe.expected == 0.0 && probe.allowed < USEFUL_AT_ZERO;
            let is_flat = !comparisons.is_empty() && comparisons.iter().all(is_zero);
            let (verdict, reason) = match is_flat || comparisons.iter().any(is_useful) {
                true => (Verdict::Pass, ""),
                false => (Verdict::Inconclusive, "the gradient is too rough, small or large to be told from rounding"),
            };
            return Judgement { verdict, metrics, reason: reason.to_owned(), witness: None };
        };

        let Comparison { input, element, expected, got, allowed } = **worst;
        let shape = self.graph.shape(input);
        let witness = element.map(|element| {
            let [i1, i2, i3] = row_index(shape, element / shape[0]);
            Witness { index: [element % shape[0], i1, i2, i3], expected, got, allowed }
        });
        let mut reason = format!(
            "the gradient by {} is wrong in {} of {} probes",
            self.graph.describe(input),
            wrong.iter().filter(|probe| probe.input == input).count(),
            comparisons.iter().filter(|probe| probe.input == input).count()
        );
        if witness.is_none() {
            reason +=
                &format!("; along a random direction: expected {expected:.8e}, got {got:.8e}, allowed ±{allowed:.2e}");
        }
        Judgement { verdict: Verdict::Fail, metrics, reason, witness }
    }
}

fn metrics(comparisons: &[Comparison]) -> Metrics {
    let finite = || comparisons.iter().filter(|probe| probe.got.is_finite());
    let errors = || finite().map(|probe| (probe.got - probe.expected).abs());
    let (error_energy, energy): (f64, f64) =
        (errors().map(|error| error * error).sum(), finite().map(|probe| probe.expected * probe.expected).sum());
    let max_abs_err = errors().reduce(f64::max);
    Metrics {
        nmse: max_abs_err.map(|_| if error_energy == 0.0 { 0.0 } else { error_energy / energy }),
        max_abs_err,
        budget_used: finite().map(Comparison::used).fold(0.0, f64::max),
        nan_mismatch: comparisons.iter().filter(|probe| probe.got.is_nan()).count(),
        inf_mismatch: comparisons.iter().filter(|probe| probe.got.is_infinite()).count(),
    }
}

#[cfg(test)]
mod tests;
