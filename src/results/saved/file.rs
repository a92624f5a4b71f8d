//! One file of results, in any of its formats.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::cells::{Cells, Header};
use super::{StoredInfo, json, row};
use crate::cases::Shard;
use crate::results::columns::RUN;
use crate::results::run_info::Identity;
use crate::results::{Mode, Row, RunInfo, Subject, log};
use crate::util::table::Table;
use crate::util::{escape, table, text};

pub struct SavedRow {
    pub row: Row,
    pub shard: Option<Shard>,
    /// In JSON, the number of the row.
    pub line: usize,
}

pub struct File {
    pub name: String,
    pub modified: Option<SystemTime>,
    is_json: bool,
    pub mode: Mode,
    /// One, unless the file has no `run` or was joined from several.
    pub infos: Vec<RunInfo>,
    /// What the rows say of their run.
    implied: RunInfo,
    pub entries: Vec<SavedRow>,
    pub gaps: Vec<String>,
}

/// The rows that each line of a table holds: one, or in a matrix one per variant.
struct Columns {
    width: usize,
    parts: Vec<(Option<String>, Header)>,
}

impl Columns {
    fn new(cells: &[String]) -> Result<Self> {
        let (mut common, mut parts) = (Header::new(), Vec::<(Option<String>, Header)>::new());
        for (column, cell) in cells.iter().map(|cell| table::bare(escape::from_spreadsheet(cell))).enumerate() {
            let (header, name) = match cell.rsplit_once(':') {
                None => (&mut common, cell),
                Some((variant, name)) => {
                    let known = parts.iter().position(|(other, _)| other.as_deref() == Some(variant));
                    let part = known.unwrap_or_else(|| {
                        parts.push((Some(variant.to_owned()), Header::new()));
                        parts.len() - 1
                    });
                    (&mut parts[part].1, name)
                }
            };
            let is_new = header.insert(table::column_name(name), column).is_none();
            ensure!(is_new || name.is_empty(), "the header has `{cell}` twice");
        }
        let has_result = |header: &Header| header.contains_key("verdict") || header.contains_key("supported");
        parts.retain(|(_, header)| has_result(header));
        if parts.is_empty() {
            parts.push((None, Header::new()));
        }
        parts.iter_mut().for_each(|(_, header)| header.extend(common.clone()));
        // Without this, a misspelt `verdict` would leave only upstream's coarser columns.
        let is_judged = ["variant_effect", "known", "nmse"].iter().any(|name| common.contains_key(*name));
        let result = if is_judged || !has_result(&parts[0].1) { Some("verdict") } else { None };
        for name in ["backend_name", "op_name", "op_params"].into_iter().chain(result) {
            ensure!(parts[0].1.contains_key(name), "the header has no column `{name}`");
        }
        Ok(Self { width: cells.len(), parts })
    }
}

impl File {
    pub fn read(path: &Path) -> Result<Self> {
        let (text, name) = (text::read_results(path)?, path.display().to_string());
        ensure!(!text.trim().is_empty(), "{name} is empty");
        let modified = path.metadata().and_then(|metadata| metadata.modified()).ok();
        let is_json = text.trim_start().starts_with('{');
        let (infos, implied, entries, gaps) = Default::default();
        let mut file = Self { name, modified, is_json, mode: Mode::Test, infos, implied, entries, gaps };
        if is_json { file.read_json(&text) } else { file.read_table(&text) }?;
        let cause = file.gaps.first().map(|gap| format!(": {gap}")).unwrap_or_default();
        ensure!(!file.entries.is_empty(), "{} holds no row of results{cause}", file.name);
        let info = file.info();
        file.entries.iter_mut().for_each(|entry| info.imply_command(&mut entry.row));
        Ok(file)
    }

    /// The stored info, with the devices that only the rows name.
    pub fn info(&self) -> RunInfo {
        let mut info = self.infos.first().unwrap_or(&self.implied).clone();
        self.infos.iter().chain([&self.implied]).for_each(|other| info.merge(other));
        info
    }

    pub fn place(&self, line: usize) -> String {
        format!("{}{}{line}", self.name, if self.is_json { ", row " } else { ":" })
    }

    fn read_json(&mut self, text: &str) -> Result<()> {
        let name = self.name.clone();
        self.infos.push(json::info(text).with_context(|| name.clone())?);
        json::each_row(text, &name, |number, members| {
            let header = members.keys().cloned().zip(0..).collect();
            let cell = |value| match value {
                Value::Null => String::new(),
                Value::String(text) => text,
                other => other.to_string(),
            };
            let values: Vec<String> = members.into_values().map(cell).collect();
            let cells = Cells { header: &header, values: &values, has_decimal_commas: false };
            self.add(&cells, None, number).with_context(|| self.place(number))
        })
    }

