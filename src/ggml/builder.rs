//! A ggml context, and the calls that make nodes in it.

use anyhow::{Result, ensure};

use super::api::{Api, Handle, InitParams, RawTensor, Symbol, TYPE_I8, Tensor, string};
use super::signature::{Arguments, Constructor, Setter};

/// A ggml context. Its methods panic on a tensor that is not its own.
pub struct Builder<'a> {
    pub api: &'a Api,
    context: Handle,
}

impl<'a> Builder<'a> {
    /// `arena` holds the tensors' descriptions, but not their data.
    pub fn new(api: &'a Api, arena: &'a mut [u128]) -> Self {
        let params = InitParams { mem_size: size_of_val(arena), mem_buffer: arena.as_mut_ptr().cast(), no_alloc: true };
        // SAFETY: the arena is aligned as ggml needs, and is borrowed for as long as the context lives.
        Self { api, context: unsafe { (api.ggml_init)(params) } }
    }

    pub fn context(&self) -> Handle {
        self.context
    }

    pub fn has(&self, function: impl Into<Symbol>) -> bool {
        self.api.library.find(function.into()).is_some()
    }

    /// `tensor`, which is then known to be live for as long as the context.
    pub(super) fn checked(&self, tensor: Tensor) -> Tensor {
        assert!(self.walk().any(|own| own == tensor), "a tensor is not of this context");
        tensor
    }

    pub fn node<A: Arguments>(&self, constructor: Constructor<A>, arguments: A) -> Result<Tensor> {
        // SAFETY: the table of functions pairs each name with its arguments, and each tensor is checked.
        let node = unsafe { arguments.construct(self.api.library.require(constructor.0)?, self) };
        ensure!(node != Tensor::NONE, "{} returned no tensor", constructor.0.name);
        Ok(node)
    }

    pub fn set<A: Arguments, R>(&self, setter: Setter<A, R>, arguments: A) -> Result<()> {
        // SAFETY: as in `node`.
        unsafe { arguments.call::<R>(self.api.library.require(setter.0)?, self) };
        Ok(())
    }

    /// A copy, since a later call may change the tensor.
    pub fn raw(&self, tensor: Tensor) -> RawTensor {
        // SAFETY: the tensor is live.
        unsafe { self.checked(tensor).0.read() }
    }

    fn change(&self, tensor: Tensor, change: impl FnOnce(&mut RawTensor)) {
        // SAFETY: the tensor is live, and no reference to it is ever kept.
        change(unsafe { &mut *self.checked(tensor).0 });
    }

    /// For a parameter that the node's constructor does not take as the node stores it.
    pub fn set_op_param(&self, node: Tensor, slot: usize, value: i32) {
        self.change(node, |node| node.op_params[slot] = value);
    }

    /// No constructor takes the stride of axis 0.
    pub fn set_element_stride(&self, view: Tensor, bytes: usize) {
        self.change(view, |view| view.nb[0] = bytes);
    }

    /// Makes `node` a view of `target`, which is all that ggml's `_inplace` constructors do differently.
    pub fn overwrite(&self, node: Tensor, target: Tensor) {
        let (RawTensor { view_offset, nb, .. }, owner) = (self.raw(target), self.owner(target));
        self.change(node, |node| (node.view_src, node.view_offset, node.nb) = (owner, view_offset, nb));
    }

    /// The tensor whose memory `tensor` lies in.
    pub fn owner(&self, tensor: Tensor) -> Tensor {
        Some(self.raw(tensor).view_src).filter(|owner| *owner != Tensor::NONE).unwrap_or(tensor)
    }

    /// Of a tensor without blocks.
    pub fn is_contiguous(&self, tensor: Tensor) -> bool {
        let RawTensor { ne, nb, .. } = self.raw(tensor);
        (1..4).all(|axis| ne[axis] == 1 || nb[axis] == nb[0] * ne[..axis].iter().product::<i64>() as usize)
    }

    pub fn op_name(&self, tensor: Tensor) -> String {
        // SAFETY: the tensor is live, and ggml returns a static string.
        unsafe { string((self.api.ggml_op_desc)(self.checked(tensor))) }
    }

    pub fn tensor(&self, ty: i32, ne: [usize; 4]) -> Tensor {
        let [ne0, ne1, ne2, ne3] = ne.map(|size| size as i64);
        // SAFETY: the context is live, and ggml checks the type.
        unsafe { (self.api.ggml_new_tensor_4d)(self.context, ty, ne0, ne1, ne2, ne3) }
    }

    pub fn bytes(&self, count: usize) -> Tensor {
        self.tensor(TYPE_I8, [count, 1, 1, 1])
    }

    /// Every tensor of the context, also those that a constructor made for itself.
    pub fn tensors(&self) -> Vec<Tensor> {
        self.walk().collect()
    }

    fn walk(&self) -> impl Iterator<Item = Tensor> {
        let some = |tensor| (tensor != Tensor::NONE).then_some(tensor);
        // SAFETY: the context is live, and each tensor passed is one of its own.
        unsafe {
            let first = some((self.api.ggml_get_first_tensor)(self.context));
            std::iter::successors(first, move |&tensor| some((self.api.ggml_get_next_tensor)(self.context, tensor)))
        }
    }

    pub fn nodes(&self, graph: Handle) -> impl Iterator<Item = Tensor> {
        // SAFETY: the graph is this context's own.
        unsafe { self.api.nodes(graph) }
    }

    /// The first node of `graph` that `device` does not support.
    pub fn declined(&self, device: Handle, graph: Handle) -> Option<Tensor> {
        // SAFETY: the device and the nodes are live.
        self.nodes(graph).find(|&node| !unsafe { (self.api.ggml_backend_dev_supports_op)(device, node) })
    }
}

impl Drop for Builder<'_> {
    fn drop(&mut self) {
        // SAFETY: the context is not used again.
        unsafe { (self.api.ggml_free)(self.context) }
    }
}
