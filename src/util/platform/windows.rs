//! Windows.

use std::collections::BTreeSet;
use std::ffi::{OsString, c_void};
use std::fs::File;
use std::io;
use std::os::windows::ffi::OsStringExt;
use std::os::windows::io::{AsHandle, AsRawHandle, FromRawHandle, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::ptr::null_mut;

use libloading::os::windows::{LOAD_WITH_ALTERED_SEARCH_PATH, Library};
use windows_sys::Win32::Foundation::{HANDLE, HMODULE, STATUS_ACCESS_VIOLATION, STATUS_STACK_BUFFER_OVERRUN};
use windows_sys::Win32::System::Console::{STD_OUTPUT_HANDLE, SetStdHandle};
use windows_sys::Win32::System::Diagnostics::Debug::{
    RtlCaptureStackBackTrace, SEM_FAILCRITICALERRORS, SEM_NOGPFAULTERRORBOX, SetErrorMode,
};
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT, GetModuleHandleExW,
};
use windows_sys::Win32::System::ProcessStatus::{K32EnumProcessModules, K32GetModuleFileNameExW};
use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
use windows_sys::Win32::System::Threading::{
    CREATE_NEW_PROCESS_GROUP, GetCurrentProcess, INFINITE, OpenProcess, PROCESS_QUERY_INFORMATION, PROCESS_SYNCHRONIZE,
    PROCESS_VM_READ, TerminateProcess, WaitForSingleObject,
};

use super::Module;

pub const LIBRARY_PATH: &str = "PATH";

pub fn memory() -> usize {
    let mut status = MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: the struct states its own length.
    let is_known = unsafe { GlobalMemoryStatusEx(&mut status) } != 0;
    usize::try_from(status.ullTotalPhys).ok().filter(|_| is_known).unwrap_or(usize::MAX)
}

pub fn save_address_space() {}

pub fn prefer_huge_pages(_start: *mut c_void, _bytes: usize) {}

pub fn in_own_group(command: &mut Command) {
    command.creation_flags(CREATE_NEW_PROCESS_GROUP);
}

pub fn kill_group(leader: u32) {
    let mut command = Command::new("taskkill");
    // It fails for a process that has ended already.
    let _ =
        command.args(["/F", "/T", "/PID", &leader.to_string()]).stdout(Stdio::null()).stderr(Stdio::null()).status();
}

pub fn crash_name(status: ExitStatus) -> Option<&'static str> {
    match status.code()? {
        // C's `abort` ends with the first in a debug build, and with the second otherwise.
        3 | STATUS_STACK_BUFFER_OVERRUN => Some("aborted"),
        STATUS_ACCESS_VIOLATION => Some("segmentation fault"),
        _ => None,
    }
}

pub fn take_standard_streams() -> io::Result<(File, File)> {
    let streams = (io::stdin().as_handle().try_clone_to_owned()?, io::stdout().as_handle().try_clone_to_owned()?);
    // SAFETY: no Rust value owns the C runtime's descriptors, and standard error stays open for good.
    let is_redirected = unsafe {
        libc::dup2(libc::open(c"NUL".as_ptr(), libc::O_RDONLY), 0) == 0
            && libc::dup2(2, 1) == 0
            && SetStdHandle(STD_OUTPUT_HANDLE, io::stderr().as_raw_handle()) != 0
    };
    if is_redirected { Ok((streams.0.into(), streams.1.into())) } else { Err(io::Error::last_os_error()) }
}

pub fn describe_segfaults() {}

pub fn disable_core_dumps() {
    // SAFETY: this only sets flags of the process.
    unsafe { SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX) };
}

fn open_process(process: u32, rights: u32) -> io::Result<OwnedHandle> {
    // SAFETY: the call touches no memory, and a handle that it gives is ours alone.
    unsafe {
        let handle = OpenProcess(rights, 0, process);
        if handle.is_null() { Err(io::Error::last_os_error()) } else { Ok(OwnedHandle::from_raw_handle(handle)) }
    }
}

