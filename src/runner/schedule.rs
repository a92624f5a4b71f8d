//! Works on many cases at once, and hands the results on in the cases' order.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, anyhow};
use rayon::prelude::*;

use super::watchdog;
use crate::case::Case;

const INTERRUPT_POLL: Duration = Duration::from_millis(50);

/// For each job, this many of the heaviest cases start ahead of their turn.
const EARLY_CASES: usize = 2;

/// No heavy case is then left to run alone at the end, and the others still give their results as they come.
fn starting_order(costs: &[u64], jobs: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..costs.len()).collect();
    order.sort_by_key(|&index| Reverse(costs[index]));
    order[if jobs > 1 { costs.len().min(jobs.saturating_mul(EARLY_CASES)) } else { 0 }..].sort_unstable();
    order
}

/// Like [`in_order`], for a caller that wants all results soon, rather than the first.
pub fn heaviest_first<T: Send + 'static>(
    cases: Vec<Case>,
    jobs: usize,
    work: impl Fn(&Case) -> Result<T> + Send + Sync + 'static,
    deliver: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let order = starting_order(&cases.par_iter().map(Case::cost).collect::<Vec<_>>(), jobs);
    work_through(cases, order, jobs, work, deliver)
}

/// After an error or Ctrl-C, it hands on what is finished and returns, without waiting for the rest.
pub fn in_order<T: Send + 'static>(
    cases: Vec<Case>,
    jobs: usize,
    work: impl Fn(&Case) -> Result<T> + Send + Sync + 'static,
    deliver: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let order = (0..cases.len()).collect();
    work_through(cases, order, jobs, work, deliver)
}

fn work_through<T: Send + 'static>(
    cases: Vec<Case>,
    order: Vec<usize>,
    jobs: usize,
    work: impl Fn(&Case) -> Result<T> + Send + Sync + 'static,
    mut deliver: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let (sender, receiver) = mpsc::sync_channel(jobs.min(cases.len()));
    let (count, shared) = (cases.len(), Arc::new((cases, order, work, AtomicUsize::new(0))));
    for _ in 0..jobs.min(count) {
        let (sender, shared) = (sender.clone(), Arc::clone(&shared));
        std::thread::Builder::new().spawn(move || {
            let (cases, order, work, next) = &*shared;
            while let Some(&index) = order.get(next.fetch_add(1, Ordering::Relaxed)) {
                let case = &cases[index];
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heavy_cases_start_first_and_the_others_keep_their_order() {
        assert_eq!(starting_order(&[3, 500, 1, 2, 900, 4, 50, 60], 2), [4, 1, 7, 6, 0, 2, 3, 5]);
        assert_eq!(starting_order(&[3, 500, 1], 1), [0, 1, 2]);
    }
}
