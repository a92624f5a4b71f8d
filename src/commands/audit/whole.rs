//! Finds out why the program's own call gave other bits than its nodes do one by one.
//!
//! Fused kernels round differently, and the model amplifies that, so the outputs of a whole graph cannot be compared
//! within a tolerance. Instead the graph is cut into the parts that the backend computes at once. Each fused part is
//! judged from its own inputs, and running the parts in turn must give the very bits of the program's call.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::auditor::Visit;
use super::dataflow::Output;
use super::extract::{Extract, Obstacle};
use super::nodes::Judged;
use super::outcome::{Class, NMSE_LIMIT, Outcome, Trigger, difference, distance};
use super::record::Evidence;
use super::sampling;
use crate::backends::program::Snapshot;
use crate::numerics::judge::Metrics;

/// A repeat of fused nodes is judged if it is this much further from the unfused result than any that has passed.
const DISTANCE_MARGIN: f64 = 4.0;

const UNTRACED: &str = "a graph gives other bits whole than in parts, and no wrong node explains that";

impl Visit<'_, '_> {
    /// `own` are the outputs of the program's call.
    pub fn explain_difference(&mut self, own: &[Vec<u8>]) -> Result<()> {
        let (all, mut parts) = (0..self.graph.nodes, Vec::new());
        let outputs = self.flow.outputs(all.clone());
        self.start.restore(self.call)?;
        for segment in self.flow.segments() {
            parts.extend(self.check_segment(segment)?);
        }
        if self.read(&outputs)? == own {
            return Ok(());
        }
        self.start.restore(self.call)?;
        self.compute(all)?;
        let whole = self.read(&outputs)?;
        match (0..outputs.len()).find(|&output| whole[output] != own[output]) {
            Some(first) => self.blame_own_call(outputs[first].node, &whole[first], &own[first]),
            None if self.auditor.bisected.insert(self.identity) => self.bisect(&parts)?,
            None => self.auditor.record.add_gap("a graph gives other bits whole than in parts, as an earlier one did"),
        }
        Ok(())
    }

    fn snapshot(&mut self, range: Range<usize>) -> Result<Snapshot> {
        Snapshot::of(self.call, &self.flow.writes[range])
    }

    /// What is left after running `parts` in turn on the memory of `before`.
    fn outputs_after(&mut self, before: &Snapshot, parts: &[Range<usize>]) -> Result<Vec<Vec<u8>>> {
        before.restore(self.call)?;
        self.compute_each(parts)?;
        self.read(&self.flow.outputs(parts[0].start..parts[parts.len() - 1].end))
    }

    fn agree(&mut self, before: &Snapshot, parts: &[Range<usize>]) -> Result<bool> {
        let whole = parts[0].start..parts[parts.len() - 1].end;
        Ok(parts.len() == 1 || self.outputs_after(before, &[whole])? == self.outputs_after(before, parts)?)
    }

    /// Runs a segment, judges its fused parts, and returns all its parts.
    fn check_segment(&mut self, segment: Range<usize>) -> Result<Vec<Range<usize>>> {
        let (kind, start) = (sampling::kind(&self.graph, segment.clone()), segment.start);
        let known =
            self.auditor.fusions.get(&kind).map(|parts| parts.iter().map(|it| start + it.start..start + it.end));
        let mut parts = known.map_or_else(|| self.flow.single_nodes(segment.clone()), Iterator::collect);
        let before = self.snapshot(segment.clone())?;
        if !self.agree(&before, &parts)? {
            parts.clear();
            for node in self.flow.single_nodes(segment) {
                parts.push(node);
                while !self.agree(&before, &parts)? {
                    let last = parts.pop().expect("one part agrees with itself");
                    parts.last_mut().expect("one part agrees with itself").end = last.end;
                }
            }
            self.auditor.fusions.insert(kind, parts.iter().map(|it| it.start - start..it.end - start).collect());
        }
        before.restore(self.call)?;
        for part in &parts {
            if self.graph.computing(part.clone()).nth(1).is_some() {
                let before = self.snapshot(part.clone())?;
                let fused = self.outputs_after(&before, std::slice::from_ref(part))?;
                self.check_part(part.clone(), &before, &fused, Trigger::Fused)?;
                before.restore(self.call)?;
            }
            self.compute(part.clone())?;
        }
        Ok(parts)
    }

