//! NVIDIA GPUs: our own kernel set, and evidence of what ran on them.

mod blas;
mod card;
mod compile;
mod driver;
mod kernel_names;
mod libraries;
mod nvrtc;
mod plan;
mod products;
mod routing;
mod set;
mod trace;

use anyhow::Result;

pub use trace::{Detail, Trace, Tracer};

use super::Target;
use crate::ggml::kernel_switches::{COMPUTE_TYPE, DISABLE_GRAPHS, KERNEL_FOLDER, SANITIZED};
use crate::ggml::{Device, Source};
use card::Card;

const BACKEND: &str = "kernels";

pub fn is_sanitized() -> bool {
    std::env::var_os(SANITIZED).is_some()
}

pub fn devices() -> Result<Vec<Device>> {
    let count = Card::count()?;
    let versions = vec![
        ("driver".to_owned(), card::driver_version()?),
        ("NVRTC".to_owned(), nvrtc::version()?),
        ("cuBLAS".to_owned(), blas::version()?),
    ];
    let device = |index| {
        let card = Card::at(index)?;
        Ok(Device {
            source: Source::Kernels,
            index,
            name: if index == 0 { BACKEND.to_owned() } else { format!("{BACKEND}{index}") },
            backend: BACKEND.to_owned(),
            description: card.name()?,
            is_gpu: true,
            capability: Some(card.capability()),
            peak_bandwidth: card.peak_bandwidth(),
            features: vec!["USE_GRAPHS".to_owned()],
            versions: versions.clone(),
            remote_names: None,
        })
    };
    (0..count).map(device).collect()
}

pub fn open(index: usize) -> Result<Box<dyn Target>> {
    Ok(Box::new(set::KernelSet::open(&Card::at(index)?)?))
}

/// Adds the compute capability, the peak bandwidth, and the versions of NVIDIA's libraries, to a device of ggml's CUDA backend.
pub fn describe(device: &mut Device) {
    let ordinal = device.name.strip_prefix("CUDA").and_then(|ordinal| ordinal.parse().ok());
    if let Some(card) = ordinal.and_then(|ordinal| Card::at(ordinal).ok()) {
        device.capability = Some(card.capability());
        device.peak_bandwidth = card.peak_bandwidth();
        device.versions.extend(card::driver_version().map(|version| ("driver".to_owned(), version)));
    }
    device.versions.extend(libraries::runtime_version().map(|version| ("CUDA runtime".to_owned(), version)));
    device.versions.extend(blas::loaded_version().map(|version| ("cuBLAS".to_owned(), version)));
}
