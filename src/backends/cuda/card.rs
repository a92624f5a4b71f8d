//! The GPUs that the driver sees. Asking about one makes no context.

use std::ffi::CStr;

use anyhow::{Context, Result};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};

use super::driver::Check;
use super::libraries::{self, DRIVER};

pub struct Card {
    pub handle: sys::CUdevice,
    /// As in `sm_90`.
    pub architecture: i32,
}

fn initialise() -> Result<()> {
    DRIVER.require()?;
    // SAFETY: the driver is loaded.
    unsafe { sys::cuInit(0) }.check("cuInit").context("the NVIDIA driver has no GPU to offer")
}

fn attribute(device: sys::CUdevice, attribute: Attribute) -> Result<i32> {
    let mut value = 0;
    // SAFETY: the pointer is to a local.
    unsafe { sys::cuDeviceGetAttribute(&mut value, attribute, device) }.check("cuDeviceGetAttribute")?;
    Ok(value)
}

/// The driver's release, where its file tells it, and the CUDA version that it supports.
pub fn driver_version() -> Result<String> {
    initialise()?;
    let mut version = 0;
    // SAFETY: the pointer is to a local.
    unsafe { sys::cuDriverGetVersion(&mut version) }.check("cuDriverGetVersion")?;
    let cuda = format!("CUDA {}.{}", version / 1000, version % 1000 / 10);
    let file = libraries::mapped("cuda").unwrap_or_default();
    Ok(match file.rsplit_once(".so.") {
        Some((_, release)) if release.len() > "1.1".len() => format!("{release} ({cuda})"),
        _ => cuda,
    })
}

impl Card {
    pub fn count() -> Result<usize> {
        initialise()?;
        let mut count = 0;
        // SAFETY: the pointer is to a local.
        unsafe { sys::cuDeviceGetCount(&mut count) }.check("cuDeviceGetCount")?;
        Ok(count.try_into()?)
    }

    pub fn at(index: usize) -> Result<Self> {
        initialise()?;
        let mut handle = 0;
        // SAFETY: the pointer is to a local.
        unsafe { sys::cuDeviceGet(&mut handle, index.try_into()?) }.check("cuDeviceGet")?;
        let major = attribute(handle, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(handle, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(Self { handle, architecture: 10 * major + minor })
    }

    pub fn name(&self) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: the length is that of the array, less a final zero.
        unsafe { sys::cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.handle) }.check("cuDeviceGetName")?;
        Ok(CStr::from_bytes_until_nul(&name)?.to_string_lossy().into_owned())
    }

    pub fn capability(&self) -> f32 {
        self.architecture as f32 / 10.0
    }

    /// In bytes a second. The bus moves data on both edges of the clock.
    pub fn peak_bandwidth(&self) -> Option<f64> {
        let kilohertz = attribute(self.handle, Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE).ok()?;
        let bits = attribute(self.handle, Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH).ok()?;
        Some(2e3 * f64::from(kilohertz) * f64::from(bits) / 8.0).filter(|&bandwidth| bandwidth > 0.0)
    }
}
