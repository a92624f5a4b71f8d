//! `audit`: runs a program of the user's, and judges the nodes that it computes.

mod auditor;
mod client;
mod dataflow;
mod extract;
mod extremes;
mod label;
mod nodes;
mod outcome;
mod output;
mod record;
mod report;
mod rules;
mod sampling;
mod saving;
mod selection;
mod whole;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::{BAD_USE, FAILED, INTERRUPTED};
use crate::backends::program::{Connection, Ending, Program};
use crate::results::{Format, log};
use crate::runner;
use crate::util::platform;
use auditor::{Auditor, Position};
pub use client::capture;
use output::Output;
use report::Findings;
use rules::Rulebook;
use saving::Saver;

const POLL: Duration = Duration::from_millis(5);

/// How long a program that is asked to stop may take.
const GRACE: Duration = Duration::from_secs(5);

/// A message of ggml's base library, which a program holds only if ggml is linked into it.
const STATIC_GGML: &str = "not enough space in the context's memory pool";

#[derive(clap::Args, Default)]
#[command(after_help = "Exit status: 0 if no node is wrong, 1 if one is, overflowed or crashed, \
                        2 for bad usage, if something could not be judged or if the program failed.")]
pub struct Options {
    /// The program and its arguments, after `--`. It must link ggml as a shared library
    #[arg(value_name = "PROGRAM", required = true, last = true)]
    program: Vec<OsString>,

    /// Judge every row of every node of every graph [default: sample repeats and very large nodes]
    #[arg(long)]
    all: bool,

    /// Save each node's first run as a capture, which `--cases` replays on any build. It holds the model's weights
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,

    /// Audit only these devices, such as CUDA0 [default: all that the program uses]
    #[arg(short = 'b', value_name = "DEVICE,..", value_delimiter = ',')]
    devices: Vec<String>,

    /// A precision profile in TOML, in place of the built-in one
    #[arg(long, value_name = "FILE", help_heading = "Judging")]
    profile: Option<PathBuf>,

    /// More known findings, in TOML
    #[arg(long, value_name = "FILE", help_heading = "Judging")]
    known: Vec<PathBuf>,

    /// The format of the results [default: console, or that of --output-file's extension]
    #[arg(long, value_enum, value_name = "FORMAT", ignore_case = true, help_heading = "Results")]
    output: Option<Format>,

    /// Write the results to a file, which is replaced only once they are whole
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    output_file: Option<PathBuf>,

    /// Exit 0 although some nodes could not be judged
    #[arg(long, help_heading = "Results")]
    partial: bool,
}

impl Options {
    /// The files that no output may replace. Any of the program's words may name one.
    fn inputs(&self) -> Vec<&Path> {
        let own = self.profile.iter().chain(&self.known).map(PathBuf::as_path);
        self.program.iter().map(Path::new).chain(own).collect()
    }

    /// Without its arguments, which hold the prompt.
    fn program_name(&self) -> String {
        let path = Path::new(&self.program[0]);
        path.file_name().unwrap_or(path.as_os_str()).display().to_string()
    }
}

pub fn run(options: &Options) -> Result<u8> {
    let start = Instant::now();
    let output = Output::open(options)?;
    ensure!(options.save.is_none() || options.save != options.output_file, "--save and --output-file name one file");
    let saver = options.save.as_deref().map(|path| Saver::create(path, options)).transpose()?;
    let auditor = Mutex::new(Auditor::new(Rulebook::new(options)?, options.all, saver));
    ctrlc::set_handler(runner::interrupt)?;
    let (ending, error) = supervise(Program::start(&options.program)?, &auditor)?;
    let mut auditor = auditor.into_inner().expect("no holder panics");
    let trouble = auditor.close(&options.program_name(), &ending, error);

    if auditor.record.rows.is_empty() {
        if runner::interrupted() {
            return Ok(INTERRUPTED);
        }
        bail!("{}", why_nothing_ran(options, &auditor, trouble));
    }
    let (whole_run, unsaved) = auditor.saver.take().map(Saver::finish).unwrap_or_default();
    let saved = saving::save_wrong_node(&auditor).into_iter().chain(whole_run).chain(unsaved.clone()).collect();
    let findings = Findings { auditor: &auditor, trouble, saved, time: start.elapsed() };
    output.write(options, &findings)?;
    runner::end_workers();
    Ok(match findings.trouble {
        _ if auditor.record.failures().next().is_some() => FAILED,
        _ if runner::interrupted() => INTERRUPTED,
        _ if matches!(ending, Ending::Crashed(_)) => FAILED,
        Some(_) => BAD_USE,
        None if unsaved.is_some() || !auditor.record.has_judged() => BAD_USE,
        None if !options.partial && auditor.record.first_gap().is_some() => BAD_USE,
        None => 0,
    })
}

