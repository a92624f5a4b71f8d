//! `--output csv`. Columns are only ever added, and at the end.

use anyhow::Result;

use super::{Mode, Plan, Row, Writer};
use crate::judge::Verdict;

/// Makes one cell.
pub type Column = fn(&Row, Mode, &Plan) -> String;

fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn scientific(value: Option<f64>) -> String {
    text(value.map(|value| if value == 0.0 { "0".to_owned() } else { format!("{value:.2e}") }))
}

fn decimal(value: Option<f64>) -> String {
    text(value.map(|value| if value < 1e6 { format!("{value:.3}") } else { format!("{value:.2e}") }))
}

fn message(row: &Row, mode: Mode, _: &Plan) -> String {
    match (mode, row.verdict, row.witness) {
        (Mode::Support, Verdict::Pass, _) => "yes".to_owned(),
        (Mode::Support, Verdict::Unsupported, _) => "no".to_owned(),
        (.., Some(witness)) => format!("{}; worst {witness}", row.reason),
        _ => row.reason.clone(),
    }
}

fn is_supported(row: &Row, mode: Mode) -> bool {
    if mode == Mode::Support { row.verdict == Verdict::Pass } else { row.verdict != Verdict::Unsupported }
}

/// Those of `test-backend-ops`.
const UPSTREAM: &[(&str, Column)] = &[
    ("backend_name", |row, _, _| row.device.clone()),
    ("op_name", |row, _, _| row.op.clone()),
    ("op_params", |row, _, _| row.params.clone()),
    ("test_mode", |_, mode, _| format!("{mode:?}").to_lowercase()),
    ("supported", |row, mode, _| u8::from(is_supported(row, mode)).to_string()),
    ("error_message", message),
    ("backend_reg_name", |row, _, _| row.backend.clone()),
];

const VARIANT: &[(&str, Column)] = &[("variant", |row, _, _| row.variant.clone())];

const JUDGED: &[(&str, Column)] = &[
    ("variant_effect", |row, _, _| row.effect.name().to_owned()),
    ("verdict", |row, _, _| row.verdict.name().to_owned()),
    ("known", |row, _, _| text(row.known.as_ref())),
    ("nmse", |row, _, _| scientific(row.metrics.and_then(|metrics| metrics.nmse))),
    ("max_abs_err", |row, _, _| scientific(row.metrics.and_then(|metrics| metrics.max_abs_err))),
    ("budget_used", |row, _, _| decimal(row.metrics.map(|metrics| metrics.budget_used))),
    ("nan_mismatch", |row, _, _| text(row.metrics.map(|metrics| metrics.nan_mismatch))),
    ("inf_mismatch", |row, _, _| text(row.metrics.map(|metrics| metrics.inf_mismatch))),
    ("output_hash", |row, _, _| text(row.output_hash.map(|hash| format!("xxh3:{hash:016x}")))),
    ("seed", |_, _, plan| plan.seed.to_string()),
    ("threads", |_, _, plan| plan.threads.to_string()),
    ("profile", |row, _, _| row.profile.clone()),
    ("kernels", |row, _, _| text(row.trace.as_ref().map(|trace| trace.kernels.join(" | ")))),
    ("cublas", |row, _, _| text(row.trace.as_ref().map(|trace| u8::from(trace.cublas)))),
    ("graph_replay", |row, _, _| text(row.trace.as_ref().map(|trace| u8::from(trace.replayed)))),
];

const TIMED: &[(&str, Column)] = &[
    ("time_us", |row, _, _| text(row.timing.map(|timing| format!("{:.2}", timing.seconds * 1e6)))),
    ("bandwidth_gb_s", |row, _, _| decimal(row.timing.map(|timing| timing.bandwidth() / 1e9))),
    ("bandwidth_share", |row, _, _| decimal(row.timing.and_then(|timing| timing.share_of_peak()))),
];

const DECLINED: &[(&str, Column)] = &[("reason", |row, _, _| row.reason.clone())];

pub fn columns(mode: Mode) -> impl Iterator<Item = (&'static str, Column)> {
    let own: &[_] = match mode {
        Mode::Test | Mode::Grad => &[JUDGED],
        Mode::Support => &[DECLINED],
        Mode::Perf => &[JUDGED, TIMED],
    };
    [UPSTREAM, VARIANT].into_iter().chain(own.iter().copied()).flatten().copied()
}

pub fn line(cells: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(cells)?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}

pub struct Csv<'a> {
    pub mode: Mode,
    pub plan: &'a Plan,
}

impl Writer for Csv<'_> {
    fn head(&self) -> Result<String> {
        line(columns(self.mode).map(|(name, _)| name))
    }

    fn case(&self, rows: &[Row]) -> Result<String> {
        rows.iter().map(|row| line(columns(self.mode).map(|(_, cell)| cell(row, self.mode, self.plan)))).collect()
    }
}
