//! Reads saved results back: CSV of any release or of `test-backend-ops`, its matrix, and JSON.

mod cells;
mod file;
mod join;
mod json;
mod row;

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::run_info::FindingNote;
use super::{Mode, Row, RunInfo, Subject};
use crate::cases::Finding;
pub use cells::{Cells, Header};
use file::File;
pub use row::read as read_row;

/// Rises only with a change that earlier releases would misread.
const FORMAT: u32 = 1;

/// The run's info as it is stored.
#[derive(Serialize, Deserialize)]
pub struct StoredInfo {
    format: u32,
    #[serde(flatten)]
    info: RunInfo,
}

impl StoredInfo {
    pub fn new(info: &RunInfo) -> Self {
        Self { format: FORMAT, info: info.published() }
    }

    pub fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string(self)?)
    }

    pub fn parse(json: &str) -> Result<RunInfo> {
        serde_json::from_str::<Self>(json)?.into_info()
    }

    fn into_info(self) -> Result<RunInfo> {
        let format = self.format;
        ensure!(
            format <= FORMAT,
            "it has format {format}, and this release reads up to {FORMAT}; upgrade ggml-conform"
        );
        Ok(self.info)
    }
}

/// The results of one run, or of several put together.
pub struct Saved {
    pub mode: Mode,
    pub info: RunInfo,
    /// The rows of a case are adjacent, and so are those of a device among them.
    pub rows: Vec<Row>,
    /// What the files lack, each as a sentence.
    pub gaps: Vec<String>,
}

impl Saved {
    pub fn read_all(paths: &[PathBuf]) -> Result<Self> {
        let mut saved = join::join(paths.iter().map(|path| File::read(path)).collect::<Result<_>>()?)?;
        saved.rows.iter_mut().for_each(|row| saved.info.redact_row(row));
        saved.info.redact();
        saved.complete()?;
        Ok(saved)
    }

    /// Fills in what the files leave implied, and undoes a spreadsheet's sorting.
    fn complete(&mut self) -> Result<()> {
        let summaries: HashMap<String, FindingNote> =
            Finding::catalogue(&[])?.iter().map(|finding| (finding.name.clone(), finding.into())).collect();
        let mut cases = HashMap::new();
        let mut places = Vec::with_capacity(self.rows.len());
        for row in &mut self.rows {
            let device = self.info.subjects.iter().position(|subject| subject.device.name == row.device);
            let device = device.expect("a file's info has the devices of its rows");
            let subject: &mut Subject = &mut self.info.subjects[device];
            if !subject.variants.contains(&row.variant) {
                subject.variants.push(row.variant.clone());
            }
            for name in row.known.iter().chain(&row.example_of) {
                subject
                    .findings
                    .entry(name.clone())
                    .or_insert_with(|| summaries.get(name).cloned().unwrap_or_default());
            }
            let next = cases.len();
            let variant = subject.variants.iter().position(|variant| *variant == row.variant);
            places.push((*cases.entry(row.case_id()).or_insert(next), device, variant));
        }
        let mut placed: Vec<_> = places.into_iter().zip(self.rows.drain(..)).collect();
        placed.sort_by_key(|(place, _)| *place);
        self.rows = placed.into_iter().map(|(_, row)| row).collect();
        self.info.cases = cases.len();
        Ok(())
    }
}
