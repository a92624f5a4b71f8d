//! Runs a graph node by node, and judges each from the inputs that it really has.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::auditor::{Unfinished, Visit};
use super::extract::{Extract, Obstacle};
use super::extremes::Extremes;
use super::outcome::{Class, Outcome, Trigger, difference};
use super::record::{Birth, Evidence};
use super::sampling;
use super::selection::Selection;
use crate::backends::program::{Lost, Span};
use crate::tensor::Type;
use crate::tensor::formats::Float;

/// Larger weights are searched for NaN and Inf only once a result has some.
const SMALL_WEIGHTS: usize = 1 << 16;

/// Ops whose inputs may hold a mask's -Inf, and whose references say what becomes of it.
const MASKED_OPS: [&str; 2] = ["SOFT_MAX", "FLASH_ATTN_EXT"];

/// Ops that call the program's own functions.
fn is_custom(op: &str) -> bool {
    op.contains("CUSTOM")
}

/// A node's result with its outcome.
pub struct Judged {
    pub outcome: Outcome,
    pub evidence: Evidence,
}

impl Visit<'_, '_> {
    pub fn check_nodes(&mut self) -> Result<()> {
        let (graph, mut hashes, mut damaged) = (Arc::clone(&self.graph), HashMap::new(), None);
        for node in graph.computing(0..graph.nodes) {
            let tensor = &graph.tensors[node];
            for owner in tensor.all_sources().map(|source| graph.tensors[source].owner) {
                if let Some(&hash) = hashes.get(&owner).filter(|_| damaged.is_none()) {
                    damaged = (self.hash(owner)? != hash).then_some((owner, node));
                }
            }
            self.flow.writes[node] = self.writes(node)?;
            self.start.add(self.call, &self.flow.writes[node])?;
            if tensor.op.starts_with("OPT_STEP") {
                // An optimiser updates its moments, which are sources.
                tensor.all_sources().try_for_each(|source| self.start.add(self.call, &graph.footprint(source, &[])))?;
            }
            self.check_node(node)?;
            if tensor.owner < graph.nodes && self.flow.is_read(node) {
                hashes.insert(tensor.owner, self.hash(tensor.owner)?);
            } else {
                hashes.remove(&tensor.owner);
            }
        }
        damaged.map_or(Ok(()), |(victim, reader)| self.blame_neighbour(victim, reader))
    }

    fn hash(&mut self, tensor: usize) -> Result<u64> {
        Ok(xxh3_64(&self.call.read(&[self.graph.extent(tensor)])?))
    }

    fn writes(&mut self, node: usize) -> Result<Vec<Span>> {
        let is_scatter = self.graph.tensors[node].op == "SET_ROWS";
        let picks = if is_scatter { Selection::of(self.call, node, &[])?.written } else { Vec::new() };
        Ok(self.graph.footprint(node, &picks))
    }

    /// Finds the node that changed the result of `victim` before `reader` had read it.
    fn blame_neighbour(&mut self, victim: usize, reader: usize) -> Result<()> {
        let (graph, mut last) = (Arc::clone(&self.graph), None);
        self.start.restore(self.call)?;
        for node in graph.computing(0..graph.nodes) {
            self.compute(node..node + 1)?;
            if !(victim..reader).contains(&node) {
                continue;
            }
            let hash = self.hash(victim)?;
            if last.replace(hash).is_some_and(|last| last != hash) && graph.tensors[node].owner != victim {
                let cause = match graph.tensors[node].overlaps(&graph.tensors[victim]) {
                    true => "its result was placed over",
                    false => "it wrote into",
                };
                let [victim, reader] = [victim, reader].map(|node| self.label(&[node]).result.name);
                let reason = format!("{cause} the result of {victim}, which {reader} had yet to read");
                self.report(&[node], Outcome::new(Class::Wrong, reason).triggered(Trigger::Neighbour), None);
            }
        }
        Ok(())
    }

    fn check_node(&mut self, node: usize) -> Result<()> {
        let quota = self.auditor.sampler.quota(&self.graph, &[node]);
        let is_saved = self.auditor.saver.is_some() && (self.auditor.sampler.takes_all || !quota.is_repeat());
        let quota = Some(quota).filter(|_| !self.auditor.sampler.takes_all && !is_saved);
        let extract = match Extract::of(self.call, &[node], quota)? {
            Ok(extract) => extract,
            Err(Obstacle::NoReference(why)) if !is_custom(&self.graph.tensors[node].op) => {
                return self.compare_with_cpu(node, &why);
            }
            Err(Obstacle::NoReference(why) | Obstacle::Other(why)) => {
                self.compute_alone(node, None)?;
                let is_gap = !is_custom(&self.graph.tensors[node].op);
                self.report(&[node], Outcome { is_gap, ..Outcome::new(Class::Unchecked, why) }, None);
                return Ok(());
            }
        };
        let extract = self.compute_alone(node, Some(extract))?.expect("it was given");
        let Judged { outcome, evidence } = self.judge_node(node, extract)?;
        let label = self.label(&[node]);
        if let Some(saver) = self.auditor.saver.as_mut().filter(|_| is_saved && outcome.class != Class::Unchecked) {
            saver.add(&label, &evidence);
        }
        self.auditor.record.add(&label, outcome, Some(evidence));
        Ok(())
    }

