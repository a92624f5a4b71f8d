//! `explain`: one case in depth.

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use crate::cases::capture::CaptureWriter;
use crate::cases::{Case, Selection};
use crate::commands::explain::{Destination, Explanation};
use crate::commands::{FAILED, InputFiles};
use crate::results::{Row, refuse_overwriting};
use crate::runner;
use crate::runner::{Runner, Settings};

#[derive(clap::Args)]
pub struct Options {
    /// A case id, such as 'MUL_MAT(type_a=q4_1,amax=2100,dist=burst)'
    #[arg(value_name = "CASE", required_unless_present_any = ["selected", "cases"])]
    case: Option<String>,

    /// The same, so that `explain` can be put into the command that repeats a row
    #[arg(short = 'o', value_name = "CASE", conflicts_with = "case")]
    selected: Option<String>,

    /// The model that holds the weights of a case whose id ends in `tensor=NAME`
    #[arg(long, value_name = "FILE.gguf")]
    model: Option<PathBuf>,

    /// The capture that holds the case. One with a single node needs no id
    #[arg(long, value_name = "FILE.capture", conflicts_with = "model")]
    cases: Option<PathBuf>,

    /// Save a case that fails as a capture, cut down as far as it still fails
    #[arg(long, value_name = "FILE.capture")]
    save: Option<PathBuf>,

    /// Save the inputs, expected and got: in a .safetensors file, or else in a folder of .npy files
    #[arg(long, value_name = "PATH")]
    export: Option<PathBuf>,

    #[command(flatten)]
    settings: Settings,
}

pub fn run(options: &Options) -> Result<u8> {
    let ops = Vec::from_iter(options.case.clone().or(options.selected.clone()));
    let selection =
        Selection { ops, model: options.model.clone(), cases: options.cases.clone(), ..Selection::default() };
    ensure!(
        selection.capture().is_some() || selection.ops.iter().any(|id| id.contains('(')),
        "explain takes one whole case id, such as 'MUL_MAT(k=512)'; `--list -o OP` shows some"
    );
    let Ok([mut case]) = <[Case; 1]>::try_from(selection.cases()?) else {
        bail!("explain takes one case, not several; --list in the place of `explain` shows their ids")
    };
    case.is_named = true;
    let mut settings = options.settings.clone();
    settings.capture = selection.capture().map(PathBuf::from);
    settings.model.clone_from(&selection.model);
    if let Some(path) = &options.save {
        ensure!(!case.is_extended(), "a case with `grow` or `write_back` cannot be saved as a capture");
        refuse_overwriting(path, &InputFiles::of(&settings, &selection).paths())?;
        CaptureWriter::create(path)?;
    }
    let destination = options.export.as_deref().map(Destination::new).transpose()?;
    ctrlc::set_handler(runner::interrupt)?;
    let status =
        explain(&Runner::start(&settings)?.without_gaps()?, &case, destination, options.save.as_deref(), &settings);
    runner::end_workers();
    status
}

fn explain(
    runner: &Runner,
    case: &Case,
    destination: Option<Destination>,
    save: Option<&Path>,
    settings: &Settings,
) -> Result<u8> {
    let print = |text: &str| Ok(stdout().write_all(text.as_bytes())?);
    let explanation = Explanation::open(runner, case)?;
    explanation.print(print)?;
    ensure!(explanation.rows.iter().any(Row::ran), "the case did not run, so there is nothing to explain");
    if let Some(destination) = destination {
        print(&format!("\n{}\n", explanation.export(&destination, settings.seed)?))?;
    }
    if let Some(path) = save {
        print(&format!("\n{}\n", explanation.save(path, settings)?.join("\n")))?;
    }
    Ok(if explanation.rows.iter().any(|row| row.fails_run(settings.strict)) { FAILED } else { 0 })
}
