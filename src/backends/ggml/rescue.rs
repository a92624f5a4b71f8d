//! Survives an abort of ggml-cuda, because a new process and its CUDA context cost as much as hundreds of cases.
//! ggml's abort callback unwinds to the caller of the graph, and the destructors on the way free the scratch memory.

use std::cell::Cell;
use std::ffi::c_char;
use std::io::Write;
use std::panic::{catch_unwind, resume_unwind};

use crate::backends::Aborted;
use crate::ggml::api::{Api, Handle, Library, function, string};

type AbortCallback = Option<unsafe extern "C-unwind" fn(*const c_char)>;
type RuntimeCall = unsafe extern "C" fn() -> i32;

#[derive(Clone, Copy)]
pub struct Rescue {
    set_callback: unsafe extern "C" fn(AbortCallback) -> AbortCallback,
    compute: unsafe extern "C-unwind" fn(Handle, Handle) -> i32,
    synchronize: RuntimeCall,
    take_last_error: RuntimeCall,
}

thread_local! {
    /// Only the thread that waits in `compute` has somewhere to unwind to.
    static ARMED: Cell<Option<Rescue>> = const { Cell::new(None) };
}

/// If this returns, ggml ends the process.
unsafe extern "C-unwind" fn on_abort(message: *const c_char) {
    // SAFETY: ggml passes a C string.
    let _ = writeln!(std::io::stderr(), "{}", unsafe { string(message) });
    let Some(rescue) = ARMED.take() else { return };
    // SAFETY: neither takes arguments. The first fails after a kernel's fault and during a capture, which both outlast the case.
    unsafe {
        if (rescue.synchronize)() != 0 {
            return;
        }
        (rescue.take_last_error)();
    }
    resume_unwind(Box::new(Aborted))
}

impl Rescue {
    /// `None` unless the build has the callback, and its backend a shared CUDA runtime.
    pub fn find(api: &Api, plugin: Library) -> Option<Self> {
        // SAFETY: the fields have the signatures of these functions.
        unsafe {
            Some(Self {
                set_callback: function(api.library.find_named("ggml_set_abort_callback")?),
                compute: function(api.library.find_named("ggml_backend_graph_compute")?),
                synchronize: function(plugin.find_named("cudaDeviceSynchronize")?),
                take_last_error: function(plugin.find_named("cudaGetLastError")?),
            })
        }
    }

    /// ggml's status. A frame that cannot be unwound ends the process, as the abort would have.
    ///
    /// # Safety
    /// The backend must be live, and every tensor of `graph` must have memory.
    pub unsafe fn compute(self, backend: Handle, graph: Handle) -> Result<i32, Aborted> {
        ARMED.set(Some(self));
        // SAFETY: the caller's promise, and the callback has the type that ggml expects.
        let status = unsafe {
            let previous = (self.set_callback)(Some(on_abort));
            let status = catch_unwind(|| (self.compute)(backend, graph));
            (self.set_callback)(previous);
            status
        };
        ARMED.set(None);
        status.map_err(|_| Aborted)
    }
}
