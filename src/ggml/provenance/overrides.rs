//! Libraries that a user wants loaded in place of a build's own.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Provenance;
use crate::util::platform;

/// The files that `entries` stand for, each once and with links resolved. A folder stands for its libraries.
pub fn override_files(entries: impl IntoIterator<Item = PathBuf>) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in entries {
        for file in files_of(&entry)? {
            if !files.contains(&file) {
                files.push(file);
            }
        }
    }
    Ok(files)
}

fn files_of(entry: &Path) -> Result<Vec<PathBuf>> {
    let entry = entry.canonicalize().with_context(|| format!("cannot open the library {}", entry.display()))?;
    if entry.is_dir() {
        let paths = entry.read_dir()?.flatten().map(|file| file.path());
        let files: BTreeSet<PathBuf> =
            paths.filter(|path| platform::is_named_like_library(path)).flat_map(|path| path.canonicalize()).collect();
        ensure!(!files.is_empty(), "{} holds no shared library", entry.display());
        return Ok(files.into_iter().collect());
    }
    // cuBLAS does most of its work in cuBLASLt, which would otherwise come from the build.
    let partner = entry.to_str().filter(|_| platform::library_stem(&entry) == Some("cublas")).and_then(|path| {
        let (before, after) = path.rsplit_once("cublas")?;
        Path::new(&format!("{before}cublasLt{after}")).canonicalize().ok()
    });
    Ok([entry].into_iter().chain(partner).collect())
}

impl Provenance {
    /// The loader passes over an override that it cannot load, and carries on.
    pub fn require(&self, overrides: &[PathBuf]) -> Result<()> {
        for library in overrides {
            ensure!(
                self.has(library),
                "{} was not loaded: is it a shared library for this machine?",
                library.display()
            );
        }
        Ok(())
    }
}
