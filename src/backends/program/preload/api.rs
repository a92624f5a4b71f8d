//! The functions of the ggml that the program has loaded.

use std::ffi::{CStr, CString, c_char, c_int, c_void};

pub type Handle = *mut c_void;
pub type Compute = unsafe extern "C-unwind" fn(Handle, Handle) -> i32;

/// `struct ggml_tensor`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RawTensor {
    pub ty: i32,
    pub buffer: Handle,
    pub ne: [i64; 4],
    pub nb: [usize; 4],
    pub op: i32,
    pub op_params: [i32; 16],
    pub flags: i32,
    pub src: [*mut RawTensor; 10],
    pub view_src: *mut RawTensor,
    pub view_offs: usize,
    pub data: *mut u8,
    pub name: [u8; 64],
    /// `extra` and the padding, or the rest of the name where a build has longer ones.
    pub tail: [usize; 2],
}

#[repr(C)]
pub struct InitParams {
    pub mem_size: usize,
    pub mem_buffer: Handle,
    pub no_alloc: bool,
}

#[repr(C)]
struct AddressInfo {
    path: *const c_char,
    rest: [usize; 3],
}

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> Handle;
    fn dlsym(library: Handle, name: *const c_char) -> Handle;
    fn dladdr(address: *const c_void, info: *mut AddressInfo) -> c_int;
    pub fn _exit(status: c_int) -> !;
}

const RTLD_NEXT: Handle = std::ptr::without_provenance_mut(usize::MAX);
const RTLD_LAZY_NOLOAD: c_int = 1 | 4;

pub unsafe fn string(text: *const c_char) -> String {
    if text.is_null() { String::new() } else { CStr::from_ptr(text).to_string_lossy().trim().to_owned() }
}

pub unsafe fn owner(tensor: *mut RawTensor) -> *mut RawTensor {
    if (*tensor).view_src.is_null() { tensor } else { (*tensor).view_src }
}

/// The path of the library that holds an address.
pub unsafe fn library_at(address: usize) -> String {
    let mut info = AddressInfo { path: std::ptr::null(), rest: [0; 3] };
    dladdr(std::ptr::without_provenance(address), &mut info);
    string(info.path)
}

/// A function of a library that is loaded already. `F` must be its type.
pub unsafe fn find_in<F: Copy>(library: &str, name: &str) -> Option<F> {
    let library = dlopen(CString::new(library).ok()?.as_ptr(), RTLD_LAZY_NOLOAD);
    if library.is_null() { None } else { cast(dlsym(library, CString::new(name).ok()?.as_ptr())) }
}

pub unsafe fn cast<F: Copy>(address: Handle) -> Option<F> {
    (!address.is_null()).then(|| std::mem::transmute_copy(&address))
}

/// A function of ggml. Python and others load ggml outside the global scope, where only its path finds it.
pub unsafe fn find<F: Copy>(name: &str) -> Option<F> {
    cast(dlsym(RTLD_NEXT, CString::new(name).ok()?.as_ptr())).or_else(|| {
        let maps = std::fs::read("/proc/self/maps").ok()?;
        let maps = String::from_utf8_lossy(&maps);
        let paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
        paths.filter(|path| path.contains("/libggml")).find_map(|path| find_in(path, name))
    })
}

/// The function that one of ours stands in front of. The program calls it, so it exists.
macro_rules! real {
    ($name:ident($($argument:ty),*) -> $result:ty) => {{
        static REAL: std::sync::OnceLock<unsafe extern "C-unwind" fn($($argument),*) -> $result> =
            std::sync::OnceLock::new();
        *REAL.get_or_init(|| crate::api::find(stringify!($name)).expect(concat!("no ggml has ", stringify!($name))))
    }};
}

pub(crate) use real;

macro_rules! api {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Api {
            $(pub $name: unsafe extern "C-unwind" fn($($argument),*) $(-> $result)?,)*
            /// Whether backends skip the nodes that lack `GGML_TENSOR_FLAG_COMPUTE`.
            pub has_branches: bool,
        }

        impl Api {
            /// Fails with the name of a function that is missing.
            pub fn find() -> Result<Self, &'static str> {
                unsafe {
                    Ok(Self {
                        $($name: find(stringify!($name)).ok_or(stringify!($name))?,)*
                        has_branches: find::<Handle>("ggml_build_forward_select").is_some(),
                    })
                }
            }
        }
    };
}

api! {
    ggml_init(InitParams) -> Handle;
    ggml_free(Handle);
    ggml_tensor_overhead() -> usize;
    ggml_nbytes(*const RawTensor) -> usize;
    ggml_op_desc(*const RawTensor) -> *const c_char;
    ggml_type_name(i32) -> *const c_char;
    ggml_type_size(i32) -> usize;
    ggml_blck_size(i32) -> i64;
    ggml_new_tensor(Handle, i32, i32, *const i64) -> *mut RawTensor;
    ggml_graph_overhead_custom(usize, bool) -> usize;
    ggml_new_graph_custom(Handle, usize, bool) -> Handle;
    ggml_graph_add_node(Handle, *mut RawTensor);
    ggml_graph_n_nodes(Handle) -> i32;
    ggml_graph_node(Handle, i32) -> *mut RawTensor;
    ggml_backend_get_device(Handle) -> Handle;
    ggml_backend_synchronize(Handle);
    ggml_backend_graph_compute(Handle, Handle) -> i32;
    ggml_backend_graph_compute_async(Handle, Handle) -> i32;
    ggml_backend_tensor_get(*const RawTensor, *mut u8, usize, usize);
    ggml_backend_tensor_set(*mut RawTensor, *const u8, usize, usize);
    ggml_backend_buffer_is_host(Handle) -> bool;
    ggml_backend_buffer_get_usage(Handle) -> i32;
    ggml_backend_buffer_get_type(Handle) -> Handle;
    ggml_backend_buft_get_device(Handle) -> Handle;
    ggml_backend_dev_buffer_type(Handle) -> Handle;
    ggml_backend_dev_name(Handle) -> *const c_char;
    ggml_backend_dev_description(Handle) -> *const c_char;
    ggml_backend_dev_type(Handle) -> i32;
    ggml_backend_dev_backend_reg(Handle) -> Handle;
    ggml_backend_dev_init(Handle, *const c_char) -> Handle;
    ggml_backend_dev_supports_op(Handle, *const RawTensor) -> bool;
    ggml_backend_reg_name(Handle) -> *const c_char;
    ggml_backend_reg_get_proc_address(Handle, *const c_char) -> Handle;
}
