//! The driver API as the kernel set uses it: one context, one module, and one stream that orders all work.

use std::ffi::{CString, c_void};
use std::ptr::{self, null_mut};

use anyhow::{Context, Result, bail};
use cudarc::driver::DriverError;
use cudarc::driver::sys::{self, CUresult};

use super::card::Card;
use super::plan::Format;
use crate::backends::OutOfMemory;
use crate::tensor::Layout;

const GUARD_BYTES: usize = 1024;
/// NaN in every float type, so that reading a guard shows too.
const GUARD_FILL: u8 = 0xff;

const THREADS: usize = 256;
const MOST_BLOCKS: usize = 1 << 16;

pub trait Check {
    fn check(self, call: &str) -> Result<()>;
}

impl Check for CUresult {
    fn check(self, call: &str) -> Result<()> {
        match self {
            Self::CUDA_SUCCESS => Ok(()),
            Self::CUDA_ERROR_OUT_OF_MEMORY => bail!(OutOfMemory),
            _ => match DriverError(self).error_string() {
                Ok(text) => bail!("{call} failed with {self:?}: {}", text.to_string_lossy()),
                Err(_) => bail!("{call} failed with {self:?}"),
            },
        }
    }
}

/// A place in the device's memory.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Address(pub u64);

impl Address {
    pub const NULL: Self = Self(0);

    pub fn plus(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }
}

/// The twin of `Tensor` in kernels/common.cu.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Tensor {
    pub data: Address,
    ne: [usize; 4],
    nb: [usize; 4],
}

impl Tensor {
    pub fn new(storage: Address, layout: &Layout) -> Self {
        Self { data: storage.plus(layout.offset), ne: layout.ne, nb: layout.nb }
    }
}

/// A value that has the bytes of a kernel's parameter. `usize` is the kernels' `i64`.
pub trait Argument {}

impl Argument for Address {}
impl Argument for Format {}
impl Argument for Tensor {}
impl Argument for f32 {}
impl Argument for usize {}

pub struct Grid {
    pub blocks: [usize; 2],
    pub threads: usize,
}

impl Grid {
    /// For a kernel that loops over `count` items with `FOR_EACH`.
    pub fn over(count: usize) -> Self {
        Self { blocks: [count.div_ceil(THREADS).clamp(1, MOST_BLOCKS), 1], threads: THREADS }
    }
}

/// Its handles last as long as the worker.
pub struct Gpu {
    pub stream: sys::CUstream,
    module: sys::CUmodule,
    guard_bytes: usize,
}

impl Gpu {
    /// `image` is what NVRTC made for this card.
    pub fn open(card: &Card, image: &[u8], with_guards: bool) -> Result<Self> {
        let (mut context, mut stream, mut module) = (null_mut(), null_mut(), null_mut());
        // SAFETY: the pointers are to locals, and the image is a whole cubin or PTX that ends in a zero.
        unsafe {
            sys::cuDevicePrimaryCtxRetain(&mut context, card.handle).check("cuDevicePrimaryCtxRetain")?;
            sys::cuCtxSetCurrent(context).check("cuCtxSetCurrent")?;
            let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
            sys::cuStreamCreate(&mut stream, flags).check("cuStreamCreate")?;
            let loaded = sys::cuModuleLoadData(&mut module, image.as_ptr().cast()).check("cuModuleLoadData");
            loaded.context("the driver cannot load the kernels; it may be older than NVRTC")?;
        }
        Ok(Self { stream, module, guard_bytes: if with_guards { GUARD_BYTES } else { 0 } })
    }

    pub fn synchronise(&self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { sys::cuStreamSynchronize(self.stream) }.check("cuStreamSynchronize")
    }

    /// An allocation of its own, so that Compute Sanitizer knows its exact bounds.
    pub fn allocate(&self, bytes: usize) -> Result<Buffer> {
        let (mut base, whole) = (0, bytes + 2 * self.guard_bytes);
        // SAFETY: the pointer is to a local.
        unsafe { sys::cuMemAlloc_v2(&mut base, whole) }.check("cuMemAlloc")?;
        let buffer = Buffer { base: Address(base), guard_bytes: self.guard_bytes, bytes };
        if self.guard_bytes > 0 {
            self.fill(buffer.base, whole, GUARD_FILL)?;
        }
        Ok(buffer)
    }

