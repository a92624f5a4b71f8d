//! The library that `audit` preloads into a program. `build.rs` compiles it, with nothing but the standard library.
//!
//! It replaces the `graph_compute` member of each backend that it meets. Replacing `ggml_backend_graph_compute_async`
//! alone would miss the scheduler's calls wherever a compiler or linker has bound them within ggml's base library.

#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]

mod api;
mod describe;
mod serve;
#[path = "../wire.rs"]
mod wire;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_char;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

use api::{Api, Compute, Handle, RawTensor, real};
use wire::{BackendInfo, Channel, Event, Request, Upload};

/// A backend whose `graph_compute` was replaced.
#[derive(Clone)]
struct Watched {
    compute: Compute,
    device: usize,
    info: BackendInfo,
}

/// By the backend's address.
static WATCHED: Mutex<BTreeMap<usize, Watched>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// With the process that opened it, which a fork changes.
    static CONNECTION: Cell<Option<(u32, Channel)>> = const { Cell::new(None) };
    /// While it is set, calls of ggml are ours or a backend's own, and pass unwatched.
    static IS_SERVING: Cell<bool> = const { Cell::new(false) };
    static SCHEDULED: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Puts a thread's variable back, also when a C++ exception passes.
struct Reset<T: Copy + 'static>(&'static std::thread::LocalKey<Cell<T>>, T);

impl<T: Copy> Drop for Reset<T> {
    fn drop(&mut self) {
        self.0.set(self.1);
    }
}

fn connect() -> Option<Channel> {
    let stream = UnixStream::connect(std::env::var_os(wire::SOCKET_VARIABLE)?).ok()?;
    Some(Channel::new(stream.try_clone().ok()?, stream))
}

/// Sends an event, and lets `serve` answer the requests about it. `None` if no supervisor listens.
fn report<T>(event: &Event, serve: impl FnOnce(&mut Channel) -> std::io::Result<T>) -> Option<T> {
    let process = std::process::id();
    let kept = CONNECTION.try_with(Cell::take).ok()?.filter(|(opener, _)| *opener == process);
    let mut channel = kept.map(|(_, channel)| channel).or_else(connect)?;
    channel.send(event).ok()?;
    let _reset = Reset(&IS_SERVING, IS_SERVING.replace(true));
    let answer = serve(&mut channel).unwrap_or_else(|_| {
        // Its tensors may be half restored, so its results would be wrong.
        eprintln!("ggml-conform audit is gone, so the program ends too");
        unsafe { api::_exit(1) }
    });
    CONNECTION.set(Some((process, channel)));
    Some(answer)
}

fn api() -> Option<&'static Api> {
    static API: OnceLock<Option<Api>> = OnceLock::new();
    let lacks = |symbol: &str| report(&Event::Lacks { symbol: symbol.to_owned() }, |_| Ok(()));
    API.get_or_init(|| Api::find().map_err(lacks).ok()).as_ref()
}

/// Which word of `struct ggml_backend` is `graph_compute`. That differs between versions, so ggml is shown a backend
/// whose every member returns its own position.
unsafe fn compute_member(api: &Api) -> usize {
    unsafe extern "C-unwind" fn position<const N: i32>(_: Handle, _: Handle) -> i32 {
        N
    }
    macro_rules! members {
        ($($n:literal)*) => { [$(position::<$n> as Compute),*] };
    }
    static MEMBER: OnceLock<usize> = OnceLock::new();
    *MEMBER.get_or_init(|| {
        let mut backend = members!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30);
        let mut empty_graph = [0usize; 32];
        (api.ggml_backend_graph_compute_async)(backend.as_mut_ptr().cast(), empty_graph.as_mut_ptr().cast()) as usize
    })
}

unsafe fn watch(backend: Handle) {
    let Some(api) = api().filter(|_| !backend.is_null() && !IS_SERVING.get()) else { return };
    let member = backend.cast::<Compute>().add(compute_member(api));
    let mut watched = WATCHED.lock().expect("no holder panics");
    if member.read() as usize == graph_compute as Compute as usize {
        return;
    }
    let (compute, device) = (member.read(), (api.ggml_backend_get_device)(backend));
    if let Some(info) = describe::backend(api, device, compute) {
        watched.insert(backend.addr(), Watched { compute, device: device.expose_provenance(), info });
        member.write(graph_compute);
    }
}

