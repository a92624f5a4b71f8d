//! `--output matrix`: the pivot of the CSV, with a row per case and device, and columns per variant.

use anyhow::Result;

use super::columns::{Column, RUN, UNTESTED, columns};
use super::csv::{CellWriter, line};
use super::{Mode, Row, RunInfo, Writer};

const BEFORE: [&str; 3] = ["backend_name", "op_name", "op_params"];
const AFTER: [&str; 3] = [RUN, "shard", "position"];

pub struct Matrix<'a> {
    cells: CellWriter<'a>,
    /// Each with its variant, unless it is of the case as a whole.
    columns: Vec<(Option<&'a str>, &'static Column)>,
}

impl<'a> Matrix<'a> {
    pub fn new(mode: Mode, info: &'a RunInfo) -> Self {
        let per_variant: &[&str] = match mode {
            Mode::Test | Mode::Grad => &["verdict", "known", "nmse", "nan_mismatch", "inf_mismatch", "variant_effect"],
            Mode::Support => &["supported"],
            Mode::Perf => &["verdict", "time_us", "bandwidth_gb_s", "bandwidth_share", "flops"],
        };
        let pivoted =
            info.variants().into_iter().flat_map(|variant| per_variant.iter().map(move |name| (Some(variant), *name)));
        let [before, after] = [BEFORE, AFTER].map(|names| names.map(|name| (None, name)));
        let find = |(variant, name)| Some((variant, columns(mode).find(|column| column.name == name)?));
        let untested = info.variants().into_iter().map(|variant| (Some(variant), UNTESTED));
        let columns = before.into_iter().chain(pivoted).chain(after).chain(untested).filter_map(find).collect();
        Self { cells: CellWriter::new(mode, info), columns }
    }
}

impl Writer for Matrix<'_> {
    fn head(&self) -> Result<String> {
        line(self.columns.iter().map(|(variant, column)| match variant {
            Some(variant) => format!("{variant}:{}", column.name),
            None => column.name.to_owned(),
        }))
    }

    fn case(&mut self, rows: &[Row]) -> Result<String> {
        let cells = self.columns.iter().map(|(variant, column)| {
            let row = rows.iter().find(|row| variant.is_none_or(|variant| row.variant == variant));
            row.map_or(Ok(String::new()), |row| self.cells.cell(column, row))
        });
        line(cells.collect::<Result<Vec<_>>>()?)
    }
}
