//! A counting semaphore, for workers, cores and memory.

use std::sync::{Condvar, Mutex};

/// Serves in the order of asking, so that a large request is not starved by small ones.
pub struct Semaphore {
    capacity: usize,
    /// Held by the request that is served next.
    queue: Mutex<()>,
    used: Mutex<usize>,
    freed: Condvar,
}

pub struct Permit<'a> {
    semaphore: &'a Semaphore,
    size: usize,
}

impl Semaphore {
    pub const fn new(capacity: usize) -> Self {
        Self::partly_taken(capacity, 0)
    }

    /// `taken` stays in use until it is freed.
    pub const fn partly_taken(capacity: usize, taken: usize) -> Self {
        Self { capacity, queue: Mutex::new(()), used: Mutex::new(taken), freed: Condvar::new() }
    }

    pub fn free(&self, size: usize) {
        *self.used.lock().expect("no holder panics") -= size;
        self.freed.notify_one();
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    #[cfg(test)]
    pub fn available(&self) -> usize {
        self.capacity - *self.used.lock().unwrap()
    }

    /// Waits until `size` is free. `None` if it never can be.
    pub fn take(&self, size: usize) -> Option<Permit<'_>> {
        let room = self.capacity.checked_sub(size)?;
        let _first = self.queue.lock().expect("no holder panics");
        let used = self.used.lock().expect("no holder panics");
        *self.freed.wait_while(used, |used| *used > room).expect("no holder panics") += size;
        Some(Permit { semaphore: self, size })
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.semaphore.free(self.size);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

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
