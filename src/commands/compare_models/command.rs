//! `compare-models`: servers on a real model. The report goes to standard output, progress to standard error.

use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use clap::builder::NonEmptyStringValueParser;

use super::analysis::Analysis;
use super::measure::measure;
use super::op_search::OpSearch;
use super::plan::{ModelPlan, ServerArm};
use super::record::{Journal, Record, RunInputs};
use super::server::environment;
use crate::commands::compare::Require;
use crate::commands::exit_status;
use crate::commands::printer::{Printer, Printing};
use crate::results::page::PageFormat;
use crate::results::{Reporting, log, refuse_overwriting};
use crate::runner;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 for identical or eligible, 1 for worse or inconclusive, 2 for bad usage or if --find-op
could not compare every node."
)]
pub struct Options {
    /// A TOML file with the servers, the model and the rule. A flag replaces the same setting in it
    #[arg(value_name = "PLAN")]
    plan: Option<PathBuf>,

    /// llama-server or ollama, the folder of its build, or the URL of one that runs. The first is the baseline
    #[arg(long, value_name = "PROGRAM|URL", conflicts_with = "plan")]
    server: Vec<String>,

    /// A GGUF file; for Ollama behind a URL, the name of one of its models
    #[arg(long, short, value_name = "FILE")]
    model: Option<PathBuf>,

    /// A better quantisation of the model, which decides forks and against which KLD is measured
    #[arg(long, value_name = "FILE")]
    reference: Option<PathBuf>,

    /// Your own prompts, in TOML
    #[arg(long, value_name = "FILE")]
    prompts: Option<PathBuf>,

    /// Your own text for KLD and perplexity
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,

    /// Greedy tokens for each prompt [default: 64]
    #[arg(long, value_name = "N")]
    tokens: Option<usize>,

    /// Threads of each server [default: its own]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,

    /// What every candidate must be for exit status 0 [default: no-worse]
    #[arg(long, value_enum, value_name = "WHAT")]
    require: Option<Require>,

    /// The device of every --server, such as CUDA0, or CPU if no GPU is meant [default: the server's choice]
    #[arg(short = 'b', value_name = "DEVICE", conflicts_with = "plan", value_parser = NonEmptyStringValueParser::new())]
    device: Option<String>,

    /// Where answers differ, name the first node that does. A finished record of the same plan is not measured again
    #[arg(long)]
    find_op: bool,

    /// Also name the CUDA kernels that changed, with CUPTI
    #[arg(long, requires = "find_op")]
    trace: bool,

    /// The record to write, or to resume [default: compare-models-HASH.jsonl; none for a dry run]
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,

    /// Run the plan against a built-in mock server, with no real server, model or GPU
    #[arg(long)]
    dry_run: bool,

    /// Show the prompts of every pair, and every library
    #[arg(short, long)]
    verbose: bool,

    /// Arguments for every --server
    #[arg(last = true, value_name = "ARGUMENT", conflicts_with = "plan")]
    arguments: Vec<String>,

    #[command(flatten)]
    printing: Printing,
}

impl Options {
    fn plan(&self) -> Result<ModelPlan> {
        let mut plan = self.plan.as_deref().map_or_else(|| Ok(ModelPlan::default()), ModelPlan::read)?;
        let placeholders = ["stock/llama-server", "mine/llama-server"].map(String::from);
        let needs_placeholders = self.dry_run && self.plan.is_none() && self.server.is_empty();
        let servers = if needs_placeholders { &placeholders[..] } else { &self.server };
        plan.arms
            .extend(servers.iter().map(|server| ServerArm::of_server(server, self.device.clone(), &self.arguments)));

        // A plan's paths start at its folder, and those of flags at the working folder.
        let flags = [
            (&self.model, &mut plan.model),
            (&self.reference, &mut plan.reference),
            (&self.prompts, &mut plan.prompts_file),
            (&self.text, &mut plan.scoring.file),
        ];
        for (flag, key) in flags {
            if let Some(path) = flag {
                *key = Some(if path.exists() { absolute(path)? } else { path.clone() });
            }
        }
        plan.tokens = self.tokens.unwrap_or(plan.tokens);
        plan.threads = self.threads.or(plan.threads);
        plan.rule.require = self.require.unwrap_or(plan.rule.require);
        match &self.plan {
            Some(file) => {
                let folder = file.canonicalize()?.parent().map(Path::to_owned).unwrap_or_default();
                plan.resolve(&folder, self.dry_run).with_context(|| file.display().to_string())?;
            }
            None => plan.resolve(&std::env::current_dir()?, self.dry_run)?,
        }
        Ok(plan)
    }
}

