//! ggml's backends and graphs, in the form in which they are sent.

use std::collections::HashMap;
use std::ffi::{CStr, c_char};

use crate::api::{self, Api, Compute, Handle, RawTensor, string};
use crate::wire::{BackendInfo, GraphInfo, Tensor};

const FLAG_OUTPUT: i32 = 2;
const FLAG_COMPUTE: i32 = 16;
const USAGE_WEIGHTS: i32 = 1;

/// Backends that compute on the host, whatever device type they give.
const HOST_BACKENDS: [&str; 3] = ["CPU", "BLAS", "ZenDNN"];

/// Asks the driver that ggml-cuda has loaded.
unsafe fn capability(device: &str) -> Option<[i32; 2]> {
    const MAJOR_AND_MINOR: [i32; 2] = [75, 76];
    let ordinal = device.strip_prefix("CUDA")?.parse().ok()?;
    let attribute: unsafe extern "C" fn(&mut i32, i32, i32) -> i32 =
        api::find_in("libcuda.so.1", "cuDeviceGetAttribute")?;
    let [major, minor] = MAJOR_AND_MINOR.map(|which| {
        let mut value = 0;
        (attribute(&mut value, which, ordinal) == 0).then_some(value)
    });
    Some([major?, minor?])
}

unsafe fn features(api: &Api, registry: Handle) -> Vec<String> {
    let address = (api.ggml_backend_reg_get_proc_address)(registry, c"ggml_backend_get_features".as_ptr());
    let Some(list) = api::cast::<unsafe extern "C" fn(Handle) -> *const [*const c_char; 2]>(address) else {
        return Vec::new();
    };
    let first = list(registry);
    let pairs = (0..).map(|index| first.add(index).read()).take_while(|[name, _]| !name.is_null());
    pairs.filter(|[_, value]| string(*value) != "0").map(|[name, _]| string(name)).collect()
}

/// `None` for a backend that belongs to no registry. It hands its graphs on to others, which are watched instead.
pub unsafe fn backend(api: &Api, device: Handle, compute: Compute) -> Option<BackendInfo> {
    let registry = (!device.is_null()).then(|| (api.ggml_backend_dev_backend_reg)(device))?;
    let backend = (!registry.is_null()).then(|| string((api.ggml_backend_reg_name)(registry)))?;
    let name = string((api.ggml_backend_dev_name)(device));
    let version = api::find::<unsafe extern "C" fn() -> *const c_char>("ggml_version");
    let variables = std::env::vars_os().map(|(name, value)| format!("{}={}", name.display(), value.display()));
    Some(BackendInfo {
        description: string((api.ggml_backend_dev_description)(device)),
        is_gpu: matches!((api.ggml_backend_dev_type)(device), 1 | 2) && !HOST_BACKENDS.contains(&backend.as_str()),
        capability: capability(&name),
        features: features(api, registry),
        version: version.map(|version| string(version())).unwrap_or_default(),
        base_library: api::library_at(api.ggml_nbytes as usize),
        backend_library: api::library_at(compute as usize),
        environment: variables.filter(|it| it.starts_with("GGML_") && !it.starts_with("GGML_CONFORM")).collect(),
        name,
        backend,
    })
}

/// Memory of the host and a device's usual memory hold tensors as they are. Other kinds need not.
pub unsafe fn is_repacked(api: &Api, buffer: Handle) -> bool {
    if buffer.is_null() || (api.ggml_backend_buffer_is_host)(buffer) {
        return false;
    }
    let kind = (api.ggml_backend_buffer_get_type)(buffer);
    let device = (api.ggml_backend_buft_get_device)(kind);
    !device.is_null() && (api.ggml_backend_dev_buffer_type)(device) != kind
}

/// The description, and the tensors in its order.
pub unsafe fn graph(
    api: &Api,
    graph: Handle,
    backend: BackendInfo,
    scheduled: Option<usize>,
) -> (GraphInfo, Vec<*mut RawTensor>) {
    let mut listed: Vec<_> = (0..(api.ggml_graph_n_nodes)(graph)).map(|at| (api.ggml_graph_node)(graph, at)).collect();
    let nodes = listed.len();
    // A node may be listed again, to time it. Its readers then refer to its first place.
    let mut positions: HashMap<_, _> = listed.iter().copied().zip(0..nodes).rev().collect();
    let mut tensors = Vec::new();
    while let Some(&pointer) = listed.get(tensors.len()) {
        let mut position = |tensor: *mut RawTensor| {
            *positions.entry(tensor).or_insert_with(|| {
                listed.push(tensor);
                listed.len() - 1
            })
        };
        let (raw, buffer) = (&*pointer, (*api::owner(pointer)).buffer);
        let slots = if tensors.len() < nodes { raw.src.iter().rposition(|source| !source.is_null()) } else { None };
        let sources = raw.src.iter().take(slots.map_or(0, |last| last + 1));
        tensors.push(Tensor {
            name: String::from_utf8_lossy(CStr::from_bytes_until_nul(&raw.name).map_or(&raw.name, CStr::to_bytes))
                .into(),
            op: string((api.ggml_op_desc)(raw)),
            op_params: raw.op_params,
            type_name: string((api.ggml_type_name)(raw.ty)),
            block_len: (api.ggml_blck_size)(raw.ty) as usize,
            block_bytes: (api.ggml_type_size)(raw.ty),
            ne: raw.ne.map(|size| size as usize),
            nb: raw.nb,
            sources: sources.map(|&source| (!source.is_null()).then(|| position(source))).collect(),
            owner: position(api::owner(pointer)),
            buffer: buffer.addr(),
            address: raw.data.addr(),
            is_output: raw.flags & FLAG_OUTPUT != 0,
            is_computed: !api.has_branches || raw.flags & FLAG_COMPUTE != 0,
            is_weight: !buffer.is_null() && (api.ggml_backend_buffer_get_usage)(buffer) == USAGE_WEIGHTS,
            is_on_host: buffer.is_null() || (api.ggml_backend_buffer_is_host)(buffer),
            is_repacked: is_repacked(api, buffer),
        });
    }
    (GraphInfo { backend, tensors, nodes, scheduled }, listed)
}
