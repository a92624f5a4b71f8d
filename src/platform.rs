//! What depends on the operating system.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::{CommandExt, parent_id};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

/// The variable that tells the loader where libraries are.
pub const LIBRARY_PATH: &str = if cfg!(target_os = "macos") { "DYLD_LIBRARY_PATH" } else { "LD_LIBRARY_PATH" };

pub fn file_contains(path: &Path, text: &str) -> bool {
    // SAFETY: the map is only searched. A library that is rewritten meanwhile can at worst end this process.
    let map = File::open(path).and_then(|file| unsafe { memmap2::Mmap::map(&file) });
    map.is_ok_and(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
}

/// The bytes of memory that this process can use: the machine's, or its container's.
pub fn memory() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    let machine = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES).saturating_mul(libc::sysconf(libc::_SC_PAGESIZE)) };
    let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let limits = limits.iter().filter_map(|path| std::fs::read_to_string(path).ok()?.trim().parse().ok());
    limits.fold(usize::try_from(machine).unwrap_or(usize::MAX), usize::min)
}

/// Gives the child a process group, so that Ctrl-C reaches only us and [`kill_group`] reaches all it starts.
pub fn in_own_group(command: &mut Command) {
    command.process_group(0);
}

/// `leader` must be a child that was started with [`in_own_group`] and not waited for yet.
pub fn kill_group(leader: u32) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(-(leader as libc::pid_t), libc::SIGKILL) };
}

/// Takes standard input and output for the protocol. What a backend prints then goes to standard error.
pub fn take_standard_streams() -> io::Result<(File, File)> {
    let streams = (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
    // SAFETY: all descriptors are open, and no Rust value owns 0 or 1.
    unsafe {
        #[cfg(target_os = "linux")]
        for pipe in [&streams.0, &streams.1] {
            // Tensors travel through these. A refusal only costs speed.
            libc::fcntl(pipe.as_raw_fd(), libc::F_SETPIPE_SZ, 1 << 20);
        }
        if libc::dup2(File::open("/dev/null")?.as_raw_fd(), 0) < 0 || libc::dup2(2, 1) < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok((streams.0.into(), streams.1.into()))
}

/// Sends on what C code has printed, so that it is charged to the case that caused it.
pub fn flush_c_streams() {
    // SAFETY: a null stream means all of them.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

/// Crashes are everyday results here, and a dump of each would fill the disk.
pub fn disable_core_dumps() {
    // SAFETY: the limit is a valid struct.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
}

/// Ends this process once `supervisor` is gone, even if a backend hangs.
pub fn exit_with(supervisor: u32) {
    let parent = parent_id();
    std::thread::spawn(move || {
        // SAFETY: signal 0 only asks whether the process exists.
        while parent_id() == parent && unsafe { libc::kill(supervisor as libc::pid_t, 0) } == 0 {
            std::thread::sleep(Duration::from_millis(200));
        }
        // SAFETY: nothing runs after `_exit`, so no lock that a backend holds can stop it.
        unsafe { libc::_exit(1) }
    });
}
