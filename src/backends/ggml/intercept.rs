//! Stands between the suite and a backend's `ggml_backend_graph_compute`, so that faults can be planted in it.
//! A hook sees what the backend sees, ggml's graph, and nothing of the case.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use anyhow::Result;

use crate::ggml::api::{Api, Handle, RawTensor, TYPE_I8, Tensor, string};
use crate::ggml::functions::{ggml_backend_buffer_get_size, ggml_backend_buffer_get_type};
use crate::tensor::{Layout, Type};

/// The size of `struct ggml_tensor`, in words.
const TENSOR_WORDS: usize = 42;

/// Nodes that compute nothing.
const VIEWS: [&str; 5] = ["NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"];

/// Computes a graph in the backend's place, and returns ggml's status.
pub type Hook = Box<dyn FnMut(&Submission) -> i32>;

struct Real {
    api: Api,
    buffer_size: unsafe extern "C" fn(Handle) -> usize,
    buffer_type: unsafe extern "C" fn(Handle) -> Handle,
}

thread_local! {
    /// C passes no state to the function that is replaced.
    static INSTALLED: RefCell<Option<(Real, Hook)>> = const { RefCell::new(None) };
}

pub fn install(api: &mut Api, hook: Hook) -> Result<()> {
    let real = Real {
        api: Api::resolve(api.library)?,
        buffer_size: api.library.get(ggml_backend_buffer_get_size)?,
        buffer_type: api.library.get(ggml_backend_buffer_get_type)?,
    };
    INSTALLED.set(Some((real, hook)));
    api.ggml_backend_graph_compute = compute;
    Ok(())
}

unsafe extern "C" fn compute(backend: Handle, graph: Handle) -> i32 {
    INSTALLED.with_borrow_mut(|installed| {
        let (real, hook) = installed.as_mut().expect("a worker computes on the thread that opened its device");
        hook(&Submission { real, backend, graph })
    })
}

/// A graph on its way to the backend.
pub struct Submission<'a> {
    /// Borrowed for the one call, which is what bounds `'a`.
    real: &'a Real,
    backend: Handle,
    graph: Handle,
}

/// A tensor of a submission, with a copy of its description. It cannot outlive the call that it came from.
#[derive(Clone, Copy, PartialEq)]
pub struct TensorInfo<'a> {
    tensor: Tensor,
    description: Description,
    submission: PhantomData<&'a ()>,
}

impl Deref for TensorInfo<'_> {
    type Target = Description;

    fn deref(&self) -> &Description {
        &self.description
    }
}

impl DerefMut for TensorInfo<'_> {
    fn deref_mut(&mut self) -> &mut Description {
        &mut self.description
    }
}

/// Plain data, which may be kept from call to call.
#[derive(Clone, Copy, PartialEq)]
pub struct Description {
    /// From the tensor's first byte, so its offset is 0.
    pub layout: Layout,
    pub address: usize,
    pub view_offset: usize,
    /// In a buffer that rearranges it, and cannot be read.
    pub is_repacked: bool,
    pub params: [i32; 16],
}

impl Description {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.address < other.address + other.layout.end() && other.address < self.address + self.layout.end()
    }
}

impl<'a> Submission<'a> {
    pub fn compute(&self) -> i32 {
        // SAFETY: these are the arguments that the real function was meant to get.
        unsafe { (self.real.api.ggml_backend_graph_compute)(self.backend, self.graph) }
    }

    fn raw(&self, tensor: Tensor) -> &RawTensor {
        // SAFETY: the tensors of a graph are live while it is computed.
        unsafe { &*tensor.0 }
    }

    fn buffer(&self, tensor: Tensor) -> Handle {
        let raw = self.raw(tensor);
        if raw.view_src == Tensor::NONE { raw.buffer } else { self.raw(raw.view_src).buffer }
    }

