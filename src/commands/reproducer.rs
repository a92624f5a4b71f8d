//! Saves a graph that a device gets wrong as a capture for a bug report, cut down as far as it still fails there.

use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use tempfile::TempDir;

use crate::cases::capture::{self, Capture, CaptureWriter, Label};
use crate::cases::{Case, Setup};
use crate::graph::Graph;
use crate::graph::inputs::Inputs;
use crate::numerics::judge::Verdict;
use crate::results::Row;
use crate::runner::{self, Observation, Runner, Settings};
use crate::util::text::counted;

/// No further candidate is started after this, and none may take longer.
const TIME_LIMIT: Duration = Duration::from_secs(20);

/// A cut may not bring the error below this many budgets, or another machine might just pass.
const CLEAR_FAILURE: f64 = 4.0;

pub const CONTENTS: &str = "It holds some weights and activations. It has no prompt text and no token ids, \
                            but with the model, tokens can be worked out from it.";

/// A graph on which a device did not pass.
pub struct Failure<'a> {
    pub label: Label,
    pub graph: &'a Graph,
    pub inputs: &'a Inputs,
    /// `None` after a crash.
    pub output: Option<&'a [u8]>,
    pub verdict: Verdict,
}

/// A file that was saved.
pub struct Reproducer {
    path: PathBuf,
    size: u64,
    /// The row of the file's one case, or why none failed.
    row: Result<Row>,
    candidates: usize,
    /// Why there may be a smaller one.
    stopped: Option<anyhow::Error>,
}

fn write(
    mut writer: CaptureWriter,
    label: &Label,
    graph: &Graph,
    inputs: &Inputs,
    output: Option<&[u8]>,
) -> Result<u64> {
    writer.add(label.clone(), graph, inputs, output)?;
    writer.finish()
}

/// Candidates go through a file, so that what is run is what will be saved.
fn as_case(folder: &TempDir, number: usize, label: &Label, graph: &Graph, inputs: &Inputs) -> Result<Case> {
    let path = folder.path().join(number.to_string());
    write(CaptureWriter::create(&path)?, label, graph, inputs, None)?;
    let mut case = Case::captured(Capture::open(&path)?.entries.remove(0))?;
    // Windows keeps a mapped file until the folder goes.
    drop(std::fs::remove_file(&path));
    case.is_named = true;
    Ok(case)
}

/// Whether `row` shows the fault of `first`, as far as rows tell.
fn has_same_fault(first: &Row, row: &Row) -> bool {
    let is_spoiled = |row: &Row| row.metrics.is_some_and(|metrics| metrics.nan_mismatch + metrics.inf_mismatch > 0);
    let words = |row: &Row| row.reason.lines().next().unwrap_or_default().replace(char::is_numeric, "");
    let share = |row: &Row| row.budget_used().unwrap_or_default().min(CLEAR_FAILURE);
    (first.verdict, &first.known, is_spoiled(first)) == (row.verdict, &row.known, is_spoiled(row))
        && match first.verdict {
            Verdict::Crash => words(first) == words(row),
            _ => first.witness.is_none() || share(row) >= 0.9 * share(first),
        }
}

/// The first arm on which `case` ends in `verdict`: among the variants of `settings`, or else among all.
fn find_arm(settings: &Settings, case: &Case, verdict: Verdict) -> Result<(Runner, usize, Observation)> {
    let (mut settings, mut first) = (settings.clone(), None);
    loop {
        let runner = Runner::start(&settings)?;
        let mut all = runner.observe_all(case)?;
        let fits = |row: &Row| row.verdict == verdict && (first.is_none() || row.known.is_none());
        if let Some(arm) = all.iter().position(|seen| fits(&seen.row)) {
            return Ok((runner, arm, all.swap_remove(arm)));
        }
        let first = first.get_or_insert(all[0].row.label());
        ensure!(!take(&mut settings.variants).is_empty(), "alone it ends in `{first}`");
    }
}

/// The bundled CPU backend, which keeps a cut from trading the fault for one that stock ggml has too.
struct Control {
    runner: Runner,
    first: Row,
}

