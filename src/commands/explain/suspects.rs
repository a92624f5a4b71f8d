//! Finds the narrowings under which an output would be right, and names the likeliest.

use std::mem::discriminant;

use anyhow::Result;

use super::amplitude::{Ladder, spell};
use super::narrowing::{Forecast, Narrowing, Scene, format_name, wide_inputs};
use crate::cases::Case;
use crate::numerics::judge::Verdict;
use crate::numerics::precision::Arithmetic;
use crate::runner::{Evidence, Observation};
use crate::tensor::formats::Float;
use crate::tensor::formats::Float::{Bf16, F16, Tf32};

/// A suspect with more narrowings must be this much likelier, in powers of e for each element, to be preferred.
const PARSIMONY: f64 = 0.05;
/// Another suspect that is less likely by no more than this is named too.
const DOUBT: f64 = 0.5;
/// Many formats give errors of one size. What else is known of the backend counts this much.
const PREJUDICE: f64 = 2.0;

/// Those with fewer narrowings come first.
fn suspects(scene: &Scene) -> Vec<Vec<Narrowing>> {
    use Narrowing::*;
    let mut operands = vec![vec![]];
    // Errors of bf16 operands have the size of many others, so only a replay may name them.
    for format in [F16, Tf32] {
        operands.extend([vec![Activations(format)], vec![Weights(format)], vec![Activations(format), Weights(format)]]);
    }
    let graph = &scene.evidence.graph;
    let longest_block = graph.inputs().map(|(node, _)| graph.layout(node).ty.block_len()).max().unwrap_or(1);
    if longest_block > 1 {
        operands.extend([vec![ShortBlocks], vec![ShortBlocks, BlockSums]]);
    }
    operands.extend((longest_block == 256).then(|| vec![LongBlocks]));
    let sums: [&[Narrowing]; 4] = [&[], &[Sums(F16)], &[Probabilities(F16)], &[Probabilities(F16), Sums(F16)]];
    let crossed = operands.iter().flat_map(|operands| sums.map(|sums| [operands, sums].concat()));
    let mut suspects: Vec<_> = crossed.chain([vec![Sums(Bf16)]]).collect();
    for to in [F16, Bf16] {
        suspects.extend([vec![Inputs(None, to)], vec![Result(to)], vec![Inputs(None, to), Result(to)]]);
        for one in wide_inputs(graph, None).map(|(node, _)| Inputs(Some(node), to)) {
            suspects.extend([vec![one], vec![one, Sums(F16)]]);
        }
    }
    suspects.sort_by_key(Vec::len);
    suspects
}

/// The negative log-likelihood of an average element: a forecast pays for the error that it allows, and for each
/// deviation by which it is off. An overflow that did not happen costs a little too, which tells TF32 from f16.
fn surprise(scene: &Scene, forecast: &Forecast) -> f64 {
    let of_element = |index: usize| {
        let (allowance, got) = (forecast.allowance(index), scene.got[index]);
        let excess = (got - forecast.values[index]).abs() - allowance.bias - allowance.loss;
        let deviations =
            if excess.is_finite() && allowance.sigma > 0.0 { excess.max(0.0) / allowance.sigma } else { 0.0 };
        let false_alarm = if forecast.overflows(index) && got.is_finite() { 2.0 * PARSIMONY } else { 0.0 };
        let floor = Float::F32.unit_roundoff() * scene.exact()[index].abs() + Float::F32.min_normal();
        (allowance.reach() + floor).ln() + deviations * deviations / 2.0 + false_alarm
    };
    scene.finite().map(of_element).sum::<f64>() / scene.finite().count().max(1) as f64
}

/// The narrowings that explain an output best.
pub struct Fit {
    pub narrowings: Vec<Narrowing>,
    /// It takes the range of a format, and not only its rounding.
    needs_range: bool,
    budget_used: f64,
    /// Other narrowings that fit nearly as well.
    rival: Option<Vec<Narrowing>>,
}

impl Fit {
    pub fn best(scene: &Scene) -> Option<Self> {
        let mut fits: Vec<(f64, Self)> = Vec::new();
        for narrowings in suspects(scene) {
            let forecast = scene.forecast(&narrowings);
            let is_plausible = narrowings.iter().all(|narrowing| scene.makes_plausible(*narrowing));
            let surprise = surprise(scene, &forecast) + if is_plausible { 0.0 } else { PREJUDICE };
            if fits.first().is_some_and(|(least, _)| surprise > least + DOUBT) {
                continue;
            }
            let judgement = scene.judge(&forecast);
            let (needs_range, budget_used) = (judgement.verdict == Verdict::Range, judgement.metrics.budget_used);
            let fit = Self { narrowings, needs_range, budget_used, rival: None };
            match judgement.verdict {
                Verdict::Fail => {}
                _ if fit.narrowings.is_empty() => return Some(fit),
                Verdict::Inconclusive => {}
                _ if fits.first().is_none_or(|(least, _)| surprise < least - PARSIMONY) => {
                    fits.insert(0, (surprise, fit))
                }
                _ => fits.push((surprise, fit)),
            }
        }
        let mut fits = fits.into_iter();
        let (least, best) = fits.next()?;
        // A wider suspect, or the same operand in a like format, is no other explanation.
        let is_alike = |a: &Narrowing, b: &Narrowing| discriminant(a) == discriminant(b);
        let differs = |fit: &Self| !fit.narrowings.iter().any(|a| best.narrowings.iter().any(|b| is_alike(a, b)));
        let rival = fits.find(|(surprise, fit)| *surprise <= least + DOUBT && differs(fit));
        Some(Self { rival: rival.map(|(_, fit)| fit.narrowings), ..best })
    }

