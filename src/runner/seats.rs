//! How many workers may be busy.
//!
//! A GPU's seats open one by one, because making a context holds up every other process on the card, and a short run
//! ends before more workers pay for that.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::gate::{Gate, Share};

const FIRST_GPU_SEATS: usize = 4;
const GPU_SEAT_INTERVAL: Duration = Duration::from_millis(1500);

/// What all busy workers of all GPUs have a share of.
static GPUS: Gate = Gate::new(usize::MAX);

pub struct Seats {
    gate: Gate,
    is_gpu: bool,
    interval: Duration,
    /// How many are still closed, and when the next opens.
    closed: Mutex<(usize, Instant)>,
}

impl Seats {
    pub fn new(count: usize, is_gpu: bool) -> Self {
        Self::opening(count, is_gpu, GPU_SEAT_INTERVAL)
    }

    fn opening(count: usize, is_gpu: bool, interval: Duration) -> Self {
        let closed = if is_gpu { count.saturating_sub(FIRST_GPU_SEATS) } else { 0 };
        let gate = Gate::partly_taken(count, closed);
        Self { gate, is_gpu, interval, closed: Mutex::new((closed, Instant::now() + interval)) }
    }

    /// With `is_alone`, it waits until no worker of any crew is busy on a GPU, and keeps it so.
    pub fn take(&self, is_alone: bool) -> [Option<Share<'_>>; 2] {
        let mut closed = self.closed.lock().expect("no holder panics");
        while closed.0 > 0 && closed.1 <= Instant::now() {
            *closed = (closed.0 - 1, closed.1 + self.interval);
            self.gate.free(1);
        }
        drop(closed);
        let share = if is_alone { GPUS.capacity() } else { 1 };
        [self.gate.take(1), self.is_gpu.then(|| GPUS.take(share)).flatten()]
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    /// Whether a seat of `seats` can be had while `held` lasts.
    fn admits<T>(seats: &Seats, is_alone: bool, held: T) -> bool {
        let (sender, receiver) = mpsc::channel();
        std::thread::scope(|scope| {
            scope.spawn(|| sender.send(seats.take(is_alone).len()));
            let answer = receiver.recv_timeout(Duration::from_secs(1));
            drop(held);
            answer.is_ok()
        })
    }

    // One test, since all GPUs share a gate.
    #[test]
    fn a_gpu_opens_its_seats_with_time_and_can_be_had_alone() {
        let [early, late] = [3600, 0].map(|seconds| Seats::opening(5, true, Duration::from_secs(seconds)));
        let cpu = Seats::new(5, false);
        let take = |seats, count| Vec::from_iter((0..count).map(|_| Seats::take(seats, false)));
        assert!(!admits(&early, false, take(&early, 4)));
        assert!(admits(&late, false, take(&late, 4)) && admits(&cpu, false, take(&cpu, 4)));
        assert!(!admits(&late, false, take(&late, 5)));

        assert!(!admits(&late, true, early.take(false)) && !admits(&late, false, early.take(true)));
        assert!(admits(&late, true, cpu.take(false)) && admits(&cpu, false, late.take(true)));
    }
}
