//! `--output csv`: a row per case, device and variant.

use anyhow::Result;

use super::columns::{RUN, columns};
use super::saved::Record;
use super::{Mode, Plan, Row, Writer, escape};

/// One line of CSV, whose cells are safe in a spreadsheet.
pub fn line(cells: impl IntoIterator<Item = impl AsRef<str>>) -> Result<String> {
    let mut writer = csv::WriterBuilder::new().buffer_capacity(512).from_writer(Vec::new());
    writer.write_record(cells.into_iter().map(|cell| escape::spreadsheet(cell.as_ref()).into_owned()))?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}

pub struct Csv<'a> {
    mode: Mode,
    plan: &'a Plan,
    is_plan_written: bool,
}

impl<'a> Csv<'a> {
    pub fn new(mode: Mode, plan: &'a Plan) -> Self {
        Self { mode, plan, is_plan_written: false }
    }

    fn row(&mut self, row: &Row) -> Result<String> {
        let is_first = !std::mem::replace(&mut self.is_plan_written, true);
        let record = if is_first { Record::new(self.plan).to_json()? } else { String::new() };
        line(columns(self.mode).map(|column| match column.name {
            RUN => record.clone(),
            _ => (column.cell)(row, self.mode, self.plan),
        }))
    }
}

impl Writer for Csv<'_> {
    fn head(&self) -> Result<String> {
        line(columns(self.mode).map(|column| column.name))
    }

    fn case(&mut self, rows: &[Row]) -> Result<String> {
        rows.iter().map(|row| self.row(row)).collect()
    }
}
