//! `FILE.partial`: the CSV of a run that is under way, from which `--resume` goes on.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::columns::{RUN, columns};
use super::saved::{Cells, Header, Record, read_row};
use super::sink::{Sink, open_locked, with_suffix};
use super::{Mode, Plan, Row, log};
use crate::cases::Case;
use crate::util::escape;

pub struct Journal {
    file: File,
    pub path: PathBuf,
    /// The cases that it held when this run began.
    pub resumed: usize,
    /// Whether this run has written to it, and left it behind.
    is_pending: bool,
}

impl Journal {
    /// The journal of the output file `path`.
    pub fn open(path: &Path) -> Result<Self> {
        let path = with_suffix(path, ".partial");
        Ok(Self { file: open_locked(&path)?, path, resumed: 0, is_pending: false })
    }

    pub fn is_empty(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.len() == 0)
    }

    /// Drops all after `length`, and writes on from there.
    pub fn cut(&mut self, length: u64) -> Result<()> {
        let cut = self.file.set_len(length).and_then(|()| self.file.seek(SeekFrom::Start(length)));
        cut.map(drop).with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Hands on the rows of the first of `cases`, as far as they are whole and in order, and cuts off the rest.
    pub fn replay(
        &mut self,
        (mode, plan): (Mode, &Plan),
        cases: &[Case],
        mut deliver: impl FnMut(Vec<Row>) -> Result<()>,
    ) -> Result<()> {
        let length = self.file.metadata()?.len();
        let has_last_line_end = self.ends_with_line_end();
        self.file.rewind()?;
        let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(&self.file);
        // What a kill or a power cut has torn ends the journal.
        let mut next = || {
            let record = reader.records().next()?.ok()?;
            let end = reader.position().byte();
            let values: Vec<String> = record.iter().map(|cell| escape::from_spreadsheet(cell).to_owned()).collect();
            (end < length || has_last_line_end).then_some((values, end))
        };
        let Some((names, _)) = next() else { return self.cut(0) };
        let is_alike = names.iter().eq(columns(mode).map(|column| column.name));
        ensure!(is_alike, "{}", self.refusal("its columns"));
        let header: Header = names.into_iter().zip(0..).collect();

        let (mut rows, mut last_end, mut kept, mut resumed) = (Vec::<Row>::new(), 0, 0, 0);
        while let Some((values, end)) = next() {
            let cells = Cells { header: &header, values: &values, has_decimal_commas: false };
            if last_end == 0 {
                let Ok(earlier) = Record::parse(cells.raw(RUN)) else { break };
                self.check(&earlier, plan, cells.raw("test_mode") == mode.name())?;
            }
            let Ok(mut row) = read_row(&cells, mode) else { break };
            // Only the next case shows that one has all its rows, so the last is always run again.
            if rows.last().is_some_and(|last| last.case_id() != row.case_id()) {
                deliver(std::mem::take(&mut rows))?;
                (kept, resumed) = (last_end, resumed + 1);
            }
            if cases.get(resumed).is_none_or(|case| case.id() != row.case_id()) {
                break;
            }
            plan.imply_command(&mut row);
            rows.push(row);
            last_end = end;
        }
        self.resumed = resumed;
        self.cut(kept)
    }

    fn ends_with_line_end(&mut self) -> bool {
        let mut last = [0];
        self.file.seek(SeekFrom::End(-1)).and_then(|_| self.file.read_exact(&mut last)).is_ok() && last == *b"\n"
    }

    fn check(&self, earlier: &Plan, plan: &Plan, has_same_mode: bool) -> Result<()> {
        let commands = |plan: &Plan| plan.subjects.clone().into_iter().map(|subject| subject.command);
        let difference = match earlier.difference(plan) {
            Some(difference) => difference,
            None if !has_same_mode || !commands(earlier).eq(commands(plan)) => "the command",
            None if earlier.shard != plan.shard => "the shard",
            None if !earlier.is_on_like_devices(plan) => "the device, its driver or its libraries",
            None => return Ok(()),
        };
        bail!("{}", self.refusal(difference))
    }

    fn refusal(&self, difference: &str) -> String {
        let path = self.path.display();
        format!("{path} is from another run: it differs in {difference}. Leave out --resume to start afresh")
    }
}

impl Sink for Journal {
    fn write(&mut self, text: &str) -> Result<()> {
        self.is_pending = true;
        self.file.write_all(text.as_bytes()).with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn commit(&mut self) -> Result<()> {
        self.is_pending = false;
        fs::remove_file(&self.path).with_context(|| format!("cannot remove {}", self.path.display()))
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        if self.is_pending {
            log(format!("{} keeps the rows so far; the same command with --resume goes on\n", self.path.display()));
        }
    }
}
