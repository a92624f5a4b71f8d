//! Translates the ids of other versions of `test-backend-ops`, by the changes in `cases/renamed.toml`.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Deserialize;

use crate::graph::params::assignments;
use crate::util::text::split_list;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    change: Vec<Change>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Change {
    ops: Vec<String>,
    has: String,
    above: String,
    drop: String,
    imply: String,
    op: Option<String>,
}

static CHANGES: LazyLock<HashMap<String, Vec<Change>>> = LazyLock::new(|| {
    let file: File = toml::from_str(include_str!("../../cases/renamed.toml")).expect("the built-in file is valid");
    let mut changes: HashMap<String, Vec<Change>> = HashMap::new();
    for change in &file.change {
        change.ops.iter().for_each(|op| changes.entry(op.clone()).or_default().push(change.clone()));
    }
    changes
});

/// Upstream's names for ops that have another here, each with ours.
pub fn aliases() -> impl Iterator<Item = (&'static str, &'static str)> {
    let ours = |changes: &'static [Change]| changes.iter().find(|change| change.has.is_empty())?.op.as_deref();
    CHANGES.iter().filter_map(move |(theirs, changes)| Some((theirs.as_str(), ours(changes)?)))
}

/// An id taken apart.
#[derive(Debug, PartialEq)]
pub struct Parts<'a> {
    pub op: &'a str,
    pub params: Vec<(&'a str, Cow<'a, str>)>,
}

impl<'a> Parts<'a> {
    /// The id as the version that we follow would spell it.
    pub fn translated(op: &'a str, params: &'a str) -> Self {
        let mut parts = Self { op, params: assignments(params).map(|(name, value)| (name, value.into())).collect() };
        for change in CHANGES.get(&op.to_ascii_uppercase()).into_iter().flatten() {
            if assignments(&change.has).all(|(name, value)| parts.has(name, value))
                && assignments(&change.above).all(|(name, limit)| parts.is_above(name, limit))
            {
                parts.apply(change);
            }
        }
        parts
    }

    /// `ne[3]` is an item of a list.
    fn get(&self, name: &str) -> Option<&str> {
        if let Some((list, index)) = name.strip_suffix(']').and_then(|name| name.split_once('[')) {
            return split_list(self.get(list)?.strip_prefix('[')?.strip_suffix(']')?).nth(index.parse().ok()?);
        }
        self.params.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_ref())
    }

    fn has(&self, name: &str, wanted: &str) -> bool {
        self.get(name).is_some_and(|value| wanted.is_empty() || value.eq_ignore_ascii_case(&self.expand(wanted)))
    }

    fn is_above(&self, name: &str, limit: &str) -> bool {
        let number = |text: &str| text.parse::<f64>().ok();
        self.get(name).and_then(number).zip(number(&self.expand(limit))).is_some_and(|(value, limit)| value > limit)
    }

    /// Fills in `$name` and `3*$name`. What cannot be multiplied stays as it is, and is refused as a value later.
    fn expand(&self, text: &'a str) -> Cow<'a, str> {
        static REFERENCE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?:(\d+)\*)?\$(\w+(?:\[\d\])?)").expect("it is valid"));
        REFERENCE.replace_all(text, |found: &Captures| {
            let value = self.get(&found[2]).unwrap_or_default();
            let product = || found.get(1)?.as_str().parse::<i64>().ok()?.checked_mul(value.parse().ok()?);
            product().map_or_else(|| value.to_owned(), |product| product.to_string())
        })
    }

    fn apply(&mut self, change: &'static Change) {
        let is_dropped = |name: &str| split_list(&change.drop).any(|dropped| dropped.eq_ignore_ascii_case(name));
        let implied = assignments(&change.imply).filter(|(name, _)| self.get(name).is_none() || is_dropped(name));
        let implied: Vec<_> = implied.map(|(name, value)| (name, self.expand(value))).collect();
        self.params.retain(|(name, _)| !is_dropped(name));
        self.params.extend(implied);
        self.op = change.op.as_deref().unwrap_or(self.op);
    }
}
