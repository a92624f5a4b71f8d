//! `--show-coverage`: the ops and types of a build that no case reaches.

use std::collections::HashSet;

use anyhow::Result;
use rayon::prelude::*;
use serde::Deserialize;

use super::{Options, list};
use crate::cases::{Case, Suite};
use crate::ggml::TypeEntry;
use crate::runner;
use crate::tensor::Type;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Exemptions {
    computes_nothing: Vec<String>,
}

/// The nodes that cases make, whatever name their ids go by.
#[derive(Default)]
struct Reached {
    ops: HashSet<&'static str>,
    types: HashSet<Type>,
}

impl Reached {
    fn add(mut self, case: &Case) -> Self {
        let graph = case.graph();
        self.ops.extend(graph.ops().map(|(_, op, _)| op.name()));
        self.types.extend(graph.nodes.iter().map(|node| node.layout.ty));
        self
    }

    fn merge(mut self, other: Self) -> Self {
        self.ops.extend(other.ops);
        self.types.extend(other.types);
        self
    }

    /// A fork may have given one of our numbers to another type.
    fn has_type(&self, entry: &TypeEntry) -> bool {
        self.types.iter().any(|ty| {
            ty.name().eq_ignore_ascii_case(&entry.name)
                && (ty.ggml_id(), ty.block_len(), ty.block_bytes()) == (entry.id, entry.block_len, entry.block_bytes)
        })
    }
}

/// `entries` say of each name whether it has a case.
fn line<'a>(title: &str, entries: impl Iterator<Item = (&'a String, bool)>) -> String {
    let entries: Vec<_> = entries.collect();
    let gaps: Vec<&str> = entries.iter().filter(|(_, covered)| !covered).map(|(name, _)| name.as_str()).collect();
    let named = if gaps.is_empty() { String::new() } else { format!("; no case: {}", gaps.join(", ")) };
    format!("{title}: {} of {} have a case{named}", entries.len() - gaps.len(), entries.len())
}

pub fn show(mut options: Options) -> Result<u8> {
    options.selection.suite.get_or_insert(Suite::Nightly);
    let (cases, inventory) = (options.selected()?.cases, runner::inventory(&options.settings)?);
    let reached = cases.par_iter().fold(Reached::default, Reached::add).reduce(Reached::default, Reached::merge);
    let exemptions: Exemptions = toml::from_str(include_str!("../../cases/coverage.toml"))?;
    let ops = |title, names: &[String]| {
        let computing = names.iter().filter(|name| !exemptions.computes_nothing.contains(name));
        line(title, computing.map(|name| (name, reached.ops.contains(name.as_str()))))
    };
    let lines = [
        ops("ops", &inventory.ops),
        ops("unary ops", &inventory.unary_ops),
        ops("GLU ops", &inventory.glu_ops),
        line("types", inventory.types.iter().map(|entry| (&entry.name, reached.has_type(entry)))),
    ];
    list::print(lines.iter())
}
