//! Finds the narrowings under which an output would be right, and names the likeliest.

use std::mem::discriminant;

use anyhow::Result;

use super::amplitude::{AmplitudeSearch, spell};
use super::narrowing::{Comparison, Narrowing, Prediction, format_name, wide_inputs};
use crate::cases::Case;
use crate::numerics::judge::Verdict;
use crate::numerics::precision::Arithmetic;
use crate::runner::{Evidence, Observation};
use crate::tensor::formats::Float;
use crate::tensor::formats::Float::{Bf16, F16, Tf32};

/// A candidate with more narrowings must be this much likelier, in powers of e for each element, to be preferred.
const EXTRA_NARROWING_COST: f64 = 0.05;
/// Another candidate that is less likely by no more than this is named too.
const RUNNER_UP_MARGIN: f64 = 0.5;
/// Many formats give errors of one size. What else is known of the backend counts this much.
const IMPLAUSIBLE_COST: f64 = 2.0;

/// Those with fewer narrowings come first.
fn candidates(comparison: &Comparison) -> Vec<Vec<Narrowing>> {
    use Narrowing::*;
    let mut operands = vec![vec![]];
    // Errors of bf16 operands have the size of many others, so only a replay may name them.
    for format in [F16, Tf32] {
        operands.extend([vec![Activations(format)], vec![Weights(format)], vec![Activations(format), Weights(format)]]);
    }
    let graph = &comparison.evidence.graph;
    let longest_block = graph.inputs().map(|(node, _)| graph.layout(node).ty.block_len()).max().unwrap_or(1);
    if longest_block > 1 {
        operands.extend([vec![ShortBlocks], vec![ShortBlocks, BlockSums]]);
    }
    operands.extend((longest_block == 256).then(|| vec![LongBlocks]));
    let sums: [&[Narrowing]; 4] = [&[], &[Sums(F16)], &[Probabilities(F16)], &[Probabilities(F16), Sums(F16)]];
    let crossed = operands.iter().flat_map(|operands| sums.map(|sums| [operands, sums].concat()));
    let mut candidates: Vec<_> = crossed.chain([vec![Sums(Bf16)]]).collect();
    for to in [F16, Bf16] {
        candidates.extend([vec![Inputs(None, to)], vec![Result(to)], vec![Inputs(None, to), Result(to)]]);
        for one in wide_inputs(graph, None).map(|(node, _)| Inputs(Some(node), to)) {
            candidates.extend([vec![one], vec![one, Sums(F16)]]);
        }
    }
    candidates.sort_by_key(Vec::len);
    candidates
}

/// The negative log-likelihood of an average element: a prediction pays for the error that it allows, and for each
/// deviation by which it is off. An overflow that did not happen costs a little too, which tells TF32 from f16.
fn cost(comparison: &Comparison, prediction: &Prediction) -> f64 {
    let of_element = |index: usize| {
        let (allowance, got) = (prediction.allowance(index), comparison.got[index]);
        let excess = (got - prediction.values[index]).abs() - allowance.bias - allowance.loss;
        let deviations =
            if excess.is_finite() && allowance.sigma > 0.0 { excess.max(0.0) / allowance.sigma } else { 0.0 };
        let false_alarm = if prediction.overflows(index) && got.is_finite() { 2.0 * EXTRA_NARROWING_COST } else { 0.0 };
        let floor = Float::F32.unit_roundoff() * comparison.exact()[index].abs() + Float::F32.min_normal();
        (allowance.reach() + floor).ln() + deviations * deviations / 2.0 + false_alarm
    };
    comparison.finite().map(of_element).sum::<f64>() / comparison.finite().count().max(1) as f64
}

/// The narrowings that explain an output best.
pub struct Fit {
    pub narrowings: Vec<Narrowing>,
    /// It takes the range of a format, and not only its rounding.
    needs_range: bool,
    budget_used: f64,
    /// Other narrowings that fit nearly as well.
    runner_up: Option<Vec<Narrowing>>,
}

