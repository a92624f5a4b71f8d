//! A backend's buffers. One is kept from case to case, since allocating on a GPU takes longer than most cases.

use std::cell::Cell;

use anyhow::{Result, ensure};

use super::staging::{PLAIN_BACKENDS, STAGED_BYTES};
use crate::backends::{NAN_BYTE, OutOfMemory, cuda};
use crate::ggml::api::{Api, Handle, Tensor, USAGE_WEIGHTS};
use crate::util::platform;

const KEPT_BYTES: usize = 32 << 20;
/// CUDA sends up to 64 KiB with its kernels, which costs a change of context. More goes by a copy engine, which does not.
const LEAST_COPIED_BYTES: usize = 68 << 10;
/// Filled with NaN, so that reading past the end of repacked weights shows.
const SLACK_BYTES: usize = 1024;

pub struct Buffers {
    pub kind: Handle,
    /// Whether they hold tensors byte for byte.
    pub is_plain: bool,
    is_host: bool,
    /// Null while it is in use, and before its first.
    spare: Cell<Handle>,
    /// A sanitizer must see where a case's memory ends.
    keeps_one: bool,
    /// The kind of host memory that the device reaches without a copy, or null.
    pinned_kind: Handle,
    /// `None` while it is in use, and before its first.
    host_memory: Cell<Option<&'static mut [u8]>>,
}

pub struct Buffer {
    pub handle: Handle,
    is_kept: bool,
}

impl Buffers {
    pub fn new(api: &Api, device: Handle, backend: Handle, backend_name: &str) -> Self {
        let (none, keeps_one) = (std::ptr::null_mut(), !cuda::is_sanitized());
        // The device can reach pinned memory, so a sanitizer would not report a stray access to it.
        let pins = backend_name == "CUDA" && keeps_one;
        // SAFETY: the device and its backend are live.
        unsafe {
            Self {
                kind: (api.ggml_backend_get_default_buffer_type)(backend),
                is_plain: PLAIN_BACKENDS.contains(&backend_name),
                is_host: backend_name == "CPU",
                spare: Cell::new(none),
                keeps_one,
                pinned_kind: if pins { (api.ggml_backend_dev_host_buffer_type)(device) } else { none },
                host_memory: Cell::new(None),
            }
        }
    }

    /// [`STAGED_BYTES`] to move tensors through. They last as long as the process, so give them back.
    pub fn take_host_memory(&self, api: &Api) -> &'static mut [u8] {
        // SAFETY: the buffer type is live. Its buffer is never freed, nor used in any other way.
        let pinned = || unsafe {
            let kind = Some(self.pinned_kind).filter(|kind| !kind.is_null())?;
            let buffer = Some((api.ggml_backend_buft_alloc_buffer)(kind, STAGED_BYTES)).filter(|it| !it.is_null())?;
            (api.ggml_backend_buffer_clear)(buffer, 0);
            Some(std::slice::from_raw_parts_mut((api.ggml_backend_buffer_get_base)(buffer).cast(), STAGED_BYTES))
        };
        self.host_memory.take().or_else(pinned).unwrap_or_else(|| vec![0; STAGED_BYTES].leak())
    }

    pub fn give_host_memory_back(&self, memory: &'static mut [u8]) {
        self.host_memory.set(Some(memory));
    }

    /// How much of a buffer is moved however little of it is used.
    pub fn least_staged_bytes(&self) -> usize {
        if self.keeps_one && !self.is_host { LEAST_COPIED_BYTES } else { 0 }
    }

    fn allocate(&self, api: &Api, bytes: usize) -> Result<Handle> {
        // SAFETY: the buffer type is live.
        let handle = unsafe { (api.ggml_backend_buft_alloc_buffer)(self.kind, bytes) };
        ensure!(!handle.is_null(), OutOfMemory);
        if self.is_host {
            // SAFETY: the buffer is live.
            platform::prefer_huge_pages(unsafe { (api.ggml_backend_buffer_get_base)(handle) }, bytes);
        }
        Ok(handle)
    }

    /// A buffer with a `usage` is always new, since a backend may keep what it has made of weights.
    pub fn take(&self, api: &Api, bytes: usize, usage: Option<i32>) -> Result<Buffer> {
        let is_kept = self.keeps_one && usage.is_none() && bytes <= KEPT_BYTES;
        let mut handle = if is_kept { self.spare.replace(std::ptr::null_mut()) } else { std::ptr::null_mut() };
        if handle.is_null() {
            handle = self.allocate(api, if is_kept { KEPT_BYTES } else { bytes })?;
        }
        // SAFETY: the buffer is live.
        usage.inspect(|&usage| unsafe { (api.ggml_backend_buffer_set_usage)(handle, usage) });
        Ok(Buffer { handle, is_kept })
    }

    /// A new buffer for one tensor of weights, which is placed in it.
    pub fn for_weights(api: &Api, kind: Handle, weights: Tensor) -> Result<Buffer> {
        // SAFETY: the buffer type and the tensor are live, and the buffer has the size that the type asks for.
        unsafe {
            let bytes = (api.ggml_backend_buft_get_alloc_size)(kind, weights);
            let handle = (api.ggml_backend_buft_alloc_buffer)(kind, bytes + SLACK_BYTES);
            ensure!(!handle.is_null(), OutOfMemory);
            (api.ggml_backend_buffer_clear)(handle, NAN_BYTE);
            (api.ggml_backend_buffer_set_usage)(handle, USAGE_WEIGHTS);
            let status = (api.ggml_backend_tensor_alloc)(handle, weights, (api.ggml_backend_buffer_get_base)(handle));
            ensure!(status == 0, "the backend could not place a tensor");
            Ok(Buffer { handle, is_kept: false })
        }
    }

    /// # Safety
    /// The tensors in `buffer` must not be used again.
    pub unsafe fn give_back(&self, api: &Api, buffer: Buffer) {
        // SAFETY: the caller's promise.
        unsafe {
            if buffer.is_kept && self.spare.get().is_null() {
                (api.ggml_backend_buffer_reset)(buffer.handle);
                self.spare.set(buffer.handle);
            } else {
                (api.ggml_backend_buffer_free)(buffer.handle);
            }
        }
    }
}
