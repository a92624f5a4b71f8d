//! Results in the place of a source.

use crate::ggml::api::Tensor;
use crate::ggml::builder::Builder;

impl Builder<'_> {
    /// Makes `node` a view of `target`, which is all that ggml's `_inplace` constructors do differently.
    pub fn overwrite(&self, node: Tensor, target: Tensor) {
        let raw = self.raw(target);
        let (owner, offset, nb) = (raw.view_src, raw.view_offset, raw.nb);
        // SAFETY: the tensor is this context's own, and has no memory yet.
        let node = unsafe { &mut *node.0 };
        (node.view_src, node.view_offset, node.nb) = (if owner == Tensor::NONE { target } else { owner }, offset, nb);
    }
}