    pub fn fill(&self, start: Address, bytes: usize, value: u8) -> Result<()> {
        // SAFETY: only device memory is touched.
        unsafe { sys::cuMemsetD8Async(start.0, value, bytes, self.stream) }.check("cuMemsetD8Async")
    }

    pub fn upload(&self, to: Address, bytes: &[u8]) -> Result<()> {
        // SAFETY: the slice outlives the copy, which is waited for.
        unsafe { sys::cuMemcpyHtoDAsync_v2(to.0, bytes.as_ptr().cast(), bytes.len(), self.stream) }
            .check("cuMemcpyHtoDAsync")?;
        self.synchronise()
    }

    pub fn download(&self, from: Address, count: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0u8; count];
        // SAFETY: as in `upload`.
        unsafe { sys::cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), from.0, count, self.stream) }
            .check("cuMemcpyDtoHAsync")?;
        self.synchronise()?;
        Ok(bytes)
    }

    /// Says how many bytes were changed on which side of `buffer`, if any were.
    pub fn damaged_guard(&self, buffer: &Buffer) -> Result<Option<String>> {
        if buffer.guard_bytes == 0 {
            return Ok(None);
        }
        for (side, start) in [("before", buffer.base), ("after", buffer.start().plus(buffer.bytes))] {
            let changed = self.download(start, buffer.guard_bytes)?.iter().filter(|&&byte| byte != GUARD_FILL).count();
            if changed > 0 {
                return Ok(Some(format!("{changed} bytes {side}")));
            }
        }
        Ok(None)
    }

    /// # Safety
    ///
    /// `arguments` must match the kernel's parameters in number and size, since the driver copies that much.
    pub unsafe fn launch(&self, kernel: &str, grid: Grid, arguments: &[&dyn Argument]) -> Result<()> {
        let (name, mut function) = (CString::new(kernel)?, null_mut());
        let mut pointers: Vec<*mut c_void> =
            arguments.iter().map(|&argument| ptr::from_ref(argument).cast::<c_void>().cast_mut()).collect();
        let (x, y, threads) = (grid.blocks[0].try_into()?, grid.blocks[1].try_into()?, grid.threads.try_into()?);
        // SAFETY: the module and the stream are live, and the caller vouches for the arguments.
        unsafe {
            sys::cuModuleGetFunction(&mut function, self.module, name.as_ptr()).check(kernel)?;
            sys::cuLaunchKernel(function, x, y, 1, threads, 1, 1, 0, self.stream, pointers.as_mut_ptr(), null_mut())
                .check(kernel)
        }
    }

    /// Records what `enqueue` puts on the stream, without running it. It fails if `enqueue` synchronises.
    pub fn capture(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<Capture> {
        let (mut graph, mut executable) = (null_mut(), null_mut());
        // SAFETY: the stream is live, the pointers are to locals, and an executable does not need its graph.
        unsafe {
            let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
            sys::cuStreamBeginCapture_v2(self.stream, mode).check("cuStreamBeginCapture")?;
            let enqueued = enqueue();
            let ended = sys::cuStreamEndCapture(self.stream, &mut graph).check("cuStreamEndCapture");
            let made = enqueued
                .and(ended)
                .and_then(|()| sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0).check("cuGraphInstantiate"));
            if !graph.is_null() {
                sys::cuGraphDestroy(graph);
            }
            made.map(|()| Capture(executable))
        }
    }

    pub fn replay(&self, capture: &Capture) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { sys::cuGraphLaunch(capture.0, self.stream) }.check("cuGraphLaunch")
    }
}

pub struct Capture(sys::CUgraphExec);

impl Drop for Capture {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again.
        unsafe { sys::cuGraphExecDestroy(self.0) };
    }
}

pub struct Buffer {
    base: Address,
    guard_bytes: usize,
    pub bytes: usize,
}

impl Buffer {
    pub fn start(&self) -> Address {
        self.base.plus(self.guard_bytes)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the memory is not used again, and the call waits for work that still does.
        unsafe { sys::cuMemFree_v2(self.base.0) };
    }
}
