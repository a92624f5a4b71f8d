//! The drift of a backend's state, beside that of an ideal one: exact steps, and correct rounding after each.

use super::decoded;
use crate::graph::Oracle;
use crate::graph::inputs::Inputs;
use crate::numerics::budget::SIGMAS;
use crate::numerics::judge::{Metrics, Verdict};
use crate::numerics::precision::Arithmetic;
use crate::ops::recurrent::write_back::Series;
use crate::tensor::Type;
use crate::tensor::formats::Float;

/// How far a large state may drift, against the ideal. Both are sums of like roundings, but not of the same ones.
const MARGIN: f64 = 1.25;

/// Rounds to the nearest that the cache can hold. A block's codes are chosen before its scale is rounded, which is
/// the less accurate of the two orders.
pub fn round(ty: Type, state: &mut [f64]) {
    match (ty.float(), ty.block_format()) {
        (_, Some(format)) => {
            for block in state.chunks_mut(format.len) {
                let step = format.plain_step(block).max(f64::MIN_POSITIVE);
                block
                    .iter_mut()
                    .for_each(|value| *value = Float::F16.round(step) * format.nearest_level(*value / step));
            }
        }
        (Some(format), _) => state.iter_mut().for_each(|value| *value = format.round(*value)),
        _ => unreachable!("a cache holds reals"),
    }
}

fn rms(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    (values.map(|value| value * value).sum::<f64>() / count).sqrt()
}

fn distance(a: &[f64], b: &[f64]) -> f64 {
    rms(a.iter().zip(b).map(|(a, b)| a - b))
}

/// The RMS error that f32 arithmetic may pile up in the state over the whole series, with no cache in between.
fn arithmetic_error(series: &Series, inputs: &Inputs, initial: &[f64], arithmetic: &Arithmetic) -> f64 {
    let mut inputs = Inputs(inputs.0.clone());
    inputs.0[series.state].resize(Type::F32.bytes_for(initial.len()), 0);
    Type::F32.encode(initial, &mut inputs.0[series.state]);
    let oracle = Oracle::evaluate(&series.whole, &inputs);
    // A step is too short for the matrix units that a long call may use.
    let budget = oracle.budget(&Arithmetic { products: Vec::new(), ..arithmetic.clone() });
    let end = oracle.values().len();
    rms((end - initial.len()..end).map(|index| budget.at(index).limit()))
}

/// The two recurrences that a backend is compared with.
struct References {
    exact: Vec<f64>,
    ideal: Vec<f64>,
    /// The ideal's largest distance so far, which is steadier than its latest.
    ideal_drift: f64,
    /// The state has come near the largest value that the cache holds.
    may_overflow: bool,
}

impl References {
    fn advance(&mut self, series: &Series, inputs: &Inputs, step: usize) {
        self.exact = series.advance(inputs, step, &self.exact);
        self.ideal = series.advance(inputs, step, &self.ideal);
        round(series.ty, &mut self.ideal);
        self.ideal_drift = self.ideal_drift.max(distance(&self.ideal, &self.exact));
        let mut headroom = [1.25 * self.exact.iter().fold(0.0, |peak: f64, value| peak.max(value.abs()))];
        round(series.ty, &mut headroom);
        self.may_overflow |= !(headroom.iter().chain(&self.ideal).all(|value| value.is_finite()));
    }
}

#[derive(Default)]
pub struct Drift {
    /// The relative RMS error at the powers of two, and at the end.
    pub curve: Vec<(u32, f64)>,
    /// Of the last state, but with the largest share of its limit that the drift used at any step.
    pub last: Metrics,
    pub problem: Option<(Verdict, String)>,
}

impl Drift {
    /// `states` are the backend's, each after its step, in rising order.
    pub fn measure(
        series: &Series,
        inputs: &Inputs,
        arithmetic: &Arithmetic,
        states: impl Iterator<Item = (usize, Vec<f64>)> + Send,
    ) -> Self {
        // On a thread of the pool, the references of thousands of small steps need not each wake it.
        let measure = || Self::measure_here(series, inputs, arithmetic, states);
        rayon::scope(|_| measure())
    }

    fn measure_here(
        series: &Series,
        inputs: &Inputs,
        arithmetic: &Arithmetic,
        states: impl Iterator<Item = (usize, Vec<f64>)>,
    ) -> Self {
        let initial = decoded(series, inputs.bytes(series.state));
        let floor = arithmetic_error(series, inputs, &initial, arithmetic);
        let margin = MARGIN + (SIGMAS - MARGIN) / (initial.len() as f64).sqrt();
        let mut references =
            References { exact: initial.clone(), ideal: initial, ideal_drift: 0.0, may_overflow: false };
        let (mut measured, mut done, ty) = (Self::default(), 0, series.ty);
        for (step, state) in states {
            (done..step).for_each(|step| references.advance(series, inputs, step));
            done = step;
            let (drift, size) = (distance(&state, &references.exact), rms(references.exact.iter().copied()));
            if !drift.is_finite() {
                measured.report_not_finite(&state, step, references.may_overflow.then_some(ty));
                break;
            }
            let relative = |error: f64| if error == 0.0 { 0.0 } else { error / size.max(f64::MIN_POSITIVE) };
            if (step.is_power_of_two() || step == series.steps) && relative(drift).is_finite() {
                measured.curve.push((step as u32, relative(drift)));
            }
            let errors = state.iter().zip(&references.exact).map(|(got, exact)| (got - exact).abs());
            (measured.last.nmse, measured.last.max_abs_err) = (Some(relative(drift).powi(2)), errors.reduce(f64::max));

            let limit = margin * references.ideal_drift + floor;
            let used = if drift == 0.0 { 0.0 } else { drift / limit };
            if used > measured.last.budget_used.max(1.0) {
                let [drift, ideal, limit] = [drift, references.ideal_drift, limit].map(relative);
                let reason = format!(
                    "the state has drifted by {drift:.1e} of its size at step {step}; correct rounding to {ty} gives \
                     {ideal:.1e}, and {limit:.1e} is allowed"
                );
                measured.problem = Some((Verdict::Fail, reason));
            } else if step == series.steps && size > 0.0 && limit >= size && measured.problem.is_none() {
                let reason = format!("even with correct rounding, {ty} loses the state within {step} steps");
                measured.problem = Some((Verdict::Inconclusive, reason));
            }
            measured.last.budget_used = measured.last.budget_used.max(used);
        }
        measured
    }

    /// `overflowed` is the cache's type, if the state outgrew it.
    fn report_not_finite(&mut self, state: &[f64], step: usize, overflowed: Option<Type>) {
        self.last.nan_mismatch = state.iter().filter(|value| value.is_nan()).count();
        self.last.inf_mismatch = state.iter().filter(|value| value.is_infinite()).count();
        let problem = match overflowed {
            Some(ty) => (Verdict::Range, format!("lost to overflow: the state outgrows {ty} by step {step}")),
            None => (Verdict::Fail, format!("the state has NaN or Inf by step {step}")),
        };
        self.problem.get_or_insert(problem);
    }
}
