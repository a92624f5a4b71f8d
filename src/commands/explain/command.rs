//! `explain`: one case in depth.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use crate::cases::{Case, Selection};
use crate::commands::FAILED;
use crate::commands::explain::{Destination, Explanation};
use crate::results::Row;
use crate::runner;
use crate::runner::{Runner, Settings};

#[derive(clap::Args)]
pub struct Options {
    /// A case id, such as 'MUL_MAT(type_a=q4_1,amax=2100,dist=burst)'
    #[arg(value_name = "CASE", required_unless_present = "selected")]
    case: Option<String>,

    /// The same, so that `explain` can be put into the command that repeats a row
    #[arg(short = 'o', value_name = "CASE", conflicts_with = "case")]
    selected: Option<String>,

    /// The model that holds the weights of a case whose id ends in `tensor=NAME`
    #[arg(long, value_name = "FILE.gguf")]
    model: Option<PathBuf>,

    /// Save the inputs, expected and got: in a .safetensors file, or else in a folder of .npy files
    #[arg(long, value_name = "PATH")]
    export: Option<PathBuf>,

    #[command(flatten)]
    settings: Settings,
}

pub fn run(options: &Options) -> Result<u8> {
    let id = options.case.as_ref().or(options.selected.as_ref()).context("name a case")?;
    ensure!(id.contains('('), "explain takes one whole case id, such as 'MUL_MAT(k=512)'; `--list -o OP` shows some");
    let selection = Selection { ops: vec![id.clone()], model: options.model.clone(), ..Selection::default() };
    let Ok([mut case]) = <[Case; 1]>::try_from(selection.cases()?) else {
        bail!("explain takes one case, not several")
    };
    case.is_named = true;
    let mut settings = options.settings.clone();
    settings.model = selection.model;
    let destination = options.export.as_deref().map(Destination::new).transpose()?;
    ctrlc::set_handler(runner::interrupt)?;
    let status = explain(&Runner::start(&settings)?.without_gaps()?, &case, destination, &settings);
    runner::end_workers();
    status
}

fn explain(runner: &Runner, case: &Case, destination: Option<Destination>, settings: &Settings) -> Result<u8> {
    let print = |text: &str| Ok(stdout().write_all(text.as_bytes())?);
    let explanation = Explanation::open(runner, case)?;
    explanation.print(print)?;
    ensure!(explanation.rows.iter().any(Row::ran), "the case did not run, so there is nothing to explain");
    if let Some(destination) = destination {
        print(&format!("\n{}\n", explanation.export(&destination, settings.seed)?))?;
    }
    Ok(if explanation.rows.iter().any(|row| row.fails_run(settings.strict)) { FAILED } else { 0 })
}
