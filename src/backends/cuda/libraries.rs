//! Finds NVIDIA's libraries. cudarc panics where one or its symbol is missing, so each is required here first.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use libloading::Library;

use crate::util::platform;

pub struct Needed {
    title: &'static str,
    stem: &'static str,
    advice: &'static str,
    /// The newest functions that we call. A library that has them has the others.
    newest: &'static [&'static str],
    loaded: OnceLock<Option<Library>>,
}

const GET_TOOLKIT: &str = "install the CUDA toolkit, and set CUDA_HOME or put its libraries on the loader's path";

pub static DRIVER: Needed = Needed::new(
    "the NVIDIA driver",
    platform::CUDA_DRIVER,
    "this needs an NVIDIA GPU and its driver",
    &["cuGraphInstantiateWithFlags", "cuStreamBeginCapture_v2"],
);
pub static NVRTC: Needed = Needed::new("NVRTC", "nvrtc", GET_TOOLKIT, &["nvrtcGetCUBIN", "nvrtcGetSupportedArchs"]);
pub static CUBLAS: Needed = Needed::new("cuBLAS", "cublas", GET_TOOLKIT, &["cublasSetWorkspace_v2"]);
pub static CUPTI: Needed = Needed::new("CUPTI", "cupti", GET_TOOLKIT, &["cuptiSubscribe"]);

impl Needed {
    const fn new(title: &'static str, stem: &'static str, advice: &'static str, newest: &'static [&str]) -> Self {
        Self { title, stem, advice, newest, loaded: OnceLock::new() }
    }

    /// Loads the library for good. cudarc then finds the same one by its name.
    pub fn require(&self) -> Result<&Library> {
        let Self { title, stem, advice, .. } = self;
        let library = self.loaded.get_or_init(|| self.load()).as_ref();
        let library =
            library.with_context(|| format!("cannot load {title} ({DLL_PREFIX}{stem}{DLL_SUFFIX}): {advice}"))?;
        for symbol in self.newest {
            // SAFETY: the symbol is only looked up.
            let found = unsafe { library.get::<*const ()>(symbol.as_bytes()) }.is_ok();
            ensure!(found, "{title} is too old: it lacks {symbol}");
        }
        Ok(library)
    }

    fn load(&self) -> Option<Library> {
        let names = cudarc::get_lib_name_candidates(self.stem);
        // The empty folder leaves the search to the loader.
        let folders = [PathBuf::new()].into_iter().chain(platform::cuda_library_folders());
        let mut paths = folders.flat_map(|folder| names.iter().map(move |name| folder.join(name)));
        // SAFETY: NVIDIA's libraries can be loaded at any time.
        paths.find_map(|path| unsafe { platform::load_library(&path) }.ok())
    }
}

/// The file of a library that this process has loaded, with links resolved.
pub fn mapped(stem: &str) -> Option<String> {
    let mut paths = platform::mapped_libraries(std::process::id()).ok()?.into_iter();
    paths.find(|path| platform::library_stem(path) == Some(stem))?.into_os_string().into_string().ok()
}

/// The version of the CUDA runtime that something else in this process has loaded. One linked statically tells none.
pub fn runtime_version() -> Option<String> {
    let mut version = 0i32;
    // SAFETY: the library is loaded already, this is the function's signature, and the pointer is to a local.
    let status = unsafe {
        let library = Library::new(mapped("cudart")?.as_str()).ok()?;
        library.get::<unsafe extern "C" fn(*mut i32) -> i32>(b"cudaRuntimeGetVersion").ok()?(&mut version)
    };
    (status == 0).then(|| format!("{}.{}", version / 1000, version % 1000 / 10))
}
