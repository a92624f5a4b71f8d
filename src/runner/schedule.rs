//! Works on many cases at once, and hands the results on in the cases' order.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::watchdog;
use crate::case::Case;

const INTERRUPT_POLL: Duration = Duration::from_millis(50);

/// After an error or Ctrl-C, it hands on what is finished and returns, without waiting for the rest.
pub fn in_order<T: Send + 'static>(
    cases: Vec<Case>,
    jobs: usize,
    work: impl Fn(&Case) -> Result<T> + Send + Sync + 'static,
    mut deliver: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let (sender, receiver) = mpsc::channel();
    let (count, shared) = (cases.len(), Arc::new((cases, work, AtomicUsize::new(0))));
    for _ in 0..jobs.min(count) {
        let (sender, shared) = (sender.clone(), Arc::clone(&shared));
        std::thread::Builder::new().spawn(move || {
            let (cases, work, next) = &*shared;
            loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(case) = cases.get(index) else { break };
                let result = catch_unwind(AssertUnwindSafe(|| work(case)));
                let result = result.unwrap_or_else(|_| Err(anyhow!("a bug in ggml-conform stopped {}", case.id())));
                if sender.send((index, result)).is_err() {
                    break;
                }
            }
        })?;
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
