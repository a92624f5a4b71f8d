//! `--test-file FILE`: the ops of a model's graph, one a line, with ggml's enums as raw numbers.
//!
//! A line has the op, the result's type and four sizes, a count and that many `op_params`, a count of sources, each
//! with its type, four sizes and four strides, and the node's name or `-`.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::Case;
use super::exported::{Export, MAX_SOURCES, OP_PARAMS};
use super::file::{self, Wanted};
use super::skipped::Skipped;
use crate::ggml::Inventory;
use crate::util::text;

struct Fields<'a> {
    words: std::str::SplitWhitespace<'a>,
    inventory: &'a Inventory,
}

impl<'a> Fields<'a> {
    fn number(&mut self, what: &str) -> Result<i64> {
        let word = self.words.next().with_context(|| format!("the line ends before {what}"))?;
        word.parse().ok().with_context(|| format!("`{word}` stands for {what}, and is not a whole number"))
    }

    fn count(&mut self, what: &str, limit: usize) -> Result<usize> {
        let count = usize::try_from(self.number(what)?).ok().filter(|count| *count <= limit);
        count.with_context(|| format!("{what} must be from 0 to {limit}"))
    }

    fn four(&mut self, what: &str) -> Result<String> {
        Ok(format!("{:?}", (0..4).map(|_| self.number(what)).collect::<Result<Vec<_>>>()?))
    }

    fn ty(&mut self) -> Result<&'a str> {
        let id = self.number("a type")?;
        let found = self.inventory.types.iter().find(|entry| i64::from(entry.id) == id);
        found.map(|entry| entry.name.as_str()).with_context(|| format!("the build has no type {id}"))
    }

    /// The line as an id. `op` is set as soon as it is known.
    fn id(&mut self, op: &mut &'a str) -> Result<String> {
        let name_in = |names: &'a [String], kind: &str, number: i64| {
            let name = usize::try_from(number).ok().and_then(|number| names.get(number));
            name.map(String::as_str).with_context(|| format!("the build has no {kind} {number}"))
        };
        *op = name_in(&self.inventory.ops, "op", self.number("the op")?)?;
        let (ty, ne) = (self.ty()?, self.four("a size")?);
        let count = self.count("the number of op_params", OP_PARAMS)?;
        let op_params = (0..count).map(|_| self.number("one of op_params")).collect::<Result<Vec<_>>>()?;
        if let Some((kind, names)) = self.inventory.members_of(op) {
            *op = name_in(names, kind, op_params.first().copied().unwrap_or(0))?;
        }
        let sources = (0..self.count("the number of sources", MAX_SOURCES)?)
            .map(|_| Ok(format!("{}{}nb{}", self.ty()?, self.four("a size")?, self.four("a stride")?)))
            .collect::<Result<Vec<_>>>()?;
        let name = self.words.next().filter(|name| *name != "-").map(Export::plain_name).unwrap_or_default();
        let op_params: Vec<String> =
            op_params.iter().enumerate().map(|(slot, value)| format!("{slot}:{value}")).collect();
        Ok(format!(
            "{op}(name={name},type={ty},ne={ne},op_params=[{}],sources={})",
            op_params.join(","),
            sources.join(",")
        ))
    }
}

pub fn cases(path: &Path, inventory: &Inventory, wanted: Wanted, verbose: bool) -> Result<file::Listed> {
    let (text, mut seen) = (text::read_leniently(path)?, HashSet::new());
    let lines = (1..).zip(text.lines().map(str::trim));
    let lines: Vec<_> =
        lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#') && seen.insert(*line)).collect();
    ensure!(
        lines.iter().any(|(_, line)| line.starts_with(|first: char| first.is_ascii_digit())),
        "{} holds no exported op: its lines must be numbers. Ids, logs and tables go to --cases",
        path.display()
    );
    file::check_count(path, lines.len())?;
    let read = |&(number, line): &(usize, &str)| {
        let mut op = "";
        let case = Fields { words: line.split_whitespace(), inventory }.id(&mut op).and_then(|id| Case::read(&id));
        let case = case.map(|case| Some(case).filter(|case| wanted(case.op())));
        case.map_err(|error| Skipped::new(number, op, line, &error)).transpose()
    };
    file::settle(path, lines.par_iter().filter_map(read).collect(), false, wanted, verbose)
}
