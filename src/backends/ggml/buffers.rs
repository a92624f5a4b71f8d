//! A backend's buffers. One is kept from case to case, since allocating on a GPU takes longer than most cases.

use std::cell::Cell;

use anyhow::{Result, ensure};

use super::staging::PLAIN_BACKENDS;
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
}

pub struct Buffer {
    pub handle: Handle,
    is_kept: bool,
}

impl Buffers {
    pub fn new(api: &Api, backend: Handle, backend_name: &str) -> Self {
        // SAFETY: the backend is live.
        let kind = unsafe { (api.ggml_backend_get_default_buffer_type)(backend) };
        let (is_plain, is_host) = (PLAIN_BACKENDS.contains(&backend_name), backend_name == "CPU");
        Self { kind, is_plain, is_host, spare: Cell::new(std::ptr::null_mut()), keeps_one: !cuda::is_sanitized() }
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

    /// A buffer with a `usage` is always new, since that cannot be undone.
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
