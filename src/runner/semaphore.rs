//! A counting semaphore, for workers, cores and memory.

use std::sync::{Condvar, Mutex, MutexGuard};

/// Serves in the order of asking. A request may pass one that waits, if both would fit: so a large one neither starves
/// nor holds up the small ones.
pub struct Semaphore {
    capacity: usize,
    /// Held by the request that is served next.
    queue: Mutex<()>,
    state: Mutex<State>,
    freed: Condvar,
}

struct State {
    used: usize,
    /// The part of `used` that went to requests which passed another.
    passed: usize,
    /// The size of the request that waits to be served next.
    next: Option<usize>,
}

pub struct Permit<'a> {
    semaphore: &'a Semaphore,
    size: usize,
    has_passed: bool,
}

impl Semaphore {
    pub const fn new(capacity: usize) -> Self {
        Self::partly_taken(capacity, 0)
    }

    /// `taken` stays in use until it is freed.
    pub const fn partly_taken(capacity: usize, taken: usize) -> Self {
        let state = Mutex::new(State { used: taken, passed: 0, next: None });
        Self { capacity, queue: Mutex::new(()), state, freed: Condvar::new() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    pub fn free(&self, size: usize) {
        self.state().used -= size;
        self.freed.notify_one();
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    #[cfg(test)]
    pub fn available(&self) -> usize {
        self.capacity - self.state().used
    }

    /// Waits until `size` is free. `None` if it never can be.
    pub fn take(&self, size: usize) -> Option<Permit<'_>> {
        let room = self.capacity.checked_sub(size)?;
        let mut state = self.state();
        if state.used <= room && state.next.is_some_and(|next| state.passed.saturating_add(next) <= room) {
            (state.used, state.passed) = (state.used + size, state.passed + size);
            return Some(Permit { semaphore: self, size, has_passed: true });
        }
        drop(state);

        let _first = self.queue.lock().expect("no holder panics");
        let mut state = self.state();
        state.next = Some(size);
        let mut state = self.freed.wait_while(state, |state| state.used > room).expect("no holder panics");
        (state.used, state.next) = (state.used + size, None);
        Some(Permit { semaphore: self, size, has_passed: false })
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if self.has_passed {
            self.semaphore.state().passed -= self.size;
        }
        self.semaphore.free(self.size);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[test]
    fn small_requests_pass_a_large_one_only_while_they_leave_it_room() {
        let (semaphore, order) = (&Semaphore::new(10), &Mutex::new(Vec::new()));
        let note = |size| {
            let _permit = semaphore.take(size);
            order.lock().unwrap().push(size);
        };
        std::thread::scope(|scope| {
            let first = semaphore.take(5);
            scope.spawn(move || note(8));
            while semaphore.state().next.is_none() {
                std::thread::yield_now();
            }
            let _passing = semaphore.take(2);
            scope.spawn(move || note(1));
            std::thread::sleep(std::time::Duration::from_millis(50));
            assert_eq!(semaphore.available(), 3);
            drop(first);
            while order.lock().unwrap().len() < 2 {
                std::thread::yield_now();
            }
        });
        assert_eq!(*order.lock().unwrap(), [8, 1]);
    }

    #[test]
    fn permits_never_add_up_to_more_than_the_capacity() {
        let (semaphore, in_use) = (&Semaphore::new(5), &AtomicUsize::new(0));
        assert!(semaphore.take(6).is_none());
        let hold = |size| {
            let _permit = semaphore.take(size).unwrap();
            assert!(in_use.fetch_add(size, SeqCst) + size <= 5);
            std::thread::yield_now();
            in_use.fetch_sub(size, SeqCst);
        };
        std::thread::scope(|scope| {
            for size in [2, 3, 4, 5, 1, 2] {
                scope.spawn(move || (0..50).for_each(|_| hold(size)));
            }
        });
        assert_eq!(semaphore.available(), 5);
    }
}