impl Control {
    fn start(settings: &Settings, case: &Case) -> Option<Self> {
        let mut settings = settings.of_arm(&Setup::default(), 0);
        (settings.plant, settings.profile, settings.trace, settings.sanitizer) = (None, None, false, None);
        let runner = Runner::start(&settings).ok()?;
        Some(Self { first: runner.observe(0, case).ok()?.row, runner })
    }

    fn accepts(&self, case: &Case) -> Result<bool> {
        let row = self.runner.observe(0, case)?.row;
        Ok(row.verdict == Verdict::Pass || (row.verdict, &row.known) == (self.first.verdict, &self.first.known))
    }
}

impl Reproducer {
    /// `settings` name the build and the device. A failure that does not repeat there is saved as it is.
    pub fn save(path: &Path, settings: &Settings, failure: &Failure) -> Result<Self> {
        let writer = CaptureWriter::create(path)?;
        let mut settings = settings.clone();
        (settings.capture, settings.model) = (Some(path.to_owned()), None);
        settings.timeout = settings.timeout.min(TIME_LIMIT);
        let row = Err(anyhow::anyhow!("it was not run"));
        let mut saved = Self { path: path.to_owned(), size: 0, row, candidates: 0, stopped: None };
        saved.size = match saved.search(&settings, failure) {
            Ok((case, Observation { row, evidence })) => {
                let (entry, output) = (case.entry().expect("it is from a file"), evidence.map(|it| it.bytes));
                saved.row = Ok(row);
                write(writer, &failure.label, &entry.graph(), &entry.inputs(), output.as_ref().map(|it| &it[..]))?
            }
            Err(error) => {
                saved.row = Err(error);
                write(writer, &failure.label, failure.graph, failure.inputs, failure.output)?
            }
        };
        Ok(saved)
    }

    fn search(&mut self, settings: &Settings, failure: &Failure) -> Result<(Case, Observation)> {
        ensure!(!runner::interrupted(), "the run was interrupted");
        ensure!(failure.verdict >= Verdict::Range, "the kernel's result is not known to be wrong");
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        let whole = as_case(&folder, 0, &failure.label, failure.graph, failure.inputs)?;
        let (runner, arm, seen) = find_arm(settings, &whole, failure.verdict)?;
        let (control, first, start) = (Control::start(settings, &whole), seen.row.clone(), Instant::now());
        let entry = Arc::clone(whole.entry().expect("it is from a file"));
        let mut best = (whole, seen);
        let mut test = |graph: &Graph, inputs: &Inputs| {
            ensure!(!runner::interrupted(), "the run was interrupted");
            ensure!(start.elapsed() < TIME_LIMIT, "the search stopped after {} s", TIME_LIMIT.as_secs());
            self.candidates += 1;
            let case = as_case(&folder, self.candidates, &failure.label, graph, inputs)?;
            let seen = runner.observe(arm, &case)?;
            let fails =
                has_same_fault(&first, &seen.row) && control.as_ref().map_or(Ok(true), |it| it.accepts(&case))?;
            if fails {
                best = (case, seen);
            }
            Ok(fails)
        };
        self.stopped = capture::cut_down(&entry.graph(), &entry.inputs(), &mut test).err();
        Ok(best)
    }

    /// For a report.
    pub fn lines(&self) -> Vec<String> {
        let saved = format!("Saved {} ({})", self.path.display(), ByteSize(self.size));
        let row = match &self.row {
            Ok(row) => row,
            Err(why) => {
                return vec![
                    format!("{saved} as it is, and it may not repeat the fault: {why:#}."),
                    CONTENTS.to_owned(),
                ];
            }
        };
        let stopped = self.stopped.as_ref().map(|why| format!("; {why:#}")).unwrap_or_default();
        let strict = if row.fails_run(false) || row.command.ends_with(" --strict") { "" } else { " --strict" };
        vec![
            format!("{saved}, cut down as far as it still fails, in {}{stopped}.", counted(self.candidates + 1, "run")),
            CONTENTS.to_owned(),
            format!("repeat: {}{strict}", row.command),
        ]
    }
}
