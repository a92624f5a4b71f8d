//! A record that is being written.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::redaction::{Redactor, local_path};
use super::{Entry, Event, Record, RunInputs};
use crate::commands::compare_models::plan::ServerArm;
use crate::ggml::provenance::Provenance;
use crate::results::open_locked;

pub struct Journal {
    pub path: PathBuf,
    /// Redacted, as in the file.
    pub record: Record,
    /// With the real paths and the secrets, which starting a server needs.
    pub inputs: RunInputs,
    /// What each arm has mapped, by its real paths.
    provenances: BTreeMap<String, Provenance>,
    file: File,
    pub is_resumed: bool,
}

fn append(mut file: &File, start: &str, line: &impl Serialize) -> Result<()> {
    Ok(file.write_all(format!("{start}{}\n", serde_json::to_string(line)?).as_bytes())?)
}

/// Finds the recorded files again. Answers of a build that has changed since must not count for it.
fn find_unchanged(recorded: &Provenance) -> Result<Provenance> {
    let mut found = Provenance::of(recorded.libraries.iter().map(|library| local_path(&library.path)));
    found.folder = recorded.folder.as_deref().map(local_path);
    for (now, then) in found.libraries.iter().zip(&recorded.libraries) {
        ensure!(now.sha256() == then.sha256(), "{} has changed since it was recorded", then.path.display());
    }
    Ok(found)
}

impl Journal {
    /// Begins the record at `path`, or resumes it if it has the same inputs. Secrets may have changed.
    pub fn at(path: &Path, inputs: &RunInputs) -> Result<Self> {
        let open = || -> Result<Self> {
            let header = inputs.header()?;
            let is_resumed = path.metadata().is_ok_and(|metadata| metadata.len() > 0);
            // On Windows the lock would keep our own reading out.
            let earlier = is_resumed.then(|| Record::read(path)).transpose()?;
            let mut file = open_locked(path)?;
            file.seek(SeekFrom::End(0))?;
            let mut record = match earlier {
                Some(record) => {
                    ensure!(
                        record.inputs.header()?.sha256 == header.sha256,
                        "it was begun with another plan, prompts, model, inherited variables or release; name a new file"
                    );
                    record
                }
                None => append(&file, "", &header).and_then(|()| Record::new(header))?,
            };
            let loaded = record.runs.iter().filter_map(|(name, run)| Some((name, run.loaded.as_ref()?)));
            let provenances = loaded.map(|(name, loaded)| Ok((name.clone(), find_unchanged(&loaded.provenance)?)));
            let provenances = provenances.collect::<Result<_>>()?;
            if is_resumed && !record.is_finished {
                append(&file, "\n", &Entry::Resumed)?;
            }
            record.redactor = Redactor::new(inputs);
            Ok(Self { path: path.to_owned(), record, inputs: inputs.clone(), provenances, file, is_resumed })
        };
        open().with_context(|| format!("cannot use the record {}", path.display()))
    }

    /// In the working folder: a record of this plan that is unfinished or that the caller `takes_finished`, or else a new one.
    pub fn for_plan(inputs: &RunInputs, takes_finished: bool) -> Result<Self> {
        let stem = format!("compare-models-{:.8}", inputs.header()?.sha256);
        let numbered = (2..).map(|number| format!("{stem}-{number}.jsonl"));
        for path in [format!("{stem}.jsonl")].into_iter().chain(numbered).map(PathBuf::from) {
            let is_new = !path.exists();
            match Self::at(&path, inputs) {
                Ok(journal) if takes_finished || !journal.record.is_finished => return Ok(journal),
                Err(error) if is_new => return Err(error),
                _ => {}
            }
        }
        unreachable!("the numbers do not end")
    }

    pub fn provenance(&self, arm: &ServerArm) -> Option<&Provenance> {
        self.provenances.get(&self.record.redactor.name(arm))
    }

    pub fn add(&mut self, entry: Entry) -> Result<()> {
        let redacted = self.record.redact(&entry)?;
        append(&self.file, "", &redacted).with_context(|| format!("cannot write {}", self.path.display()))?;
        if let (Entry::Run(name, _), Entry::Run(_, Event::Loaded(loaded))) = (&redacted, entry) {
            self.provenances.insert(name.clone(), loaded.provenance);
        }
        self.record.add(redacted);
        Ok(())
    }
}