    /// How finite elements lose more than rounding takes.
    fn loss(&self, scene: &Scene) -> Option<String> {
        let lost = |narrowing: &Narrowing| {
            let forecast = scene.forecast(&[*narrowing]);
            scene.finite().map(|index| forecast.allowance(index).loss).sum::<f64>()
        };
        let culprit = self.narrowings.iter().max_by(|a, b| lost(a).total_cmp(&lost(b)))?;
        let (format, quantity) = culprit.quantity();
        let (name, least) = (format_name(format), format.min_normal());
        let is_large = scene.finite().any(|index| scene.exact()[index].abs() > 16.0 * least);
        Some(match culprit {
            Narrowing::Sums(_) if is_large => format!(
                "it stalls like {name} in a running sum, which stops growing at {} times its terms",
                1u32 << format.precision()
            ),
            _ => format!("it underflows like {name} at {quantity} below {least:.1e}"),
        })
    }

    fn describe(&self, scene: &Scene) -> String {
        let name = |narrowings: &[Narrowing]| {
            let parts: Vec<String> = narrowings.iter().map(|part| part.describe(&scene.evidence.graph)).collect();
            parts.join(" and ")
        };
        let (own, is_plain) = (name(&self.narrowings), self.narrowings.is_empty());
        let (beyond, all) = (scene.count_beyond(&scene.forecast(&[])), scene.got.len());
        let claim = match self.loss(scene).filter(|_| self.needs_range && scene.lost().next().is_none()) {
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
        match &self.rival {
            Some(rival) => format!("{claim}. Errors of this size would also come from {}", name(rival)),
            None => claim,
        }
    }
}

/// Names what overflows in `lost`. The suspect must foresee every lost element, and either be known from the profile
/// or the `rounding` of finite results, or foresee none in the scene `below`.
pub fn overflow(lost: &Scene, below: Option<&Scene>, rounding: &[Narrowing]) -> Option<String> {
    use Narrowing::*;
    let foresees = |narrowings: &[Narrowing]| {
        let forecast = lost.forecast(narrowings);
        lost.lost().next().is_some() && lost.lost().all(|index| forecast.overflows(index))
    };
    if foresees(&[]) {
        return Some("it overflows f32, or the result's type".to_owned());
    }
    let is_sharp = |suspect: Narrowing| {
        below.is_some_and(|below| {
            let forecast = below.forecast(&[suspect]);
            below.finite().all(|index| !forecast.overflows(index))
        })
    };
    let is_known = |suspect: Narrowing| {
        rounding.contains(&suspect)
            || (!matches!(suspect, Inputs(..) | Result(_)) && lost.makes_plausible(suspect))
            || (suspect == Activations(F16) && rounding.iter().any(|known| matches!(known, Inputs(_, F16))))
    };
    let possible = suspects(lost).concat();
    let order = [Activations(F16), Inputs(None, F16), ShortBlocks, BlockSums, Result(F16), Sums(F16), Weights(F16)];
    let fitting = order.into_iter().filter(|suspect| possible.contains(suspect) && foresees(&[*suspect]));
    let weighed = fitting.map(|suspect| (2 * u8::from(is_sharp(suspect)) + u8::from(is_known(suspect)), suspect));
    let (_, culprit) = weighed.filter(|(weight, _)| *weight > 0).rev().max_by_key(|(weight, _)| *weight)?;
    let (format, quantity) = culprit.quantity();
    Some(format!("it overflows like {} at {quantity} of {}", format_name(format), format.max()))
}

pub fn describe(
    own: Option<&Evidence>,
    ladder: &Ladder,
    arithmetic: &Arithmetic,
    run: &dyn Fn(&Case) -> Result<Observation>,
) -> Result<Vec<String>> {
    let Some(own) = own.map(|own| Scene::new(own, arithmetic)) else { return Ok(Vec::new()) };
    let evidence_at = |amax: f64| -> Result<Option<(String, Evidence)>> {
        let seen = ladder.case_at(amax).map(|case| run(&case)).transpose()?;
        Ok(seen.and_then(|seen| Some((spell(amax), seen.evidence?))))
    };
    let (onset, below) = match ladder.overflow() {
        Some((onset, below)) => (evidence_at(onset)?, evidence_at(below)?),
        None => (None, None),
    };
    let [onset, below] =
        [&onset, &below].map(|found| found.as_ref().map(|(amax, evidence)| (amax, Scene::new(evidence, arithmetic))));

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
