//! Turns one of our graphs into ggml's, and checks that ggml understood it as we meant it.

use std::ffi::c_void;

use anyhow::{Context, Result, ensure};

use super::api::{Api, Handle, InitParams, RawTensor, Symbol, TYPE_I8, Tensor, function, string, symbol};
use crate::graph::{Graph, Input, Kind, Layout, NodeId, View};

/// A value that C takes as Rust lays it out.
pub trait Argument: Copy {}
impl Argument for Tensor {}
impl Argument for bool {}
impl Argument for i32 {}
impl Argument for i64 {}
impl Argument for usize {}
impl Argument for f32 {}
impl<const N: usize> Argument for &[i32; N] {}

/// A tuple of arguments, whose types spell the signature of the function that takes them.
pub trait Arguments {
    /// # Safety
    /// `address` must be a function of exactly these arguments.
    unsafe fn call(self, address: *const c_void);

    /// # Safety
    /// `address` must be a function of a context and these arguments that returns a tensor.
    unsafe fn construct(self, address: *const c_void, context: Handle) -> Tensor;
}

macro_rules! arguments {
    () => {};
    ($first:ident $($rest:ident)*) => {
        #[allow(non_snake_case)]
        impl<$first: Argument, $($rest: Argument),*> Arguments for ($first, $($rest),*) {
            unsafe fn call(self, address: *const c_void) {
                let ($first, $($rest),*) = self;
                // SAFETY: the caller's promise.
                unsafe { function::<unsafe extern "C" fn($first, $($rest),*)>(address)($first, $($rest),*) }
            }

            unsafe fn construct(self, address: *const c_void, context: Handle) -> Tensor {
                let ($first, $($rest),*) = self;
                // SAFETY: the caller's promise.
                unsafe { function::<unsafe extern "C" fn(Handle, $first, $($rest),*) -> Tensor>(address)(context, $first, $($rest),*) }
            }
        }
        arguments!($($rest)*);
    };
}
arguments!(A B C D E F G H I J K L M N O P);

/// A ggml context. Its methods trust an op's file to name the argument types of the function that it calls;
/// a mistake there can only bring down a worker.
pub struct Builder<'a> {
    pub(super) api: &'a Api,
    pub(super) context: Handle,
}

/// A graph in ggml's terms.
pub struct Built {
    /// One for each of our nodes.
    pub tensors: Vec<Tensor>,
    pub graph: Handle,
}

impl<'a> Builder<'a> {
    /// `arena` holds the tensors' descriptions, but not their data.
    pub(super) fn new(api: &'a Api, arena: &'a mut [u128]) -> Self {
        let params = InitParams { mem_size: size_of_val(arena), mem_buffer: arena.as_mut_ptr().cast(), no_alloc: true };
        // SAFETY: the arena is aligned as ggml needs, and is borrowed for as long as the context lives.
        Self { api, context: unsafe { (api.ggml_init)(params) } }
    }

    pub fn has(&self, symbol: Symbol) -> bool {
        self.api.library.find(symbol).is_some()
    }

    pub(super) fn address(&self, symbol: Symbol) -> Result<*const c_void> {
        self.api.library.find(symbol).with_context(|| format!("the build lacks {}", symbol.name))
    }

    /// Calls a constructor, with the context before `arguments`.
    pub fn node(&self, constructor: Symbol, arguments: impl Arguments) -> Result<Tensor> {
        // SAFETY: see the type's description.
        let node = unsafe { arguments.construct(self.address(constructor)?, self.context) };
        ensure!(node != Tensor::NONE, "{} returned no tensor", constructor.name);
        Ok(node)
    }

    /// Calls a function that changes a node.
    pub fn set(&self, setter: Symbol, arguments: impl Arguments) -> Result<()> {
        // SAFETY: see the type's description.
        unsafe { arguments.call(self.address(setter)?) };
        Ok(())
    }

    /// For a parameter that the node's constructor was not given.
    pub fn set_op_param(&self, node: Tensor, slot: usize, value: i32) {
        // SAFETY: the tensor is this context's own.
        unsafe { (*node.0).op_params[slot] = value };
    }

    pub(super) fn raw(&self, tensor: Tensor) -> &RawTensor {
        // SAFETY: tensors come from this context, and live as long as it does.
        unsafe { &*tensor.0 }
    }

    pub(super) fn op_name(&self, tensor: Tensor) -> String {
        // SAFETY: ggml returns a static string.
        unsafe { string((self.api.ggml_op_desc)(tensor)) }
    }

    pub(super) fn tensor(&self, ty: i32, ne: [usize; 4]) -> Tensor {
        let [ne0, ne1, ne2, ne3] = ne.map(|size| size as i64);
        // SAFETY: the context is live, and ggml checks the type.
        unsafe { (self.api.ggml_new_tensor_4d)(self.context, ty, ne0, ne1, ne2, ne3) }
    }