    /// `None` for a tensor that is absent, empty or of a type that we lack.
    fn info(&self, tensor: Tensor) -> Option<TensorInfo<'a>> {
        let raw = (tensor != Tensor::NONE).then(|| self.raw(tensor)).filter(|raw| !raw.ne.contains(&0))?;
        let ty = Type::all().find(|ty| ty.ggml_id() == raw.ty)?;
        let buffer = Some(self.buffer(tensor)).filter(|buffer| !buffer.is_null())?;
        // SAFETY: the buffer and the backend are live.
        let is_repacked = unsafe {
            (self.real.buffer_type)(buffer) != (self.real.api.ggml_backend_get_default_buffer_type)(self.backend)
        };
        let layout = Layout { ty, ne: raw.ne.map(|size| size as usize), nb: raw.nb, offset: 0 };
        let (address, view_offset, params) = (raw.data.addr(), raw.view_offset, raw.op_params);
        let description = Description { layout, address, view_offset, is_repacked, params };
        Some(TensorInfo { tensor, description, submission: PhantomData })
    }

    fn all_nodes(&self) -> impl Iterator<Item = Tensor> {
        // SAFETY: the graph is live.
        unsafe { self.real.api.nodes(self.graph) }
    }

    /// The address of the first node, by which ggml-cuda knows a graph again.
    pub fn key(&self) -> usize {
        self.all_nodes().next().map_or(0, |node| node.0.addr())
    }

    /// The nodes that compute something, each with the name of its op.
    pub fn nodes(&self) -> Vec<(String, TensorInfo<'a>)> {
        // SAFETY: ggml returns a static string.
        let name = |node| unsafe { string((self.real.api.ggml_op_desc)(node)) };
        let nodes = self.all_nodes().filter_map(|node| Some((name(node), self.info(node)?)));
        nodes.filter(|(name, _)| !VIEWS.contains(&name.as_str())).collect()
    }

    pub fn source(&self, node: &TensorInfo, position: usize) -> Option<TensorInfo<'a>> {
        self.info(*self.raw(node.tensor).src.get(position)?)
    }

    /// Gives `tensor` the shape, strides, address and parameters of `model`, if that lies in its buffer.
    pub fn describe(&self, tensor: &TensorInfo, model: &Description) -> Option<()> {
        let data = self.locate(tensor, model.address, model.layout.end())?;
        // SAFETY: the tensor is live, and the backend is not running.
        let raw = unsafe { &mut *tensor.tensor.0 };
        (raw.ne, raw.nb) = (model.layout.ne.map(|size| size as i64), model.layout.nb);
        (raw.data, raw.view_offset, raw.op_params) = (data, model.view_offset, model.params);
        Some(())
    }

    /// A pointer to `count` bytes at `address`, if they are in the buffer of `near`.
    fn locate(&self, near: &TensorInfo, address: usize, count: usize) -> Option<*mut u8> {
        let buffer = self.buffer(near.tensor);
        // SAFETY: the buffer is live.
        let (base, size) =
            unsafe { ((self.real.api.ggml_backend_buffer_get_base)(buffer), (self.real.buffer_size)(buffer)) };
        let offset = address.checked_sub(base.addr()).filter(|offset| offset + count <= size && !near.is_repacked)?;
        Some(base.cast::<u8>().wrapping_add(offset))
    }

    /// Hands `transfer` a tensor of `count` bytes at `address`.
    fn with_bytes(&self, near: &TensorInfo, address: usize, count: usize, transfer: impl FnOnce(Tensor)) -> Option<()> {
        let (data, mut words) = (self.locate(near, address, count)?, [0u64; TENSOR_WORDS]);
        // SAFETY: the words are larger than a `RawTensor` and as aligned, and zeros are valid in all its fields.
        let raw = unsafe { &mut *words.as_mut_ptr().cast::<RawTensor>() };
        (raw.ty, raw.buffer, raw.data) = (TYPE_I8, self.buffer(near.tensor), data);
        (raw.ne, raw.nb) = ([count as i64, 1, 1, 1], [1, count, count, count]);
        transfer(Tensor(words.as_mut_ptr().cast()));
        Some(())
    }

    /// Any bytes of the buffer that holds `near`.
    pub fn read(&self, near: &TensorInfo, address: usize, count: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; count];
        // SAFETY: the tensor lies in its buffer, and is as long as `bytes`.
        let get = |tensor| unsafe { (self.real.api.ggml_backend_tensor_get)(tensor, bytes.as_mut_ptr(), 0, count) };
        self.with_bytes(near, address, count, get).map(|()| bytes)
    }

    pub fn write(&self, near: &TensorInfo, address: usize, bytes: &[u8]) -> Option<()> {
        // SAFETY: as in `read`.
        let set = |tensor| unsafe { (self.real.api.ggml_backend_tensor_set)(tensor, bytes.as_ptr(), 0, bytes.len()) };
        self.with_bytes(near, address, bytes.len(), set)
    }
}
