//! Finds out whether host code of ggml would abort, without losing the worker and its device.

use std::io::{self, Read};
use std::os::fd::AsRawFd;

/// Runs `work` in a copy of this process, and returns its last words if it did not come to its end.
///
/// The copy has only this thread, so `work` must touch no device and no lock of another thread.
pub fn in_copy(work: impl FnOnce()) -> io::Result<Option<String>> {
    let (mut reader, writer) = io::pipe()?;
    // SAFETY: the copy runs only `work`, and leaves without running any destructor or exit handler.
    let child = unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::dup2(writer.as_raw_fd(), libc::STDERR_FILENO);
            let ended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            libc::_exit(ended.is_err().into());
        }
        child
    };
    if child < 0 {
        return Err(io::Error::last_os_error());
    }
    drop(writer);
    let (mut printed, mut status) = (Vec::new(), 0);
    reader.read_to_end(&mut printed)?;
    // SAFETY: the child is ours, and `status` is a valid place.
    if unsafe { libc::waitpid(child, &mut status, 0) } < 0 {
        return Err(io::Error::last_os_error());
    }
    let printed = String::from_utf8_lossy(&printed);
    let first_line = printed.lines().find(|line| !line.trim().is_empty()).unwrap_or("it crashes without a message");
    let folder = first_line.split_once(':').and_then(|(file, _)| file.rfind('/')).map_or(0, |slash| slash + 1);
    Ok((status != 0).then(|| first_line[folder..].to_owned()))
}