    /// Gives `extract` back, unless the program ends and it becomes the evidence.
    fn compute_alone(&mut self, node: usize, extract: Option<Extract>) -> Result<Option<Extract>> {
        match self.compute(node..node + 1) {
            Err(error) if error.is::<Lost>() => {
                let (label, extract) = (self.label(&[node]), extract.filter(|extract| !extract.is_reduced));
                let what = "in this node";
                self.auditor.unfinished = Some(Unfinished { label, what, extract });
                Err(error)
            }
            ended => ended.map(|()| extract),
        }
    }

    fn compare_with_cpu(&mut self, node: usize, why: &str) -> Result<()> {
        let expected = self.call.compute_on_cpu(node)?;
        self.compute_alone(node, None)?;
        let outcome = match expected {
            None => Outcome::gap(format!("the build's CPU backend cannot compute it, and {why}")),
            Some(extent) => {
                let (spans, first) = (self.graph.spans(node, &[]), self.graph.extent(node).offset);
                let expected = spans.iter().map(|span| &extent[span.offset - first..][..span.len]).collect::<Vec<_>>();
                let (expected, got) = (expected.concat(), self.call.read(&spans)?);
                // Bytes of an unknown type, and positions that ties leave open, can only be equal or not.
                match self.graph.tensors[node].ty().filter(|ty| !ty.is_integer()) {
                    Some(ty) => Outcome::compared(difference(ty, &expected, &got), "the build's CPU backend", why),
                    None if expected == got => Outcome::compared(Default::default(), "the build's CPU backend", why),
                    None => Outcome::gap(format!("its bits differ from the CPU backend's, and {why}")),
                }
            }
        };
        self.report(&[node], outcome, None);
        Ok(())
    }

    /// The extremes of each source that is cheap to search.
    fn scan(&self, extract: &Extract) -> Vec<(usize, Extremes)> {
        let is_cheap = |tensor: usize| {
            !self.graph.tensors[tensor].is_weight || self.graph.tensors[tensor].elements() <= SMALL_WEIGHTS
        };
        let sources = extract.sources.iter().filter(|(tensor, _)| is_cheap(*tensor));
        sources.map(|&(tensor, node)| (tensor, extract.extremes(node))).collect()
    }

    /// Judges `got` as the result of `extract`, whatever its inputs hold.
    pub fn judge(&mut self, extract: Extract, got: Vec<u8>, peak: f64) -> Judged {
        let outcome = match self.auditor.rulebook.judge(&self.graph.backend, &extract, &got) {
            Some((judgement, known)) => {
                let expected = judgement.witness.map_or(0.0, |witness| witness.expected.abs());
                Outcome::judged(judgement, known, peak.max(expected) > Float::F16.max())
            }
            None => Outcome::gap("its reference failed, which is a fault of ggml-conform"),
        };
        Judged { outcome, evidence: Evidence { extract, got } }
    }

    /// The largest input, and whether all of them are free of NaN and +Inf.
    pub fn inputs_of(&self, extract: &Extract) -> Extremes {
        self.scan(extract).into_iter().map(|(_, extremes)| extremes).fold(Extremes::default(), Extremes::with)
    }

    fn judge_node(&mut self, node: usize, extract: Extract) -> Result<Judged> {
        let (sources, ty) = (self.scan(&extract), extract.graph.result().layout.ty);
        let inputs = sources.iter().map(|(_, extremes)| *extremes).fold(Extremes::default(), Extremes::with);
        let got = self.call.read(&extract.result)?;
        let result = match extract.share < 1.0 || self.graph.tensors[node].op == "SET_ROWS" {
            true => Extremes::of_packed(ty, &self.call.read(&self.flow.writes[node])?),
            false => Extremes::of_packed(ty, &got),
        };
        if let Some(&(source, _)) = sources.iter().find(|(_, extremes)| extremes.is_spoiled) {
            return Ok(Judged { outcome: self.spoiled_input(node, source), evidence: Evidence { extract, got } });
        }
        self.note_peaks(node, ty, &sources, result);

        let kind = sampling::kind(&self.graph, [node]);
        let mut judged = self.judge(extract, got, inputs.peak);
        let key = |outcome: &Outcome| (kind, outcome.class, outcome.known.clone());
        let is_settled = match judged.outcome.class {
            Class::Pass => !result.is_spoiled,
            _ => self.auditor.confirmed.contains(&key(&judged.outcome)),
        };
        if judged.evidence.extract.is_reduced
            && !is_settled
            && let Ok(whole) = Extract::of(self.call, &[node], None)?
        {
            let got = self.call.read(&whole.result)?;
            judged = self.judge(whole, got, inputs.peak);
            self.auditor.confirmed.insert(key(&judged.outcome));
        }
        let (record, tensor) = (&mut self.auditor.record, &self.graph.tensors[node]);
        let elements = judged.evidence.extract.graph.result().layout.elements() as f64;
        record.sampled_elements += elements;
        record.elements += elements / judged.evidence.extract.share;

        let is_stored =
            tensor.op == "SET_ROWS" && ty != Type::F32 && result.has_minus_infinity && inputs.peak > Float::F16.max();
        if inputs.has_minus_infinity && !MASKED_OPS.contains(&tensor.op.as_str()) && judged.outcome.class.fails_run() {
            judged.outcome = Outcome::new(Class::Unchecked, "an input is -Inf, for which ggml defines no result");
        } else if result.is_spoiled || is_stored || judged.outcome.class == Class::Overflow {
            self.note_birth(node, &mut judged, &sources);
        }
        Ok(judged)
    }