pub fn run(options: &Options) -> Result<u8> {
    let inputs = RunInputs::new(options.plan()?, options.dry_run)?;
    let mut files: Vec<&Path> = inputs.files().chain(options.plan.as_deref()).collect();
    options.record.iter().try_for_each(|record| refuse_overwriting(record, &files))?;
    let scratch = (options.dry_run && options.record.is_none()).then(tempfile::tempdir).transpose()?;
    let mut journal = match options.record.clone().or(scratch.as_ref().map(|folder| folder.path().join("record"))) {
        Some(path) => Journal::at(&path, &inputs)?,
        None => Journal::for_plan(&inputs, options.find_op)?,
    };
    // The record exists only now, so only now can it be compared with the output.
    files.push(&journal.path);
    let printer = options.printing.open(&files)?;
    if scratch.is_none() {
        let doing = match (journal.is_resumed, journal.record.is_finished) {
            (false, _) => "recording to",
            (true, false) => "resuming",
            (true, true) => "nothing is left to run in",
        };
        log(format!("{doing} {}\n", journal.path.display()));
    }
    let withheld = environment::withheld();
    if !withheld.is_empty() && !inputs.models.is_empty() {
        log(format!("note: the servers do not inherit {}; an arm's `env` can set any of them\n", withheld.join(", ")));
    }
    ctrlc::set_handler(runner::interrupt)?;
    measure(&mut journal).inspect_err(|_| {
        if runner::interrupted() && scratch.is_none() {
            log(format!("interrupted; the same command resumes from {}\n", journal.path.display()));
        }
    })?;
    let mut analysis = Analysis::of(&journal.record);
    for (candidate, shown) in inputs.plan.candidates().iter().zip(journal.record.plan().candidates()) {
        if let Some(cause) = analysis.causes.iter_mut().find(|cause| options.find_op && cause.arm == shown.name()) {
            cause.op_search = Some(OpSearch::run(&journal, candidate, options.trace)?);
        }
    }
    report(&analysis, printer, options.verbose)
}

/// Does `report` for a record. `None` if the files are results of another kind.
pub fn report_files(files: &[PathBuf], reporting: &Reporting, verbose: bool) -> Option<Result<u8>> {
    let path = files.iter().find(|path| Record::is_in(path))?;
    let show = || {
        let is_alone = files.len() == 1 && reporting.baseline()?.is_none();
        ensure!(is_alone, "{} is a record of compare-models, which is shown alone", path.display());
        let layout =
            reporting.format().to_possible_value().and_then(|it| PageFormat::from_str(it.get_name(), true).ok());
        let layout = layout.context("a record of compare-models is shown as console, markdown, csv or json")?;
        let file = reporting.output_file.as_deref();
        ensure!(!file.is_some_and(Record::is_in), "--output-file names a record, which a report must not replace");
        report(&Analysis::of(&Record::read(path)?), Printer::open(layout, file, &[path])?, verbose)
    };
    Some(show())
}

fn report(analysis: &Analysis, printer: Printer, verbose: bool) -> Result<u8> {
    printer.print(&analysis.page(verbose), || analysis.csv(), || Ok(serde_json::to_string_pretty(analysis)? + "\n"))?;
    let has_gap = analysis.causes.iter().flat_map(|cause| &cause.op_search).any(|search| !search.is_complete);
    Ok(exit_status(!analysis.is_accepted(), has_gap))
}
