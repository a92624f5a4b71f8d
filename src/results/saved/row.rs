//! From the cells of `columns.rs` back to a row. A column that the file lacks leaves its field empty.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use regex::Regex;

use super::cells::Cells;
use crate::backends::cuda::Trace;
use crate::cases::Shard;
use crate::numerics::judge::{Metrics, Verdict, Witness};
use crate::results::baseline::{Change, Kind};
use crate::results::columns::UNTESTED;
use crate::results::outcome::Outcome;
use crate::results::run_info::own_command;
use crate::results::{Effect, Mode, Row, Timing, Untested};

pub fn mode(cells: &Cells) -> Result<Mode> {
    // A matrix does not name its mode.
    let implied = match (cells.has("verdict"), cells.has("time_us")) {
        (true, true) => Mode::Perf,
        (false, _) if !cells.has("error_message") => Mode::Support,
        _ => Mode::Test,
    };
    Ok(cells.choice("test_mode", &Mode::ALL, Mode::name)?.unwrap_or(implied))
}

fn verdict(cells: &Cells, mode: Mode) -> Result<Verdict> {
    if cells.has("verdict") {
        return cells.choice("verdict", &Verdict::ALL, Verdict::name)?.context("`verdict` is empty");
    }
    // `support`, and `test-backend-ops` in any mode.
    let message = cells.text("error_message").filter(|text| !text.eq_ignore_ascii_case("no"));
    Ok(match (cells.flag("supported")?.context("`supported` is empty")?, mode, message) {
        (false, Mode::Support, Some(_)) if cells.has("reason") => Verdict::Crash,
        (false, ..) => Verdict::Unsupported,
        (true, Mode::Support, _) | (true, _, None) => Verdict::Pass,
        (true, _, Some(_)) => Verdict::Fail,
    })
}

/// Splits `error_message` into the reason and the worst element.
fn witness(message: &str) -> Option<(&str, Witness)> {
    static WORST: LazyLock<Regex> = LazyLock::new(|| {
        // PowerShell and Excel garble the ± if they assume another encoding.
        let pattern =
            r"; worst at \[(\d+), (\d+), (\d+), (\d+)\]: expected (\S+), got (\S+), allowed [^[:ascii:]]*(\S+)$";
        Regex::new(pattern).expect("the pattern is valid")
    });
    let (whole, [i0, i1, i2, i3, expected, got, allowed]) = WORST.captures(message)?.extract();
    let index = [i0.parse().ok()?, i1.parse().ok()?, i2.parse().ok()?, i3.parse().ok()?];
    let witness =
        Witness { index, expected: expected.parse().ok()?, got: got.parse().ok()?, allowed: allowed.parse().ok()? };
    Some((message.strip_suffix(whole)?, witness))
}

fn metrics(cells: &Cells) -> Result<Option<Metrics>> {
    let (nmse, budget_used, nan_mismatch) =
        (cells.real("nmse")?, cells.real("budget_used")?, cells.count("nan_mismatch")?);
    let metrics = Metrics {
        nmse,
        max_abs_err: cells.real("max_abs_err")?,
        budget_used: budget_used.unwrap_or(f64::NAN),
        nan_mismatch: nan_mismatch.unwrap_or(0),
        inf_mismatch: cells.count("inf_mismatch")?.unwrap_or(0),
    };
    Ok((nmse.is_some() || budget_used.is_some() || nan_mismatch.is_some()).then_some(metrics))
}

fn trace(cells: &Cells) -> Result<Option<Trace>> {
    let replayed = cells.flag("graph_replay")?.unwrap_or(false);
    Ok(cells.flag("cublas")?.map(|cublas| Trace { kernels: cells.list("kernels"), cublas, replayed }))
}

fn timing(cells: &Cells) -> Result<Option<Timing>> {
    let Some(seconds) = cells.real("time_us")?.map(|time| time / 1e6) else { return Ok(None) };
    let bandwidth = cells.real("bandwidth_gb_s")?.unwrap_or(0.0) * 1e9;
    let peak_bandwidth = cells.real("bandwidth_share")?.map(|share| bandwidth / share);
    let flops = cells.real("flops")?.unwrap_or(0.0) * seconds;
    Ok(Some(Timing { seconds, bytes: (bandwidth * seconds).round() as usize, flops, peak_bandwidth }))
}

fn drift(cells: &Cells) -> Result<Vec<(u32, f64)>> {
    let point = |text: &String| {
        let point = text.split_once(':').and_then(|(step, error)| step.parse().ok().zip(error.trim().parse().ok()));
        point.with_context(|| format!("`drift` holds `{text}`, which is not a step and an error such as `64: 1.2e-3`"))
    };
    cells.word("drift").map_or(Ok(Vec::new()), |_| cells.list("drift").iter().map(point).collect())
}

fn change(cells: &Cells) -> Result<Option<Change>> {
    // The CSV of `compare` has changes of its own under that name.
    if cells.has("arm") {
        return Ok(None);
    }
    let Some(kind) = cells.choice("change", &Kind::ALL, Kind::name)? else { return Ok(None) };
    let mismatches = cells.count("baseline_nan_mismatch")?.zip(cells.count("baseline_inf_mismatch")?).map(Into::into);
    let (nmse, seconds) = (cells.real("baseline_nmse")?, cells.real("baseline_time_us")?.map(|time| time / 1e6));
    let (verdict, known) =
        (cells.choice("baseline_verdict", &Verdict::ALL, Verdict::name)?, cells.word("baseline_known"));
    let before = verdict.map(|verdict| Outcome { verdict, known: known.map(str::to_owned), nmse, mismatches, seconds });
    Ok(Some(Change { kind, before }))
}

pub fn shard(cells: &Cells) -> Result<Option<Shard>> {
    let read = |text: &str| text.parse().ok().with_context(|| format!("`shard` is `{text}`, and not such as `2 of 4`"));
    cells.word("shard").map(read).transpose()
}

pub fn read(cells: &Cells, mode: Mode) -> Result<Row> {
    let text = |name| cells.text(name).unwrap_or_default().to_owned();
    let message = cells.text(if mode == Mode::Support { "reason" } else { "error_message" }).unwrap_or_default();
    let (reason, witness) = witness(message).map_or((message, None), |(reason, witness)| (reason, Some(witness)));
    let effects = [Effect::Verified, Effect::Unverified, Effect::None];
    Ok(Row {
        untested: cells.choice(UNTESTED, &Untested::ALL, Untested::name)?,
        device: cells.required("backend_name")?.to_owned(),
        backend: text("backend_reg_name"),
        op: cells.required("op_name")?.to_ascii_uppercase(),
        params: text("op_params"),
        variant: cells.text("variant").unwrap_or("default").to_owned(),
        effect: cells.choice("variant_effect", &effects, Effect::name)?.unwrap_or(Effect::Unverified),
        profile: text("profile"),
        verdict: verdict(cells, mode)?,
        known: cells.word("known").map(str::to_owned),
        reason: reason.to_owned(),
        witness,
        metrics: metrics(cells)?,
        output_hash: cells.hash("output_hash")?,
        pass_hash: cells.hash("pass_hash").ok().flatten(),
        trace: trace(cells)?,
        timing: timing(cells)?,
        drift: drift(cells)?,
        batch_variance: cells.real("batch_variance")?,
        peak: cells.real("peak")?,
        threads: cells.count("threads")?,
        example_of: cells.list("example_of"),
        position: cells.count("position")?,
        change: change(cells)?,
        command: cells.word("repeat").and_then(shlex::split).map(|words| own_command(&words)).unwrap_or_default(),
    })
}
