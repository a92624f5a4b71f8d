//! What an arm's workers are asked, and the checks that their answers are whole.

use std::sync::Arc;

use anyhow::Result;

use super::Arm;
use crate::cases::Case;
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, NodeId};
use crate::numerics::judge::Verdict;
use crate::runner::pool::Task;
use crate::runner::protocol::{Observed, Reply, Request};
use crate::runner::stop::{Outcome, Stop};

#[derive(Clone)]
pub struct Output {
    pub bytes: Arc<Vec<u8>>,
    pub observed: Observed,
    /// If a known finding spoilt the first attempt and this is the output of a second: its name, and what it did.
    pub retried_failure: Option<(String, String)>,
    /// It is that of the plain variant, whose other calls stand for this one's.
    pub has_ended_early: bool,
}

impl Output {
    pub fn new(bytes: Vec<u8>, observed: Observed) -> Self {
        Self { bytes: Arc::new(bytes), observed, retried_failure: None, has_ended_early: false }
    }

    /// One tile or one step of this output, to be judged alone.
    pub fn part(&self, bytes: &[u8]) -> Self {
        Self::new(bytes.to_vec(), self.observed.clone())
    }
}

fn garbled() -> Stop {
    Stop::new(Verdict::Crash, "sent a garbled answer")
}

impl Arm {
    /// Nothing is computed.
    pub fn supports(&self, graph: &Graph) -> Result<Outcome<()>> {
        if let Err(stop) = self.admits(graph) {
            return Ok(Err(stop));
        }
        let outcome = self.pool.ask(Task::new(&Request::Supports(graph.to_raw())))?;
        Ok(outcome.map(drop).map_err(Stop::while_making_graph))
    }

    /// The inputs by which the backend can differentiate the graph.
    pub fn differentiable(&self, graph: &Graph) -> Result<Outcome<Vec<NodeId>>> {
        let outcome = self.pool.ask(Task::new(&Request::Differentiable(graph.to_raw())))?;
        Ok(outcome.and_then(|(reply, _)| if let Reply::Differentiable(by) = reply { Ok(by) } else { Err(garbled()) }))
    }

    /// Runs a task of `case`, whose result must have all of its `result_bytes`.
    pub fn compute(&self, case: &Case, task: Task) -> Result<Outcome<Output>> {
        let is_whole = |bytes: &[u8]| bytes.len() == task.result_bytes;
        let outcome = self.pool.compute(Task { is_alone: self.stall(case).is_some(), ..task })?;
        Ok(outcome.and_then(|answer| match answer {
            (Reply::Ran(observed), bytes)
                if is_whole(&bytes) && observed.others.iter().all(|(_, other)| is_whole(other)) =>
            {
                Ok(Output::new(bytes, observed))
            }
            _ => Err(garbled()),
        }))
    }

    /// The seconds of one run.
    pub fn time(&self, graph: &Graph, inputs: &Inputs) -> Result<Outcome<f64>> {
        let (request, tensors) = (Request::Time(graph.to_raw()), slices(inputs));
        let outcome = self.pool.ask(Task { tensors: &tensors, ..Task::new(&request) })?;
        Ok(outcome
            .and_then(|(reply, _)| if let Reply::Seconds(seconds) = reply { Ok(seconds) } else { Err(garbled()) }))
    }
}

/// The inputs, as a task takes them.
pub fn slices(inputs: &Inputs) -> Vec<&[u8]> {
    inputs.0.iter().map(Vec::as_slice).collect()
}