    /// Judges those of `got`, the outputs of a part, that differ from what its nodes give one by one.
    /// Returns whether one is wrong.
    fn check_part(&mut self, part: Range<usize>, before: &Snapshot, got: &[Vec<u8>], trigger: Trigger) -> Result<bool> {
        let (graph, singles, mut is_wrong) = (Arc::clone(&self.graph), self.flow.single_nodes(part.clone()), false);
        let unfused = self.outputs_after(before, &singles)?;
        for ((output, got), unfused) in self.flow.outputs(part.clone()).iter().zip(got).zip(&unfused) {
            let Some(ty) = graph.tensors[output.node].ty().filter(|_| got != unfused) else { continue };
            let nodes: Vec<_> = graph.computing(part.start..output.node + 1).collect();
            let (kind, metrics) = (sampling::kind(&graph, nodes.iter().copied()), difference(ty, unfused, got));
            let passed = self.auditor.passed_distances.get(&kind).copied();
            let is_like_before = passed.is_some_and(|passed| distance(&metrics) <= DISTANCE_MARGIN * passed);
            let elements = graph.tensors[output.node].elements() as f64;
            self.auditor.record.elements += elements;
            if self.auditor.sampler.takes_all || !is_like_before {
                self.auditor.record.sampled_elements += elements;
                let (outcome, evidence) = self.judge_part(&nodes, (before, &singles), (output, got), metrics)?;
                let evidence = evidence.filter(|_| trigger == Trigger::Fused);
                if !outcome.class.fails_run() {
                    self.auditor.passed_distances.insert(kind, distance(&metrics).max(passed.unwrap_or(0.0)));
                }
                is_wrong |= outcome.class.fails_run();
                self.report(&nodes, outcome.triggered(trigger), evidence);
            }
        }
        Ok(is_wrong)
    }

    fn judge_part(
        &mut self,
        nodes: &[usize],
        (before, singles): (&Snapshot, &[Range<usize>]),
        (output, got): (&Output, &[u8]),
        metrics: Metrics,
    ) -> Result<(Outcome, Option<Evidence>)> {
        let compared = |why: &str| (Outcome::compared(metrics, "the nodes one by one", why), None);
        before.restore(self.call)?;
        let extract = match Extract::of(self.call, nodes, None)? {
            Ok(extract) => extract,
            Err(Obstacle::NoReference(why) | Obstacle::Other(why)) => return Ok(compared(&why)),
        };
        let inputs = self.inputs_of(&extract);
        if inputs.is_spoiled {
            return Ok((Outcome::new(Class::Unchecked, "an input holds NaN or Inf"), None));
        }
        // What the fused kernel need not write is taken from the unfused result.
        self.compute_each(singles)?;
        let unfused = self.call.read(&extract.result)?;
        self.call.write(output.spans.clone(), got.to_vec())?;
        let mut fused = self.call.read(&extract.result)?;
        let tensor = &self.graph.tensors[output.node];
        if tensor.op == "ARGSORT" {
            complete_rankings(&mut fused, &unfused, tensor.ne[0], got.len() * tensor.ne[0] / unfused.len());
        }
        let Judged { outcome, evidence } = self.judge(extract, fused, inputs.peak);
        if !outcome.class.fails_run() {
            return Ok((outcome, None));
        }
        // Not every error model takes its sources' errors into account. The unfused result shows whether these do.
        let control = self.judge(evidence.extract, unfused, inputs.peak);
        if control.outcome.class.fails_run() {
            return Ok(compared("their composed budget does not hold for those either"));
        }
        Ok((outcome, Some(Evidence { got: evidence.got, ..control.evidence })))
    }