    pub(super) fn bytes(&self, count: usize) -> Tensor {
        self.tensor(TYPE_I8, [count, 1, 1, 1])
    }

    /// Every tensor of the context, also those that a constructor made for itself.
    pub(super) fn tensors(&self) -> Vec<Tensor> {
        let some = |tensor| (tensor != Tensor::NONE).then_some(tensor);
        // SAFETY: the context is live, and each tensor passed is one of its own.
        unsafe {
            let first = some((self.api.ggml_get_first_tensor)(self.context));
            std::iter::successors(first, |&tensor| some((self.api.ggml_get_next_tensor)(self.context, tensor)))
                .collect()
        }
    }

    pub(super) fn nodes(&self, graph: Handle) -> impl Iterator<Item = Tensor> {
        // SAFETY: the graph is this context's own.
        unsafe { self.api.nodes(graph) }
    }

    /// The first node of `graph` that `device` does not support.
    pub(super) fn declined(&self, device: Handle, graph: Handle) -> Option<Tensor> {
        // SAFETY: the device and the nodes are live.
        self.nodes(graph).find(|&node| !unsafe { (self.api.ggml_backend_dev_supports_op)(device, node) })
    }

    /// `padded_rows` gives the multiple to which this build needs an input's rows padded. In place of the `copied`
    /// inputs, the ops get copies, which are made before all else.
    pub(super) fn build(
        &self,
        graph: &Graph,
        copied: &[NodeId],
        mut padded_rows: impl FnMut(&Input) -> usize,
    ) -> Result<Built> {
        let (mut tensors, mut used) = (Vec::new(), Vec::<Tensor>::new());
        for (id, node) in graph.nodes.iter().enumerate() {
            let mut layout = node.layout;
            let tensor = match &node.kind {
                Kind::Input(input) => {
                    let [ne0, rows, ne2, ne3] = layout.ne;
                    layout = Layout::contiguous(layout.ty, [ne0, rows.next_multiple_of(padded_rows(input)), ne2, ne3])?;
                    self.tensor(layout.ty.ggml_id(), layout.ne)
                }
                Kind::View { of, how } => self.view(used[*of], *how, &layout)?,
                Kind::Op { op, sources } => {
                    let tensor = op.emit(self, &sources.iter().map(|&source| used[source]).collect::<Vec<_>>())?;
                    let name = self.op_name(tensor);
                    ensure!(name == op.name(), "the build makes a {name} node for {}", op.name());
                    tensor
                }
            };
            self.check_layout(tensor, &layout)?;
            tensors.push(tensor);
            used.push(if copied.contains(&id) { self.node(symbol!(ggml_cont), (tensor,))? } else { tensor });
        }
        // SAFETY: the context is live, and the tensors are its own.
        let graph = unsafe {
            let graph = (self.api.ggml_new_graph)(self.context);
            for &node in copied.iter().chain([&(used.len() - 1)]) {
                (self.api.ggml_build_forward_expand)(graph, used[node]);
            }
            graph
        };
        Ok(Built { tensors, graph })
    }

    fn view(&self, of: Tensor, how: View, layout: &Layout) -> Result<Tensor> {
        let ([ne0, ne1, ne2, ne3], [_, nb1, nb2, nb3]) = (layout.ne.map(|size| size as i64), layout.nb);
        match how {
            View::Window { offset } => {
                let view = self.node(symbol!(ggml_view_4d), (of, ne0, ne1, ne2, ne3, nb1, nb2, nb3, offset))?;
                if layout.nb[0] != layout.ty.block_bytes() {
                    // SAFETY: the tensor is this context's own. No constructor takes this stride.
                    unsafe { (*view.0).nb[0] = layout.nb[0] };
                }
                Ok(view)
            }
            View::Reshape => self.node(symbol!(ggml_reshape_4d), (of, ne0, ne1, ne2, ne3)),
            View::Permute(axes) => {
                let [axis0, axis1, axis2, axis3] = axes.map(|axis| axis as i32);
                self.node(symbol!(ggml_permute), (of, axis0, axis1, axis2, axis3))
            }
        }
    }

    /// A build that means something else by a type id or an argument must not be judged on numbers.
    fn check_layout(&self, tensor: Tensor, layout: &Layout) -> Result<()> {
        let RawTensor { ty, ne, nb, .. } = *self.raw(tensor);
        ensure!(
            (ty, ne.map(|size| size as usize), nb) == (layout.ty.ggml_id(), layout.ne, layout.nb),
            "the build gives {} type {ty}, shape {ne:?} and strides {nb:?}, where {}, {:?} and {:?} are meant",
            self.op_name(tensor),
            layout.ty,
            layout.ne,
            layout.nb
        );
        Ok(())
    }
}

impl Drop for Builder<'_> {
    fn drop(&mut self) {
        // SAFETY: the context is not used again.
        unsafe { (self.api.ggml_free)(self.context) }
    }
}
