//! `compare`: whether arms give the same results, what differs, and why.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::cases::{Case, Selection};
use crate::commands::arms::Arms;
use crate::commands::compare::{ArmSource, Comparison, DEFAULT_MARGIN, DisplayOptions, Require, check_margin};
use crate::commands::printer::Printing;
use crate::commands::{FAILED, INTERRUPTED, InputFiles};
use crate::runner;
use crate::runner::Settings;
use crate::util::text::counted;

/// The flags that a command which repeats one case does without.
const NOT_REPEATED: &[&str] =
    &["ops", "params", "suite", "cases", "test_file", "output", "output_file", "verbose", "require", "jobs"];

#[derive(clap::Args)]
#[command(
    after_help = "Give --ggml, -b and --variant once for all arms, or once for each. The first arm is the baseline.
Exit status: 0 if the requirement is met, 1 if not or if the control did not repeat itself, 2 for bad usage."
)]
pub struct Options {
    #[command(flatten)]
    arms: Arms,

    /// An arm that was recorded elsewhere, with `--output csv` or `json`. These arms come first
    #[arg(long, value_name = "FILE", conflicts_with = "plan")]
    results: Vec<PathBuf>,

    /// What every candidate must be [default: no-worse]
    #[arg(long, value_enum, value_name = "VERDICT", ignore_case = true)]
    require: Option<Require>,

    /// The factor by which a case's RMS error against f64 may grow [default: 2]
    #[arg(long, value_name = "FACTOR")]
    margin: Option<f64>,

    /// List every case and every library
    #[arg(short, long)]
    verbose: bool,

    #[command(flatten)]
    selection: Selection,

    /// Take the cases from ops that llama.cpp exported from a model's graph, with the baseline's build
    #[arg(long, value_name = "FILE", conflicts_with = "cases", help_heading = "Cases")]
    test_file: Option<PathBuf>,

    #[command(flatten)]
    settings: Settings,

    #[command(flatten)]
    printing: Printing,
}

/// Arms that run here take the seed and the thread count of the recorded ones, unless others are named.
fn follow_records(sources: &[ArmSource], settings: &mut Settings, [has_seed, has_threads]: [bool; 2]) -> Result<()> {
    let records = || sources.iter().flat_map(ArmSource::records);
    settings.seed = records().map(|record| record.seed).find(|_| !has_seed).unwrap_or(settings.seed);
    let mut threads = records().map(|record| record.threads);
    settings.threads = threads.find(|&threads| threads > 0 && !has_threads).unwrap_or(settings.threads);
    for record in records() {
        let (path, seed) = (record.path.display(), record.seed);
        ensure!(seed == settings.seed, "{path} has seed {seed} and not {}, so its inputs were others", settings.seed);
    }
    Ok(())
}

/// With recorded arms and no selection, the cases are theirs. `-o` and `-p` choose among those.
fn cases(sources: &[ArmSource], selection: &Selection) -> Result<Vec<Case>> {
    let mut seen = HashSet::new();
    let recorded = sources.iter().flat_map(|source| &source.record).flat_map(|record| &record.cases);
    let recorded: Vec<Case> = recorded.filter(|case| seen.insert(case.id())).cloned().collect();
    if recorded.is_empty() || selection.suite.is_some() || selection.cases.is_some() {
        return selection.cases();
    }
    selection.among(recorded, sources.iter().any(|source| source.record.is_none()))
}

pub fn run(options: Options) -> Result<u8> {
    let Options { arms, results, require, margin, printing, verbose, mut selection, test_file, mut settings } = options;
    selection.verbose = verbose;
    let (plan, sources) = arms.resolve(&results, &mut settings, &mut selection)?;
    let margin = check_margin(margin.or(plan.margin).unwrap_or(DEFAULT_MARGIN))?;
    let is_named = [arms.given.has("seed") || plan.seed.is_some(), arms.given.has("threads") || plan.threads.is_some()];
    follow_records(&sources, &mut settings, is_named)?;
    let cases = match &test_file {
        Some(path) => selection.exported_cases(path, &runner::inventory(&settings.of_arm(&sources[0].setup, 0))?)?,
        None => cases(&sources, &selection)?,
    };

    let inputs = InputFiles::of(&settings, &selection).and(&test_file).and(arms.files(&sources));
    let printer = printing.open(&inputs.paths())?;
    ctrlc::set_handler(runner::interrupt)?;
    let comparison = Comparison::run(&settings, sources, cases, margin)?;
    let command = arms.given.command_line::<Options>("compare", NOT_REPEATED);
    let mut page = comparison.page(DisplayOptions { verbose, command: &command });
    let require = require.or(plan.require).unwrap_or_default();
    let unproven = if require == Require::Identical { comparison.one_sided() } else { 0 };
    let is_met = comparison.overall.meets(require) && unproven == 0;
    if !is_met && require == Require::Identical {
        let gap = format!(", and {} ran on one arm only", counted(unproven, "case"));
        page.item(format!("FAILED: the arms were required to be identical{}", if unproven > 0 { &gap } else { "" }));
    }
    printer.print(&page, || comparison.csv(), || comparison.json())?;
    Ok(match is_met {
        _ if runner::interrupted() => INTERRUPTED,
        true => 0,
        false => FAILED,
    })
}
