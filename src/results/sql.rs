//! `--output sql`: statements for the table of `test-backend-ops`.

use std::time::SystemTime;

use anyhow::Result;

use super::columns::{is_supported, message};
use super::{Mode, Row, RunInfo, Summary, Writer};
use crate::numerics::judge::Verdict;
use crate::util::escape;

const TABLE: &str = "test_backend_ops";

const COLUMNS: [(&str, &str); 16] = [
    ("test_time", "TEXT"),
    ("build_commit", "TEXT"),
    ("backend_name", "TEXT"),
    ("op_name", "TEXT"),
    ("op_params", "TEXT"),
    ("test_mode", "TEXT"),
    ("supported", "INTEGER"),
    ("passed", "INTEGER"),
    ("error_message", "TEXT"),
    ("time_us", "REAL"),
    ("flops", "REAL"),
    ("bandwidth_gb_s", "REAL"),
    ("memory_kb", "INTEGER"),
    ("n_runs", "INTEGER"),
    ("device_description", "TEXT"),
    ("backend_reg_name", "TEXT"),
];

pub struct Sql<'a> {
    mode: Mode,
    info: &'a RunInfo,
    time: String,
}

impl<'a> Sql<'a> {
    pub fn new(mode: Mode, info: &'a RunInfo) -> Self {
        let time = info.time.unwrap_or_else(SystemTime::now).max(SystemTime::UNIX_EPOCH);
        Self { mode, info, time: humantime::format_rfc3339_seconds(time).to_string() }
    }

    fn insert(&self, row: &Row) -> String {
        let device = self.info.subject(&row.device).map(|subject| &subject.device);
        let ggml = device.and_then(|device| device.version_of("ggml")).unwrap_or_default();
        let (seconds, bandwidth, bytes) =
            row.timing.map_or((0.0, 0.0, 0), |timing| (timing.seconds, timing.bandwidth(), timing.bytes));
        let values: [String; COLUMNS.len()] = [
            self.time.clone(),
            ggml.to_owned(),
            // The table has no column for the variant.
            if row.variant == "default" { row.device.clone() } else { format!("{}/{}", row.device, row.variant) },
            row.op.clone(),
            row.params.clone(),
            self.mode.name().to_owned(),
            u8::from(is_supported(row, self.mode)).to_string(),
            u8::from(row.verdict == Verdict::Pass).to_string(),
            message(row, self.mode),
            format!("{:.6}", seconds * 1e6),
            format!("{:.6}", row.timing.and_then(|timing| timing.flops_a_second()).unwrap_or(0.0)),
            format!("{:.6}", bandwidth / 1e9),
            (bytes / 1024).to_string(),
            "0".to_owned(),
            device.map(|device| device.description.clone()).unwrap_or_default(),
            row.backend.clone(),
        ];
        let (names, values) = (COLUMNS.map(|(name, _)| name), values.map(|value| escape::sql(&value)));
        format!("INSERT INTO {TABLE} ({}) VALUES ({});\n", names.join(", "), values.join(", "))
    }
}

impl Writer for Sql<'_> {
    fn head(&self) -> Result<String> {
        let columns = COLUMNS.map(|(name, kind)| format!("  {name} {kind}"));
        let info: String =
            format!("{:#}", self.info).lines().map(|line| format!("-- {}\n", escape::line(line))).collect();
        Ok(format!("{info}CREATE TABLE IF NOT EXISTS {TABLE} (\n{}\n);\n\n", columns.join(",\n")))
    }

    fn case(&mut self, rows: &[Row]) -> Result<String> {
        Ok(rows.iter().map(|row| self.insert(row)).collect())
    }

    fn tail(&mut self, summary: &Summary) -> Result<String> {
        let lines = summary.remarks().into_iter().chain([summary.result()]);
        Ok(lines.map(|line| format!("-- {}\n", escape::line(&line))).collect())
    }
}
