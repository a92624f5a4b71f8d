//! ggml's C interface, without its headers: only what has kept its form since mid 2025.

use std::error::Error;
use std::ffi::{CStr, c_char, c_void};
use std::path::Path;

use anyhow::{Context, Result, anyhow};

pub type Handle = *mut c_void;

/// A function of ggml, by name, and by address in the bundled build.
#[derive(Clone, Copy)]
pub struct Symbol {
    pub name: &'static str,
    pub bundled: *const c_void,
}

#[cfg(feature = "bundled")]
macro_rules! symbol {
    ($name:ident) => {
        $crate::ggml::Symbol { name: stringify!($name), bundled: llama_cpp_sys_2::$name as *const std::ffi::c_void }
    };
}

#[cfg(not(feature = "bundled"))]
macro_rules! symbol {
    ($name:ident) => {
        $crate::ggml::Symbol { name: stringify!($name), bundled: std::ptr::null() }
    };
}

pub(crate) use symbol;

/// Libraries are never unloaded, so their addresses stay valid.
#[derive(Clone, Copy)]
pub enum Library {
    Bundled,
    Shared(&'static libloading::Library),
}

impl Library {
    pub fn load(path: &Path) -> Result<Self> {
        // SAFETY: this runs the library's initialisers, which is what the user asked for, and only in a worker.
        let library = unsafe { crate::util::platform::load_library(path) };
        let library = library.map_err(|error| anyhow!("{}", error.source().unwrap_or(&error)))?;
        Ok(Self::Shared(Box::leak(Box::new(library))))
    }

    pub fn find(self, symbol: Symbol) -> Option<*const c_void> {
        match self {
            Self::Bundled => Some(symbol.bundled).filter(|address| !address.is_null()),
            Self::Shared(_) => self.find_named(symbol.name),
        }
    }

    pub fn require(self, symbol: Symbol) -> Result<*const c_void> {
        self.find(symbol).with_context(|| format!("the build lacks {}", symbol.name))
    }

    pub fn find_named(self, name: &str) -> Option<*const c_void> {
        let Self::Shared(library) = self else { return None };
        // SAFETY: the address is not used as any type yet.
        unsafe { library.get::<*const c_void>(name.as_bytes()) }.ok().map(|address| *address)
    }
}

/// Gives an address its function type.
///
/// # Safety
/// `F` must be a function pointer type, and that of the function at `address`.
pub unsafe fn function<F: Copy>(address: *const c_void) -> F {
    // SAFETY: the caller's promise.
    unsafe { std::mem::transmute_copy(&address) }
}

/// # Safety
/// `text` must be null, or end in a NUL.
pub unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().trim().to_owned() }
}

/// The start of `struct ggml_tensor`.
#[repr(C)]
pub struct RawTensor {
    pub ty: i32,
    pub buffer: Handle,
    pub ne: [i64; 4],
    pub nb: [usize; 4],
    pub op: i32,
    pub op_params: [i32; 16],
    pub flags: i32,
    pub src: [Tensor; 10],
    pub view_src: Tensor,
    pub view_offset: usize,
    pub data: *mut u8,
}

#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Tensor(pub *mut RawTensor);

impl Tensor {
    /// An empty slot of a node.
    pub const NONE: Self = Self(std::ptr::null_mut());
}

#[repr(C)]
pub struct InitParams {
    pub mem_size: usize,
    pub mem_buffer: Handle,
    pub no_alloc: bool,
}

#[repr(C)]
pub struct Feature {
    pub name: *const c_char,
    pub value: *const c_char,
}

pub type LogCallback = unsafe extern "C" fn(i32, *const c_char, Handle);

pub const PRECISION_F32: i32 = 10;
pub const TYPE_I8: i32 = 24;
pub const USAGE_ANY: i32 = 0;
pub const USAGE_WEIGHTS: i32 = 1;
pub const USAGE_COMPUTE: i32 = 2;
pub const STATUS_ALLOC_FAILED: i32 = -2;

