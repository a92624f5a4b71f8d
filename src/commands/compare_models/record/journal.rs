//! A record that is being written.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::{Entry, Record, Sealed};
use crate::ggml::provenance::Library;
use crate::results::open_locked;

pub struct Journal {
    pub path: PathBuf,
    pub record: Record,
    file: File,
    pub is_resumed: bool,
}

fn append(mut file: &File, start: &str, line: &impl Serialize) -> Result<()> {
    Ok(file.write_all(format!("{start}{}\n", serde_json::to_string(line)?).as_bytes())?)
}

/// Answers of a build that has changed since must not count for it.
fn ensure_same_files(record: &Record) -> Result<()> {
    let loaded = record.runs.values().flat_map(|run| &run.loaded);
    for library in loaded.flat_map(|loaded| &loaded.provenance.libraries) {
        let is_same = Library::at(library.path.clone()).sha256() == library.sha256();
        ensure!(is_same, "{} has changed since it was recorded", library.path.display());
    }
    Ok(())
}

impl Journal {
    /// Begins the record at `path`, or takes it up again if it is of this very plan.
    pub fn at(path: &Path, sealed: &Sealed) -> Result<Self> {
        let open = || -> Result<Self> {
            let head = sealed.head()?;
            let is_resumed = path.metadata().is_ok_and(|metadata| metadata.len() > 0);
            // On Windows the lock would keep our own reading out.
            let earlier = is_resumed.then(|| Record::read(path)).transpose()?;
            let mut file = open_locked(path)?;
            file.seek(SeekFrom::End(0))?;
            let record = match earlier {
                Some(record) => {
                    let is_same = record.sha256 == head.sha256;
                    ensure!(is_same, "it was begun with another plan, prompts, model or release; name a new file");
                    ensure_same_files(&record)?;
                    record
                }
                None => append(&file, "", &head).and_then(|()| Record::new(head))?,
            };
            if is_resumed && !record.is_finished {
                append(&file, "\n", &Entry::Resumed)?;
            }
            Ok(Self { path: path.to_owned(), record, file, is_resumed })
        };
        open().with_context(|| format!("cannot use the record {}", path.display()))
    }

    /// In the working folder: an unfinished record of this plan, or else a new one.
    pub fn for_plan(sealed: &Sealed) -> Result<Self> {
        let stem = format!("compare-models-{:.8}", sealed.head()?.sha256);
        let numbered = (2..).map(|number| format!("{stem}-{number}.jsonl"));
        for path in [format!("{stem}.jsonl")].into_iter().chain(numbered).map(PathBuf::from) {
            let is_new = !path.exists();
            match Self::at(&path, sealed) {
                Ok(journal) if !journal.record.is_finished => return Ok(journal),
                Err(error) if is_new => return Err(error),
                _ => {}
            }
        }
        unreachable!("the numbers do not end")
    }

    pub fn add(&mut self, entry: Entry) -> Result<()> {
        append(&self.file, "", &entry).with_context(|| format!("cannot write {}", self.path.display()))?;
        self.record.add(entry);
        Ok(())
    }
}
