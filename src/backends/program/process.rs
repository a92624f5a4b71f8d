//! Starts the program with our library preloaded, and takes its connections.

use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::io::{ErrorKind, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::uploads::Uploads;
use super::wire::Channel;
use super::{Connection, Ending, Preload};
use crate::util::platform;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));

/// Takes the connections of the processes that have our library.
pub struct Listener {
    socket: UnixListener,
    streams: Vec<Weak<UnixStream>>,
    uploads: Arc<Mutex<Uploads>>,
    preload: Preload,
    _socket_folder: TempDir,
    /// In memory, since a temporary folder may forbid running code.
    _library: File,
}

impl Listener {
    pub fn new() -> Result<Self> {
        ensure!(!LIBRARY.is_empty(), "watching a program needs a ggml-conform that was built for glibc");
        let (mut library, path) = platform::shared_file(0)?;
        library.write_all(LIBRARY)?;
        let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir();
        let folder = folder.context("cannot make a temporary folder")?;
        let preload = Preload { library: path, socket: folder.path().join("s") };
        let socket = UnixListener::bind(&preload.socket)
            .with_context(|| format!("cannot listen on {}; set TMPDIR to a short path", preload.socket.display()))?;
        socket.set_nonblocking(true)?;
        let (streams, uploads) = Default::default();
        Ok(Self { socket, streams, uploads, preload, _socket_folder: folder, _library: library })
    }

    pub fn preload(&self) -> Preload {
        self.preload.clone()
    }

    /// Does not wait.
    pub fn accept(&mut self) -> Result<Option<Connection>> {
        let stream = match self.socket.accept() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            accepted => Arc::new(accepted?.0),
        };
        self.streams.retain(|stream| stream.strong_count() > 0);
        self.streams.push(Arc::downgrade(&stream));
        let channel = Channel::new(stream.try_clone()?, Shared(stream));
        Ok(Some(Connection { channel, uploads: Arc::clone(&self.uploads) }))
    }
}

/// Ends every connection, also those of processes that the program has left behind.
impl Drop for Listener {
    fn drop(&mut self) {
        for stream in self.streams.iter().filter_map(Weak::upgrade) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}

pub struct Program {
    child: Child,
    pub listener: Listener,
}

impl Program {
    /// What the program prints goes to standard error.
    pub fn start(words: &[OsString]) -> Result<Self> {
        let (listener, mut command) = (Listener::new()?, Command::new(&words[0]));
        listener.preload.apply(command.args(&words[1..]).stdout(std::io::stderr()))?;
        let child = command.spawn().with_context(|| format!("cannot start {}", words[0].display()))?;
        Ok(Self { child, listener })
    }

    /// Does not wait.
    pub fn ending(&mut self) -> Result<Option<Ending>> {
        Ok(self.child.try_wait()?.map(|status| match (status.code(), status.signal()) {
            (Some(code), _) => Ending::Exited(code),
            (_, Some(libc::SIGINT | libc::SIGTERM | libc::SIGHUP)) => Ending::Stopped,
            _ => Ending::Crashed(platform::crash_name(status).map_or_else(|| status.to_string(), str::to_owned)),
        }))
    }

    pub fn ask_to_stop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            // SAFETY: `kill` touches no memory, and the child has not been waited for, so the id is still its own.
            unsafe { libc::kill(self.child.id() as libc::pid_t, libc::SIGTERM) };
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

struct Shared(Arc<UnixStream>);

impl Write for Shared {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        (&*self.0).write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
