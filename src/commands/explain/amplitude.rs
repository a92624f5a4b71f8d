//! The case at other values of `amax`, and where its outcome changes.

use anyhow::Result;

use super::{Run, Symptom, neighbours};
use crate::cases::Case;
use crate::graph::inputs::Inputs;
use crate::numerics::judge::Verdict;
use crate::results::Row;

const FIRST_POINTS: [f64; 9] = [1.0, 1e2, 1e4, 1e6, 1e8, 1e-2, 1e-4, 1e-6, 1e-8];
/// Enough to find four changes to four digits.
const MAX_POINTS: usize = 72;

#[derive(Clone, Copy)]
struct Point {
    amax: f64,
    symptom: Symptom,
}

pub struct AmplitudeSearch<'a> {
    case: &'a Case,
    own: Point,
    /// By rising amplitude. Empty if the case has none.
    points: Vec<Point>,
    was_cut_short: bool,
    /// Some amplitudes could not be run.
    has_gaps: bool,
}

fn four_digits(value: f64) -> f64 {
    format!("{value:.3e}").parse().expect("a number reads back")
}

pub fn spell(amax: f64) -> String {
    if (0.001..1e6).contains(&amax) || amax == 0.0 { amax.to_string() } else { format!("{amax:e}") }
}

/// Whether `amax` reaches the inputs. The id is held fixed, since it seeds them.
fn has_amplitude(case: &Case) -> bool {
    let inputs = |amax| {
        let other = neighbours::changed(case, "amax", Some(amax))?;
        Some(Inputs::generate(&other.tile_graph(), case.id(), 0).0)
    };
    inputs(2.0) != inputs(4.0)
}

impl<'a> AmplitudeSearch<'a> {
    pub fn run(case: &'a Case, row: &Row, run: Run) -> Result<Self> {
        let amax = neighbours::shown(case, "amax").and_then(|item| item.split_once('=')?.1.parse().ok());
        let own = Point { amax: amax.unwrap_or(1.0), symptom: Symptom::of(row) };
        let mut search = Self { case, own, points: Vec::new(), was_cut_short: false, has_gaps: false };
        if !has_amplitude(case) {
            return Ok(search);
        }
        search.points.push(own);
        let mut first_points = FIRST_POINTS.into_iter().filter(|amax| *amax != own.amax);
        for _ in 0..MAX_POINTS {
            let Some(amax) = first_points.next().or_else(|| search.next_midpoint()) else { break };
            let Some(other) = search.case_at(amax) else { continue };
            let Some(seen) = run(&other)? else {
                search.was_cut_short = true;
                break;
            };
            // Inputs that underflow to zeros pass whatever the kernel.
            let is_void = seen.evidence.is_some_and(|evidence| evidence.values().iter().all(|value| *value == 0.0));
            search.has_gaps |= seen.row.untested.is_some();
            if seen.row.untested.is_some() || (is_void && seen.row.verdict == Verdict::Pass) {
                continue;
            }
            let place = search.points.partition_point(|point| point.amax < amax);
            search.points.insert(place, Point { amax, symptom: Symptom::of(&seen.row) });
        }
        Ok(search)
    }

    pub fn case_at(&self, amax: f64) -> Option<Case> {
        neighbours::changed(self.case, "amax", Some(amax))
    }

    /// Halves the gap between two outcomes that is nearest to the case.
    fn next_midpoint(&self) -> Option<f64> {
        let changes = self.points.windows(2).filter(|pair| pair[0].symptom != pair[1].symptom);
        let midpoints = changes.filter_map(|pair| {
            let middle = four_digits((pair[0].amax * pair[1].amax).sqrt());
            (pair[0].amax < middle && middle < pair[1].amax).then_some(middle)
        });
        let distance = |amax: &f64| (amax / self.own.amax).ln().abs();
        midpoints.min_by(|a, b| distance(a).total_cmp(&distance(b)))
    }

    /// The least amplitude from which there is NaN or Inf, and one a little below it, where all is finite.
    pub fn overflow(&self) -> Option<(f64, f64)> {
        let first = self.points.iter().rposition(|point| !point.symptom.is_non_finite)? + 1;
        let onset = self.points.get(first)?.amax;
        Some((onset, four_digits(0.9 * onset).min(self.points[first - 1].amax)))
    }

    pub fn describe(&self) -> Vec<String> {
        if self.points.is_empty() {
            return vec!["`amax` changes no input of this case.".to_owned()];
        }
        let spans: Vec<&[Point]> = self.points.chunk_by(|a, b| a.symptom == b.symptom).collect();
        let own = spans.iter().position(|span| span.iter().any(|point| point.amax == self.own.amax)).unwrap_or(0);
        let line = |(number, span): (usize, &&[Point])| {
            let amplitudes = match span {
                [first, .., last] => format!("{} to {}", spell(first.amax), spell(last.amax)),
                _ => spell(span[0].amax),
            };
            let note = if number == own { format!("<- this case, at {}", spell(self.own.amax)) } else { String::new() };
            format!("amax {amplitudes:<22} {:<24}{note}", span[0].symptom)
        };
        let mut lines: Vec<String> = spans.iter().enumerate().map(line).collect();
        lines.extend(self.conclusion(&spans, own));
        lines.extend(self.was_cut_short.then(|| "The case is large, so the search was cut short.".to_owned()));
        let gaps = "Other amplitudes were not run: they may stall the GPU, or they lack memory.";
        lines.extend(self.has_gaps.then(|| gaps.to_owned()));
        lines
    }

    fn conclusion(&self, spans: &[&[Point]], own: usize) -> Option<String> {
        let passes = |span: &&[Point]| span[0].symptom.verdict == Verdict::Pass;
        let between = |upper: usize| {
            let (below, above) = (spans[upper - 1][spans[upper - 1].len() - 1], spans[upper][0]);
            format!("between amax={} and {}", spell(below.amax), spell(above.amax))
        };
        match (spans[..own].iter().rposition(passes), spans[own..].iter().position(passes)) {
            (_, Some(0)) => (own + 1 < spans.len()).then(|| format!("It stops passing {}.", between(own + 1))),
            (Some(below), _) => Some(format!("The trouble starts {}.", between(below + 1))),
            (None, Some(above)) => Some(format!("The trouble starts {}, going down.", between(own + above))),
            (None, None) => (self.points.len() > 1).then(|| "It passes at no amplitude that was tried.".to_owned()),
        }
    }
}
