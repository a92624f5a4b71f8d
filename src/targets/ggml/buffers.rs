//! A backend's buffers. One is kept from case to case, since allocating on a GPU takes longer than most cases.

use std::cell::Cell;

use anyhow::{Result, ensure};

use super::api::{Api, Handle};
use crate::targets::{OutOfMemory, cuda};

const KEPT_BYTES: usize = 32 << 20;

pub struct Buffers {
    pub kind: Handle,
    /// Whether they hold tensors byte for byte.
    pub is_plain: bool,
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
    pub fn new(api: &Api, backend: Handle, is_plain: bool) -> Self {
        // SAFETY: the backend is live.
        let kind = unsafe { (api.ggml_backend_get_default_buffer_type)(backend) };
        Self { kind, is_plain, spare: Cell::new(std::ptr::null_mut()), keeps_one: !cuda::is_sanitized() }
    }

    /// A buffer with a `usage` is always new, since that cannot be undone.
    pub fn take(&self, api: &Api, bytes: usize, usage: Option<i32>) -> Result<Buffer> {
        let is_kept = self.keeps_one && usage.is_none() && bytes <= KEPT_BYTES;
        let mut handle = if is_kept { self.spare.replace(std::ptr::null_mut()) } else { std::ptr::null_mut() };
        if handle.is_null() {
            // SAFETY: the buffer type is live.
            handle =
                unsafe { (api.ggml_backend_buft_alloc_buffer)(self.kind, if is_kept { KEPT_BYTES } else { bytes }) };
        }
        ensure!(!handle.is_null(), OutOfMemory);
        // SAFETY: the buffer is live.
        usage.inspect(|&usage| unsafe { (api.ggml_backend_buffer_set_usage)(handle, usage) });
        Ok(Buffer { handle, is_kept })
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
