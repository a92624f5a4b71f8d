//! The workers of one device under one variant. They are kept from case to case, and replaced when lost.

use std::ffi::OsString;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::discover::START_TIMEOUT;
use super::gradient::Point;
use super::process::{Loss, Worker};
use super::protocol::{Observed, Reply, Request};
use super::routine::Routine;
use super::sanitizer::Sanitizer;
use super::seats::Seats;
use super::stop::{Outcome, Stop};
use super::watchdog;
use crate::backends::{Aborted, OutOfMemory, Support};
use crate::cases::{Case, Variant};
use crate::ggml::Device;
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, NodeId};
use crate::numerics::judge::Verdict;
use crate::results::Untested;

pub struct Output {
    pub bytes: Vec<u8>,
    pub observed: Observed,
}

#[derive(Clone)]
pub struct Orders {
    pub threads: usize,
    pub trace: bool,
    pub plant: Option<String>,
    pub timeout: Duration,
    pub sanitizer: Option<Sanitizer>,
}

pub struct Crew {
    pub device: Device,
    pub variant: Variant,
    orders: Orders,
    seats: Seats,
    idle: Mutex<Vec<Worker>>,
}

impl Crew {
    /// Starts one of up to `size` workers, so that a faulty set-up shows before any case runs. That may be a `probe`
    /// that has the variant's environment.
    pub fn start(device: Device, variant: Variant, orders: Orders, size: usize, probe: Option<Worker>) -> Result<Self> {
        let seats = Seats::new(size, device.is_gpu);
        let mut crew = Self { device, variant, orders, seats, idle: Mutex::default() };
        crew.idle = Mutex::new(vec![crew.hire(probe, &[])?]);
        Ok(crew)
    }

    fn hire(&self, probe: Option<Worker>, wrapper: &[OsString]) -> Result<Worker> {
        let hire = || {
            let mut worker = probe.map_or_else(|| Worker::spawn(&self.device.source, &self.variant, wrapper), Ok)?;
            let Orders { threads, trace, plant, .. } = self.orders.clone();
            let request = Request::Open { device: Box::new(self.device.clone()), threads, trace, plant };
            match worker.share_memory(START_TIMEOUT).and_then(|()| worker.ask(&request, &[], 0, START_TIMEOUT)) {
                Ok((Reply::Ready, _)) => Ok(worker),
                Ok((Reply::OutOfMemory, _)) => bail!(OutOfMemory),
                Ok((Reply::Error(reason), _)) => bail!(worker.with_log(&reason)),
                Ok((reply, _)) => bail!("unexpected answer {reply:?}"),
                Err(Loss::Crash(reason) | Loss::Timeout(reason)) => bail!(reason),
            }
        };
        hire().with_context(|| format!("cannot start {} under variant {}", self.device.name, self.variant.name))
    }

    fn exchange(
        &self,
        worker: &mut Worker,
        request: &Request,
        tensors: &[Vec<u8>],
        limit: usize,
    ) -> Result<Outcome<(Reply, Vec<u8>)>> {
        let patience = if let Request::Run { routine, .. } = request { routine.patience } else { None };
        let answer = worker.ask(request, tensors, limit, self.orders.timeout.min(patience.unwrap_or(Duration::MAX)));
        ensure!(!watchdog::interrupted(), "interrupted");
        Ok(Err(match answer {
            Ok((Reply::Support(Support::No(reason)), _)) => Stop::unsupported(reason),
            Ok((Reply::Support(Support::WrongGraph(reason)), _)) => Stop::untested(Untested::CannotMakeGraph, reason),
            Ok((Reply::OutOfMemory, _)) => Stop::untested(Untested::OutOfMemory, OutOfMemory.to_string()),
            Ok((Reply::Error(reason), _)) => Stop::new(Verdict::Crash, worker.with_log(&reason)),
            Ok(answer) => return Ok(Ok(answer)),
            Err(Loss::Crash(reason)) => Stop::crash(reason),
            Err(Loss::Timeout(reason)) => Stop::new(Verdict::Timeout, reason),
        }))
    }

