//! Audits one graph: node by node, then the program's own call, and then whatever makes the two differ.
//!
//! All that the audit overwrites is put back, so the program gets what its own call computes from its own memory.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::dataflow::{Dataflow, Output};
use super::extract::Extract;
use super::extremes::Extremes;
use super::label::{Label, Phase, Step};
use super::outcome::{Class, Outcome};
use super::record::{Evidence, Record};
use super::rules::Rulebook;
use super::sampling::{self, Sampler};
use super::saving::Saver;
use crate::backends::program::{Call, Ending, Failed, GraphInfo, Lost, Snapshot};
use crate::runner;

/// The program ended while it computed these nodes.
pub struct Unfinished {
    pub label: Label,
    pub what: &'static str,
    pub extract: Option<Extract>,
}

pub struct Auditor {
    pub rulebook: Rulebook,
    pub sampler: Sampler,
    pub saver: Option<Saver>,
    pub record: Record,
    pub unfinished: Option<Unfinished>,
    /// By the kind of a segment: its parts, counted from its start, that the backend computes at once.
    pub fusions: HashMap<u64, Vec<Range<usize>>>,
    /// By the kind of some nodes: outcomes other than a pass that they had when they were judged whole.
    pub confirmed: HashSet<(u64, Class, Option<String>)>,
    /// By the kind of some fused nodes: the largest distance from the unfused result that has passed.
    pub passed_distances: HashMap<u64, f64>,
    /// The graphs that have been searched for the first node at which running them whole matters.
    pub bisected: HashSet<u64>,
    /// The graphs that have been added to the sample for giving NaN or Inf.
    spoiled: HashSet<u64>,
    steps: usize,
}

/// What one thread of the program is at.
#[derive(Default)]
pub struct Position {
    scheduled: Option<usize>,
    step: Step,
    is_counted: bool,
    is_audited: bool,
}

/// The audit of one graph.
pub struct Visit<'a, 'b> {
    pub auditor: &'a mut Auditor,
    pub call: &'a mut Call<'b>,
    pub graph: Arc<GraphInfo>,
    pub identity: u64,
    pub step: Step,
    pub flow: Dataflow,
    /// The memory as the program left it.
    pub start: Snapshot,
}

/// The user asked to stop.
#[derive(Debug)]
struct Interrupted;

impl std::fmt::Display for Interrupted {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}

impl Auditor {
    pub fn new(rulebook: Rulebook, takes_all: bool, saver: Option<Saver>) -> Self {
        let (record, fusions, confirmed, passed_distances, bisected, spoiled, steps) = Default::default();
        let sampler = Sampler::new(takes_all);
        Self {
            rulebook,
            sampler,
            saver,
            record,
            unfinished: None,
            fusions,
            confirmed,
            passed_distances,
            bisected,
            spoiled,
            steps,
        }
    }

    pub fn audit(&mut self, call: &mut Call, position: &mut Position) -> Result<()> {
        let graph = Arc::clone(&call.graph);
        let nodes: Vec<_> = graph.computing(0..graph.nodes).collect();
        if nodes.is_empty() {
            return Ok(());
        }
        if graph.scheduled.is_none() || graph.scheduled != position.scheduled {
            self.steps += 1;
            let step = Step { number: self.steps, phase: None };
            *position = Position { scheduled: graph.scheduled, step, is_counted: false, is_audited: false };
        }
        position.step.phase = position.step.phase.or_else(|| Phase::of(&graph));
        if !self.rulebook.meet(&graph.backend)? {
            return Ok(());
        }
        if nodes.iter().any(|&node| graph.tensors[node].is_repacked) {
            self.record.add_gap("a graph has results in a buffer that cannot be read back");
            return Ok(());
        }
        let (identity, flow) = (sampling::identity(&graph, &nodes), Dataflow::of(&graph));
        self.record.graphs += usize::from(!std::mem::replace(&mut position.is_counted, true));
        let is_taken = self.sampler.takes_graph(identity);
        let (step, start) = (position.step, Snapshot::default());
        let mut visit = Visit { auditor: self, call, graph, identity, step, flow, start };
        let ended = visit.run(is_taken, &mut position.is_audited);
        match ended.map_err(|error| error.downcast::<Lost>()) {
            Err(Ok(Lost(Some(range)))) => {
                let nodes: Vec<_> = visit.graph.computing(range).collect();
                let (last, what) =
                    (nodes.len() - 1, "while it computed several nodes at once, of which this is the last");
                let label = visit.label(&nodes[last..]);
                self.unfinished.get_or_insert(Unfinished { label, what, extract: None });
                Ok(())
            }
            Err(Err(error)) => Err(error),
            Ok(()) | Err(Ok(Lost(None))) => Ok(()),
        }
    }

