//! The items of `-o`: whole ids, also within a pasted log, and ops by name or by regular expression.

use anyhow::{Context, Result, ensure};
use regex::RegexBuilder;

use super::{listing, point_to_audit, renamed};
use crate::ops;
use crate::util::text::{excerpt, split_list};

#[derive(Default)]
pub struct Named {
    pub ids: Vec<String>,
    /// Ours and upstream's.
    ops: Vec<&'static str>,
}

impl Named {
    /// A file may hold ids under upstream's names. Without one, those names stand for ours.
    pub fn read(lists: &[String], has_file: bool) -> Result<Self> {
        let mut named = Self::default();
        for list in lists {
            if let Some(ids) = listing::logged_ids(list) {
                named.ids.extend(ids.into_iter().map(|entry| entry.id));
                continue;
            }
            for item in split_list(list) {
                let after_name = item.trim_start_matches(is_in_name).trim_start();
                if item.contains('=') || (item.starts_with(is_in_name) && after_name.starts_with(['(', ')'])) {
                    named.ids.push(item.to_owned());
                } else {
                    named.ops.extend(if after_name.is_empty() { vec![exactly(item)?] } else { matching(item)? });
                }
            }
        }
        let ours = renamed::aliases().filter(|(theirs, _)| !has_file && named.has_op(theirs)).map(|(_, ours)| ours);
        named.ops.extend(ours.collect::<Vec<_>>());
        ensure!(lists.is_empty() || !named.is_empty(), "-o names no op; --list-ops shows them");
        Ok(named)
    }

    pub fn is_empty(&self) -> bool {
        self.ids.is_empty() && self.ops.is_empty()
    }

    pub fn has_ops(&self) -> bool {
        !self.ops.is_empty()
    }

    pub fn has_op(&self, op: &str) -> bool {
        self.ops.iter().any(|name| name.eq_ignore_ascii_case(op))
    }
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn exactly(name: &str) -> Result<&'static str> {
    match renamed::aliases().find(|(theirs, _)| theirs.eq_ignore_ascii_case(name)) {
        Some((theirs, _)) => Ok(theirs),
        None => ops::find(name).map(|op| op.name).map_err(point_to_audit),
    }
}

/// As upstream has it, the pattern may match any part of a name.
fn matching(pattern: &str) -> Result<Vec<&'static str>> {
    let regex = RegexBuilder::new(pattern).case_insensitive(true).build();
    let regex = regex.with_context(|| format!("-o `{}` is no op and no valid regular expression", excerpt(pattern)))?;
    let all = ops::all().into_iter().map(|op| op.name).chain(renamed::aliases().map(|(theirs, _)| theirs));
    let names: Vec<_> = all.filter(|name| regex.is_match(name)).collect();
    ensure!(!names.is_empty(), "-o `{}` matches no op; --list-ops shows them", excerpt(pattern));
    Ok(names)
}
