//! What depends on the operating system or the processor. Each system's file offers the same items, which are described here.

#![allow(unsafe_code)]

#[cfg(target_os = "linux")]
mod cgroup;
mod loader;
mod matmul;
mod shared;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;
#[cfg(unix)]
mod unix;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

pub use loader::{is_named_like_library, is_system_library, library_name, preload};
pub use matmul::{Matrix, matmul};
pub use shared::{SharedMemory, map_shared, shared_file};
/// The variable that tells the loader where libraries are.
pub use system::LIBRARY_PATH;
/// The return addresses on this thread's stack, where the system tells them.
pub use system::callers;
/// The processes that a process has started, where the system tells them.
pub use system::children_of;
/// `aborted` or `segmentation fault`, if a process ended so.
pub use system::crash_name;
/// Makes a segmentation fault print `null pointer` or `invalid address` first.
pub use system::describe_segfaults;
/// Crashes are everyday results here, and a dump or a dialog for each would bury the machine.
pub use system::disable_core_dumps;
/// Ends this process without running anything more, so that no lock that a backend holds can stop it.
pub use system::exit_at_once;
/// Turns a crash into the exit status 128 plus its signal. Emulators and `ssh` pass that on, and add no words to it.
pub use system::exit_on_crash;
/// Ends this process once its supervisor is gone, even if a backend hangs.
pub use system::exit_with;
/// Whether an NVIDIA driver is installed and has a GPU. Loads nothing, so it is safe outside a worker.
pub use system::has_nvidia_gpu;
/// Runs a closure in a copy of this process, and returns what that printed if it did not come to its end.
///
/// The copy has only this thread, so the closure must touch no device and no lock of another thread.
pub use system::in_copy;
/// Gives a child a process group, so that Ctrl-C reaches only us and [`kill_group`] reaches all that it starts.
pub use system::in_own_group;
/// Ends a child that was started with [`in_own_group`] and not waited for yet, and all that it started.
pub use system::kill_group;
/// Loads a library. Its initialisers run, so the caller must trust it.
pub use system::load_library;
/// The programs and libraries whose code a process has mapped, each once, with links resolved.
pub use system::mapped_libraries;
/// The loaded program or library that holds an address.
pub use system::module_at;
/// Asks for huge pages, where the system has them on request. Memory that is filled whole then takes far fewer faults.
pub use system::prefer_huge_pages;
/// Under `ulimit -v`, keeps threads from using up the limit. Call it before the first is started.
pub use system::save_address_space;
/// Sets or removes a variable, also for libraries that are loaded later. No other thread may be reading any.
pub use system::set_variable;
/// The status that a process would have had without [`exit_on_crash`].
pub use system::status_before_exit_on_crash;
/// Takes standard input and output for the protocol. What a backend prints then goes to standard error.
pub use system::take_standard_streams;

/// An offset from a null pointer stays below the lowest address that a system maps.
const LOWEST_ADDRESS: usize = 1 << 16;

fn describe_address(address: usize) -> &'static str {
    if address < LOWEST_ADDRESS { "null pointer\n" } else { "invalid address\n" }
}

/// The stem of the name of NVIDIA's driver library.
pub const CUDA_DRIVER: &str = if cfg!(windows) { "nvcuda" } else { "cuda" };

/// A program or library in this process.
#[derive(PartialEq)]
pub struct Module {
    start: usize,
    pub path: PathBuf,
}

/// A file's bytes, which the system reads only as they are touched.
pub type FileMap = memmap2::Mmap;

pub fn map_file(path: &Path) -> io::Result<FileMap> {
    // Opening a named pipe would wait for its writer.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    // SAFETY: the map is read only, and any bytes are valid. A file that is rewritten meanwhile yields other bytes, or
    // at worst ends this process.
    unsafe { FileMap::map(&File::open(path)?) }
}

pub fn file_contains(path: &Path, text: &str) -> bool {
    map_file(path).is_ok_and(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
}

/// Sends on what C code has printed, so that it is charged to the case that caused it.
pub fn flush_c_streams() {
    // SAFETY: a null stream means all of them.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

/// A library's name without what systems add to it: the `cublas` of `libcublas.so.13` and of `cublas64_13.dll`.
pub fn library_stem(path: &Path) -> Option<&str> {
    let name = path.file_name()?.to_str()?.rsplit('\\').next()?;
    let before_dots = name.strip_prefix("lib").unwrap_or(name).split('.').next()?;
    let arm_plugin = library_name(path).map(|(name, _)| name).filter(|name| name.starts_with("ggml-cpu-"));
    arm_plugin.or(before_dots.split("64_").next())
}

/// The bytes that this process can use: the machine's, its control group's, or what `ulimit` left at the first call.
pub fn memory() -> usize {
    static BYTES: LazyLock<usize> = LazyLock::new(system::memory);
    *BYTES
}

/// Those that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The CUDA toolkits that the user names, then those that are installed, newest first.
pub fn cuda_toolkits() -> Vec<PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    named.chain(system::installed_cuda_toolkits()).collect()
}

/// The folders in which those toolkits keep their libraries.
pub fn cuda_library_folders() -> Vec<PathBuf> {
    let folders = ["lib64", "bin", "bin/x64", "extras/CUPTI/lib64", "extras/CUPTI/lib/x64"];
    let candidates = cuda_toolkits().into_iter().flat_map(|toolkit| folders.map(|folder| toolkit.join(folder)));
    candidates.filter(|folder| folder.is_dir()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_has_system_libraries_however_their_paths_are_spelled() {
        let paths = [r"\\?\C:\windows\system32\ntdll.dll", r"C:\WINDOWS\a.dll", r"C:\Windows-builds\ggml.dll"];
        assert_eq!(paths.map(|path| is_system_library(Path::new(path))), [true, true, false]);
    }

    #[test]
    fn libraries_are_named_alike_on_every_system() {
        for name in ["/opt/libcublas.so.13.0.2", "libcublas.13.dylib", "cublas64_13.dll", "cublas.dll"] {
            assert_eq!(library_stem(Path::new(name)), Some("cublas"));
        }
        assert_eq!(library_stem(Path::new("bin/libggml-cpu-armv8.2_2.so")), Some("ggml-cpu-armv8.2_2"));
        assert_eq!(library_name(Path::new("lib/libggml-base.0.9.4.dylib")), Some(("ggml-base", "dylib")));
        assert_eq!(library_name(Path::new(r"C:\b.so\ggml-cpu.dll")), Some(("ggml-cpu", "dll")));
        assert_eq!(library_stem(Path::new("libcublasLt.so")), Some("cublasLt"));
    }

    #[test]
    fn a_process_finds_its_own_code() {
        let program = std::env::current_exe().unwrap();
        assert!(mapped_libraries(std::process::id()).unwrap().contains(&program));
        assert_eq!(module_at(map_file as *const _).unwrap().path.file_name(), program.file_name());
        assert!(module_at(std::ptr::from_ref(&*Box::new(0u8)).cast()).is_none());
    }

    #[test]
    fn only_regular_files_are_mapped() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert!(map_file(file.path()).unwrap().is_empty());
        std::fs::write(&file, "GGUF").unwrap();
        assert_eq!(&map_file(file.path()).unwrap()[..], b"GGUF");
        assert!(map_file(file.path().parent().unwrap()).is_err());
    }
}
