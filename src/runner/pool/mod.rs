//! The workers of one device under one variant. They are kept from case to case, and replaced when they die.
//!
//! A worker waits for each call and transfer. Queuing them on ggml-cuda's stream would save changes of context, but a kernel
//! that traps while other workers queue can hang the card.

mod compile_time;
mod known_aborts;
mod limit;
mod log;
pub mod process;
mod remote;
pub mod sanitizer;
pub mod watchdog;

use std::ffi::OsString;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::protocol::{Reply, Request};
use super::stop::{Cause, Outcome, Stop};
use crate::backends::cuda::Detail;
use crate::backends::{Aborted, OutOfMemory, Support};
use crate::cases::Variant;
use crate::ggml::provenance::{self, Provenance};
use crate::ggml::{Device, Source};
use crate::numerics::judge::Verdict;
use crate::results::Untested;
use compile_time::CompileTime;
pub use known_aborts::KnownCrashes;
use known_aborts::{AbortHistory, AbortWorker};
use limit::WorkerLimit;
use process::{NoReply, START_TIMEOUT, Worker};
use sanitizer::Sanitizer;

#[derive(Clone)]
pub struct WorkerConfig {
    pub device: Device,
    pub variant: Variant,
    pub threads: usize,
    pub trace: Option<Detail>,
    pub plant: Option<String>,
    pub timeout: Duration,
    pub sanitizer: Option<Sanitizer>,
}

/// A request, with what goes with it and what the known findings say of it.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub request: &'a Request,
    pub tensors: &'a [&'a [u8]],
    /// The most that may come back.
    pub result_bytes: usize,
    /// A limit below `--timeout`.
    pub timeout: Option<Duration>,
    /// It may stall the card, so no other worker uses a GPU meanwhile.
    pub is_alone: bool,
    /// It must not find what earlier tasks left in a worker, such as a work buffer.
    pub needs_new_worker: bool,
    pub crashes: KnownCrashes<'a>,
}

impl<'a> Task<'a> {
    pub fn new(request: &'a Request) -> Self {
        Self {
            request,
            tensors: &[],
            result_bytes: 0,
            timeout: None,
            is_alone: false,
            needs_new_worker: false,
            crashes: KnownCrashes::default(),
        }
    }
}

/// A reply, and the bytes after it.
pub type Answer = (Reply, Vec<u8>);

pub struct WorkerPool {
    config: WorkerConfig,
    limit: WorkerLimit,
    idle: Mutex<Vec<Worker>>,
    abort_worker: Mutex<AbortWorker>,
    abort_history: Mutex<AbortHistory>,
    compile_time: CompileTime,
}

impl WorkerConfig {
    /// A worker with the device open, and whether that device's aborts can be caught.
    fn spawn(&self, probe: Option<Worker>, wrapper: &[OsString], catches_aborts: bool) -> Result<(Worker, bool)> {
        let Self { device, variant, threads, trace, plant, .. } = self;
        let spawn = || {
            let mut worker = match probe {
                Some(probe) => probe,
                None if device.is_remote() => Worker::spawn_remote(variant)?,
                None => Worker::spawn(&device.source, variant, wrapper)?,
            };
            let (device, plant) = (Box::new(device.clone()), plant.clone());
            let request = Request::Open { device, threads: *threads, trace: *trace, plant, catches_aborts };
            match worker.share_memory(START_TIMEOUT).and_then(|()| worker.ask(&request, &[], 0, START_TIMEOUT)) {
                Ok((Reply::Opened { can_catch_aborts }, _)) => Ok((worker, can_catch_aborts)),
                Ok((Reply::OutOfMemory, _)) => bail!(OutOfMemory),
                Ok((Reply::Error(reason), _)) => bail!(worker.with_log(&reason)),
                Ok((reply, _)) => bail!("unexpected answer {reply:?}"),
                Err(NoReply::Crash(reason) | NoReply::Timeout(reason)) => bail!(reason),
            }
        };
        spawn().with_context(|| format!("cannot start {} under variant {}", device.name, variant.name))
    }
}

/// A backend that failed, or wrote where it should not, may have damaged its own process.
fn leaves_worker_intact(outcome: &Outcome<Answer>) -> bool {
    match outcome {
        Ok((Reply::Ran(observed), _)) => observed.violation.is_none(),
        Ok(_) => true,
        Err(stop) => stop.verdict == Verdict::Unsupported,
    }
}

impl WorkerPool {
    /// Starts one of up to `size` workers, so that a faulty set-up shows before any case runs. That may be a `probe`
    /// that has the variant's environment.
    pub fn start(config: WorkerConfig, size: usize, probe: Option<Worker>) -> Result<Self> {
        let limit = WorkerLimit::new(size, &config.device);
        let (first, can_catch_aborts) = config.spawn(probe, &[], false)?;
        let abort_worker =
            Mutex::new(if can_catch_aborts { AbortWorker::NotStarted } else { AbortWorker::Unavailable });
        // The kernel set is compiled as its worker starts.
        let compile_time = CompileTime::new(config.device.is_gpu && config.device.source != Source::Kernels);
        let (idle, abort_history) = (Mutex::new(vec![first]), Mutex::default());
        Ok(Self { config, limit, idle, abort_worker, abort_history, compile_time })
    }

