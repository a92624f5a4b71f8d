//! Rows, and the formats that show them.

pub mod console;
mod csv;
mod matrix;
mod row;
mod summary;

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;

pub use row::{Effect, Row, Timing};
pub use summary::Summary;

use crate::targets::Device;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Test,
    Support,
    Perf,
    Grad,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Console,
    /// A row per case and variant
    Csv,
    /// CSV with a row per case, and columns per variant
    Matrix,
}

/// A device under test.
#[derive(Clone)]
pub struct Subject {
    pub device: Device,
    pub profile: String,
    pub variants: Vec<String>,
    /// The summaries of the known findings that concern it, by name.
    pub findings: BTreeMap<String, String>,
}

impl Subject {
    pub fn new(device: &Device, profile: &str) -> Self {
        Self { device: device.clone(), profile: profile.to_owned(), variants: Vec::new(), findings: BTreeMap::new() }
    }
}

/// What is known of a run before its first row.
#[derive(Clone)]
pub struct Plan {
    pub subjects: Vec<Subject>,
    pub cases: usize,
    pub seed: u64,
    pub threads: u16,
    pub strict: bool,
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for Subject { device, profile, variants, .. } in &self.subjects {
            let versions: String =
                device.versions.iter().map(|(name, version)| format!(", {name} {version}")).collect();
            writeln!(f, "{}: {}{versions}", device.name, device.description)?;
            writeln!(f, "  from {}; profile {profile}; variants {}", device.source, variants.join(", "))?;
        }
        writeln!(
            f,
            "{}, seed {}, {}",
            counted(self.cases, "case"),
            self.seed,
            counted(self.threads.into(), "backend thread")
        )
    }
}

/// Turns rows into the text of one format, case by case.
pub trait Writer {
    fn head(&self) -> Result<String>;

    /// `rows` are those of one case on one device.
    fn case(&self, rows: &[Row]) -> Result<String>;
}

impl Format {
    pub fn writer<'a>(self, mode: Mode, plan: &'a Plan, verbose: bool) -> Box<dyn Writer + 'a> {
        match self {
            Self::Console => Box::new(console::Console::new(mode, plan, verbose)),
            Self::Csv => Box::new(csv::Csv { mode, plan }),
            Self::Matrix => Box::new(matrix::Matrix::new(mode, plan)),
        }
    }
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
