//! Where a report's text goes. A file takes its place only when it is whole.

use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::io::{IsTerminal, Write, stderr, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;

use crate::util::{escape, platform};

const DRAFT: &str = ".new";

/// Writes to standard error. Unlike `eprint!`, it does not panic if that is closed or full.
pub fn log(text: impl Display) {
    let _ = stderr().write_all(escape::lines(&text.to_string()).as_bytes());
}

pub trait Sink {
    /// Nothing is held back, so a kill loses no more than this text.
    fn write(&mut self, text: &str) -> Result<()>;

    /// Called once all is written, and not after an error or an interruption.
    fn commit(&mut self) -> Result<()> {
        Ok(())
    }
}

/// On a terminal, the progress bar is hidden while text is written.
pub struct Stdout(pub ProgressBar);

impl Sink for Stdout {
    fn write(&mut self, text: &str) -> Result<()> {
        let mut out = stdout().lock();
        let is_terminal = out.is_terminal();
        let mut print = || out.write_all(text.as_bytes()).and_then(|()| out.flush());
        if is_terminal { self.0.suspend(print) } else { print() }.context("cannot write the results")
    }
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Whether `path` is a device or a pipe, which must never be replaced.
pub fn is_special(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| !metadata.is_file())
}

/// Refuses an `output` that would replace one of the command's `inputs` or a library, under any name or link.
pub fn refuse_overwriting(output: &Path, inputs: &[&Path]) -> Result<()> {
    let real = output.canonicalize().unwrap_or_else(|_| output.to_owned());
    let is_library = real.is_file() && platform::is_named_like_library(&real);
    ensure!(!is_library, "{} is a library, which results must not replace; name another file", output.display());
    // Opening a pipe to compare it could block, or use up its data.
    for written in [output.to_owned(), with_suffix(&real, DRAFT)].iter().filter(|written| written.is_file()) {
        let is_same = |input: &&&Path| input.is_file() && same_file::is_same_file(input, written).unwrap_or(false);
        if let Some(input) = inputs.iter().find(is_same) {
            bail!("writing {} would replace the input {}; name another file", output.display(), input.display());
        }
    }
    Ok(())
}

/// Opens or creates a file that no other run may write meanwhile. What it holds stays.
pub fn open_locked(path: &Path) -> Result<File> {
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
    let file = file.with_context(|| format!("cannot write {}", path.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another run is writing {}", path.display()),
        // Some network file systems have no locks.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(file),
    }
}

/// Written as `NAME.new`, and then renamed. The fixed name lets the next run reuse what a killed one left.
pub struct OutputFile {
    file: File,
    path: PathBuf,
    draft: Option<PathBuf>,
}

impl OutputFile {
    /// `inputs` are the files that the command reads.
    pub fn create(path: &Path, inputs: &[&Path]) -> Result<Self> {
        refuse_overwriting(path, inputs)?;
        let context = || format!("cannot write {}", path.display());
        if is_special(path) {
            let file = File::options().write(true).open(path).with_context(context)?;
            return Ok(Self { file, path: path.to_owned(), draft: None });
        }
        // A link stays a link.
        let path = if path.is_symlink() { path.canonicalize().with_context(context)? } else { path.to_owned() };
        let draft = with_suffix(&path, DRAFT);
        let file = open_locked(&draft)?;
        file.set_len(0).with_context(context)?;
        Ok(Self { file, path, draft: Some(draft) })
    }
}

impl Sink for OutputFile {
    fn write(&mut self, text: &str) -> Result<()> {
        self.file.write_all(text.as_bytes()).with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn commit(&mut self) -> Result<()> {
        let Some(draft) = &self.draft else { return Ok(()) };
        if let Ok(old) = self.path.metadata() {
            // Some file systems have no permissions.
            let _ = self.file.set_permissions(old.permissions());
        }
        let replaced = self.file.sync_all().and_then(|()| fs::rename(draft, &self.path));
        replaced.with_context(|| format!("cannot write {}", self.path.display()))?;
        self.draft = None;
        Ok(())
    }
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        if let Some(draft) = &self.draft {
            let _ = fs::remove_file(draft);
        }
    }
}
