//! Things of which only so much may be in use at once: workers, and memory.

use std::sync::{Condvar, Mutex};

/// Admits in the order of asking, so that a large share is not starved by small ones.
pub struct Gate {
    capacity: usize,
    turnstile: Mutex<()>,
    used: Mutex<usize>,
    freed: Condvar,
}

pub struct Share<'a> {
    gate: &'a Gate,
    size: usize,
}

impl Gate {
    pub const fn new(capacity: usize) -> Self {
        Self::partly_taken(capacity, 0)
    }

    /// `taken` stays in use until it is freed.
    pub const fn partly_taken(capacity: usize, taken: usize) -> Self {
        Self { capacity, turnstile: Mutex::new(()), used: Mutex::new(taken), freed: Condvar::new() }
    }

    pub fn free(&self, size: usize) {
        *self.used.lock().expect("no holder panics") -= size;
        self.freed.notify_one();
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Waits until `size` is free. `None` if it never can be.
    pub fn take(&self, size: usize) -> Option<Share<'_>> {
        let room = self.capacity.checked_sub(size)?;
        let _turn = self.turnstile.lock().expect("no holder panics");
        let used = self.used.lock().expect("no holder panics");
        *self.freed.wait_while(used, |used| *used > room).expect("no holder panics") += size;
        Some(Share { gate: self, size })
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.gate.free(self.size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    #[test]
    fn shares_never_add_up_to_more_than_the_capacity() {
        let (gate, in_use) = (Gate::new(5), AtomicUsize::new(0));
        assert!(gate.take(6).is_none());
        std::thread::scope(|scope| {
            for size in [2, 3, 4, 5, 1, 2] {
                let (gate, in_use) = (&gate, &in_use);
                scope.spawn(move || {
                    let _share = gate.take(size).unwrap();
                    assert!(in_use.fetch_add(size, SeqCst) + size <= 5);
                    std::thread::sleep(std::time::Duration::from_millis(5));
                    in_use.fetch_sub(size, SeqCst);
                });
            }
        });
    }
}