    pub fn is_sanitized(&self) -> bool {
        self.config.sanitizer.is_some()
    }

    /// What the workers that wait for a case have loaded by now. `folder` is their build's.
    pub fn provenance(&self, folder: Option<&Path>) -> Provenance {
        let mut idle = self.idle.lock().expect("no holder panics");
        let mut loaded = Provenance::default();
        if self.config.device.is_remote() {
            // One that does not answer is gone, and must not fail the next case.
            idle.retain_mut(|worker| worker.remote_provenance(folder).map(|more| loaded.merge(more)).is_ok());
            return loaded;
        }
        idle.iter().flat_map(|worker| provenance::mapped_by(worker.id())).for_each(|more| loaded.merge(more));
        match folder {
            Some(folder) => loaded.within(folder),
            None => loaded,
        }
    }

    /// Gives the task to an ordinary worker.
    pub fn ask(&self, task: Task) -> Result<Outcome<Answer>> {
        let _permits = (self.limit.take_worker(), self.limit.take_gpu(task.is_alone));
        let idle = self.idle.lock().expect("no holder panics").pop();
        let idle = idle.filter(|_| !task.needs_new_worker);
        let mut worker = idle.map_or_else(|| self.config.spawn(None, &[], false).map(|(worker, _)| worker), Ok)?;
        let outcome = self.exchange(&mut worker, task)?;
        if let Err(stop) = &outcome {
            self.abort_history().note_stop(task.crashes, stop);
        }
        // A new CUDA context takes as long as a thousand cases.
        let is_harmless = matches!(&outcome, Ok((Reply::Ran(observed), _)) if observed.is_harmless);
        if leaves_worker_intact(&outcome) || (is_harmless && self.config.device.is_cuda()) {
            self.idle.lock().expect("no holder panics").push(worker);
        }
        Ok(outcome)
    }

    /// For a task whose result is judged. It runs under the sanitizer, if there is one.
    pub fn compute(&self, task: Task) -> Result<Outcome<Answer>> {
        if let Some(sanitizer) = &self.config.sanitizer {
            return self.ask_sanitized(sanitizer, task);
        }
        if task.needs_new_worker {
            return self.ask(task);
        }
        self.known_abort(task)?.map_or_else(|| self.ask(task), |stop| Ok(Err(stop)))
    }

    /// The sanitizer reports when its process ends, so each case has a process of its own.
    fn ask_sanitized(&self, sanitizer: &Sanitizer, task: Task) -> Result<Outcome<Answer>> {
        let _gpu = self.limit.take_gpu(task.is_alone);
        let report = tempfile::NamedTempFile::new().context("cannot create a temporary file")?;
        let (mut worker, _) = self.config.spawn(None, &sanitizer.wrapper(report.path()), false)?;
        let outcome = self.exchange(&mut worker, task)?;
        worker.finish(self.config.timeout);
        match sanitizer.first_errors(&String::from_utf8_lossy(&std::fs::read(report.path())?)) {
            Ok(Some(reason)) => Ok(Err(Stop::new(Verdict::Fail, reason))),
            Err(error) if outcome.is_ok() => Err(error),
            _ => Ok(outcome),
        }
    }

    fn exchange(&self, worker: &mut Worker, task: Task) -> Result<Outcome<Answer>> {
        let mut ask = |timeout| {
            let start = Instant::now();
            worker.ask(task.request, task.tensors, task.result_bytes, timeout).map(|answer| (answer, start.elapsed()))
        };
        let answer = match task.timeout {
            Some(timeout) => ask(timeout.min(self.config.timeout)).map(|(answer, _)| answer),
            None => self.compile_time.allow(self.config.timeout, ask),
        };
        ensure!(!watchdog::interrupted(), "interrupted");
        Ok(Err(match answer {
            Ok((Reply::Support(Support::No(reason)), _)) => Stop::unsupported(reason),
            Ok((Reply::Support(Support::WrongGraph(reason)), _)) => Stop::untested(Untested::CannotMakeGraph, reason),
            Ok((Reply::NotRepacked, _)) => {
                Stop { cause: Some(Cause::NotRepacked), ..Stop::unsupported("no extra buffer takes its weights") }
            }
            Ok((Reply::OutOfMemory, _)) => Stop::untested(Untested::OutOfMemory, OutOfMemory.to_string()),
            Ok((Reply::Aborted, _)) => {
                let stop = Stop::crash(worker.with_log(&Aborted.to_string()));
                Stop { cause: stop.cause.or(Some(Cause::CaughtAbort)), ..stop }
            }
            Ok((Reply::Error(reason), _)) => Stop::new(Verdict::Crash, worker.with_log(&reason)),
            Ok(answer) => return Ok(Ok(answer)),
            Err(NoReply::Crash(reason)) => Stop::crash(reason),
            Err(NoReply::Timeout(reason)) => Stop::new(Verdict::Timeout, reason),
        }))
    }
}
