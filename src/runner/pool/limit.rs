//! How many workers may be busy.
//!
//! Extra GPU workers start one at a time, since creating a context blocks the others, and a short run ends before
//! more workers make up for that. Vulkan's start at once, since each spends its first seconds compiling on a core.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::ggml::Device;
use crate::runner::semaphore::{Permit, Semaphore};

const FIRST_GPU_WORKERS: usize = 4;
const GPU_WORKER_INTERVAL: Duration = Duration::from_millis(1500);

/// Every busy worker of any GPU holds a part of this.
static GPUS: Semaphore = Semaphore::new(usize::MAX);

pub struct WorkerLimit {
    workers: Semaphore,
    is_gpu: bool,
    /// How many are not allowed yet, and when the next is.
    pending: Mutex<(usize, Instant)>,
}

impl WorkerLimit {
    pub fn new(count: usize, device: &Device) -> Self {
        let is_gpu = device.is_gpu;
        let pending = if is_gpu && !device.is_vulkan() { count.saturating_sub(FIRST_GPU_WORKERS) } else { 0 };
        let next = Instant::now() + GPU_WORKER_INTERVAL;
        Self { workers: Semaphore::partly_taken(count, pending), is_gpu, pending: Mutex::new((pending, next)) }
    }

    fn raise_until(&self, now: Instant) {
        let mut pending = self.pending.lock().expect("no holder panics");
        while pending.0 > 0 && pending.1 <= now {
            *pending = (pending.0 - 1, pending.1 + GPU_WORKER_INTERVAL);
            self.workers.free(1);
        }
    }

    /// Waits until one more worker may be busy.
    pub fn take_worker(&self) -> Option<Permit<'_>> {
        self.raise_until(Instant::now());
        self.workers.take(1)
    }

    /// With `is_alone`, it waits until no worker of any pool is busy on a GPU, and keeps it so.
    pub fn take_gpu(&self, is_alone: bool) -> Option<Permit<'static>> {
        self.is_gpu.then(|| GPUS.take(if is_alone { GPUS.capacity() } else { 1 })).flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_cuda_card_gets_its_extra_workers_one_at_a_time() {
        let gpu = WorkerLimit::new(6, &Device::imagined("CUDA"));
        let second = gpu.pending.lock().unwrap().1 + GPU_WORKER_INTERVAL;
        let available = |now| {
            gpu.raise_until(now);
            gpu.workers.available()
        };
        let times = [second - 2 * GPU_WORKER_INTERVAL, second - GPU_WORKER_INTERVAL, second + 9 * GPU_WORKER_INTERVAL];
        assert_eq!(times.map(available), [4, 5, 6]);
        for backend in ["CPU", "Vulkan"] {
            assert_eq!(WorkerLimit::new(6, &Device::imagined(backend)).workers.available(), 6);
        }
    }

    #[test]
    fn a_case_that_runs_alone_blocks_every_gpu_and_no_cpu() {
        let _alone = WorkerLimit::new(1, &Device::imagined("CUDA")).take_gpu(true);
        assert_eq!(GPUS.available(), 0);
        assert!(WorkerLimit::new(1, &Device::imagined("CPU")).take_gpu(true).is_none());
    }
}
