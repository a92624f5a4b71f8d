//! A ggml context, and the calls that make nodes in it.

use std::ffi::c_void;

use anyhow::{Context, Result, ensure};

use super::api::{Api, Handle, InitParams, RawTensor, Symbol, TYPE_I8, Tensor, function, string};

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
    pub api: &'a Api,
    pub context: Handle,
}

impl<'a> Builder<'a> {
    /// `arena` holds the tensors' descriptions, but not their data.
    pub fn new(api: &'a Api, arena: &'a mut [u128]) -> Self {
        let params = InitParams { mem_size: size_of_val(arena), mem_buffer: arena.as_mut_ptr().cast(), no_alloc: true };
        // SAFETY: the arena is aligned as ggml needs, and is borrowed for as long as the context lives.
        Self { api, context: unsafe { (api.ggml_init)(params) } }
    }

    pub fn has(&self, symbol: Symbol) -> bool {
        self.api.library.find(symbol).is_some()
    }

    pub fn address(&self, symbol: Symbol) -> Result<*const c_void> {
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

    pub fn raw(&self, tensor: Tensor) -> &RawTensor {
        // SAFETY: tensors come from this context, and live as long as it does.
        unsafe { &*tensor.0 }
    }

    pub fn op_name(&self, tensor: Tensor) -> String {
        // SAFETY: ggml returns a static string.
        unsafe { string((self.api.ggml_op_desc)(tensor)) }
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
        let some = |tensor| (tensor != Tensor::NONE).then_some(tensor);
        // SAFETY: the context is live, and each tensor passed is one of its own.
        unsafe {
            let first = some((self.api.ggml_get_first_tensor)(self.context));
            std::iter::successors(first, |&tensor| some((self.api.ggml_get_next_tensor)(self.context, tensor)))
                .collect()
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
