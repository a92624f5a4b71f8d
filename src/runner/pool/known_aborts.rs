//! Stock GPU backends abort on many known cases, and a new process with its context costs as much as hundreds of
//! cases. So such cases go first to one more worker, which catches aborts and carries on.
//!
//! That worker's backend was left in the middle of a call, so nothing that it computes is judged. It only confirms
//! aborts that a finding explains. In any other event the case runs again, in a worker that has never aborted.
//!
//! This needs `ggml_set_abort_callback`, Vulkan or a shared CUDA runtime on Linux, and room for one more context. Without them the rows
//! are the same, and each abort costs a process.

use anyhow::Result;

use super::process::Worker;
use super::{Task, WorkerPool, leaves_worker_intact};
use crate::numerics::judge::Verdict;
use crate::runner::stop::{Cause, Stop};

/// Each abort leaves a thread and some scratch memory behind, until the worker is replaced.
const MAX_ABORTS: usize = 128;

pub enum AbortWorker {
    Unavailable,
    NotStarted,
    Running { worker: Worker, aborts: usize },
}

impl WorkerPool {
    /// The task's crash, if it has one that a finding explains.
    pub(super) fn known_abort(&self, task: Task) -> Result<Option<Stop>> {
        let Some(is_known) = task.is_known_abort.filter(|_| !task.is_alone) else { return Ok(None) };
        let mut state = self.abort_worker.lock().expect("no holder panics");
        let _gpu = self.limit.take_gpu(false);
        let (mut worker, aborts) = match std::mem::replace(&mut *state, AbortWorker::Unavailable) {
            AbortWorker::Unavailable => return Ok(None),
            AbortWorker::Running { worker, aborts } => (worker, aborts),
            AbortWorker::NotStarted => match self.config.spawn(None, &[], true) {
                Ok((worker, _)) => (worker, 0),
                // The card may have no room for one more context. Ordinary workers give the same rows, more slowly.
                Err(_) => return Ok(None),
            },
        };
        let outcome = self.exchange(&mut worker, task)?;
        let was_caught = outcome.as_ref().is_err_and(|stop| stop.cause == Some(Cause::CaughtAbort));
        let aborts = aborts + usize::from(was_caught);
        *state = match (was_caught || leaves_worker_intact(&outcome)) && aborts < MAX_ABORTS {
            true => AbortWorker::Running { worker, aborts },
            false => AbortWorker::NotStarted,
        };
        Ok(outcome.err().filter(|stop| stop.verdict == Verdict::Crash && is_known(&stop.reason)))
    }
}
