//! The worker process: the only place where a backend's code runs.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use super::execute;
use super::link::{Link, open_window};
use super::protocol::{Observed, Reply, Request, WORKER_VARIABLE};
use super::routine::NOT_REPACKED;
use crate::backends::cuda::Tracer;
use crate::backends::planted::Fault;
use crate::backends::{Aborted, Gradients, OutOfMemory, Support, Target};
use crate::cases::Case;
use crate::ggml::Inventory;
use crate::graph::inputs::Inputs;
use crate::util::platform;

/// Serves the supervisor, if this process was started as a worker. Every process calls this first.
pub fn serve_if_worker() -> Option<ExitCode> {
    platform::save_address_space();
    let supervisor = std::env::var(WORKER_VARIABLE).ok()?.parse().ok()?;
    platform::disable_core_dumps();
    platform::exit_with(supervisor);
    let served = serve().inspect_err(|error| eprintln!("{error:#}"));
    Some(if served.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn serve() -> Result<()> {
    let (requests, replies) = platform::take_standard_streams()?;
    let mut link = Link::new(requests, replies);
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global()?;
    let mut state = State::default();
    while let Ok((request, tensors)) = link.receive(usize::MAX) {
        if let Request::Share(path) = &request {
            link.window = open_window(path);
            state.has_window = link.window.is_some();
        }
        let mut result = Vec::new();
        let reply = state.answer(request, Inputs(tensors), &mut result).unwrap_or_else(failure);
        platform::flush_c_streams();
        link.send(&reply, &[result])?;
    }
    Ok(())
}

fn failure(error: anyhow::Error) -> Reply {
    match error {
        _ if error.is::<OutOfMemory>() => Reply::OutOfMemory,
        _ if error.is::<Aborted>() => Reply::Aborted,
        _ => Reply::Error(format!("{error:#}")),
    }
}

#[derive(Default)]
struct State {
    target: Option<Box<dyn Target>>,
    tracer: Option<Tracer>,
    has_window: bool,
}

impl State {
    fn answer(&mut self, request: Request, mut inputs: Inputs, result: &mut Vec<u8>) -> Result<Reply> {
        let target = self.target.as_deref_mut().context("no device is open");
        Ok(match request {
            Request::Share(_) if self.has_window => Reply::Ready,
            Request::Share(_) => bail!("the window cannot be mapped"),
            Request::Probe(source) => Reply::Offer(source.probe()?),
            Request::Open { device, threads, trace, plant } => {
                self.tracer = trace.then(Tracer::start).transpose()?;
                let target = self.target.insert(device.open(threads)?);
                if let Some(name) = plant {
                    Fault::find(&name)?.plant(target.as_mut(), threads)?;
                }
                Reply::Ready
            }
            Request::Supports { case } => Reply::Support(target?.supports(&Case::parse(&case)?.graph())),
            Request::Run { case, routine } => {
                let (target, case) = (target?, Case::parse(&case)?);
                let graph = case.graph();
                if let declined @ (Support::No(_) | Support::WrongGraph(_)) = target.supports(&graph) {
                    return Ok(Reply::Support(declined));
                }
                if routine.only_repacked && target.repacked(&graph).is_empty() {
                    return Ok(Reply::Support(Support::No(NOT_REPACKED.to_owned())));
                }
                target.expect_aborts(routine.may_abort);
                let ran = execute::run(target, (&case, &graph), &mut inputs, &routine, self.tracer.as_mut());
                target.expect_aborts(false);
                let (observed, bytes) = ran?;
                *result = bytes;
                Reply::Ran(observed)
            }
            Request::Time { case } => Reply::Seconds(execute::time(target?, &Case::parse(&case)?.graph(), &inputs)?),
            Request::RunExtended { case } => {
                Reply::Ran(super::single::run_extended(target?, &Case::parse(&case)?, &inputs, result)?)
            }
            Request::Inventory(source) => Reply::Inventory(Inventory::of(&source)?),
            Request::Differentiable { case } => match target?.differentiable(&Case::parse(&case)?.graph()) {
                Ok(by) => Reply::Differentiable(by),
                Err(error) => Reply::Support(Support::No(format!("{error:#}"))),
            },
            Request::Backward { case, by } => {
                let (graph, weights) =
                    (Case::parse(&case)?.graph(), inputs.0.pop().context("the weights are missing")?);
                let Gradients { bytes, violation } = target?.backward(&graph, &by, &inputs, &weights)?;
                *result = bytes;
                Reply::Ran(Observed { violation, ..Observed::default() })
            }
        })
    }
}
