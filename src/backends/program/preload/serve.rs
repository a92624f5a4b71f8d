//! Answers the supervisor's requests about one graph.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::io;
use std::ptr::{null, null_mut, with_exposed_provenance_mut};
use std::sync::{Mutex, OnceLock};

use crate::Watched;
use crate::api::{self, Api, Handle, InitParams, RawTensor};
use crate::wire::{Channel, Request, Span};

/// Kernels may take their operands to be aligned as ggml's buffers are.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Aligned([u8; 64]);

/// Tells the new graph `part` how often each node of `whole` is read, without which backends fuse nothing.
/// `ggml_graph_view` would, but builds need not export it. Returns whether `struct ggml_cgraph` has the known form.
unsafe fn share_use_counts(whole: Handle, part: Handle) -> bool {
    /// In words: the counts, and then the size and the two arrays of the hash set that indexes them.
    const USE_COUNTS: usize = 6;
    let fields = part.cast::<usize>().add(USE_COUNTS).cast::<[usize; 4]>();
    // A new graph's arrays follow it in memory.
    let [counts, size, used, keys] = fields.read();
    let is_known = size < part.addr() && [counts, used, keys].iter().all(|&array| array > part.addr());
    if is_known {
        fields.write(whole.cast::<usize>().add(USE_COUNTS).cast::<[usize; 4]>().read());
    }
    is_known
}

/// A call of a backend's `graph_compute` that has not been made yet.
pub struct Call<'a> {
    pub api: &'a Api,
    pub backend: Handle,
    pub graph: Handle,
    pub watched: &'a Watched,
    /// A GPU device that the process has started a backend on.
    pub gpu: Option<usize>,
    pub tensors: Vec<*mut RawTensor>,
}

