//! `--show-coverage`: the ops and types of a build that no case reaches.

use std::collections::HashSet;

use anyhow::Result;
use rayon::prelude::*;
use serde::Deserialize;

use super::{Options, list};
use crate::cases::{Case, Suite};
use crate::ggml::{Inventory, TypeEntry};
use crate::tensor::Type;
use crate::{ops, runner};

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

fn exemptions() -> Result<Exemptions> {
    Ok(toml::from_str(include_str!("../../cases/coverage.toml"))?)
}

/// A sentence on the ops of a build for which we have no reference, if it has any.
pub fn unknown_ops(inventory: &Inventory) -> Result<Option<String>> {
    let (exempt, all) = (exemptions()?.computes_nothing, [&inventory.ops, &inventory.unary_ops, &inventory.glu_ops]);
    let is_unknown = |name: &&String| !exempt.contains(name) && !ops::find(name).is_ok_and(|op| op.read.is_some());
    let unknown: Vec<&str> = all.into_iter().flatten().filter(is_unknown).map(String::as_str).collect();
    Ok((!unknown.is_empty()).then(|| {
        format!(
            "the build has ops that we lack, which went untested: {}. \
             `ggml-conform audit -- test-backend-ops ..` judges the rest of the graphs that hold them",
            unknown.join(", ")
        )
    }))
}

pub fn show(mut options: Options) -> Result<u8> {
    options.selection.suite.get_or_insert(Suite::Nightly);
    let (cases, inventory) = (options.selected()?.cases, runner::inventory(&options.settings)?);
    let reached = cases.par_iter().fold(Reached::default, Reached::add).reduce(Reached::default, Reached::merge);
    let exemptions = exemptions()?;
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
    list::print(lines.iter().chain(&unknown_ops(&inventory)?))
}

#[test]
fn only_ops_that_compute_and_have_no_reference_are_unknown() {
    let names = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
    let mut inventory = Inventory { ops: names(&["VIEW", "ADD"]), glu_ops: names(&["SWIGLU"]), ..Inventory::default() };
    assert_eq!(unknown_ops(&inventory).unwrap(), None);
    (inventory.ops, inventory.unary_ops) = (names(&["FFT", "ADD", "TOPK_MOE"]), names(&["MISH"]));
    let note = unknown_ops(&inventory).unwrap().unwrap();
    assert!(note.contains("untested: FFT, TOPK_MOE, MISH. ") && note.contains("audit -- test-backend-ops"), "{note}");
}
