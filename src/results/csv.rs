//! `--output csv`: a row per case, device and variant.

use anyhow::Result;

use super::columns::{Column, RUN, columns};
use super::saved::StoredPlan;
use super::{Mode, Plan, Row, Writer};
use crate::util::escape;

/// One line of CSV, whose cells are safe in a spreadsheet.
pub fn line(cells: impl IntoIterator<Item = impl AsRef<str>>) -> Result<String> {
    let mut writer = csv::WriterBuilder::new().buffer_capacity(512).from_writer(Vec::new());
    writer.write_record(cells.into_iter().map(|cell| escape::spreadsheet(cell.as_ref()).into_owned()))?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// Fills cells, and puts the plan into the first `run` cell.
pub struct CellWriter<'a> {
    mode: Mode,
    plan: &'a Plan,
    is_plan_written: bool,
}

impl<'a> CellWriter<'a> {
    pub fn new(mode: Mode, plan: &'a Plan) -> Self {
        Self { mode, plan, is_plan_written: false }
    }

    pub fn cell(&mut self, column: &Column, row: &Row) -> Result<String> {
        if column.name == RUN && !std::mem::replace(&mut self.is_plan_written, true) {
            return StoredPlan::new(self.plan).to_json();
        }
        Ok((column.cell)(row, self.mode, self.plan))
    }
}

pub struct Csv<'a>(CellWriter<'a>);

impl<'a> Csv<'a> {
    pub fn new(mode: Mode, plan: &'a Plan) -> Self {
        Self(CellWriter::new(mode, plan))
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
