//! Knows every live worker, and ends those that hang or flood, or all of them on Ctrl-C.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, Once};
use std::time::{Duration, Instant};

use super::log::Log;
use crate::util::platform;

const POLL: Duration = Duration::from_millis(25);

/// A flood may end in the message that explains it, so it is cut off well after it counts as one.
const CUT_OFF_BYTES: u64 = 32 << 20;

struct Watched {
    log: Log,
    deadline: Option<Instant>,
    timed_out: bool,
}

static WORKERS: Mutex<BTreeMap<u32, Watched>> = Mutex::new(BTreeMap::new());
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

fn workers() -> MutexGuard<'static, BTreeMap<u32, Watched>> {
    WORKERS.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn patrol() {
    let now = Instant::now();
    for (&worker, watched) in workers().iter_mut() {
        watched.timed_out |= watched.deadline.is_some_and(|deadline| now > deadline);
        if watched.timed_out || watched.log.size() > CUT_OFF_BYTES || interrupted() {
            platform::kill_group(worker);
        }
    }
}

pub fn watch(worker: u32, log: Log) {
    static START: Once = Once::new();
    START.call_once(|| {
        std::thread::spawn(|| {
            loop {
                std::thread::sleep(POLL);
                patrol();
            }
        });
    });
    workers().insert(worker, Watched { log, deadline: None, timed_out: false });
}

pub fn allow(worker: u32, time: Option<Duration>) {
    if let Some(watched) = workers().get_mut(&worker) {
        watched.deadline = time.and_then(|time| Instant::now().checked_add(time));
    }
}

/// Ends the worker, and says whether it had timed out. Call this before waiting for it, since its id may be
/// reused afterwards.
pub fn dismiss(worker: u32) -> bool {
    workers().remove(&worker).is_some_and(|watched| {
        platform::kill_group(worker);
        watched.timed_out
    })
}

/// Ends all workers, now and from now on.
pub fn interrupt() {
    INTERRUPTED.store(true, Ordering::SeqCst);
    patrol();
}

/// Ends the workers of cases that were abandoned.
pub fn end_workers() {
    workers().keys().copied().for_each(platform::kill_group);
}

pub fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::SeqCst)
}
