//! A server that we started. It is stopped when this is dropped, and by its watchdog if we are killed.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::ggml::provenance::{Provenance, mapped_by};
use crate::util::platform;

/// Makes this program a watchdog. It holds the server's process id, a space, and the server's folder.
pub const WATCHDOG_VARIABLE: &str = "GGML_CONFORM_WATCHDOG";
const LOG: &str = "server.log";
/// At verbosity 4, older builds log each trial load of a model, tensor by tensor.
const READ_BYTES: u64 = 16 << 20;
const LAST_LINES: usize = 15;
const LINE_CHARACTERS: usize = 300;

pub struct Process {
    server: Child,
    watchdog: Option<Child>,
    folder: TempDir,
}

/// Waits until the parent ends, which closes our input, then kills the server and removes its folder.
pub fn watch(target: &str) -> Option<()> {
    let (server, folder) = target.split_once(' ')?;
    let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
    platform::kill_group(server.parse().ok().filter(|server| *server > 1)?);
    let is_ours = Path::new(folder).join(LOG).is_file();
    is_ours.then(|| std::fs::remove_dir_all(folder).ok())?
}

impl Process {
    /// The server may write in `folder`.
    pub fn spawn(mut command: Command, folder: TempDir) -> Result<Self> {
        let log = File::options().create(true).append(true).open(folder.path().join(LOG))?;
        platform::in_own_group(command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log));
        let server = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let mut process = Self { server, watchdog: None, folder };

        let mut watchdog = Command::new(std::env::current_exe()?);
        watchdog.env(WATCHDOG_VARIABLE, format!("{} {}", process.server.id(), process.folder().display()));
        platform::in_own_group(watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()));
        process.watchdog = Some(watchdog.spawn().context("cannot start the process that watches over the server")?);
        Ok(process)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// How it ended, if it has.
    pub fn exit_description(&mut self) -> Option<String> {
        let status = self.server.try_wait().ok()??;
        Some(platform::crash_name(status).map_or_else(|| format!("ended with {status}"), str::to_owned))
    }

    /// Ollama computes in a child, which may end while it is looked at.
    pub fn mapped(&self) -> Result<Provenance> {
        let mut provenance = mapped_by(self.server.id())?;
        platform::children_of(self.server.id()).into_iter().flat_map(mapped_by).for_each(|more| provenance.merge(more));
        Ok(provenance)
    }

    fn read_log(&self, from_end: bool) -> String {
        let mut bytes = Vec::new();
        // After an error, what was read so far is still of use.
        let _ = File::open(self.folder().join(LOG)).and_then(|mut log| {
            let start = if from_end { log.metadata()?.len().saturating_sub(READ_BYTES) } else { 0 };
            log.seek(SeekFrom::Start(start))?;
            log.take(READ_BYTES).read_to_end(&mut bytes)
        });
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn log_start(&self) -> String {
        self.read_log(false)
    }

    pub fn log_end(&self) -> Vec<String> {
        let log = self.read_log(true);
        let lines: Vec<&str> = log.lines().filter(|line| !line.trim().is_empty()).collect();
        let last = &lines[lines.len().saturating_sub(LAST_LINES)..];
        last.iter().map(|line| line.chars().take(LINE_CHARACTERS).collect()).collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // A group's id is not reused while any member lives, so this also reaches the children of a dead server.
        platform::kill_group(self.server.id());
        // Each fails only for a process that has ended already.
        if let Some(watchdog) = &mut self.watchdog {
            let _ = watchdog.kill().and_then(|()| watchdog.wait());
        }
        let _ = self.server.wait();
    }
}