/// Serves the program until it ends. Also returns the error that made us end it, if one did.
fn supervise(program: Program, auditor: &Mutex<Auditor>) -> Result<(Ending, Option<anyhow::Error>)> {
    let error = Mutex::new(None);
    let ending = std::thread::scope(|scope| -> Result<Ending> {
        let mut asked: Option<Instant> = None;
        // Dropping it closes the connections, for whose threads the scope waits.
        let program = &mut { program };
        loop {
            if let Some(connection) = program.listener.accept()? {
                scope.spawn(|| {
                    if let Err(failure) = serve(connection, auditor) {
                        error.lock().expect("no holder panics").get_or_insert(failure);
                    }
                });
            } else if let Some(ending) = program.ending()? {
                return Ok(ending);
            } else if asked.is_some_and(|asked| asked.elapsed() > GRACE) {
                return Ok(Ending::Stopped);
            } else if asked.is_none() && (runner::interrupted() || error.lock().expect("no holder panics").is_some()) {
                program.ask_to_stop();
                asked = Some(Instant::now());
            } else {
                std::thread::sleep(POLL);
            }
        }
    })?;
    Ok((ending, error.into_inner().expect("no holder panics")))
}

fn serve(mut connection: Connection, auditor: &Mutex<Auditor>) -> Result<()> {
    let mut position = Position::default();
    while let Some(mut call) = connection.next_call()? {
        let mut auditor = auditor.lock().expect("no holder panics");
        let was_sound = auditor.record.failures().next().is_none();
        if !runner::interrupted() {
            auditor.audit(&mut call, &mut position)?;
        }
        // A server runs on, and its user should not have to stop it to learn this.
        if let Some(first) = auditor.record.failures().next().filter(|_| was_sound) {
            log(format!("\naudit: {}; the report follows when the program ends\n", report::headline(first)));
        }
    }
    Ok(())
}

fn why_nothing_ran(options: &Options, auditor: &Auditor, trouble: Option<String>) -> String {
    let name = options.program_name();
    let on_path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&on_path).map(|folder| folder.join(&options.program[0]));
    let is_bare = Path::new(&options.program[0]).components().count() == 1;
    let path = folders.filter(|_| is_bare).find(|path| path.is_file()).unwrap_or_else(|| (&options.program[0]).into());
    let used: Vec<_> = auditor.rulebook.rules.iter().map(|rules| rules.device.name.as_str()).collect();
    if !used.is_empty() && !used.iter().any(|device| auditor.rulebook.is_chosen(device)) {
        format!("{name} computed no graph on {}, only on {}", options.devices.join(" or "), used.join(" and "))
    } else if used.is_empty() && platform::file_contains(&path, STATIC_GGML) {
        format!(
            "{name} has ggml linked in statically, where it cannot be watched. Build it with -DBUILD_SHARED_LIBS=ON, \
             or run `audit --save run.capture` on another program and replay that with `--ggml DIR --cases run.capture`"
        )
    } else if let Some(trouble) = trouble {
        format!("no node was judged: {trouble}")
    } else {
        format!("{name} computed no graph through a shared ggml library, so there is nothing to judge")
    }
}
