//! `report`: saved results in any format. Nothing is run.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;

use super::{InputFiles, run};
use crate::results::{Gap, Report, Reporting, Saved};

#[derive(clap::Args)]
pub struct Options {
    /// Results that were saved as csv, json or matrix: one run, all its shards, or runs on different devices
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// Let `range` rows and known findings fail the run too
    #[arg(long)]
    strict: bool,

    /// Accept results that lack rows or shards
    #[arg(long)]
    partial: bool,

    /// List every case on the console, and tell the story of known and `range` rows too
    #[arg(short, long)]
    verbose: bool,

    #[command(flatten)]
    reporting: Reporting,
}

pub fn run(options: &Options) -> Result<u8> {
    if let Some(status) = super::compare_models::report_files(&options.files, &options.reporting, options.verbose) {
        return status;
    }
    let inputs = InputFiles::default().and(&options.files).and(&options.reporting.baseline);
    let Saved { mode, mut plan, mut rows, gaps } = Saved::read_all(&options.files)?;
    if options.strict && !std::mem::replace(&mut plan.strict, true) {
        let of_subjects = plan.subjects.iter_mut().map(|subject| &mut subject.command);
        of_subjects.chain(rows.iter_mut().map(|row| &mut row.command)).for_each(|command| *command += " --strict");
    }
    let messages: Vec<String> = gaps.iter().map(Gap::to_string).collect();
    let refusal = format!("{}. --partial accepts what is there", messages.join("; "));
    // Rows that someone filtered out of a run still give a report, but no success and no file.
    let can_show = |gap: &Gap| matches!(gap, Gap::Rows(_)) && options.reporting.output_file.is_none();
    ensure!(options.partial || gaps.iter().all(can_show), "{refusal}");

    let mut report =
        Report::new(mode, &plan, options.reporting.open(options.verbose, &inputs.paths())?, ProgressBar::hidden())?;
    report.summary.gaps = messages;
    report.summary.is_part |= gaps.iter().any(|gap| matches!(gap, Gap::Shards(_)));
    rows.chunk_by_mut(|a, b| a.op == b.op && a.params == b.params).try_for_each(|rows| report.case(rows))?;
    let status = run::status(&report.finish()?)?;
    ensure!(options.partial || gaps.is_empty() || status != 0, "{refusal}");
    Ok(status)
}
