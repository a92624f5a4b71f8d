//! `--output csv`: a row per case, device and variant.

use anyhow::Result;

use super::columns::{Column, RUN, columns};
use super::saved::StoredInfo;
use super::{Mode, Row, RunInfo, Writer};
use crate::util::escape;

/// One line of CSV, whose cells are safe in a spreadsheet.
pub fn line(cells: impl IntoIterator<Item = impl AsRef<str>>) -> Result<String> {
    let mut writer = csv::WriterBuilder::new().buffer_capacity(512).from_writer(Vec::new());
    writer.write_record(cells.into_iter().map(|cell| escape::spreadsheet(cell.as_ref()).into_owned()))?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// Fills cells, and puts the run's info into the first `run` cell.
pub struct CellWriter<'a> {
    mode: Mode,
    info: &'a RunInfo,
    is_info_written: bool,
}

impl<'a> CellWriter<'a> {
    pub fn new(mode: Mode, info: &'a RunInfo) -> Self {
        Self { mode, info, is_info_written: false }
    }

    pub fn cell(&mut self, column: &Column, row: &Row) -> Result<String> {
        if column.name == RUN && !std::mem::replace(&mut self.is_info_written, true) {
            return StoredInfo::new(self.info).to_json();
        }
        Ok((column.cell)(row, self.mode, self.info))
    }
}

pub struct Csv<'a>(CellWriter<'a>);

impl<'a> Csv<'a> {
    pub fn new(mode: Mode, info: &'a RunInfo) -> Self {
        Self(CellWriter::new(mode, info))
    }

    fn row(&mut self, row: &Row) -> Result<String> {
        line(columns(self.0.mode).map(|column| self.0.cell(column, row)).collect::<Result<Vec<_>>>()?)
    }
}

impl Writer for Csv<'_> {
    fn head(&self) -> Result<String> {
        line(columns(self.0.mode).map(|column| column.name))
    }

    fn case(&mut self, rows: &[Row]) -> Result<String> {
        rows.iter().map(|row| self.row(row)).collect()
    }
}
