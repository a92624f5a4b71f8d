//! `FILE.partial`: the CSV of a run that is under way, from which `--resume` goes on.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::columns::{RUN, columns};
use super::csv::Csv;
use super::saved::{Cells, Header, StoredInfo, read_row};
use super::sink::{OutputFile, Sink, open_locked, refuse_overwriting, with_suffix};
use super::{Mode, Row, RunInfo, Untested, Writer, log};
use crate::cases::Case;
use crate::util::escape;
use crate::util::text::counted;

pub struct Journal<'a> {
    file: File,
    path: PathBuf,
    writer: Csv<'a>,
    is_finished: bool,
}

impl<'a> Journal<'a> {
    /// The journal of the output file `output`, with the rows of each of `cases` that need not run again.
    pub fn open(
        output: &Path,
        inputs: &[&Path],
        (mode, info): (Mode, &'a RunInfo),
        cases: &[Case],
        resume: bool,
    ) -> Result<(Self, Vec<Option<Vec<Row>>>)> {
        let path = with_suffix(output, ".partial");
        refuse_overwriting(&path, inputs)?;
        let has_rows = path.metadata().is_ok_and(|metadata| metadata.len() > 0);
        let mut earlier = if resume && has_rows { read(&path, mode, info)? } else { HashMap::new() };
        let arms = info.arms().count();
        let is_done =
            |rows: &Vec<Row>| rows.len() == arms && rows.iter().all(|row| row.untested != Some(Untested::OutOfMemory));
        let done: Vec<_> = cases.iter().map(|case| earlier.remove(case.id()).filter(is_done)).collect();
        if resume {
            let (kept, all) = (done.iter().flatten().count(), counted(cases.len(), "case"));
            log(format!("resuming after {kept} of {all} from {}\n", path.display()));
        } else if has_rows {
            log(format!("starting afresh; --resume would have gone on from {}\n", path.display()));
        }

        // The rows that stay replace the old journal in one step, so a kill meanwhile loses none.
        let (mut writer, mut start) = (Csv::new(mode, info), OutputFile::create(&path, inputs)?);
        start.write(&writer.head()?)?;
        done.iter().flatten().try_for_each(|rows| start.write(&writer.case(rows)?))?;
        start.commit()?;
        drop(start);
        let mut file = open_locked(&path)?;
        file.seek(SeekFrom::End(0))?;
        Ok((Self { file, path, writer, is_finished: false }, done))
    }

    pub fn add(&mut self, rows: &[Row]) -> Result<()> {
        let text = self.writer.case(rows)?;
        self.file.write_all(text.as_bytes()).with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn remove(mut self) -> Result<()> {
        self.is_finished = true;
        fs::remove_file(&self.path).with_context(|| format!("cannot remove {}", self.path.display()))
    }
}

impl Drop for Journal<'_> {
    fn drop(&mut self) {
        if !self.is_finished {
            log(format!("{} keeps the rows so far; the same command with --resume goes on\n", self.path.display()));
        }
    }
}

/// The rows by case id, up to the first that a kill or a power cut has torn.
fn read(path: &Path, mode: Mode, info: &RunInfo) -> Result<HashMap<String, Vec<Row>>> {
    let mut file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (length, mut last) = (file.seek(SeekFrom::End(-1))? + 1, [0]);
    file.read_exact(&mut last).and_then(|()| file.rewind())?;
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(file);
    let mut next = || {
        let record = reader.records().next()?.ok()?;
        let values: Vec<String> = record.iter().map(|cell| escape::from_spreadsheet(cell).to_owned()).collect();
        (reader.position().byte() < length || last == *b"\n").then_some(values)
    };
    let refusal = |difference: &str| {
        let path = path.display();
        format!("{path} is from another run: it differs in {difference}. Leave out --resume to start afresh")
    };

    let mut cases = HashMap::<String, Vec<Row>>::new();
    let Some(names) = next() else { return Ok(cases) };
    ensure!(names.iter().eq(columns(mode).map(|column| column.name)), "{}", refusal("its columns"));
    let header: Header = names.into_iter().zip(0..).collect();
    while let Some(values) = next() {
        let cells = Cells { header: &header, values: &values, has_decimal_commas: false };
        if cases.is_empty() {
            let Ok(earlier) = StoredInfo::parse(cells.raw(RUN)) else { break };
            let other_mode = (cells.raw("test_mode") != mode.name()).then_some("the command");
            if let Some(difference) = other_mode.or_else(|| difference(&earlier, &info.published())) {
                bail!("{}", refusal(difference));
            }
        }
        let Ok(mut row) = read_row(&cells, mode) else { break };
        info.imply_command(&mut row);
        cases.entry(row.case_id()).or_default().push(row);
    }
    Ok(cases)
}

/// Why `info` cannot go on where `earlier` stopped, if it cannot.
fn difference(earlier: &RunInfo, info: &RunInfo) -> Option<&'static str> {
    let pairs = || earlier.subjects.iter().zip(&info.subjects);
    match earlier.difference(info) {
        Some(difference) => Some(difference),
        None if pairs().any(|(one, other)| one.command != other.command) => Some("the command"),
        None if pairs().any(|(one, other)| one.inherited != other.inherited) => Some("its GGML_ variables"),
        None if earlier.shard != info.shard => Some("the shard"),
        None => (!earlier.is_on_like_devices(info)).then_some("the device, its driver or its libraries"),
    }
}