    fn read_table(&mut self, text: &str) -> Result<()> {
        let name = self.name.clone();
        let table = Table::headed(text).context(name.clone())?.with_context(|| {
            format!("{name} has no header with op_name and op_params; save results with `--output csv` or `json`")
        })?;
        let (mut rows, mut columns) = (table.rows().peekable(), Columns { width: 0, parts: Vec::new() });
        let mut tables_with_run = 0;
        while let Some((line, values)) = rows.next() {
            let is_unfinished = rows.peek().is_none() && !text.ends_with('\n');
            // Tables that were joined have a header each.
            let read = match table::case_columns(&values) {
                Some(_) => Columns::new(&values).map(|new| {
                    tables_with_run += usize::from(new.parts[0].1.contains_key(RUN));
                    columns = new;
                }),
                None if is_unfinished && values.len() < columns.width => {
                    self.gaps.push(format!("{name}:{line}: the file is truncated in the middle of this row"));
                    Ok(())
                }
                None => self.add_line(&columns, &values, table.delimiter != b',', line),
            };
            read.with_context(|| self.place(line))?;
        }
        if self.infos.len() < tables_with_run && !self.entries.is_empty() {
            self.gaps.push(format!("{name} has lost the `{RUN}` cell of its first row, and so may lack any other row"));
        }
        Ok(())
    }

    fn add_line(&mut self, columns: &Columns, values: &[String], has_decimal_commas: bool, line: usize) -> Result<()> {
        let (count, width) = (values.len(), columns.width);
        ensure!(
            values.iter().skip(width).all(|value| value.trim().is_empty()),
            "the row has {count} cells and the header {width}; a cell that holds the delimiter needs quotes"
        );
        let values: Vec<String> = values.iter().map(|value| escape::from_spreadsheet(value).to_owned()).collect();
        self.add_info(&Cells { header: &columns.parts[0].1, values: &values, has_decimal_commas }, line)?;
        for (variant, header) in &columns.parts {
            let cells = Cells { header, values: &values, has_decimal_commas };
            // In a matrix, a device may lack a variant that another has.
            if variant.is_none() || cells.word("verdict").or(cells.word("supported")).is_some() {
                self.add(&cells, variant.as_deref(), line)?;
            }
        }
        Ok(())
    }

    fn add_info(&mut self, cells: &Cells, line: usize) -> Result<()> {
        match cells.word(RUN).map(serde_json::from_str::<StoredInfo>) {
            Some(Ok(record)) => self.infos.push(record.into_info()?),
            Some(Err(error)) => {
                log(format!("warning: {}: the `{RUN}` cell is damaged, and is left out: {error}\n", self.place(line)));
            }
            None => {}
        }
        Ok(())
    }

    fn add(&mut self, cells: &Cells, variant: Option<&str>, line: usize) -> Result<()> {
        let mode = row::mode(cells)?;
        if self.entries.is_empty() {
            self.mode = mode;
            self.implied.seed = cells.count("seed")?.unwrap_or(0);
            self.implied.threads = cells.count("threads")?.unwrap_or(0);
        }
        ensure!(mode == self.mode, "this row is from `{}`, and those above from `{}`", mode.name(), self.mode.name());
        let mut row = row::read(cells, mode)?;
        if let Some(variant) = variant {
            variant.clone_into(&mut row.variant);
        }
        self.respell(&mut row);
        if self.implied.subject(&row.device).is_none() {
            self.implied.subjects.push(self.implied_subject(&row));
        }
        self.entries.push(SavedRow { row, shard: row::shard(cells)?, line });
        Ok(())
    }

    /// Gives the device and the variant the letter case that they had first.
    fn respell(&self, row: &mut Row) {
        let mut subjects = self.infos.iter().chain([&self.implied]).flat_map(|info| &info.subjects);
        let Some(subject) = subjects.find(|it| it.device.name.eq_ignore_ascii_case(&row.device)) else { return };
        row.device.clone_from(&subject.device.name);
        if let Some(variant) = subject.variants.iter().find(|name| name.eq_ignore_ascii_case(&row.variant)) {
            row.variant.clone_from(variant);
        }
    }

    fn implied_subject(&self, row: &Row) -> Subject {
        let RunInfo { seed, threads, .. } = self.implied;
        let flags = [
            (self.mode == Mode::Grad).then(|| "grad".to_owned()),
            (seed != 0).then(|| format!("--seed {seed}")),
            (threads != 0).then(|| format!("--threads {threads}")),
        ];
        Subject {
            device: Identity { name: row.device.clone(), backend: row.backend.clone(), ..Identity::default() },
            profile: row.profile.clone(),
            command: flags.into_iter().flatten().collect::<Vec<_>>().join(" "),
            ..Subject::default()
        }
    }
}
