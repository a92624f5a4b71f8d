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

use super::{Mode, Plan, Row, Subject};
use crate::cases::Finding;
pub use cells::{Cells, Header};
use file::File;
pub use row::read as read_row;

/// Rises only with a change that earlier releases would misread.
const FORMAT: u32 = 1;

/// The plan as it is stored.
#[derive(Serialize, Deserialize)]
pub struct StoredPlan {
    format: u32,
    #[serde(flatten)]
    plan: Plan,
}

impl StoredPlan {
    pub fn new(plan: &Plan) -> Self {
        Self { format: FORMAT, plan: plan.published() }
    }

    pub fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string(self)?)
    }

    pub fn parse(json: &str) -> Result<Plan> {
        serde_json::from_str::<Self>(json)?.into_plan()
    }

    fn into_plan(self) -> Result<Plan> {
        let format = self.format;
        ensure!(
            format <= FORMAT,
            "it has format {format}, and this release reads up to {FORMAT}; upgrade ggml-conform"
        );
        Ok(self.plan)
    }
}

/// The results of one run, or of several put together.
pub struct Saved {
    pub mode: Mode,
    pub plan: Plan,
    /// The rows of a case are adjacent, and so are those of a device among them.
    pub rows: Vec<Row>,
    /// What the files lack, each as a sentence.
    pub gaps: Vec<String>,
}

impl Saved {
    pub fn read_all(paths: &[PathBuf]) -> Result<Self> {
        let mut saved = join::join(paths.iter().map(|path| File::read(path)).collect::<Result<_>>()?)?;
        saved.rows.iter_mut().for_each(|row| saved.plan.redact_row(row));
        saved.plan.redact();
        saved.complete()?;
        Ok(saved)
    }

    /// Fills in what the files leave implied, and undoes a spreadsheet's sorting.
    fn complete(&mut self) -> Result<()> {
        let summaries: HashMap<String, String> =
            Finding::catalogue(&[])?.into_iter().map(|finding| (finding.name, finding.summary)).collect();
        let mut cases = HashMap::new();
        let mut places = Vec::with_capacity(self.rows.len());
        for row in &mut self.rows {
            let device = self.plan.subjects.iter().position(|subject| subject.device.name == row.device);
            let device = device.expect("a file's plan has the devices of its rows");
            let subject: &mut Subject = &mut self.plan.subjects[device];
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
        self.plan.cases = cases.len();
        Ok(())
    }
}
