//! The columns of CSV and JSON. They are only ever added, at the end of `LATER`; `saved/row.rs` reads them back.

use super::outcome::Outcome;
use super::{Mode, Row, RunInfo, Untested};
use crate::numerics::judge::{Metrics, Verdict};

#[derive(Clone, Copy)]
pub struct Column {
    pub name: &'static str,
    pub is_number: bool,
    pub cell: Cell,
}

type Cell = fn(&Row, Mode, &RunInfo) -> String;

const fn words(name: &'static str, cell: Cell) -> Column {
    Column { name, is_number: false, cell }
}

const fn number(name: &'static str, cell: Cell) -> Column {
    Column { name, is_number: true, cell }
}

/// The column that holds the run's info, as JSON, in a CSV's first row.
pub const RUN: &str = "run";
pub const UNTESTED: &str = "untested";

fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn scientific(value: Option<f64>) -> String {
    text(value.map(|value| if value == 0.0 { "0".to_owned() } else { format!("{value:.2e}") }))
}

fn decimal(value: Option<f64>) -> String {
    text(value.map(|value| if value < 1e6 { format!("{value:.3}") } else { format!("{value:.2e}") }))
}

fn hash(value: Option<u64>) -> String {
    text(value.map(|hash| format!("xxh3:{hash:016x}")))
}

/// The same text before the figures are saved and after they are read back.
pub fn saved_figures(metrics: &Metrics) -> String {
    let Metrics { nmse, max_abs_err, budget_used, nan_mismatch, inf_mismatch } = *metrics;
    let [nmse, max_abs_err] = [nmse, max_abs_err].map(scientific);
    format!("{nmse} {max_abs_err} {} {nan_mismatch} {inf_mismatch}", decimal(Some(budget_used)))
}

pub fn message(row: &Row, mode: Mode) -> String {
    match (mode, row.verdict, row.witness) {
        (Mode::Support, Verdict::Pass, _) => "yes".to_owned(),
        (Mode::Support, Verdict::Unsupported, _) => "no".to_owned(),
        (.., Some(witness)) => format!("{}; worst {witness}", row.reason),
        _ => row.reason.clone(),
    }
}

pub fn is_supported(row: &Row, mode: Mode) -> bool {
    if mode == Mode::Support { row.verdict == Verdict::Pass } else { row.verdict != Verdict::Unsupported }
}

/// The row's command, where `run` does not imply it.
fn unusual_command(row: &Row, _: Mode, info: &RunInfo) -> String {
    let usual = info.subject(&row.device).map(|subject| subject.command_for(&row.case_id(), &row.variant));
    text(Some(&row.command).filter(|command| usual.as_ref() != Some(command)))
}

fn before(row: &Row) -> Option<&Outcome> {
    row.change.as_ref()?.before.as_ref()
}

fn drift(row: &Row, _: Mode, _: &RunInfo) -> String {
    row.drift
        .iter()
        .map(|&(step, error)| format!("{step}: {}", scientific(Some(error))))
        .collect::<Vec<_>>()
        .join(" | ")
}

/// Those of `test-backend-ops`.
const UPSTREAM: &[Column] = &[
    words("backend_name", |row, _, _| row.device.clone()),
    words("op_name", |row, _, _| row.op.clone()),
    words("op_params", |row, _, _| row.params.clone()),
    words("test_mode", |_, mode, _| mode.name().to_owned()),
    number("supported", |row, mode, _| u8::from(is_supported(row, mode)).to_string()),
    words("error_message", |row, mode, _| message(row, mode)),
    words("backend_reg_name", |row, _, _| row.backend.clone()),
];

const VARIANT: &[Column] = &[words("variant", |row, _, _| row.variant.clone())];

const JUDGED: &[Column] = &[
    words("variant_effect", |row, _, _| row.effect.name().to_owned()),
    words("verdict", |row, _, _| row.verdict.name().to_owned()),
    words("known", |row, _, _| text(row.known.as_ref())),
    number("nmse", |row, _, _| scientific(row.metrics.and_then(|metrics| metrics.nmse))),
    number("max_abs_err", |row, _, _| scientific(row.metrics.and_then(|metrics| metrics.max_abs_err))),
    number("budget_used", |row, _, _| decimal(row.budget_used())),
    number("nan_mismatch", |row, _, _| text(row.metrics.map(|metrics| metrics.nan_mismatch))),
    number("inf_mismatch", |row, _, _| text(row.metrics.map(|metrics| metrics.inf_mismatch))),
    words("output_hash", |row, _, _| hash(row.output_hash)),
    number("seed", |_, _, info| info.seed.to_string()),
    number("threads", |row, _, info| row.threads.unwrap_or(info.threads).to_string()),
    words("profile", |row, _, _| row.profile.clone()),
    words("kernels", |row, _, _| text(row.trace.as_ref().map(|trace| trace.kernels.join(" | ")))),
    number("cublas", |row, _, _| text(row.trace.as_ref().map(|trace| u8::from(trace.cublas)))),
    number("graph_replay", |row, _, _| text(row.trace.as_ref().map(|trace| u8::from(trace.replayed)))),
];

const TIMED: &[Column] = &[
    number("time_us", |row, _, _| text(row.timing.map(|timing| format!("{:.2}", timing.seconds * 1e6)))),
    number("bandwidth_gb_s", |row, _, _| decimal(row.timing.map(|timing| timing.bandwidth() / 1e9))),
    number("bandwidth_share", |row, _, _| decimal(row.timing.and_then(|timing| timing.share_of_peak()))),
];

const DECLINED: &[Column] = &[words("reason", |row, _, _| row.reason.clone())];

/// These follow the columns of every mode.
const LATER: &[Column] = &[
    words("example_of", |row, _, _| row.example_of.join(" | ")),
    words("repeat", unusual_command),
    words(RUN, |_, _, _| String::new()),
    words("drift", drift),
    words("shard", |_, _, info| text(info.shard)),
    number("position", |row, _, _| text(row.position)),
    words("change", |row, _, _| text(row.change.as_ref().map(|change| change.kind.name()))),
    words("baseline_verdict", |row, _, _| text(before(row).map(|before| before.verdict.name()))),
    number("flops", |row, _, _| scientific(row.timing.and_then(|timing| timing.flops_a_second()))),
    number("batch_variance", |row, _, _| scientific(row.batch_variance)),
    words(UNTESTED, |row, _, _| text(row.untested.map(Untested::name))),
    number("peak", |row, _, _| scientific(row.peak)),
    words("baseline_known", |row, _, _| text(before(row).and_then(|before| before.known.as_ref()))),
    number("baseline_nmse", |row, _, _| scientific(before(row).and_then(|before| before.nmse))),
    number("baseline_nan_mismatch", |row, _, _| text(before(row).and_then(|before| Some(before.mismatches?[0])))),
    number("baseline_inf_mismatch", |row, _, _| text(before(row).and_then(|before| Some(before.mismatches?[1])))),
    number("baseline_time_us", |row, _, _| text(before(row).map(Outcome::microseconds_text))),
    words("pass_hash", |row, _, _| hash(row.pass_hash)),
];

pub fn columns(mode: Mode) -> impl Iterator<Item = &'static Column> {
    let own: &[_] = match mode {
        Mode::Test | Mode::Grad => &[JUDGED],
        Mode::Support => &[DECLINED],
        Mode::Perf => &[JUDGED, TIMED],
    };
    [UPSTREAM, VARIANT].into_iter().chain(own.iter().copied()).chain([LATER]).flatten()
}
