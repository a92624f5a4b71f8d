//! Rows, and the formats that show them.

mod baseline;
mod brief;
mod closing;
mod columns;
pub mod conditions;
pub mod console;
pub mod csv;
pub mod failures;
mod html;
mod journal;
mod json;
mod junit;
mod markdown;
mod matrix;
mod model;
mod outcome;
mod output;
pub mod page;
mod redaction;
pub mod regression;
mod row;
mod run_info;
mod saved;
mod sink;
mod sql;
mod status;
mod summary;
mod support;
mod table;
mod tensors;
mod untested;

use anyhow::Result;

pub use baseline::Baseline;
pub use columns::saved_figures;
pub use model::ModelSummary;
pub use output::{Report, Reporting};
pub use row::{Effect, Row, Timing, Untested};
pub use run_info::{FindingNote, RunInfo, Subject};
pub use saved::Saved;
pub use sink::{OutputFile, Sink, Stdout, log, open_locked, refuse_overwriting};
pub use summary::{Conclusion, Summary};
pub use table::Table;
pub use tensors::ByTensor;
pub use untested::UntestedCases;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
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
    /// The counts, and what failed
    #[default]
    #[value(alias = "txt", alias = "log")]
    Console,
    /// A short CSV to paste: a row per case, or with --baseline per case that changed
    Brief,
    /// A row per case and variant, with all that `report` and --baseline need
    Csv,
    /// CSV with a row per case, and columns per variant
    Matrix,
    /// The run, the rows and the summary
    Json,
    /// A comment for a pull request
    #[value(alias = "md")]
    Markdown,
    /// One page that works offline, with a heat map, charts and filters
    #[value(alias = "htm")]
    Html,
    /// XML for the test tab of a CI system
    #[value(alias = "xml")]
    Junit,
    /// Statements for the table of test-backend-ops
    Sql,
    /// A table in Markdown of the ops that each device accepts
    Support,
}

/// Turns rows into the text of one format, case by case.
pub trait Writer {
    fn head(&self) -> Result<String> {
        Ok(String::new())
    }

    /// `rows` are those of one case on one device.
    fn case(&mut self, rows: &[Row]) -> Result<String>;

    fn tail(&mut self, _summary: &Summary) -> Result<String> {
        Ok(String::new())
    }
}

impl Format {
    pub fn writer<'a>(self, mode: Mode, info: &'a RunInfo, verbose: bool) -> Box<dyn Writer + 'a> {
        match self {
            Self::Console => Box::new(console::Console::new(mode, info, verbose)),
            Self::Brief => Box::new(brief::Brief::new(verbose)),
            Self::Csv => Box::new(csv::Csv::new(mode, info)),
            Self::Html => Box::new(html::Html::new(mode, info)),
            Self::Json => Box::new(json::Json::new(mode, info)),
            Self::Junit => Box::new(junit::Junit::new(info)),
            Self::Markdown => Box::new(markdown::Markdown::new(mode, info)),
            Self::Matrix => Box::new(matrix::Matrix::new(mode, info)),
            Self::Sql => Box::new(sql::Sql::new(mode, info)),
            Self::Support => Box::new(support::Support::new(mode, info)),
        }
    }
}