impl Fit {
    pub fn best(comparison: &Comparison) -> Option<Self> {
        let mut fits: Vec<(f64, Self)> = Vec::new();
        for narrowings in candidates(comparison) {
            let prediction = comparison.predict(&narrowings);
            let is_plausible = narrowings.iter().all(|narrowing| comparison.makes_plausible(*narrowing));
            let cost = cost(comparison, &prediction) + if is_plausible { 0.0 } else { IMPLAUSIBLE_COST };
            if fits.first().is_some_and(|(least, _)| cost > least + RUNNER_UP_MARGIN) {
                continue;
            }
            let judgement = comparison.judge(&prediction);
            let (needs_range, budget_used) = (judgement.verdict == Verdict::Range, judgement.metrics.budget_used);
            let fit = Self { narrowings, needs_range, budget_used, runner_up: None };
            match judgement.verdict {
                Verdict::Fail => {}
                _ if fit.narrowings.is_empty() => return Some(fit),
                Verdict::Inconclusive => {}
                _ if fits.first().is_none_or(|(least, _)| cost < least - EXTRA_NARROWING_COST) => {
                    fits.insert(0, (cost, fit))
                }
                _ => fits.push((cost, fit)),
            }
        }
        let mut fits = fits.into_iter();
        let (least, best) = fits.next()?;
        // A wider candidate, or the same operand in a like format, is no other explanation.
        let is_alike = |a: &Narrowing, b: &Narrowing| discriminant(a) == discriminant(b);
        let differs = |fit: &Self| !fit.narrowings.iter().any(|a| best.narrowings.iter().any(|b| is_alike(a, b)));
        let runner_up = fits.find(|(cost, fit)| *cost <= least + RUNNER_UP_MARGIN && differs(fit));
        Some(Self { runner_up: runner_up.map(|(_, fit)| fit.narrowings), ..best })
    }

    /// How finite elements lose more than rounding takes.
    fn loss(&self, comparison: &Comparison) -> Option<String> {
        let lost = |narrowing: &Narrowing| {
            let prediction = comparison.predict(&[*narrowing]);
            comparison.finite().map(|index| prediction.allowance(index).loss).sum::<f64>()
        };
        let cause = self.narrowings.iter().max_by(|a, b| lost(a).total_cmp(&lost(b)))?;
        let (format, quantity) = cause.quantity();
        let (name, least) = (format_name(format), format.min_normal());
        let is_large = comparison.finite().any(|index| comparison.exact()[index].abs() > 16.0 * least);
        Some(match cause {
            Narrowing::Sums(_) if is_large => format!(
                "it stalls like {name} in a running sum, which stops growing at {} times its terms",
                1u32 << format.precision()
            ),
            _ => format!("it underflows like {name} at {quantity} below {least:.1e}"),
        })
    }

    fn describe(&self, comparison: &Comparison) -> String {
        let name = |narrowings: &[Narrowing]| {
            let parts: Vec<String> = narrowings.iter().map(|part| part.describe(&comparison.evidence.graph)).collect();
            parts.join(" and ")
        };
        let (own, is_plain) = (name(&self.narrowings), self.narrowings.is_empty());
        let (beyond, all) = (comparison.count_beyond(&comparison.predict(&[])), comparison.got.len());
        let claim = match self.loss(comparison).filter(|_| self.needs_range && comparison.lost().next().is_none()) {
            None if is_plain && self.needs_range => "it loses only what f32 or the result's type cannot hold".into(),
            None if is_plain => "it is as accurate as f32 arithmetic".to_owned(),
            _ if 8 * beyond < all => {
                format!("only {beyond} of {all} elements are less accurate than f32: it may be {own}, or a local fault")
            }
            Some(loss) => loss,
            None if self.needs_range => format!("it errs like {own}"),
            None if matches!(self.narrowings[..], [Narrowing::Inputs(..)]) => {
                format!("it matches f32 arithmetic on {own}")
            }
            None => format!("it errs like {own}, using {:.0} % of what that allows", 100.0 * self.budget_used),
        };
        match &self.runner_up {
            Some(runner_up) => format!("{claim}. Errors of this size would also come from {}", name(runner_up)),
            None => claim,
        }
    }
}