pub fn exit_with(supervisor: u32) {
    std::thread::spawn(move || {
        if let Ok(supervisor) = open_process(supervisor, PROCESS_SYNCHRONIZE) {
            // SAFETY: the handle is open.
            unsafe { WaitForSingleObject(supervisor.as_raw_handle(), INFINITE) };
        }
        // SAFETY: nothing runs afterwards, so no lock that a backend holds can stop it.
        unsafe { TerminateProcess(GetCurrentProcess(), 1) };
    });
}

pub fn in_copy(_work: impl FnOnce()) -> io::Result<Option<String>> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "this needs a copy of the process, which Windows cannot make"))
}

/// # Safety
/// The library's initialisers must be sound.
pub unsafe fn load_library(path: &Path) -> Result<libloading::Library, libloading::Error> {
    // With this flag, the libraries that it needs are looked for beside it first.
    let flags = if path.is_absolute() { LOAD_WITH_ALTERED_SEARCH_PATH } else { 0 };
    // SAFETY: the caller's promise.
    unsafe { Library::load_with_flags(path, flags) }.map(Into::into)
}

fn module_path(process: HANDLE, module: HMODULE) -> Option<PathBuf> {
    let mut name = [0; 1 << 11];
    // SAFETY: the length is that of the array, and a stale handle only makes the call fail.
    let length = unsafe { K32GetModuleFileNameExW(process, module, name.as_mut_ptr(), name.len() as u32) };
    (length > 0).then(|| OsString::from_wide(&name[..length as usize]).into())
}

pub fn module_at(address: *const c_void) -> Option<Module> {
    const FLAGS: u32 = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    let mut module = null_mut();
    // SAFETY: with these flags the address is only compared with what is loaded. Null would mean the program.
    let (is_found, process) = unsafe {
        (!address.is_null() && GetModuleHandleExW(FLAGS, address.cast(), &mut module) != 0, GetCurrentProcess())
    };
    Some(Module { start: is_found.then_some(module.addr())?, path: module_path(process, module)? })
}

pub fn mapped_libraries(process: u32) -> io::Result<BTreeSet<PathBuf>> {
    let process = open_process(process, PROCESS_QUERY_INFORMATION | PROCESS_VM_READ)?;
    let (mut modules, mut needed): ([HMODULE; 1 << 10], _) = ([null_mut(); _], 0);
    let bytes = size_of_val(&modules) as u32;
    // SAFETY: the size is that of the array.
    if unsafe { K32EnumProcessModules(process.as_raw_handle(), modules.as_mut_ptr(), bytes, &mut needed) } == 0 {
        return Err(io::Error::last_os_error());
    }
    let modules = modules.into_iter().take(needed as usize / size_of::<HMODULE>());
    Ok(modules.filter_map(|module| module_path(process.as_raw_handle(), module)?.canonicalize().ok()).collect())
}

pub fn children_of(_process: u32) -> Vec<u32> {
    Vec::new()
}

pub fn callers() -> Vec<*mut c_void> {
    let mut frames = [null_mut(); 48];
    // SAFETY: the length is that of the array.
    let count = unsafe { RtlCaptureStackBackTrace(0, frames.len() as u32, frames.as_mut_ptr(), null_mut()) };
    frames[..count.into()].to_vec()
}

pub fn has_nvidia_gpu() -> bool {
    std::env::var_os("SystemRoot").is_some_and(|root| Path::new(&root).join("System32/nvcuda.dll").exists())
}

pub fn installed_cuda_toolkits() -> Vec<PathBuf> {
    let Some(programs) = std::env::var_os("ProgramFiles") else { return Vec::new() };
    let versions = std::fs::read_dir(Path::new(&programs).join("NVIDIA GPU Computing Toolkit/CUDA"));
    let versions: BTreeSet<PathBuf> = versions.into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    versions.into_iter().rev().collect()
}
