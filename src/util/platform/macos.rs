//! macOS.

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub use super::unix::*;

pub const LIBRARY_PATH: &str = "DYLD_LIBRARY_PATH";

pub fn memory() -> usize {
    memory_limits().into_iter().fold(machine_memory(), usize::min)
}

pub fn save_address_space() {}

pub fn prefer_huge_pages(_start: *mut libc::c_void, _bytes: usize) {}

/// The system's own libraries lie in one shared cache, and are not named.
pub fn mapped_libraries(process: u32) -> io::Result<BTreeSet<PathBuf>> {
    const SIZE: libc::c_int = size_of::<libc::proc_regionwithpathinfo>() as libc::c_int;
    let (mut paths, mut address) = (BTreeSet::new(), 0);
    loop {
        // SAFETY: all zeros are a valid struct, and the call writes at most `SIZE` bytes of it.
        let (written, info) = unsafe {
            let mut info: libc::proc_regionwithpathinfo = std::mem::zeroed();
            let place = (&raw mut info).cast();
            (libc::proc_pidinfo(process as libc::pid_t, libc::PROC_PIDREGIONPATHINFO, address, place, SIZE), info)
        };
        if written != SIZE {
            // The call fails past the last region too.
            return if address == 0 { Err(io::Error::last_os_error()) } else { Ok(paths) };
        }
        let region = info.prp_prinfo;
        let path = CStr::from_bytes_until_nul(bytemuck::cast_slice(&info.prp_vip.vip_path)).unwrap_or_default();
        if region.pri_protection & libc::PROT_EXEC as u32 != 0 && !path.is_empty() {
            paths.insert(OsStr::from_bytes(path.to_bytes()).into());
        }
        address = region.pri_address + region.pri_size;
    }
}

pub fn children_of(process: u32) -> Vec<u32> {
    let mut children = [0u32; 64];
    let bytes = size_of_val(&children) as libc::c_int;
    // SAFETY: the size is that of the array.
    unsafe { libc::proc_listchildpids(process as libc::pid_t, children.as_mut_ptr().cast(), bytes) };
    children.into_iter().filter(|child| *child != 0).collect()
}

pub fn has_nvidia_gpu() -> bool {
    false
}

pub fn installed_cuda_toolkits() -> Vec<PathBuf> {
    Vec::new()
}