    /// Records a crash within a node. Returns why the run is not whole, if it is not.
    pub fn close(&mut self, program: &str, ending: &Ending, error: Option<anyhow::Error>) -> Option<String> {
        let unfinished = self.unfinished.take();
        let how = match (ending, error) {
            (_, Some(error)) => return Some(format!("{error:#}")),
            _ if runner::interrupted() => {
                let node = unfinished.map(|unfinished| format!(" while {} was computed", unfinished.label));
                return Some(format!("interrupted{}", node.unwrap_or_default()));
            }
            (Ending::Stopped, _) => return None,
            (Ending::Exited(0), _) if unfinished.is_none() => return None,
            (Ending::Exited(status), _) => format!("exited with status {status}"),
            (Ending::Crashed(signal), _) => format!("crashed ({signal})"),
        };
        if let Some(Unfinished { label, what, extract }) = unfinished {
            let evidence = extract.map(|extract| Evidence { extract, got: Vec::new() });
            self.record.add(&label, Outcome::new(Class::Crash, format!("the program {how} {what}")), evidence);
            return Some(format!("{program} {how}"));
        }
        Some(format!("{program} {how}, but not in a node that was audited"))
    }
}

impl Visit<'_, '_> {
    fn run(&mut self, is_taken: bool, is_audited: &mut bool) -> Result<()> {
        if !is_taken && !self.turns_out_spoiled()? {
            return Ok(());
        }
        self.auditor.record.audited_graphs += usize::from(!std::mem::replace(is_audited, true));
        self.note_placement()?;
        let checked = self.check_nodes().and_then(|()| self.read(&self.flow.outputs(0..self.graph.nodes)));
        let checked = checked.and_then(|outputs| self.save_chains().map(|()| outputs));
        let stepwise = self.unless_stopped(checked)?;
        self.start.restore(self.call)?;
        let (true, Some(stepwise)) = (self.call.make()?, stepwise) else { return Ok(()) };
        let own = self.read(&self.flow.outputs(0..self.graph.nodes))?;
        if own != stepwise {
            drop(stepwise);
            let end = Snapshot::of(self.call, &self.flow.writes)?;
            let explained = self.explain_difference(&own);
            self.unless_stopped(explained)?;
            end.restore(self.call)?;
        }
        Ok(())
    }

    /// `None` after an error from which the program can go on.
    fn unless_stopped<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.is::<Interrupted>() => Ok(None),
            Err(error) if error.is::<Failed>() => {
                self.auditor.record.add_gap(format!("the rest of a graph, since {error}"));
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    /// For a graph that is left out of the sample: makes the program's call, and takes that back if it gives the
    /// first NaN or Inf of the run.
    fn turns_out_spoiled(&mut self) -> Result<bool> {
        if !self.auditor.record.births.is_empty() || self.auditor.spoiled.contains(&self.identity) {
            return Ok(false);
        }
        let inputs = Snapshot::of(self.call, &self.flow.overwritten_inputs())?;
        if !self.call.make()? {
            return Ok(false);
        }
        let graph = Arc::clone(&self.graph);
        for node in graph.computing(0..graph.nodes).filter(|&node| graph.tensors[node].owner == node) {
            let Some(ty) = graph.tensors[node].ty().filter(|_| !self.flow.is_read(node)) else { continue };
            if Extremes::of_packed(ty, &self.call.read(&graph.footprint(node, &[]))?).is_spoiled {
                self.auditor.spoiled.insert(self.identity);
                inputs.restore(self.call)?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Says why the scheduler gave nodes to a CPU, if the program has a GPU.
    fn note_placement(&mut self) -> Result<()> {
        let graph = Arc::clone(&self.graph);
        for node in graph.computing(0..graph.nodes).filter(|_| graph.scheduled.is_some() && !graph.backend.is_gpu) {
            let Some(is_supported) = self.call.gpu_supports(node)? else { break };
            let label = self.label(&[node]);
            let sources = || graph.tensors[node].all_sources().map(|source| &graph.tensors[source]);
            let reason = if !is_supported {
                let types: Vec<_> = sources().map(|source| source.type_name.as_str()).collect();
                format!("the GPU's backend declines it, with sources of {}", types.join(", "))
            } else if sources().any(|source| source.is_weight) {
                "the program keeps its weights in the host's memory".to_owned()
            } else {
                "its inputs are in the host's memory".to_owned()
            };
            self.auditor.record.on_cpu.entry((label.ops, reason)).or_default().insert(label.result.name);
        }
        Ok(())
    }

    pub fn label(&self, nodes: &[usize]) -> Label {
        Label::of(&self.graph, nodes, self.step)
    }

    pub fn compute(&mut self, nodes: Range<usize>) -> Result<()> {
        if runner::interrupted() { Err(Interrupted.into()) } else { self.call.compute(nodes) }
    }

    pub fn compute_each(&mut self, parts: &[Range<usize>]) -> Result<()> {
        parts.iter().try_for_each(|part| self.compute(part.clone()))
    }

    pub fn compute_stepwise(&mut self, nodes: Range<usize>) -> Result<()> {
        Arc::clone(&self.graph).computing(nodes).try_for_each(|node| self.compute(node..node + 1))
    }

    pub fn read(&mut self, outputs: &[Output]) -> Result<Vec<Vec<u8>>> {
        outputs.iter().map(|output| self.call.read(&output.spans)).collect()
    }

    pub fn report(&mut self, nodes: &[usize], outcome: Outcome, evidence: Option<Evidence>) {
        let label = self.label(nodes);
        self.auditor.record.add(&label, outcome, evidence);
    }
}
