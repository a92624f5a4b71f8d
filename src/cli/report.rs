//! `report`: saved results in any format. Nothing is run.

use std::io::{BufWriter, Write, stdout};
use std::path::PathBuf;

use anyhow::Result;

use super::FAILED;
use crate::report::{Format, Saved, Summary};

#[derive(clap::Args)]
pub struct Options {
    /// Results that were saved as csv, json or matrix
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// The format of the results
    #[arg(long, value_enum, value_name = "FORMAT", default_value_t, ignore_case = true)]
    output: Format,

    /// List every case on the console, and tell the story of known and `range` rows too
    #[arg(short, long)]
    verbose: bool,
}

pub fn run(options: &Options) -> Result<u8> {
    let saved = Saved::read_all(&options.files)?;
    let mut writer = options.output.writer(saved.mode, &saved.plan, options.verbose);
    let (mut summary, mut out) = (Summary::new(saved.mode, saved.plan.clone()), BufWriter::new(stdout().lock()));
    out.write_all(writer.head()?.as_bytes())?;
    for rows in saved.cases().flat_map(|rows| rows.chunk_by(|a, b| a.device == b.device)) {
        rows.iter().for_each(|row| summary.add(row));
        out.write_all(writer.case(rows)?.as_bytes())?;
    }
    out.write_all(writer.tail(&summary)?.as_bytes())?;
    if options.output == Format::Console {
        writeln!(out, "{summary}\n{}", summary.result())?;
    }
    out.flush()?;
    Ok(if summary.failed > 0 { FAILED } else { 0 })
}
