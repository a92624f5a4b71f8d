//! A server that we started. It is stopped when this is dropped, and by its keeper if we are killed.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::ggml::provenance::{Provenance, mapped_by};
use crate::util::platform;

/// Makes this program a keeper. It holds the server's process id, a space, and the server's folder.
pub const KEEPER_VARIABLE: &str = "GGML_CONFORM_KEEPER";
const LOG: &str = "server.log";
const READ_BYTES: u64 = 1 << 20;
const LAST_LINES: usize = 15;
const LINE_CHARACTERS: usize = 300;

pub struct Process {
    server: Child,
    keeper: Option<Child>,
    folder: TempDir,
}

/// The keeper's whole life. Its input closes when its parent ends, however that ends.
pub fn keep(charge: &str) -> Option<()> {
    let (server, folder) = charge.split_once(' ')?;
    let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
    platform::kill_group(server.parse().ok().filter(|server| *server > 1)?);
    let is_ours = Path::new(folder).join(LOG).is_file();
    is_ours.then(|| std::fs::remove_dir_all(folder).ok())?
}

impl Process {
    /// `folder` is the server's to write in.
    pub fn spawn(mut command: Command, folder: TempDir) -> Result<Self> {
        let log = File::options().create(true).append(true).open(folder.path().join(LOG))?;
        platform::in_own_group(command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log));
        let server = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let mut process = Self { server, keeper: None, folder };

        let mut keeper = Command::new(std::env::current_exe()?);
        keeper.env(KEEPER_VARIABLE, format!("{} {}", process.server.id(), process.folder().display()));
        platform::in_own_group(keeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()));
        process.keeper = Some(keeper.spawn().context("cannot start the process that watches over the server")?);
        Ok(process)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// How it ended, if it has.
    pub fn ending(&mut self) -> Option<String> {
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
        // What was read before an error is still the best that there is.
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
        if let Some(keeper) = &mut self.keeper {
            let _ = keeper.kill().and_then(|()| keeper.wait());
        }
        let _ = self.server.wait();
    }
}