macro_rules! api {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The functions that every build must have.
        pub struct Api {
            pub library: Library,
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Api {
            pub fn resolve(library: Library) -> Result<Self> {
                let find = |symbol: Symbol| {
                    library.find(symbol).with_context(|| format!("it lacks {}; builds before mid 2025 are not supported", symbol.name))
                };
                // SAFETY: each name is declared below with the signature that it has in ggml.
                Ok(Self { library, $($name: unsafe { function(find(symbol!($name))?) },)* })
            }
        }

        #[cfg(all(test, feature = "bundled"))]
        #[test]
        fn signatures_are_those_of_ggmls_headers() {
            use super::signature::assert_signature;
            $(assert_signature!($name($($argument),*) $(-> $result)?);)*
        }
    };
}

api! {
    ggml_log_set(LogCallback, Handle);
    ggml_init(InitParams) -> Handle;
    ggml_free(Handle);
    ggml_new_tensor_4d(Handle, i32, i64, i64, i64, i64) -> Tensor;
    ggml_get_first_tensor(Handle) -> Tensor;
    ggml_get_next_tensor(Handle, Tensor) -> Tensor;
    ggml_nbytes(Tensor) -> usize;
    ggml_is_quantized(i32) -> bool;
    ggml_op_desc(Tensor) -> *const c_char;
    ggml_new_graph(Handle) -> Handle;
    ggml_build_forward_expand(Handle, Tensor);
    ggml_graph_n_nodes(Handle) -> i32;
    ggml_graph_node(Handle, i32) -> Tensor;
    ggml_gallocr_new(Handle) -> Handle;
    ggml_gallocr_alloc_graph(Handle, Handle) -> bool;
    ggml_gallocr_free(Handle);
    ggml_backend_reg_name(Handle) -> *const c_char;
    ggml_backend_reg_dev_count(Handle) -> usize;
    ggml_backend_reg_dev_get(Handle, usize) -> Handle;
    ggml_backend_reg_get_proc_address(Handle, *const c_char) -> *const c_void;
    ggml_backend_dev_name(Handle) -> *const c_char;
    ggml_backend_dev_description(Handle) -> *const c_char;
    ggml_backend_dev_type(Handle) -> i32;
    ggml_backend_dev_init(Handle, *const c_char) -> Handle;
    ggml_backend_dev_supports_op(Handle, Tensor) -> bool;
    ggml_backend_dev_host_buffer_type(Handle) -> Handle;
    ggml_backend_get_default_buffer_type(Handle) -> Handle;
    ggml_backend_buft_get_alignment(Handle) -> usize;
    ggml_backend_buft_get_alloc_size(Handle, Tensor) -> usize;
    ggml_backend_buft_alloc_buffer(Handle, usize) -> Handle;
    ggml_backend_buffer_get_base(Handle) -> Handle;
    ggml_backend_buffer_set_usage(Handle, i32);
    ggml_backend_buffer_clear(Handle, u8);
    ggml_backend_buffer_reset(Handle);
    ggml_backend_buffer_free(Handle);
    ggml_backend_tensor_alloc(Handle, Tensor, Handle) -> i32;
    ggml_backend_view_init(Tensor) -> i32;
    ggml_backend_tensor_set(Tensor, *const u8, usize, usize);
    ggml_backend_tensor_get(Tensor, *mut u8, usize, usize);
    ggml_backend_graph_compute(Handle, Handle) -> i32;
}

impl Api {
    /// # Safety
    /// `graph` must be live for as long as the nodes are asked for.
    pub unsafe fn nodes(&self, graph: Handle) -> impl Iterator<Item = Tensor> {
        // SAFETY: the caller's promise, and the graph has this many nodes.
        unsafe { (0..(self.ggml_graph_n_nodes)(graph)).map(move |index| (self.ggml_graph_node)(graph, index)) }
    }
}