    /// The same graph on the same memory gave `again` for an output of which the program got `own`.
    fn blame_own_call(&mut self, node: usize, again: &[u8], own: &[u8]) {
        let graph = Arc::clone(&self.graph);
        let metrics = graph.tensors[node].ty().map(|ty| difference(ty, again, own)).unwrap_or_default();
        let ops = graph.computing(0..node + 1).map(|node| graph.tensors[node].op.as_str());
        let outcome = if let Some(op) = self.auditor.rulebook.unrepeatable(&graph.backend, ops) {
            Outcome::new(Class::Unchecked, format!("the graph gives other bits each time, as {op} may"))
        } else if graph.backend.is_gpu && distance(&metrics) <= NMSE_LIMIT {
            // Our calls go to a backend of their own, which may plan the graph differently.
            Outcome::gap("the program's call gives slightly other values than a second backend")
        } else {
            let reason = "this is the first output that differs when the same graph is computed again from the same \
                          memory; a stale replay or a race, at this node or before it, does that";
            Outcome::new(Class::Wrong, reason)
        };
        self.report(&[node], outcome.with_metrics(metrics).triggered(Trigger::OwnCall), None);
    }

    /// Finds the first part that gives other bits after all earlier nodes than after a pause, and judges those.
    fn bisect(&mut self, parts: &[Range<usize>]) -> Result<()> {
        let start = std::mem::take(&mut self.start);
        let (mut agreeing, mut differing) = (1, parts.len());
        while agreeing + 1 < differing {
            let middle = agreeing.midpoint(differing);
            *(if self.agree(&start, &parts[..middle])? { &mut agreeing } else { &mut differing }) = middle;
        }
        let last = parts[differing - 1].clone();
        let (outputs, prefix) = (self.flow.outputs(0..last.end), 0..last.end);
        let whole = self.outputs_after(&start, &[prefix])?;
        let stepwise = self.outputs_after(&start, &parts[..differing])?;
        // A fault that depends on the graph's length shows in an earlier part, whose inputs are gone by then.
        let earlier = (0..outputs.len()).find(|&at| outputs[at].node < last.start && whole[at] != stepwise[at]);
        let is_wrong = if let Some(at) = earlier {
            let ty = self.graph.tensors[outputs[at].node].ty();
            let metrics = ty.map(|ty| difference(ty, &stepwise[at], &whole[at])).unwrap_or_default();
            let outcome = Outcome::compared(metrics, "the nodes one by one", "the cause is this node or one before it");
            let is_wrong = outcome.class.fails_run();
            self.report(&[outputs[at].node], outcome.triggered(Trigger::WholeGraph), None);
            is_wrong
        } else {
            start.restore(self.call)?;
            self.compute_each(&parts[..differing - 1])?;
            let before = self.snapshot(last.clone())?;
            let got = &whole[outputs.partition_point(|output| output.node < last.start)..];
            self.check_part(last, &before, got, Trigger::WholeGraph)?
        };
        if !is_wrong {
            self.auditor.record.add_gap(UNTRACED);
        }
        Ok(())
    }
}

/// A fused ARGSORT writes only the first `kept` positions of each row. The others follow in the order of `unfused`.
fn complete_rankings(fused: &mut [u8], unfused: &[u8], width: usize, kept: usize) {
    for (row, whole) in fused.as_chunks_mut::<4>().0.chunks_mut(width).zip(unfused.as_chunks::<4>().0.chunks(width)) {
        let (head, tail) = row.split_at_mut(kept.min(width));
        tail.iter_mut()
            .zip(whole.iter().filter(|position| !head.contains(position)))
            .for_each(|(to, from)| *to = *from);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_ranking_whose_last_kept_position_is_another_stays_a_permutation() {
        let mut fused = [2i32, 3, 3, 1];
        super::complete_rankings(bytemuck::cast_slice_mut(&mut fused), bytemuck::cast_slice(&[2i32, 0, 3, 1]), 4, 2);
        assert_eq!(fused, [2, 3, 0, 1]);
    }
}
