//! Turns `-o`, `-p`, `--suite`, `--cases` and `--model` into a list of cases.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;

use super::grid::GridFile;
use super::model::{self, Sources};
use super::{Case, Suite, file, test_file};
use crate::ggml::Inventory;
use crate::ops;
use crate::util::{data, text};

/// llama.cpp's default for `--ubatch-size`.
const DEFAULT_PREFILL: u32 = 512;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Cases")]
pub struct Selection {
    /// Ops, or whole case ids, separated by commas
    #[arg(short = 'o', value_name = "OP,..")]
    pub ops: Vec<String>,

    /// Keep the cases whose parameters match this regular expression
    #[arg(short = 'p', value_name = "REGEX")]
    pub params: Option<String>,

    /// The suite to select from [default: quick, or full with -o or -p]
    #[arg(long, value_enum, ignore_case = true)]
    pub suite: Option<Suite>,

    /// Take the cases from a file: a CSV or a log of test-backend-ops or of ours, one id a line, or grids in TOML
    #[arg(long, value_name = "FILE")]
    pub cases: Option<PathBuf>,

    /// Make the cases from the weights of a model in GGUF, or of one that is split, by any of its parts
    #[arg(long, value_name = "FILE.gguf")]
    pub model: Option<PathBuf>,

    /// The tokens in the model's prefill cases [default: 512]
    #[arg(long, value_name = "N", requires = "model", value_parser = clap::value_parser!(u32).range(2..=1 << 16))]
    pub prefill: Option<u32>,

    /// Name every entry of a file that is not understood.
    #[arg(skip)]
    pub verbose: bool,
}

impl Selection {
    pub fn cases(&self) -> Result<Vec<Case>> {
        let model = self.model.as_deref().map(Sources::open).transpose()?;
        let pool = |wanted: file::Wanted| match model.as_ref().filter(|_| self.cases.is_none()) {
            Some(model) => {
                let prefill = self.prefill.unwrap_or(DEFAULT_PREFILL) as usize;
                model.cases(self.built_in_suite(), prefill, wanted)
            }
            None => self.pool(wanted),
        };
        model::supply(self.select(pool)?, model.as_ref())
    }

    /// The same from a file of exported ops, whose numbers `inventory` explains.
    pub fn exported_cases(&self, path: &Path, inventory: &Inventory) -> Result<Vec<Case>> {
        ensure!(self.model.is_none(), "--model and --test-file are two sources of cases; give one");
        model::supply(self.select(|wanted| test_file::cases(path, inventory, wanted, self.verbose))?, None)
    }

    /// The same from a list. Cases that name a tensor need their model only if they `will_run`.
    pub fn among(&self, cases: Vec<Case>, will_run: bool) -> Result<Vec<Case>> {
        let cases = self.select(|wanted| Ok(cases.into_iter().filter(|case| wanted(case.op())).collect()))?;
        let model = self.model.as_deref().map(Sources::open).transpose()?;
        if will_run || model.is_some() { model::supply(cases, model.as_ref()) } else { Ok(cases) }
    }

    fn select(&self, pool: impl FnOnce(file::Wanted) -> Result<Vec<Case>>) -> Result<Vec<Case>> {
        let pattern =
            self.params.as_deref().map(Regex::new).transpose().context("-p is not a valid regular expression")?;
        let items: Vec<&str> = self.ops.iter().flat_map(|list| text::split_list(list)).collect();
        ensure!(self.ops.is_empty() || !items.is_empty(), "-o names no op; --list-ops shows them");
        let (ids, names): (Vec<&str>, Vec<&str>) = items.iter().partition(|item| item.contains(['(', ')', '=']));
        let names = names.into_iter().map(|name| Ok(ops::find(name)?.name)).collect::<Result<Vec<_>>>()?;

        let mut cases = ids.into_iter().map(Case::parse).collect::<Result<Vec<_>>>()?;
        if items.is_empty() || !names.is_empty() {
            cases.extend(pool(&|op| items.is_empty() || names.contains(&op))?);
        }
        let mut seen = HashSet::new();
        cases.retain(|case| seen.insert(case.id.clone()));

        let Some(example) = cases.first().cloned() else {
            bail!("no case is selected: the suite, file or model has none for these ops")
        };
        let count = cases.len();
        cases.retain(|case| pattern.as_ref().is_none_or(|pattern| pattern.is_match(case.params_text())));
        ensure!(
            !cases.is_empty(),
            "none of the {count} cases matches -p '{}'. Parameters look like `{}`; --list shows them all, and -o runs any whole id",
            self.params.as_deref().unwrap_or_default(),
            example.params_text()
        );
        Ok(cases)
    }

    pub fn built_in_suite(&self) -> Suite {
        let narrowed = !self.ops.is_empty() || self.params.is_some();
        self.suite.unwrap_or(if narrowed { Suite::Full } else { Suite::Quick })
    }

    fn pool(&self, wanted: &(dyn Fn(&str) -> bool + Sync)) -> Result<Vec<Case>> {
        if let Some(path) = &self.cases {
            return file::cases(path, self.suite.unwrap_or(Suite::Nightly), wanted, self.verbose);
        }
        let suite = self.built_in_suite();
        let mut cases = Vec::new();
        for file in data::GRIDS.files() {
            let grids: GridFile = data::parse_embedded(file)?;
            cases.extend(grids.cases(suite, wanted).with_context(|| file.path().display().to_string())?);
        }
        cases.sort_by_key(Case::op);
        Ok(cases)
    }
}