impl Call<'_> {
    /// Returns the status of the program's own call, if that was made.
    pub unsafe fn serve(&self, channel: &mut Channel) -> io::Result<Option<i32>> {
        let mut status = None;
        loop {
            match channel.receive()? {
                Request::Resume | Request::SendUpload => return Ok(status),
                Request::Read { spans } => channel.send(&self.read(&spans))?,
                Request::Write { spans, bytes } => self.write(&spans, &bytes),
                Request::Compute { first, end } => channel.send(&self.compute(first, end))?,
                Request::Call => {
                    let own = *status.insert((self.watched.compute)(self.backend, self.graph));
                    (self.api.ggml_backend_synchronize)(self.backend);
                    channel.send(&own)?;
                }
                Request::GpuSupports { node } => {
                    let gpu = self.gpu.map(with_exposed_provenance_mut);
                    channel.send(&gpu.map(|gpu| (self.api.ggml_backend_dev_supports_op)(gpu, self.tensors[node])))?;
                }
                Request::ComputeOnCpu { node, data } => channel.send(&self.compute_on_cpu(node, &data))?,
            }
        }
    }

    unsafe fn read(&self, spans: &[Span]) -> Vec<u8> {
        let mut bytes = vec![0; spans.iter().map(|span| span.len).sum()];
        let mut to = bytes.as_mut_ptr();
        for &Span { owner, offset, len } in spans {
            let tensor = self.tensors[owner];
            match (*tensor).buffer.is_null() {
                true => to.copy_from((*tensor).data.add(offset), len),
                false => (self.api.ggml_backend_tensor_get)(tensor, to, offset, len),
            }
            to = to.add(len);
        }
        bytes
    }

    unsafe fn write(&self, spans: &[Span], mut bytes: &[u8]) {
        for &Span { owner, offset, len } in spans {
            let (tensor, from) = (self.tensors[owner], bytes[..len].as_ptr());
            match (*tensor).buffer.is_null() {
                true => from.copy_to((*tensor).data.add(offset), len),
                false => (self.api.ggml_backend_tensor_set)(tensor, from, offset, len),
            }
            bytes = &bytes[len..];
        }
    }

    /// A GPU's backend remembers graphs in order to replay them, so ours go to a second one. A CPU's backend has the
    /// thread count, on which results depend.
    unsafe fn our_backend(&self) -> Handle {
        static SECOND: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());
        if !self.watched.info.is_gpu {
            return self.backend;
        }
        let device = self.watched.device;
        let start =
            || (self.api.ggml_backend_dev_init)(with_exposed_provenance_mut(device), null()).expose_provenance();
        let second = *SECOND.lock().expect("no holder panics").entry(device).or_insert_with(start);
        if second == 0 { self.backend } else { with_exposed_provenance_mut(second) }
    }

    /// Lends `work` a context with room for `tensors`, and an empty graph with room for `nodes`.
    unsafe fn with_graph<T>(&self, tensors: usize, nodes: usize, work: impl FnOnce(Handle, Handle) -> T) -> T {
        let api = self.api;
        let mem_size = tensors * (api.ggml_tensor_overhead)() + (api.ggml_graph_overhead_custom)(nodes, false);
        let context = (api.ggml_init)(InitParams { mem_size, mem_buffer: null_mut(), no_alloc: true });
        let result = work(context, (api.ggml_new_graph_custom)(context, nodes, false));
        (api.ggml_free)(context);
        result
    }

    unsafe fn compute(&self, first: usize, end: usize) -> i32 {
        self.with_graph(0, end - first, |_, part| {
            self.tensors[first..end].iter().for_each(|&node| (self.api.ggml_graph_add_node)(part, node));
            let is_all = end - first == (self.api.ggml_graph_n_nodes)(self.graph) as usize;
            let graph = if !share_use_counts(self.graph, part) && is_all { self.graph } else { part };
            (self.api.ggml_backend_graph_compute)(self.our_backend(), graph)
        })
    }

    /// A backend of the build's CPU device that takes its plain code paths, as `test-backend-ops` sets it up.
    unsafe fn plain_cpu(&self) -> Option<Handle> {
        static CPU: OnceLock<Option<usize>> = OnceLock::new();
        let start = || {
            let by_type = api::find::<unsafe extern "C" fn(i32, *const c_char) -> Handle>("ggml_backend_init_by_type");
            let linked = || api::find::<unsafe extern "C" fn() -> Handle>("ggml_backend_cpu_init").map(|init| init());
            let cpu = by_type.map(|init| init(0, null())).filter(|cpu| !cpu.is_null()).or_else(linked)?;
            let registry = (self.api.ggml_backend_dev_backend_reg)((self.api.ggml_backend_get_device)(cpu));
            let address =
                (self.api.ggml_backend_reg_get_proc_address)(registry, c"ggml_backend_cpu_set_use_ref".as_ptr());
            if let Some(set_use_ref) = api::cast::<unsafe extern "C" fn(Handle, bool)>(address) {
                set_use_ref(cpu, true);
            }
            Some(cpu.expose_provenance())
        };
        CPU.get_or_init(start).map(with_exposed_provenance_mut)
    }

    unsafe fn compute_on_cpu(&self, node: usize, data: &[Vec<u8>]) -> Option<Vec<u8>> {
        let (api, cpu) = (self.api, self.plain_cpu()?);
        let mut memory: Vec<_> = data.iter().map(|bytes| vec![Aligned([0; 64]); bytes.len() / 64 + 1]).collect();
        let mut places = memory.iter_mut().zip(data);
        self.with_graph(data.len(), 1, |context, graph| {
            let mut copy = |original: &RawTensor| {
                let (place, bytes) = places.next().expect("each tensor has its bytes");
                let (copy, data) = ((api.ggml_new_tensor)(context, 0, 1, &1), place.as_mut_ptr().cast::<u8>());
                data.copy_from(bytes.as_ptr(), bytes.len());
                let (buffer, view_src, src) = (null_mut(), null_mut(), [null_mut(); 10]);
                copy.write(RawTensor {
                    buffer,
                    src,
                    view_src,
                    view_offs: 0,
                    data,
                    name: [0; 64],
                    tail: [0; 2],
                    ..*original
                });
                copy
            };
            let original = &*self.tensors[node];
            let sources = original.src.map(|source| if source.is_null() { source } else { copy(&*source) });
            let result = copy(original);
            (*result).src = sources;
            (api.ggml_graph_add_node)(graph, result);
            let is_supported = (api.ggml_backend_dev_supports_op)((api.ggml_backend_get_device)(cpu), result);
            (is_supported && (api.ggml_backend_graph_compute)(cpu, graph) == 0)
                .then(|| std::slice::from_raw_parts((*result).data, data[data.len() - 1].len()).to_vec())
        })
    }
}
