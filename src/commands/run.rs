//! `test`, `support`, `perf` and `grad`: results to standard output as they come, progress to standard error.

use std::collections::HashMap;
use std::io::{IsTerminal, stderr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use super::{Options, exit_status};
use crate::cases::cover::Arrays;
use crate::cases::{Case, Scope, Selected, Selection, Shard};
use crate::results::{Baseline, Mode, ModelSummary, Report, Row, Subject, Summary, log};
use crate::runner;
use crate::runner::{EarlierPasses, Runner, ThreadSample};
use crate::util::text::counted;

/// Logs get a line of progress this often. Terminals get a bar.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

/// The cases that this run takes, of all that the flags select.
pub struct RunCases {
    pub cases: Vec<Case>,
    pub scope: Scope,
    pub gaps: Vec<String>,
    /// Of the cases of all shards.
    pub thread_sample: ThreadSample,
    /// Of all shards.
    pub arrays: Arrays,
    /// By id, in a shard.
    positions: HashMap<String, usize>,
}

impl RunCases {
    pub fn of(options: &Options) -> Result<Self> {
        let (Selected { mut cases, gaps }, settings) = (options.selected()?, &options.settings);
        let scope = Scope {
            chose_devices: !settings.devices.is_empty(),
            chose_variants: !settings.variants.is_empty(),
            ..Scope::new(&options.selection, options.test_file.is_some(), &cases)
        };
        let thread_sample = ThreadSample::of(&cases);
        let arrays = Arrays::of(&options.selection, &cases)?;
        let positions = options.shard.map(|shard| shard.take(&mut cases)).transpose()?.unwrap_or_default();
        Ok(Self { cases, scope, gaps, thread_sample, arrays, positions })
    }

    /// Puts the substitutes for declined cases after all others. Shards take turns.
    fn add_substitutes(&mut self, runner: &Runner, shard: Option<Shard>) {
        for case in runner.substitutes(&self.arrays) {
            self.scope.cases += 1;
            match shard {
                Some(shard) if self.scope.cases % usize::from(shard.count) + 1 != usize::from(shard.index) => continue,
                Some(_) => drop(self.positions.insert(case.id().to_owned(), self.scope.cases)),
                None => {}
            }
            self.cases.push(case);
        }
    }
}

struct Progress {
    bar: ProgressBar,
    last_logged: Instant,
}

impl Progress {
    fn new(cases: usize) -> Result<Self> {
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} cases, {msg}{eta} left")?;
        Ok(Self { bar: ProgressBar::new(cases as u64).with_style(style), last_logged: Instant::now() })
    }

    fn show(&mut self, summary: &Summary) {
        self.bar.set_message(format!("{} failed, ", summary.failed));
        self.bar.set_position(summary.cases as u64);
        if !stderr().is_terminal() && self.last_logged.elapsed() > LOG_INTERVAL {
            let (all, failed) = (self.bar.length().unwrap_or_default(), summary.failed);
            log(format!("{} of {all} cases, {failed} failed\n", summary.cases));
            self.last_logged = Instant::now();
        }
    }
}

pub fn run(mode: Mode, mut options: Options) -> Result<u8> {
    if mode != Mode::Test && options.settings.variants.is_empty() {
        options.settings.variants.push("default".to_owned());
    }
    let (start, mut selected) = (Instant::now(), RunCases::of(&options)?);
    ctrlc::set_handler(runner::interrupt)?;
    let inputs = options.inputs();
    let destination = options.reporting.open(options.verbose, &inputs.paths())?;
    options.settings.thread_sample = selected.thread_sample.clone();
    options.settings.threads = options.settings.threads.or(destination.baseline().and_then(Baseline::threads));
    options.settings.is_timed = mode == Mode::Perf;
    let mut runner = if mode == Mode::Grad { Runner::start_backward } else { Runner::start }(&options.settings)?;
    runner.earlier_passes = EarlierPasses::of(destination.baseline().map_or(&[], Baseline::rows));
    if mode == Mode::Test {
        selected.add_substitutes(&runner, options.shard);
    }
    let RunCases { mut cases, scope, gaps, positions, .. } = selected;
    let mut info = runner.info(cases.len()).covering(scope, options.shard, gaps);
    for subject in info.subjects.iter_mut().filter(|_| mode == Mode::Grad) {
        subject.command = subject.command.replacen(' ', " grad ", 1);
    }

    for Subject { provenance, .. } in &info.subjects {
        match mode {
            // Hashing beside a timed case would slow it.
            Mode::Perf => provenance.finish(),
            _ if destination.shows_all_libraries() => provenance.prepare(),
            _ => {}
        }
    }

    let mut progress = Progress::new(cases.len())?;
    let mut report = Report::new(mode, &mut info, destination, progress.bar.clone())?;
    report.summary.model = ModelSummary::survey(&cases, |case| runner.support(case))?;
    report.summary.model.file.clone_from(&options.selection.model);
    if let Some(path) = &options.reporting.output_file {
        report.keep_journal(path, &inputs.paths(), options.resume, &mut cases)?;
    }
    // Who chose ops or gave cases has not asked about the whole build.
    let Selection { ops, cases: file, model, .. } = &options.selection;
    if options.settings.build().is_some() && ops.is_empty() && file.is_none() && model.is_none() {
        report.summary.unknown_ops = match runner::inventory(&options.settings) {
            Ok(inventory) => super::coverage::unknown_ops(&inventory)?,
            Err(error) => Some(format!("the build may have ops that we lack: {error:#}")),
        };
    }
    report.begin()?;
    let deliver = |mut rows: Vec<Row>| {
        let position = rows.first().and_then(|row| positions.get(&row.case_id())).copied();
        rows.iter_mut().for_each(|row| row.position = position);
        report.case(&mut rows).inspect(|()| progress.show(&report.summary))
    };
    let (work, jobs): (fn(&Runner, &_) -> _, _) = match mode {
        Mode::Test => (Runner::test, runner.jobs()),
        Mode::Support => (Runner::support, options.settings.jobs()),
        Mode::Grad => (Runner::grad, options.settings.jobs()),
        // Anything beside a timed case would slow it.
        Mode::Perf => (Runner::perf, 1),
    };
    // It outlives the jobs, so that its workers are ended together and not waited for one by one.
    let runner = Arc::new(runner);
    let shared = Arc::clone(&runner);
    let ended = runner::heaviest_first(cases, jobs, move |case| work(&shared, case), deliver);
    report.summary.is_interrupted = runner::interrupted();
    runner::end_workers();
    progress.bar.finish_and_clear();
    ended?;
    if options.verbose && runner.earlier_passes.spared() > 0 {
        let cases = counted(runner.earlier_passes.spared(), "case");
        log(format!("{cases} gave the bits that passed in the baseline, and needed no new reference\n"));
    }

    report.summary.time = Some(start.elapsed());
    Ok(status(&report.finish()?))
}

pub fn status(summary: &Summary) -> u8 {
    exit_status(summary.failed > 0, !summary.accepts_gaps && !summary.gaps().is_empty())
}
