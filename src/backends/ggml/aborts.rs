//! Catches an abort of ggml-cuda or ggml-vulkan, so that the process and its context on the card can confirm the next known one.
//!
//! Nothing is unwound. Each call runs on a thread of its own, and ggml's abort callback puts that thread to sleep for
//! good, so the frames of the call never run again and what they point to may be freed. The backend stays as the abort
//! left it, which is why the supervisor judges no result of such a process.

use std::cell::RefCell;
use std::ffi::{c_char, c_int};
use std::io::Write;
use std::sync::mpsc::{self, Sender};

use anyhow::{Context, Result};

use crate::backends::Aborted;
use crate::ggml::Device;
use crate::ggml::api::{Api, Handle, Library, function, string};

type AbortCallback = Option<unsafe extern "C" fn(*const c_char)>;

/// As much as a main thread has.
const STACK_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
pub struct AbortCatcher {
    set_callback: unsafe extern "C" fn(AbortCallback) -> AbortCallback,
    compute: unsafe extern "C" fn(Handle, Handle) -> i32,
    queue: Queue,
}

/// The functions that wait for what a call has given to the card.
#[derive(Clone, Copy)]
enum Queue {
    Cuda {
        get_device: unsafe extern "C" fn(*mut c_int) -> i32,
        set_device: unsafe extern "C" fn(c_int) -> i32,
        synchronize: unsafe extern "C" fn() -> i32,
    },
    Vulkan {
        synchronize: unsafe extern "C" fn(Handle),
    },
}

impl Queue {
    /// Whether the device still works. A CUDA device does not after a kernel's fault or during a capture, which both
    /// outlast the call. ggml-vulkan submits and drops the commands that it has recorded, or ends the process.
    unsafe fn finish(self, backend: Handle) -> bool {
        // SAFETY: the caller gives the live backend.
        unsafe {
            match self {
                Self::Cuda { synchronize, .. } => synchronize() == 0,
                Self::Vulkan { synchronize } => {
                    synchronize(backend);
                    true
                }
            }
        }
    }
}

/// Where a call's thread reports ggml's status, or the abort.
type Reporter = Sender<Result<i32, Aborted>>;

thread_local! {
    /// Set on the thread of a call.
    static CALL: RefCell<Option<(Queue, Handle, Reporter)>> = const { RefCell::new(None) };
}

/// If this returns, ggml ends the process.
unsafe extern "C" fn on_abort(message: *const c_char) {
    // SAFETY: ggml passes a C string.
    let _ = writeln!(std::io::stderr(), "{}", unsafe { string(message) });
    let Some((queue, backend, reporter)) = CALL.take() else { return };
    // SAFETY: the caller of `compute` still waits, so the backend is live.
    if unsafe { queue.finish(backend) } && reporter.send(Err(Aborted)).is_ok() {
        loop {
            std::thread::park();
        }
    }
}

impl AbortCatcher {
    /// `None` unless the build has the callback, and its backend is Vulkan or has a shared CUDA runtime.
    pub fn find(api: &Api, plugin: Library, device: &Device) -> Option<Self> {
        // SAFETY: the fields have the signatures of these functions.
        unsafe {
            Some(Self {
                set_callback: function(api.library.find_named("ggml_set_abort_callback")?),
                compute: function(api.library.find_named("ggml_backend_graph_compute")?),
                queue: match device.is_vulkan() {
                    true => {
                        Queue::Vulkan { synchronize: function(api.library.find_named("ggml_backend_synchronize")?) }
                    }
                    false => Queue::Cuda {
                        get_device: function(plugin.find_named("cudaGetDevice")?),
                        set_device: function(plugin.find_named("cudaSetDevice")?),
                        synchronize: function(plugin.find_named("cudaDeviceSynchronize")?),
                    },
                },
            })
        }
    }

    /// ggml's status, or the error [`Aborted`].
    ///
    /// # Safety
    /// The backend must be live, and every tensor of `graph` must have memory.
    pub unsafe fn compute(self, backend: Handle, graph: Handle) -> Result<i32> {
        let mut device = 0;
        // SAFETY: the callback has the type that ggml expects, and `device` is a valid place.
        unsafe {
            (self.set_callback)(Some(on_abort));
            if let Queue::Cuda { get_device, .. } = self.queue {
                get_device(&raw mut device);
            }
        }
        let ((reporter, reports), handles) = (mpsc::channel(), [backend, graph].map(Handle::expose_provenance));
        let call = move || {
            let [backend, graph] = handles.map(std::ptr::with_exposed_provenance_mut);
            CALL.set(Some((self.queue, backend, reporter.clone())));
            // SAFETY: the caller's promise. It waits for the report, after which this thread uses neither handle.
            let status = unsafe {
                // A new thread has no current context.
                if let Queue::Cuda { set_device, .. } = self.queue {
                    set_device(device);
                }
                (self.compute)(backend, graph)
            };
            let _ = reporter.send(Ok(status));
        };
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn(call).context("cannot start a thread")?;
        Ok(reports.recv()??)
    }
}