    fn ask(&self, request: &Request, tensors: &[Vec<u8>], limit: usize) -> Result<Outcome<(Reply, Vec<u8>)>> {
        let _seat = self.seats.take(matches!(request, Request::Run { routine, .. } if routine.is_alone));
        let idle = self.idle.lock().expect("no holder panics").pop();
        let mut worker = idle.map_or_else(|| self.hire(None, &[]), Ok)?;
        let outcome = self.exchange(&mut worker, request, tensors, limit)?;
        // A backend that wrote where it should not may have damaged its own process.
        let is_sound = match &outcome {
            Ok((Reply::Ran(observed), _)) => observed.violation.is_none(),
            Ok(_) => true,
            Err(stop) => stop.verdict == Verdict::Unsupported,
        };
        let outcome = match outcome {
            Ok((Reply::Aborted, _)) => Err(Stop::crash(worker.with_log(&Aborted.to_string()))),
            outcome => outcome,
        };
        if is_sound {
            self.idle.lock().expect("no holder panics").push(worker);
        }
        Ok(outcome)
    }

    /// The sanitizer reports when its process ends, so each case has a process of its own.
    fn ask_sanitized(
        &self,
        sanitizer: &Sanitizer,
        request: &Request,
        tensors: &[Vec<u8>],
        limit: usize,
    ) -> Result<Outcome<(Reply, Vec<u8>)>> {
        let report = tempfile::NamedTempFile::new().context("cannot create a temporary file")?;
        let mut worker = self.hire(None, &sanitizer.wrapper(report.path()))?;
        let outcome = self.exchange(&mut worker, request, tensors, limit)?;
        worker.finish(self.orders.timeout);
        match sanitizer.objection(&String::from_utf8_lossy(&std::fs::read(report.path())?)) {
            Ok(Some(reason)) => Ok(Err(Stop::new(Verdict::Fail, reason))),
            Err(error) if outcome.is_ok() => Err(error),
            _ => Ok(outcome),
        }
    }

    /// The process ids of the workers that wait for a case.
    pub fn processes(&self) -> Vec<u32> {
        self.idle.lock().expect("no holder panics").iter().map(Worker::id).collect()
    }

    pub fn supports(&self, case: &Case) -> Result<Outcome<()>> {
        let outcome = self.ask(&Request::Supports { case: case.id().to_owned() }, &[], 0)?;
        Ok(outcome.map(drop).map_err(Stop::while_making_graph))
    }

    pub fn run(&self, case: &Case, graph: &Graph, inputs: &Inputs, routine: &Routine) -> Result<Outcome<Output>> {
        let request = Request::Run { case: case.id().to_owned(), routine: routine.clone() };
        let layout = graph.result().layout;
        self.compute(&request, &inputs.0, layout.ty.bytes_for(layout.elements()))
    }

    pub fn is_sanitized(&self) -> bool {
        self.orders.sanitizer.is_some()
    }

    pub fn run_extended(&self, case: &Case, inputs: &Inputs, bytes: usize) -> Result<Outcome<Output>> {
        self.compute(&Request::RunExtended { case: case.id().to_owned() }, &inputs.0, bytes)
    }

    pub fn differentiable(&self, case: &Case) -> Result<Outcome<Vec<NodeId>>> {
        let outcome = self.ask(&Request::Differentiable { case: case.id().to_owned() }, &[], 0)?;
        Ok(outcome.and_then(|(reply, _)| if let Reply::Differentiable(by) = reply { Ok(by) } else { Err(garbled()) }))
    }

    pub fn backward(&self, case: &Case, by: &[NodeId], point: &Point, bytes: usize) -> Result<Outcome<Output>> {
        let tensors = [&point.inputs.0[..], std::slice::from_ref(&point.weights)].concat();
        self.compute(&Request::Backward { case: case.id().to_owned(), by: by.to_vec() }, &tensors, bytes)
    }

    fn compute(&self, request: &Request, tensors: &[Vec<u8>], result_bytes: usize) -> Result<Outcome<Output>> {
        let outcome = match &self.orders.sanitizer {
            Some(sanitizer) => self.ask_sanitized(sanitizer, request, tensors, result_bytes)?,
            None => self.ask(request, tensors, result_bytes)?,
        };
        Ok(outcome.and_then(|answer| match answer {
            (Reply::Ran(observed), bytes)
                if bytes.len() == result_bytes
                    && observed.others.iter().all(|(_, other)| other.len() == result_bytes) =>
            {
                Ok(Output { bytes, observed })
            }
            _ => Err(garbled()),
        }))
    }

    pub fn time(&self, case: &Case, inputs: &Inputs) -> Result<Outcome<f64>> {
        let outcome = self.ask(&Request::Time { case: case.id().to_owned() }, &inputs.0, 0)?;
        Ok(outcome
            .and_then(|(reply, _)| if let Reply::Seconds(seconds) = reply { Ok(seconds) } else { Err(garbled()) }))
    }
}

fn garbled() -> Stop {
    Stop::new(Verdict::Crash, "sent a garbled answer")
}
