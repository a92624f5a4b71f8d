//! What a run set out to cover. It tells a case that has gone from one that was not asked for.

use std::cell::LazyCell;
use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::select::ParamsPattern;
use super::{Case, Selection, Suite};
use crate::ops;
use crate::util::text;

/// Where the cases came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pool {
    Quick,
    Full,
    Nightly,
    File,
    #[default]
    #[serde(other)]
    Unknown,
}

impl Pool {
    fn suite(self) -> Option<Suite> {
        match self {
            Self::Quick => Some(Suite::Quick),
            Self::Full => Some(Suite::Full),
            Self::Nightly => Some(Suite::Nightly),
            Self::File | Self::Unknown => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scope {
    pub pool: Pool,
    /// The ops that `-o` named, without its whole ids.
    pub ops: Option<Vec<String>>,
    pub params: Option<String>,
    /// Whether flags chose these, so that those left out were not wanted.
    pub chose_devices: bool,
    pub chose_variants: bool,
    /// All that were selected, before they were split into shards.
    pub cases: usize,
    /// Of their ids, in order.
    pub digest: String,
}

impl Scope {
    /// `cases` are all that `selection` gave.
    pub fn new(selection: &Selection, is_exported: bool, cases: &[Case]) -> Self {
        let pool = match selection.built_in_suite() {
            _ if is_exported || selection.cases.is_some() || selection.model.is_some() => Pool::File,
            Suite::Quick => Pool::Quick,
            Suite::Full => Pool::Full,
            Suite::Nightly => Pool::Nightly,
        };
        let items = selection.ops.iter().flat_map(|list| text::split_list(list));
        let names = items.filter(|item| !item.contains('(')).filter_map(|name| ops::find(name).ok());
        let ops = (!selection.ops.is_empty()).then(|| names.map(|op| op.name.to_owned()).collect());
        let mut digest = xxhash_rust::xxh3::Xxh3::new();
        cases.iter().for_each(|case| digest.update(case.id().as_bytes()));
        let digest = format!("xxh3:{:016x}", digest.digest());
        Self { pool, ops, params: selection.params.clone(), cases: cases.len(), digest, ..Self::default() }
    }

    /// Tells of a case of an `earlier` run, by its op and parameters, whether this run should have had it.
    pub fn expects<'a>(&'a self, earlier: &'a Self) -> impl Fn(&str, &str) -> bool + 'a {
        let pattern = self.params.as_deref().and_then(|pattern| ParamsPattern::new(pattern).ok());
        let only_in_wider_suites = LazyCell::new(move || {
            let ids = |suite| -> HashSet<String> {
                let ops = self.ops.clone().unwrap_or_default();
                let cases = Selection { suite, ops, ..Selection::default() }.cases().unwrap_or_default();
                cases.into_iter().map(|case| case.id).collect()
            };
            &ids(Some(Suite::Nightly)) - &ids(self.pool.suite())
        });
        move |op, params| {
            self.ops.as_ref().is_none_or(|ops| ops.iter().any(|name| name == op))
                && pattern.as_ref().is_none_or(|pattern| pattern.is_match(params))
                && match (self.pool, earlier.pool) {
                    (Pool::Unknown, _) | (Pool::File, Pool::File) | (Pool::File | Pool::Nightly, Pool::Unknown) => true,
                    (Pool::File, _) | (_, Pool::File) => false,
                    (_, Pool::Unknown) => !only_in_wider_suites.contains(&format!("{op}({params})")),
                    (own, other) => other.suite() <= own.suite(),
                }
        }
    }
}
