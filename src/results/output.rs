//! The way of rows, fresh or saved, through the baseline into the summary and each format.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use indicatif::ProgressBar;

use super::baseline::Baseline;
use super::csv::Csv;
use super::journal::Journal;
use super::sink::{OutputFile, Sink, Stdout, is_special, log};
use super::{Format, Mode, Plan, Row, Summary, Writer};
use crate::cases::Case;
use crate::util::text::counted;

/// The flags that say what becomes of the results.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Results")]
pub struct Reporting {
    /// The format of the results [default: console, or that of --output-file's extension]
    #[arg(long, value_enum, value_name = "FORMAT", ignore_case = true)]
    output: Option<Format>,

    /// Write the results to a file, which is replaced only once they are whole
    #[arg(long, value_name = "FILE")]
    pub output_file: Option<PathBuf>,

    /// Compare with earlier results. Only regressions then fail the run
    #[arg(long, value_name = "CSV")]
    pub baseline: Vec<PathBuf>,
}

impl Reporting {
    pub fn baseline(&self) -> Result<Option<Baseline>> {
        (!self.baseline.is_empty()).then(|| Baseline::read(&self.baseline)).transpose()
    }

    pub fn format(&self) -> Format {
        let by_extension = |path: &Path| {
            Format::from_str(&path.extension().unwrap_or_default().to_string_lossy(), true).unwrap_or(Format::Csv)
        };
        self.output.or(self.output_file.as_deref().map(by_extension)).unwrap_or(Format::Console)
    }

    /// Reads and opens the files, so that a mistake in them shows before any backend starts.
    pub fn open(&self, verbose: bool, inputs: &[&Path]) -> Result<Destination> {
        Ok(Destination {
            format: self.format(),
            verbose,
            baseline: self.baseline()?,
            file: self.output_file.as_deref().map(|path| OutputFile::create(path, inputs)).transpose()?,
        })
    }
}

pub struct Destination {
    format: Format,
    verbose: bool,
    baseline: Option<Baseline>,
    file: Option<OutputFile>,
}

impl Destination {
    /// Whether the report will need the hashes of all libraries, and not only of ggml's own.
    pub fn shows_all_libraries(&self) -> bool {
        self.format != Format::Console || self.file.is_some()
    }
}

struct Output<'a> {
    writer: Box<dyn Writer + 'a>,
    sink: Box<dyn Sink>,
}

impl Output<'_> {
    fn write(&mut self, text: &str) -> Result<()> {
        if text.is_empty() { Ok(()) } else { self.sink.write(text) }
    }
}

pub struct Report<'a> {
    mode: Mode,
    plan: &'a Plan,
    pub summary: Summary,
    outputs: Vec<Output<'a>>,
    journal: Option<Output<'a>>,
    shows_console: bool,
    verbose: bool,
    is_begun: bool,
}

impl<'a> Report<'a> {
    /// With a file, standard output gets the console's form.
    pub fn new(mode: Mode, plan: &'a Plan, destination: Destination, bar: ProgressBar) -> Result<Self> {
        let Destination { format, verbose, baseline, file } = destination;
        let summary = Summary::new(mode, plan.clone()).against(baseline)?;
        let shown = if file.is_some() { Format::Console } else { format };
        let output = |format: Format, sink: Box<dyn Sink>| Output { writer: format.writer(mode, plan, verbose), sink };
        let file = file.map(|file| output(format, Box::new(file)));
        let outputs = file.into_iter().chain([output(shown, Box::new(Stdout(bar)))]).collect();
        let shows_console = shown == Format::Console;
        Ok(Self { mode, plan, summary, outputs, journal: None, shows_console, verbose, is_begun: false })
    }

    /// Writes the headings, unless that is done.
    pub fn begin(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_begun, true) {
            return Ok(());
        }
        if !self.shows_console {
            log(self.plan);
        }
        self.outputs.iter_mut().try_for_each(|output| output.write(&output.writer.head()?))
    }

    /// Keeps a journal beside the file `path`. Returns how many of `cases`, from the first, need not run again.
    pub fn keep_journal(&mut self, path: &Path, resume: bool, cases: &[Case]) -> Result<usize> {
        if is_special(path) {
            return Ok(0);
        }
        let mut journal = Journal::open(path)?;
        let name = journal.path.display().to_string();
        if resume {
            journal.replay((self.mode, self.plan), cases, |mut rows| self.case(&mut rows))?;
            log(format!("resuming after {} of {} from {name}\n", journal.resumed, counted(cases.len(), "case")));
        } else if !journal.is_empty() {
            log(format!("starting afresh; --resume would have gone on from {name}\n"));
            journal.cut(0)?;
        }
        let resumed = journal.resumed;
        let writer = if resumed > 0 { Csv::continued } else { Csv::new }(self.mode, self.plan);
        let output = self.journal.insert(Output { writer: Box::new(writer), sink: Box::new(journal) });
        output.write(&output.writer.head()?)?;
        Ok(resumed)
    }

    /// Takes the rows of one case.
    pub fn case(&mut self, rows: &mut [Row]) -> Result<()> {
        self.begin()?;
        self.summary.take(rows);
        for output in self.journal.iter_mut().chain(&mut self.outputs) {
            let devices = rows.chunk_by(|a, b| a.device == b.device);
            let text = devices.map(|rows| output.writer.case(rows)).collect::<Result<String>>()?;
            output.write(&text)?;
        }
        Ok(())
    }

    /// Ends each format. An interrupted run leaves the file as it was, and keeps its journal.
    pub fn finish(mut self) -> Result<Summary> {
        self.summary.close();
        // The journal goes once the file is in place, and before a closed pipe could keep it.
        let shown = self.outputs.pop();
        for mut output in self.outputs.into_iter().chain(self.journal).chain(shown) {
            let tail = output.writer.tail(&self.summary)?;
            output.write(&tail)?;
            if !self.summary.is_interrupted {
                output.sink.commit()?;
            }
        }
        if !self.shows_console {
            log(self.summary.closing(self.verbose));
        }
        Ok(self.summary)
    }
}
