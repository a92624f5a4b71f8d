//! The worker process: the only place where a backend's code runs.

mod calls;
mod memory;
mod priming;
mod remote;
mod timing;

use std::fs::File;
use std::io::{Read, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use super::extended::{drift, huge};
use super::protocol::link::{Link, open_window};
use super::protocol::remote::{WORKER_ARGUMENT, greeting};
use super::protocol::{Observed, Reply, Request, WORKER_VARIABLE};
use crate::backends::cuda::{Detail, Tracer};
use crate::backends::planted::Fault;
use crate::backends::{Aborted, Gradients, Loaded, OutOfMemory, Support, Target};
use crate::ggml::Inventory;
use crate::graph::Graph;
use crate::graph::inputs::Inputs;
use crate::ops::read_graph;
use crate::util::platform;

/// Serves the supervisor, if this process was started as a worker. Every process calls this first.
pub fn serve_if_worker() -> Option<ExitCode> {
    platform::save_address_space();
    let supervisor = std::env::var(WORKER_VARIABLE).ok().and_then(|id| id.parse().ok());
    match supervisor {
        _ if is_remote() => platform::exit_on_crash(),
        Some(supervisor) => platform::exit_with(supervisor),
        None => return None,
    }
    platform::disable_core_dumps();
    platform::describe_segfaults();
    let served = connect().and_then(serve).inspect_err(|error| eprintln!("{error:#}"));
    Some(if served.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn is_remote() -> bool {
    std::env::args_os().skip(1).eq([WORKER_ARGUMENT])
}

fn connect() -> Result<Link<Box<dyn Read>, File>> {
    let (requests, mut replies) = platform::take_standard_streams()?;
    if !is_remote() {
        return Ok(Link::new(Box::new(requests), replies));
    }
    replies.write_all(greeting().as_bytes())?;
    Ok(Link::new(Box::new(remote::exit_at_end_of(requests)?), replies))
}

fn serve(mut link: Link<Box<dyn Read>, File>) -> Result<()> {
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global()?;
    let mut state = State::default();
    while let Ok((request, tensors)) = link.receive(usize::MAX) {
        if let Request::Share(path) = &request {
            link.window = open_window(path);
            state.has_window = link.window.is_some();
        }
        let mut result = Vec::new();
        let reply = state.answer(request, tensors, &mut result).unwrap_or_else(failure);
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

/// Loads a graph with `grow` or `write_back`, lets `work` run it and list violations, and then checks the guards.
fn run_extended(
    target: &mut dyn Target,
    graph: &Graph,
    work: impl FnOnce(&mut dyn Loaded, &mut Vec<String>) -> Result<()>,
) -> Result<Reply> {
    let support = target.supports(graph);
    if support != Support::Yes {
        return Ok(Reply::Support(support));
    }
    let (mut loaded, mut violations) = (target.load(graph)?, Vec::new());
    work(loaded.as_mut(), &mut violations)?;
    violations.extend(loaded.damaged_guard()?.map(|place| format!("it wrote out of bounds: {place}")));
    Ok(Reply::Ran(Observed {
        violation: (!violations.is_empty()).then(|| violations.join("; ")),
        ..Observed::default()
    }))
}

impl State {
    fn answer(&mut self, request: Request, mut tensors: Vec<Vec<u8>>, result: &mut Vec<u8>) -> Result<Reply> {
        let target = self.target.as_deref_mut().context("no device is open");
        Ok(match request {
            Request::Share(_) if self.has_window => Reply::Ready,
            Request::Share(_) => bail!("the window cannot be mapped"),
            Request::Remote(request) => Reply::Remote(remote::answer(request)?),
            Request::Probe(source) => Reply::Offer(source.probe()?),
            Request::Inventory(source) => Reply::Inventory(Inventory::of(&source)?),
            Request::Open { device, threads, trace, plant, catches_aborts } => {
                self.tracer = match trace.map(Tracer::start) {
                    Some(Err(_)) if trace == Some(Detail::Symbols) => None,
                    tracer => tracer.transpose()?,
                };
                let target = self.target.insert(device.open(threads)?);
                if let Some(name) = plant {
                    Fault::find(&name)?.plant(target.as_mut(), threads)?;
                }
                if catches_aborts {
                    target.catch_aborts();
                }
                Reply::Opened { can_catch_aborts: target.can_catch_aborts() }
            }
            Request::Supports(raw) => Reply::Support(target?.supports(&read_graph(&raw)?)),
            Request::Run(raw, calls) => {
                let (target, graph) = (target?, read_graph(&raw)?);
                match target.supports(&graph) {
                    Support::Yes if calls.checks.only_repacked && target.repacked(&graph).is_empty() => {
                        Reply::NotRepacked
                    }
                    Support::Yes => {
                        let (observed, bytes) =
                            calls::run(target, (&raw, &graph), &calls, tensors, self.tracer.as_mut())?;
                        *result = bytes;
                        Reply::Ran(observed)
                    }
                    declined => Reply::Support(declined),
                }
            }
            Request::Time(raw) => Reply::Seconds(timing::time(target?, &read_graph(&raw)?, &Inputs(tensors))?),
            Request::RunGrown { graph, tile } => {
                let (target, graph, tile) = (target?, read_graph(&graph)?, read_graph(&tile)?);
                let repacked = target.repacked(&graph);
                run_extended(target, &graph, |loaded, violations| {
                    *result = huge::work::run(loaded, &tile, &graph, &Inputs(tensors), &repacked, violations)?;
                    Ok(())
                })?
            }
            Request::RunSeries { graph, state, steps } => {
                let graph = read_graph(&graph)?;
                run_extended(target?, &graph, |loaded, _| {
                    *result = drift::work::run(loaded, &graph, state, steps, &Inputs(tensors))?;
                    Ok(())
                })?
            }
            Request::Differentiable(raw) => match target?.differentiable(&read_graph(&raw)?) {
                Ok(by) => Reply::Differentiable(by),
                Err(error) => Reply::Support(Support::No(format!("{error:#}"))),
            },
            Request::Backward { graph, by } => {
                let (graph, weights) = (read_graph(&graph)?, tensors.pop().context("the weights are missing")?);
                let Gradients { bytes, violation } = target?.backward(&graph, &by, &Inputs(tensors), &weights)?;
                *result = bytes;
                Reply::Ran(Observed { violation, ..Observed::default() })
            }
        })
    }
}