/// Names what overflows in `lost`. The candidate must predict every lost element, and either be known from the profile
/// or the `rounding` of finite results, or predict none in the comparison `below`.
pub fn overflow(lost: &Comparison, below: Option<&Comparison>, rounding: &[Narrowing]) -> Option<String> {
    use Narrowing::*;
    let predicts = |narrowings: &[Narrowing]| {
        let prediction = lost.predict(narrowings);
        lost.lost().next().is_some() && lost.lost().all(|index| prediction.overflows(index))
    };
    if predicts(&[]) {
        return Some("it overflows f32, or the result's type".to_owned());
    }
    let is_sharp = |candidate: Narrowing| {
        below.is_some_and(|below| {
            let prediction = below.predict(&[candidate]);
            below.finite().all(|index| !prediction.overflows(index))
        })
    };
    let is_known = |candidate: Narrowing| {
        rounding.contains(&candidate)
            || (!matches!(candidate, Inputs(..) | Result(_)) && lost.makes_plausible(candidate))
            || (candidate == Activations(F16) && rounding.iter().any(|known| matches!(known, Inputs(_, F16))))
    };
    let possible = candidates(lost).concat();
    let order = [Activations(F16), Inputs(None, F16), ShortBlocks, BlockSums, Result(F16), Sums(F16), Weights(F16)];
    let fitting = order.into_iter().filter(|candidate| possible.contains(candidate) && predicts(&[*candidate]));
    let weighed =
        fitting.map(|candidate| (2 * u8::from(is_sharp(candidate)) + u8::from(is_known(candidate)), candidate));
    let (_, cause) = weighed.filter(|(weight, _)| *weight > 0).rev().max_by_key(|(weight, _)| *weight)?;
    let (format, quantity) = cause.quantity();
    Some(format!("it overflows like {} at {quantity} of {}", format_name(format), format.max()))
}

pub fn describe(
    own: Option<&Evidence>,
    search: &AmplitudeSearch,
    arithmetic: &Arithmetic,
    run: &dyn Fn(&Case) -> Result<Observation>,
) -> Result<Vec<String>> {
    let Some(own) = own.map(|own| Comparison::new(own, arithmetic)) else { return Ok(Vec::new()) };
    let evidence_at = |amax: f64| -> Result<Option<(String, Evidence)>> {
        let seen = search.case_at(amax).map(|case| run(&case)).transpose()?;
        Ok(seen.and_then(|seen| Some((spell(amax), seen.evidence?))))
    };
    let (onset, below) = match search.overflow() {
        Some((onset, below)) => (evidence_at(onset)?, evidence_at(below)?),
        None => (None, None),
    };
    let [onset, below] = [&onset, &below]
        .map(|found| found.as_ref().map(|(amax, evidence)| (amax, Comparison::new(evidence, arithmetic))));

    // NaN and Inf tell nothing of rounding.
    let is_lost = own.lost().next().is_some();
    let (place, finite) = match &below {
        Some((amax, below)) if is_lost => (format!("At amax={amax}"), below),
        _ => ("Here".to_owned(), &own),
    };
    let fit = Fit::best(finite);
    let no_fit =
        "no narrower format explains the errors. Look for a fault of logic, such as a stride, a tail or a scale";
    let rounding = format!("{place} {}.", fit.as_ref().map_or_else(|| no_fit.to_owned(), |fit| fit.describe(finite)));

    let known = fit.map(|fit| fit.narrowings).unwrap_or_default();
    let overflow = onset.map(|(amax, onset)| {
        let cause = overflow(&onset, below.as_ref().map(|(_, below)| below), &known);
        format!(
            "From amax={amax} {}.",
            cause.as_deref().unwrap_or("it gives NaN or Inf that no likely overflow of f16 explains")
        )
    });
    let lines = if is_lost { [overflow, Some(rounding)] } else { [Some(rounding), overflow] };
    Ok(lines.into_iter().flatten().collect())
}
