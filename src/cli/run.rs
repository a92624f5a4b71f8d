//! `test`, `support`, `perf` and `grad`: results to standard output as they come, progress to standard error.

use std::io::{IsTerminal, Write, stderr, stdout};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::{FAILED, INTERRUPTED, Options};
use crate::report::{Format, Mode, Row, Summary, counted};
use crate::runner::{self, Runner};

/// Logs get a line of progress this often. Terminals get a bar.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

fn print(text: &str) -> Result<()> {
    let mut out = stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush()).context("cannot write the results")
}

pub fn run(mode: Mode, mut options: Options) -> Result<u8> {
    let (start, cases) = (Instant::now(), options.cases()?);
    if mode != Mode::Test && options.settings.variants.is_empty() {
        options.settings.variants.push("default".to_owned());
    }
    ctrlc::set_handler(runner::interrupt)?;
    let runner = if mode == Mode::Grad { Runner::start_backward } else { Runner::start }(&options.settings)?;
    let mut plan = runner.plan(cases.len());
    for subject in plan.subjects.iter_mut().filter(|_| mode == Mode::Grad) {
        subject.command = subject.command.replacen(' ', " grad ", 1);
    }
    let (mut writer, is_console) =
        (options.output.writer(mode, &plan, options.verbose), options.output == Format::Console);
    if !is_console {
        eprint!("{plan}");
    }
    print(&writer.head()?)?;

    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} cases, {msg}{eta} left")?;
    let bar = ProgressBar::new(cases.len() as u64).with_style(style);
    let (mut summary, mut last_logged) = (Summary::new(mode, plan.clone()), start);
    let deliver = |rows: Vec<Row>| {
        rows.iter().for_each(|row| summary.add(row));
        let text =
            rows.chunk_by(|a, b| a.device == b.device).map(|rows| writer.case(rows)).collect::<Result<String>>()?;
        if !text.is_empty() {
            if stdout().is_terminal() { bar.suspend(|| print(&text))? } else { print(&text)? }
        }
        bar.set_message(format!("{} failed, ", summary.failed));
        bar.inc(1);
        if !stderr().is_terminal() && last_logged.elapsed() > LOG_INTERVAL {
            eprintln!("{} of {} cases, {} failed", bar.position(), plan.cases, counted(summary.failed, "row"));
            last_logged = Instant::now();
        }
        Ok(())
    };
    let (work, jobs): (fn(&Runner, &_) -> _, _) = match mode {
        Mode::Test => (Runner::test, options.settings.jobs()),
        Mode::Support => (Runner::support, options.settings.jobs()),
        Mode::Grad => (Runner::grad, options.settings.jobs()),
        // Anything beside a timed case would slow it.
        Mode::Perf => (Runner::perf, 1),
    };
    let ended = runner::in_order(cases, jobs, move |case| work(&runner, case), deliver);
    let interrupted = runner::interrupted();
    runner::end_workers();
    let done = counted(bar.position() as usize, "case");
    bar.finish_and_clear();
    ended?;

    print(&writer.tail(&summary)?)?;
    let result = if interrupted {
        format!("interrupted, with {} failed", counted(summary.failed, "row"))
    } else {
        summary.result()
    };
    let closing = format!("{summary}\n{result}; {done} in {:.1} s\n", start.elapsed().as_secs_f64());
    if is_console {
        print(&closing)?
    } else {
        eprint!("{closing}")
    }
    if interrupted { Ok(INTERRUPTED) } else { status(&summary) }
}

pub fn status(summary: &Summary) -> Result<u8> {
    ensure!(summary.ran > 0, "no case ran: each was unsupported, or too large. `support` gives the reasons");
    Ok(if summary.failed > 0 { FAILED } else { 0 })
}
