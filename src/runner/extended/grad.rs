//! `grad`: one case's backward pass on each arm.

use anyhow::Result;

use super::gradient::{self, Expected, Point};
use crate::cases::{Case, GradientDefect};
use crate::graph::{Graph, NodeId};
use crate::numerics::judge::Verdict;
use crate::results::{Effect, Row};
use crate::runner::Runner;
use crate::runner::arm::{Arm, Output, slices};
use crate::runner::pool::Task;
use crate::runner::protocol::Request;
use crate::runner::stop::{Outcome, Stop};

/// Known findings whose names start so are faults of the backward pass. They count in `grad` alone.
pub const FINDING_PREFIX: &str = "grad-";

/// The backward graph and the probes that run at once take this many times the memory of a test.
const FOOTPRINTS: usize = 4;

impl Runner {
    /// The inputs by which the arm can differentiate the case.
    fn differentiable(arm: &Arm, case: &Case, graph: &Graph) -> Result<Outcome<Vec<NodeId>>> {
        if case.is_swept() {
            let reason = "gradients are not checked under `view`, `bcast`, `overwrite` or `special`".to_owned();
            return Ok(Err(Stop::unsupported(reason)));
        }
        if case.is_extended() {
            let reason = "gradients are not checked under `grow` or `write_back`".to_owned();
            return Ok(Err(Stop::unsupported(reason)));
        }
        if let Err(error) = gradient::admits(graph) {
            return Ok(Err(Stop::unsupported(error.to_string())));
        }
        match arm.supports(graph)?.and_then(|()| arm.may_run(case)) {
            Ok(()) => arm.differentiable(graph),
            Err(stop) => Ok(Err(stop)),
        }
    }

    /// One row per arm.
    pub fn grad(&self, case: &Case) -> Result<Vec<Row>> {
        let graph = case.graph();
        let row = |arm: &Arm| {
            let mut row = match Self::differentiable(arm, case, &graph)? {
                Ok(by) => self.backward_row(arm, case, &graph, &by)?,
                Err(stop) => self.stopped_row(arm, case, &stop),
            };
            row.example_of.retain(|name| name.starts_with(FINDING_PREFIX));
            row.effect = match &arm.variant {
                variant if variant.is_plain() => Effect::Verified,
                variant if arm.ignores_variant || variant.replay.is_some() => Effect::None,
                _ => Effect::Unverified,
            };
            let row = self.with_command(row, &arm.variant.name);
            Ok(Row { command: row.command.replacen(' ', " grad ", 1), ..row })
        };
        self.reported().map(row).collect()
    }

    fn backward_row(&self, arm: &Arm, case: &Case, graph: &Graph, by: &[NodeId]) -> Result<Row> {
        let _memory = match self.reserve(self.footprint(graph).saturating_mul(FOOTPRINTS)) {
            Ok(permit) => permit,
            Err(stop) => return Ok(self.stopped_row(arm, case, &stop)),
        };
        let point = Point::new(graph, case.id(), self.settings.seed);
        let request = Request::Backward { graph: graph.to_raw(), by: by.to_vec() };
        let tensors = &[slices(&point.inputs), vec![&point.weights[..]]].concat();
        let result_bytes = by.iter().map(|&input| graph.layout(input).end()).sum();
        let Output { bytes, observed, .. } =
            match arm.compute(case, Task { tensors, result_bytes, ..Task::new(&request) })? {
                Ok(output) => output,
                Err(stop) => return Ok(self.stopped_row(arm, case, &stop)),
            };
        let mut judgement = Expected::measure(graph, &point, by).judge(&arm.arithmetic, &bytes);
        if let Some(violation) = observed.violation {
            (judgement.verdict, judgement.reason) = (Verdict::Fail, violation);
            return Ok(self.blank_row(arm, case).judged(judgement, None, &bytes));
        }
        let mut suspects =
            arm.findings.iter().filter(|finding| judgement.verdict == Verdict::Fail && finding.selects(case));
        // A fault of one backward kernel leaves the gradients that do not pass through it as they should be.
        let is_explained_by = |other_graph: &Graph, other_point: &Point| {
            let mut rest = bytes.as_slice();
            by.iter().all(|&input| {
                let gradient = rest.split_off(..graph.layout(input).end()).expect("the length was checked");
                [(other_graph, other_point), (graph, &point)].into_iter().any(|(graph, point)| {
                    Expected::measure(graph, point, &[input]).judge(&arm.arithmetic, gradient).verdict == Verdict::Pass
                })
            })
        };
        let known = suspects.find(|finding| match finding.gradient_defect() {
            Some(GradientDefect::EvenRows) => is_explained_by(graph, &point.at_even_rows(graph)),
            Some(GradientDefect::AsIf(change)) => {
                lookalike(case, graph, change).is_some_and(|other| is_explained_by(&other, &point))
            }
            None => false,
        });
        let known = known.map(|finding| finding.name.clone());
        Ok(self.blank_row(arm, case).judged(judgement, known, &bytes))
    }
}

/// The graph of the case with one `change`, if it takes the same inputs.
fn lookalike(case: &Case, graph: &Graph, change: &str) -> Option<Graph> {
    let other = case.with(change).ok()?.graph();
    let layouts = |graph: &Graph| graph.nodes.iter().map(|node| node.layout).collect::<Vec<_>>();
    (layouts(&other) == layouts(graph)).then_some(other)
}
