//! Rows, and the formats that show them.

mod columns;
pub mod console;
mod csv;
#[allow(dead_code, reason = "the formats that use the rest follow")]
pub mod escape;
mod json;
mod matrix;
mod plan;
mod row;
mod saved;
mod summary;

use anyhow::Result;

pub use plan::{Plan, Subject};
pub use row::{Effect, Row, Timing};
pub use saved::Saved;
pub use summary::Summary;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Test,
    Support,
    Perf,
    Grad,
}

impl Mode {
    const ALL: [Self; 4] = [Self::Test, Self::Support, Self::Perf, Self::Grad];

    pub fn name(self) -> &'static str {
        match self {
            Self::Test => "test",
            Self::Support => "support",
            Self::Perf => "perf",
            Self::Grad => "grad",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Console,
    /// A row per case and variant
    Csv,
    /// CSV with a row per case, and columns per variant
    Matrix,
    /// The plan, the rows and the summary
    Json,
}

/// Turns rows into the text of one format, case by case.
pub trait Writer {
    fn head(&self) -> Result<String>;

    /// `rows` are those of one case on one device.
    fn case(&mut self, rows: &[Row]) -> Result<String>;

    fn tail(&mut self, _summary: &Summary) -> Result<String> {
        Ok(String::new())
    }
}

impl Format {
    pub fn writer<'a>(self, mode: Mode, plan: &'a Plan, verbose: bool) -> Box<dyn Writer + 'a> {
        match self {
            Self::Console => Box::new(console::Console::new(mode, plan, verbose)),
            Self::Csv => Box::new(csv::Csv::new(mode, plan)),
            Self::Json => Box::new(json::Json::new(mode, plan)),
            Self::Matrix => Box::new(matrix::Matrix::new(mode, plan)),
        }
    }
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
