//! A node that decodes its source with the build's own `to_float`, which is no op of ggml.

use std::ffi::c_void;

use anyhow::{Context, Result, ensure};

use super::api::{Tensor, function};
use super::functions::ggml_custom_4d;
use super::{Builder, inventory};
use crate::tensor::Type;

/// Row by row, as llama.cpp calls it.
unsafe extern "C" fn decode(result: Tensor, thread: i32, threads: i32, to_float: *const c_void) {
    // SAFETY: the backend calls this with the node that `decoded` made: both tensors are contiguous, of one shape, and
    // in host memory. The user data is a `ggml_to_float_t`.
    unsafe {
        let to_float = function::<unsafe extern "C" fn(*const u8, *mut u8, i64)>(to_float);
        let (result, source) = (&*result.0, &*(*result.0).src[0].0);
        let rows = result.ne[1..].iter().product::<i64>() as usize;
        for row in (thread as usize..rows).step_by(threads as usize) {
            to_float(source.data.add(row * source.nb[1]), result.data.add(row * result.nb[1]), result.ne[0]);
        }
    }
}

impl Builder<'_> {
    /// A CUSTOM node of f32, for a contiguous `source` of type `ty`. Only backends on the host take it.
    pub fn decoded(&self, source: Tensor, ty: Type) -> Result<Tensor> {
        let mut types = inventory::types(self.api.library)?.into_iter();
        let (_, to_float) = types
            .find(|(entry, _)| entry.id == ty.ggml_id() && entry.name.eq_ignore_ascii_case(ty.name()))
            .with_context(|| format!("the build lacks the type {ty}"))?;
        ensure!(!to_float.is_null(), "the build has no to_float for {ty}");
        let (custom, mut source) = (self.api.library.get(ggml_custom_4d)?, source);
        let ([ne0, ne1, ne2, ne3], ty, sources, tasks) = (self.raw(source).ne, Type::F32.ggml_id(), 1, 1);
        // SAFETY: the source is this context's own, and `decode` expects this node and this user data.
        Ok(unsafe { custom(self.context(), ty, ne0, ne1, ne2, ne3, &raw mut source, sources, decode, tasks, to_float) })
    }
}
