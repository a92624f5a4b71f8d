//! Linux, also under WSL.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub use super::unix::*;

pub const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

pub fn memory() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let in_use = |field: &str| {
        let kib = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok());
        kib.map_or(0, |kib: usize| kib << 10)
    };
    let [addresses, data] = memory_limits();
    let left = [addresses.saturating_sub(in_use("VmSize:")), data.saturating_sub(in_use("VmData:"))];
    left.into_iter().chain(super::cgroup::memory_limit()).fold(machine_memory(), usize::min)
}

pub fn save_address_space() {
    // glibc reserves 64 MiB of addresses for each thread that calls `malloc`, as every new thread does.
    #[cfg(target_env = "gnu")]
    if memory_limits()[0] != usize::MAX {
        // SAFETY: the call only sets a number.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}

pub fn prefer_huge_pages(start: *mut libc::c_void, bytes: usize) {
    let skipped = start.align_offset(2 << 20);
    // SAFETY: the advice changes no byte, and a refusal only costs speed.
    unsafe { libc::madvise(start.wrapping_byte_add(skipped), bytes.saturating_sub(skipped), libc::MADV_HUGEPAGE) };
}

pub fn take_standard_streams() -> io::Result<(File, File)> {
    let streams = super::unix::take_standard_streams()?;
    for pipe in [&streams.0, &streams.1] {
        // SAFETY: the descriptor is open. Tensors travel through it, and a refusal only costs speed.
        unsafe { libc::fcntl(pipe.as_raw_fd(), libc::F_SETPIPE_SZ, 1 << 20) };
    }
    Ok(streams)
}

pub fn mapped_libraries(process: u32) -> io::Result<BTreeSet<PathBuf>> {
    let code_file = |line: &[u8]| {
        let permissions = line.split(|byte| *byte == b' ').nth(1)?;
        let path = &line[memchr::memchr(b'/', line)?..];
        // Vulkan's drivers keep code that they have made in files that exist only in memory.
        (permissions.contains(&b'x') && !path.starts_with(b"/memfd:")).then(|| PathBuf::from(OsStr::from_bytes(path)))
    };
    Ok(std::fs::read(format!("/proc/{process}/maps"))?.split(|byte| *byte == b'\n').filter_map(code_file).collect())
}

fn names_in(folder: &str) -> impl Iterator<Item = String> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok())
}

pub fn children_of(process: u32) -> Vec<u32> {
    let parent_of = |child: u32| -> Option<u32> {
        let status = std::fs::read_to_string(format!("/proc/{child}/stat")).ok()?;
        status.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
    };
    names_in("/proc").filter_map(|name| name.parse().ok()).filter(|child| parent_of(*child) == Some(process)).collect()
}

pub fn has_nvidia_gpu() -> bool {
    names_in("/dev").any(|name| name.strip_prefix("nvidia").is_some_and(|number| number.parse::<u32>().is_ok()))
        // WSL has no such nodes, and gets this library from the Windows driver.
        || Path::new("/usr/lib/wsl/lib/libnvidia-ml.so.1").exists()
}

pub fn installed_cuda_toolkits() -> Vec<PathBuf> {
    let versions: BTreeSet<String> = names_in("/usr/local").filter(|name| name.starts_with("cuda-")).collect();
    let versioned = versions.iter().rev().map(|name| Path::new("/usr/local").join(name));
    ["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from).into_iter().chain(versioned).collect()
}