unsafe extern "C-unwind" fn graph_compute(backend: Handle, graph: Handle) -> i32 {
    let (watched, gpu) = {
        let all = WATCHED.lock().expect("no holder panics");
        (all[&backend.addr()].clone(), all.values().find(|other| other.info.is_gpu).map(|gpu| gpu.device))
    };
    let status = api().filter(|_| !IS_SERVING.get()).and_then(|api| {
        // Inputs may still be on their way.
        (api.ggml_backend_synchronize)(backend);
        let (info, tensors) = describe::graph(api, graph, watched.info.clone(), SCHEDULED.get());
        let call = serve::Call { api, backend, graph, watched: &watched, gpu, tensors };
        report(&Event::Graph { process: std::process::id() as usize, graph: info }, |channel| call.serve(channel))?
    });
    status.unwrap_or_else(|| (watched.compute)(backend, graph))
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_dev_init(device: Handle, params: *const c_char) -> Handle {
    let backend = real!(ggml_backend_dev_init(Handle, *const c_char) -> Handle)(device, params);
    watch(backend);
    backend
}

/// The arguments after `count` have changed over time, and are all passed in integer registers.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_new(
    backends: *const Handle,
    buffer_types: Handle,
    count: i32,
    a: usize,
    b: usize,
    c: usize,
) -> Handle {
    (0..count as usize).for_each(|index| watch(backends.add(index).read()));
    let new = real!(ggml_backend_sched_new(*const Handle, Handle, i32, usize, usize, usize) -> Handle);
    new(backends, buffer_types, count, a, b, c)
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_graph_compute(backend: Handle, graph: Handle) -> i32 {
    watch(backend);
    real!(ggml_backend_graph_compute(Handle, Handle) -> i32)(backend, graph)
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_graph_compute_async(backend: Handle, graph: Handle) -> i32 {
    watch(backend);
    real!(ggml_backend_graph_compute_async(Handle, Handle) -> i32)(backend, graph)
}

/// Gives the splits of one call of the scheduler one number.
unsafe fn schedule(compute: Compute, scheduler: Handle, graph: Handle) -> i32 {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let number = SCHEDULED.get().unwrap_or_else(|| CALLS.fetch_add(1, Ordering::Relaxed));
    let _reset = Reset(&SCHEDULED, SCHEDULED.replace(Some(number)));
    compute(scheduler, graph)
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_graph_compute(scheduler: Handle, graph: Handle) -> i32 {
    schedule(real!(ggml_backend_sched_graph_compute(Handle, Handle) -> i32), scheduler, graph)
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_sched_graph_compute_async(scheduler: Handle, graph: Handle) -> i32 {
    schedule(real!(ggml_backend_sched_graph_compute_async(Handle, Handle) -> i32), scheduler, graph)
}

/// This is the only chance to see the bytes of weights that their buffer repacks.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_set(
    tensor: *mut RawTensor,
    data: *const u8,
    offset: usize,
    len: usize,
) {
    let owner = &*api::owner(tensor);
    if let Some(api) = api().filter(|api| len > 0 && !IS_SERVING.get() && describe::is_repacked(api, owner.buffer)) {
        let is_whole = offset == 0 && len == (api.ggml_nbytes)(owner);
        let upload =
            Upload { buffer: owner.buffer.addr(), address: owner.data.addr(), is_whole, from: data.addr(), len };
        report(&Event::Upload { process: std::process::id() as usize, upload }, |channel| {
            while let Request::SendUpload = channel.receive()? {
                channel.send(&std::slice::from_raw_parts(data, len).to_vec())?;
            }
            Ok(())
        });
    }
    real!(ggml_backend_tensor_set(*mut RawTensor, *const u8, usize, usize) -> ())(tensor, data, offset, len)
}
