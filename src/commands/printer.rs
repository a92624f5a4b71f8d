//! Where the report of `compare`, of `inspect` or of `perf` with several arms goes.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use indicatif::ProgressBar;

use crate::results::page::{Page, PageFormat};
use crate::results::{OutputFile, Sink, Stdout, log};
use crate::runner;

#[derive(clap::Args)]
#[command(next_help_heading = "Results")]
pub struct Printing {
    /// The format of the results [default: console, or that of --output-file's extension]
    #[arg(long, value_enum, value_name = "FORMAT", ignore_case = true)]
    output: Option<PageFormat>,

    /// Write the results to a file, which is replaced only once they are whole
    #[arg(long, value_name = "FILE")]
    output_file: Option<PathBuf>,
}

impl Printing {
    /// `inputs` are the files that the command reads.
    pub fn open(&self, inputs: &[&Path]) -> Result<Printer> {
        let path = self.output_file.as_deref();
        let named = path.and_then(|path| PageFormat::from_str(path.extension()?.to_str()?, true).ok());
        Printer::open(self.output.or(named).unwrap_or_default(), path, inputs)
    }
}

pub struct Printer {
    format: PageFormat,
    file: Option<OutputFile>,
}

impl Printer {
    /// Call it before the run, so that a wrong path costs no results.
    pub fn open(format: PageFormat, path: Option<&Path>, inputs: &[&Path]) -> Result<Self> {
        Ok(Self { format, file: path.map(|path| OutputFile::create(path, inputs)).transpose()? })
    }

    /// People get the page too: on standard output beside a file, and on standard error beside CSV or JSON.
    pub fn print(
        self,
        page: &Page,
        csv: impl FnOnce() -> Result<String>,
        json: impl FnOnce() -> Result<String>,
    ) -> Result<()> {
        let text = match self.format {
            PageFormat::Console => page.console(),
            PageFormat::Markdown => page.markdown(),
            PageFormat::Csv => csv()?,
            PageFormat::Json => json()?,
        };
        let mut out = Stdout(ProgressBar::hidden());
        let Some(mut file) = self.file else {
            if matches!(self.format, PageFormat::Csv | PageFormat::Json) {
                log(page.console());
            }
            return out.write(&text);
        };
        let saved = if runner::interrupted() { Ok(()) } else { file.write(&text).and_then(|()| file.commit()) };
        saved.and(out.write(&page.console()))
    }
}
