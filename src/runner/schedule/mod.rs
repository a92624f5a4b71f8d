//! Works on many cases at once, and hands the results on in the cases' order.

pub mod arms;
mod queue;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, anyhow};
use rayon::prelude::*;

use super::pool::watchdog;
use crate::cases::Case;
use crate::util::platform;
use queue::Queue;

const INTERRUPT_POLL: Duration = Duration::from_millis(50);

/// Jobs go on for this many results while a report is slow to take them.
const WAITING_RESULTS: usize = 4096;

/// Like [`in_order`], for a caller that wants all results soon, rather than the first.
pub fn heaviest_first<T: Send + 'static>(
    cases: Vec<Case>,
    jobs: usize,
    work: impl Fn(&Case) -> Result<T> + Send + Sync + 'static,
    deliver: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let queue = Queue::by_cost(&cases.par_iter().map(Case::duration).collect::<Vec<_>>(), jobs, platform::cores());
    work_through(cases, queue, jobs, work, deliver)
}

/// After an error or Ctrl-C, it hands on what is finished and returns, without waiting for the rest.
pub fn in_order<T: Send + 'static>(
    cases: Vec<Case>,
    jobs: usize,
    work: impl Fn(&Case) -> Result<T> + Send + Sync + 'static,
    deliver: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let queue = Queue::in_order(cases.len());
    work_through(cases, queue, jobs, work, deliver)
}

fn work_through<T: Send + 'static>(
    cases: Vec<Case>,
    queue: Queue,
    jobs: usize,
    work: impl Fn(&Case) -> Result<T> + Send + Sync + 'static,
    mut deliver: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let (sender, receiver) = mpsc::sync_channel(WAITING_RESULTS);
    let (count, shared) = (cases.len(), Arc::new((cases, queue, work)));
    for job in 0..jobs.min(count) {
        let (sender, shared) = (sender.clone(), Arc::clone(&shared));
        let own_pool = rayon::ThreadPoolBuilder::new().num_threads(1).build()?;
        own_pool.spawn(move || {
            let (cases, queue, work) = &*shared;
            while let Some(index) = queue.next(job) {
                let work = || work(&cases[index]);
                // A thread of no pool gives its parallel work to the global one.
                let result = match queue.uses_all_cores(index) {
                    true => std::thread::scope(|scope| scope.spawn(work).join()),
                    false => catch_unwind(AssertUnwindSafe(work)),
                };
                let bug = |_| Err(anyhow!("a bug in ggml-conform stopped {}", cases[index].id()));
                if sender.send((index, result.unwrap_or_else(bug))).is_err() {
                    break;
                }
            }
        });
    }
    drop(sender);

    let (mut waiting, mut due) = (BTreeMap::new(), 0);
    let ending = loop {
        match receiver.recv_timeout(INTERRUPT_POLL) {
            Ok((index, Ok(result))) => drop(waiting.insert(index, result)),
            _ if watchdog::interrupted() => break Ok(()),
            Ok((_, Err(error))) => break Err(error),
            Err(RecvTimeoutError::Disconnected) => break Ok(()),
            Err(RecvTimeoutError::Timeout) => {}
        }
        while let Some(result) = waiting.remove(&due) {
            deliver(result)?;
            due += 1;
        }
    };
    waiting.into_values().try_for_each(deliver)?;
    ending
}
