//! Stock GPU backends abort on many known cases, and a new process with its context costs as much as hundreds of
//! cases. So such cases go first to one more worker, which catches aborts and carries on.
//!
//! That worker's backend was left in the middle of a call, so nothing that it computes is judged. It only confirms
//! aborts that a finding explains. In any other event the case runs again, in a worker that has never aborted.
//!
//! A finding may select many cases that a build runs well. Each would run twice, so its cases stop coming here after a
//! few have passed, until one aborts.
//!
//! This needs `ggml_set_abort_callback`, Vulkan or a shared CUDA runtime on Linux, and room for one more context. Without them the rows
//! are the same, and each abort costs a process.

use std::collections::HashMap;
use std::sync::MutexGuard;

use anyhow::Result;

use super::process::Worker;
use super::{Task, WorkerPool, leaves_worker_intact};
use crate::cases::Finding;
use crate::runner::stop::{Cause, Stop};

/// Each abort leaves a thread and some scratch memory behind, until the worker is replaced.
const MAX_ABORTS: usize = 128;

/// How many cases of a finding may pass before an abort is no longer expected.
const TRIES: usize = 8;

/// The known crashes that select a task.
#[derive(Clone, Copy, Default)]
pub struct KnownCrashes<'a> {
    pub findings: &'a [&'a Finding],
    /// The case has just run under another variant, and did not crash.
    pub has_run: bool,
}

/// How many more cases of each finding are tried, among those that have run before and among the others.
#[derive(Default)]
pub struct AbortHistory(HashMap<(String, bool), usize>);

impl AbortHistory {
    fn tries(&mut self, finding: &Finding, has_run: bool) -> &mut usize {
        self.0.entry((finding.name.clone(), has_run)).or_insert(if has_run { 0 } else { TRIES })
    }

    fn expects(&mut self, crashes: KnownCrashes) -> bool {
        crashes.findings.iter().any(|finding| *self.tries(finding, crashes.has_run) > 0)
    }

    fn note_try(&mut self, crashes: KnownCrashes) {
        for finding in crashes.findings {
            let tries = self.tries(finding, crashes.has_run);
            *tries = tries.saturating_sub(1);
        }
    }

    /// Says whether a finding explains `stop`.
    pub fn note_stop(&mut self, crashes: KnownCrashes, stop: &Stop) -> bool {
        let known: Vec<_> = crashes.findings.iter().filter(|finding| stop.is_explained_by(finding)).collect();
        known.iter().for_each(|finding| *self.tries(finding, crashes.has_run) = usize::MAX);
        !known.is_empty()
    }
}

pub enum AbortWorker {
    Unavailable,
    NotStarted,
    Running { worker: Worker, aborts: usize },
}

impl WorkerPool {
    pub(super) fn abort_history(&self) -> MutexGuard<'_, AbortHistory> {
        self.abort_history.lock().expect("no holder panics")
    }

    /// The task's crash, if it has one that a finding explains.
    pub(super) fn known_abort(&self, task: Task) -> Result<Option<Stop>> {
        let is_expected = || !task.is_alone && self.abort_history().expects(task.crashes);
        // The cases that were ahead of this one may have changed the answer.
        let state = is_expected().then(|| self.abort_worker.lock().expect("no holder panics"));
        let Some(mut state) = state.filter(|_| is_expected()) else { return Ok(None) };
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
        let mut history = self.abort_history();
        history.note_try(task.crashes);
        Ok(outcome.err().filter(|stop| history.note_stop(task.crashes, stop)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_abort_is_expected_for_a_few_cases_and_for_good_once_it_was_seen() {
        let findings = Finding::catalogue(&[]).unwrap();
        let findings = [findings.iter().find(|finding| finding.name == "cuda-mmvq-lacks-q8_K").unwrap()];
        let [first, again] = [false, true].map(|has_run| KnownCrashes { findings: &findings, has_run });
        let mut history = AbortHistory::default();
        let tried = |history: &mut AbortHistory, crashes| {
            (0..100).take_while(|_| history.expects(crashes).then(|| history.note_try(crashes)).is_some()).count()
        };
        assert_eq!([first, again].map(|crashes| tried(&mut history, crashes)), [TRIES, 0]);

        assert!(!history.note_stop(first, &Stop::crash("norm.cu:9: fatal error".into())));
        assert_eq!(tried(&mut history, first), 0);
        assert!(history.note_stop(first, &Stop::crash("mmvq.cu:9: fatal error".into())));
        assert_eq!([first, again].map(|crashes| tried(&mut history, crashes)), [100, 0]);
    }
}
