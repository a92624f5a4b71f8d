//! NVIDIA GPUs: our own kernel set, and evidence of what ran on them.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::{Device, Target};

/// The environment variables that the kernel set reads.
pub const SWITCHES: &[&str] = &[];

/// Whether an NVIDIA driver is installed. Cheap, and safe to call outside a worker.
pub fn has_driver() -> bool {
    false
}

pub fn devices() -> Result<Vec<Device>> {
    bail!("the kernel set is not part of this build")
}

pub fn open(_index: usize) -> Result<Box<dyn Target>> {
    bail!("the kernel set is not part of this build")
}

/// Adds the compute capability, the peak bandwidth, and the versions of the driver and cuBLAS, to a device of ggml's CUDA backend.
pub fn describe(_device: &mut Device) {}

/// What one call ran on the GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    pub kernels: Vec<String>,
    pub cublas: bool,
    pub replayed: bool,
}

pub struct Tracer;

impl Tracer {
    pub fn start() -> Result<Self> {
        bail!("tracing is not part of this build")
    }

    /// What ran since the last call.
    pub fn take(&mut self) -> Trace {
        Trace::default()
    }
}
