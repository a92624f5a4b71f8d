//! Memory that two processes share. Only Linux has a form that needs no file system; elsewhere, pipes do.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

pub type SharedMemory = memmap2::MmapMut;

/// A file without a name, and the path by which another process can open it for as long as it is open here.
#[cfg(target_os = "linux")]
pub fn shared_file(bytes: u64) -> io::Result<(File, PathBuf)> {
    use std::os::fd::FromRawFd;
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"ggml-conform".as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    let file = unsafe { File::from_raw_fd(descriptor) };
    file.set_len(bytes)?;
    Ok((file, format!("/proc/{}/fd/{descriptor}", std::process::id()).into()))
}

#[cfg(not(target_os = "linux"))]
pub fn shared_file(_bytes: u64) -> io::Result<(File, PathBuf)> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn map_shared(path: &Path) -> io::Result<SharedMemory> {
    // SAFETY: any bytes are valid, and they are only copied. A process that writes out of turn garbles the copy.
    unsafe { SharedMemory::map_mut(&File::options().read(true).write(true).open(path)?) }
}
