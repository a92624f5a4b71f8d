//! `--output matrix`: the pivot of the CSV, with a row per case and device, and columns per variant.

use anyhow::Result;

use super::columns::{Column, columns};
use super::csv::line;
use super::{Mode, Plan, Row, Writer};

const KEYS: [&str; 3] = ["backend_name", "op_name", "op_params"];

pub struct Matrix<'a> {
    mode: Mode,
    plan: &'a Plan,
    variants: Vec<&'a str>,
    keys: Vec<&'static Column>,
    cells: Vec<&'static Column>,
}

impl<'a> Matrix<'a> {
    pub fn new(mode: Mode, plan: &'a Plan) -> Self {
        let cells: &[&str] = match mode {
            Mode::Test | Mode::Grad => &["verdict", "known", "nmse", "nan_mismatch", "inf_mismatch", "variant_effect"],
            Mode::Support => &["supported"],
            Mode::Perf => &["verdict", "time_us", "bandwidth_gb_s", "bandwidth_share"],
        };
        let pick = |names: &[&str]| {
            names.iter().filter_map(|name| columns(mode).find(|column| column.name == *name)).collect()
        };
        Self { mode, plan, variants: plan.variants(), keys: pick(&KEYS), cells: pick(cells) }
    }
}

impl Writer for Matrix<'_> {
    fn head(&self) -> Result<String> {
        let names = self
            .variants
            .iter()
            .flat_map(|variant| self.cells.iter().map(move |column| format!("{variant}:{}", column.name)));
        line(KEYS.map(str::to_owned).into_iter().chain(names))
    }

    fn case(&mut self, rows: &[Row]) -> Result<String> {
        let fill = |row: Option<&Row>, columns: &[&Column]| -> Vec<String> {
            columns
                .iter()
                .map(|column| row.map(|row| (column.cell)(row, self.mode, self.plan)).unwrap_or_default())
                .collect()
        };
        let cells =
            self.variants.iter().flat_map(|variant| fill(rows.iter().find(|row| row.variant == *variant), &self.cells));
        line(fill(rows.first(), &self.keys).into_iter().chain(cells))
    }
}
