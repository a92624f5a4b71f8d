//! `grad`: one case's backward pass on each arm.

use std::sync::Arc;

use anyhow::Result;
use regex::{NoExpand, Regex};

use super::gradient::{self, Expected, Point};
use crate::cases::known::{GradientDefect, Suspect};
use crate::cases::{Case, Finding};
use crate::graph::{Graph, NodeId};
use crate::numerics::judge::{Judgement, Verdict};
use crate::results::{Effect, Row};
use crate::runner::Runner;
use crate::runner::arm::{Arm, Output, slices};
use crate::runner::pipeline::examples;
use crate::runner::pool::Task;
use crate::runner::protocol::Request;
use crate::runner::stop::{Outcome, Stop};

/// The backward graph and the probes that run at once take this many times the memory of a test.
const FOOTPRINTS: usize = 4;

impl Runner {
    /// The inputs by which the arm can differentiate the case.
    fn differentiable(arm: &Arm, case: &Case, graph: &Graph) -> Result<Outcome<Vec<NodeId>>> {
        if case.is_swept() {
            let reason = "gradients are not checked under `view`, `bcast`, `overwrite` or `special`".to_owned();
            return Ok(Err(Stop::unsupported(reason)));
        }
        if case.entry().is_some() {
            return Ok(Err(Stop::unsupported("gradients are not checked on the nodes of a capture".to_owned())));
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
            row.example_of.retain(|name| arm.findings.iter().any(|it| it.name == *name && it.is_backward));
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
        let Backward { mut judgement, alike, bytes } = match arm.backward(case, graph, by, self.settings.seed)? {
            Ok(backward) => backward,
            Err(stop) => return Ok(self.stopped_row(arm, case, &stop)),
        };
        let known = alike.iter().find(|finding| self.excuses(arm, finding, case));
        judgement.reason.extend(known.map(|finding| finding.fix()));
        judgement.reason.extend(alike.first().filter(|_| known.is_none()).map(|finding| finding.why_no_excuse()));
        Ok(self.blank_row(arm, case).judged(judgement, known.map(|finding| finding.name.clone()), &bytes))
    }
}

/// A backward pass that was judged.
struct Backward<'a> {
    judgement: Judgement,
    /// The findings that would explain its failure.
    alike: Vec<&'a Finding>,
    bytes: Arc<Vec<u8>>,
}

impl Arm {
    fn backward(&self, case: &Case, graph: &Graph, by: &[NodeId], seed: u64) -> Result<Outcome<Backward<'_>>> {
        let point = Point::new(graph, case.id(), seed);
        let request = Request::Backward { graph: graph.to_raw(), by: by.to_vec() };
        let tensors = &[slices(&point.inputs), vec![&point.weights[..]]].concat();
        let result_bytes = by.iter().map(|&input| graph.layout(input).end()).sum();
        let Output { bytes, observed, .. } =
            match self.compute(case, Task { tensors, result_bytes, ..Task::new(&request) })? {
                Ok(output) => output,
                Err(stop) => return Ok(Err(stop)),
            };
        let mut judgement = Expected::measure(graph, &point, by).judge(&self.arithmetic, &bytes);
        if let Some(violation) = observed.violation {
            (judgement.verdict, judgement.reason) = (Verdict::Fail, violation);
            return Ok(Ok(Backward { judgement, alike: Vec::new(), bytes }));
        }
        let judge = |graph: &Graph, point: &Point, input: NodeId, gradient: &[u8]| {
            Expected::measure(graph, point, &[input]).judge(&self.arithmetic, gradient)
        };
        // A fault of one backward kernel leaves the gradients that do not pass through it as they should be.
        let is_right_unless = |is_excused: &dyn Fn(NodeId, &[u8]) -> bool| {
            let mut rest = bytes.as_slice();
            by.iter().all(|&input| {
                let gradient = rest.split_off(..graph.layout(input).end()).expect("the length was checked");
                is_excused(input, gradient) || judge(graph, &point, input, gradient).verdict != Verdict::Fail
            })
        };
        // Probes that are too coarse to confirm a gradient can still tell the faulty one from the right one.
        let is_explained_by = |other_graph: &Graph, other_point: &Point| {
            is_right_unless(&|input, gradient| {
                let faulty = judge(other_graph, other_point, input, gradient);
                faulty.verdict != Verdict::Fail && faulty.metrics.nmse.is_some()
            })
        };
        let explains = |suspect: &Suspect| match suspect.finding.gradient_defect() {
            Some(GradientDefect::EvenRows) => is_explained_by(graph, &point.at_even_rows(graph)),
            Some(GradientDefect::FlatViews) => is_right_unless(&|input, _| {
                let mut selected = graph.ops().filter(|(node, ..)| suspect.nodes.contains(node));
                selected.any(|(.., sources)| graph.nodes[sources[0]].storage == input)
            }),
            Some(GradientDefect::AsIf(change)) => {
                lookalike(case, graph, change).is_some_and(|other| is_explained_by(&other, &point))
            }
            None => false,
        };
        let suspects = if judgement.verdict == Verdict::Fail { self.suspects(case, graph) } else { Vec::new() };
        let alike = suspects.into_iter().filter(explains).map(|suspect| suspect.finding).collect();
        Ok(Ok(Backward { judgement, alike, bytes }))
    }

    /// Whether the backward pass of a finding's example, whose graph this is, shows its fault.
    pub(in crate::runner) fn shows_backward(&self, finding: &Finding, example: &Case, graph: &Graph) -> Result<bool> {
        let Ok(by) = Runner::differentiable(self, example, graph)? else { return Ok(false) };
        Ok(match self.backward(example, graph, &by, examples::SEED)? {
            Ok(backward) => backward.alike.iter().any(|other| std::ptr::eq(*other, finding)),
            Err(stop) => stop.is_explained_by(finding),
        })
    }
}

/// The graph of the case with one `change`, if it takes the same inputs.
fn lookalike(case: &Case, graph: &Graph, change: &str) -> Option<Graph> {
    // In the id of a GRAPH, the parameter is one of a node.
    let of_nodes = || {
        let parameter = Regex::new(&format!(r"\b{}=[^,\]]+", regex::escape(change.split_once('=')?.0))).ok()?;
        Case::parse(&parameter.replace_all(case.id(), NoExpand(change))).ok()
    };
    let other = case.with(change).ok().or_else(of_nodes)?.graph();
    let layouts = |graph: &Graph| graph.nodes.iter().map(|node| node.layout).collect::<Vec<_>>();
    (layouts(&other) == layouts(graph)).then_some(other)
}