    /// Only the first NaN or Inf of a run counts. It is a fault of the model if it is in its weights.
    fn spoiled_input(&mut self, node: usize, source: usize) -> Outcome {
        let (label, source) = (self.label(&[node]), &self.graph.tensors[source]);
        let (births, cause) =
            (&mut self.auditor.record.births, format!("its input `{}` holds NaN or Inf", source.name));
        if births.is_empty() {
            births.push(Birth { label, cause: cause.clone() });
        }
        match source.is_weight {
            true => Outcome::new(Class::Wrong, format!("{cause}, so the model's file is damaged")),
            false => Outcome::new(Class::Unchecked, "an input holds NaN or Inf"),
        }
    }

    fn note_birth(&mut self, node: usize, judged: &mut Judged, sources: &[(usize, Extremes)]) {
        let (extract, outcome) = (&judged.evidence.extract, &mut judged.outcome);
        if let Some(&(weights, _)) = extract.sources.iter().find(|(_, source)| extract.extremes(*source).is_spoiled) {
            *outcome = self.spoiled_input(node, weights);
            return;
        }
        let (tensor, limit) = (&self.graph.tensors[node], Float::F16.max());
        let activations = sources.iter().filter(|(source, _)| !self.graph.tensors[*source].is_weight);
        let largest = activations.max_by(|a, b| a.1.peak.total_cmp(&b.1.peak));
        let peak = largest.map_or(0.0, |(_, extremes)| extremes.peak);
        let input = largest.map_or("its inputs are finite".to_owned(), |(source, _)| {
            format!("its input `{}` reaches {peak:.3e}", self.graph.tensors[*source].name)
        });
        let cause = match outcome.class {
            Class::Pass | Class::Unchecked => {
                format!("{input}, and the exact result is no finite {}", tensor.type_name)
            }
            Class::Wrong if outcome.known.is_none() => format!("{input}, and no format of the profile explains it"),
            _ if peak > limit => format!("{input}, which overflows f16 (largest value {limit})"),
            _ => format!("{input}, and a sum or the result overflows f16 (largest value {limit})"),
        };
        // The kernel is right. That matters unless nothing uses the result, as in a test of the op.
        if outcome.class <= Class::Unchecked && (self.flow.is_read(node) || tensor.owner != node) {
            *outcome = Outcome::new(Class::Overflow, cause.clone());
        } else if outcome.class == Class::Overflow {
            outcome.reason = format!("{cause}; {}", outcome.reason);
        }
        let (label, births) = (self.label(&[node]), &mut self.auditor.record.births);
        if births.iter().all(|birth| (&birth.label.ops, birth.label.layer) != (&label.ops, label.layer)) {
            births.push(Birth { label, cause });
        }
    }

    /// Backends narrow the activations of products and attention to f16, and may sum in it.
    fn note_peaks(&mut self, node: usize, ty: Type, sources: &[(usize, Extremes)], result: Extremes) {
        let tensor = &self.graph.tensors[node];
        let slot = match tensor.op.as_str() {
            "MUL_MAT" | "MUL_MAT_ID" => 1,
            "FLASH_ATTN_EXT" => 0,
            "SET_ROWS" | "IM2COL" if ty == Type::F16 => usize::from(tensor.op == "IM2COL"),
            _ => return,
        };
        let input = sources.iter().find(|(source, _)| Some(*source) == tensor.source(slot));
        let input = input.map_or(0.0, |(_, extremes)| extremes.peak);
        let (role, value) =
            if input >= result.peak || ty == Type::F16 { ("input", input) } else { ("result", result.peak) };
        let label = self.label(&[node]);
        self.auditor.record.add_peak(&label, role, value);
    }
}
