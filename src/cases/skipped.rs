//! The entries of a file that are no case of ours, and the message that counts and names them.

use std::path::Path;

use super::{AUDIT_HINT, may_be_newer};
use crate::util::text::excerpt;

const SHOWN_GROUPS: usize = 30;
const SHOWN_PER_GROUP: usize = 3;

pub struct Skipped {
    pub line: usize,
    /// The op, as far as one is known.
    pub op: String,
    pub text: String,
    pub reason: String,
}

impl Skipped {
    pub fn new(line: usize, op: &str, text: &str, error: &anyhow::Error) -> Self {
        let reason = format!("{error:#}");
        let reason = reason.split("; the choices are").next().unwrap_or_default();
        Self { line, op: excerpt(op), text: text.to_owned(), reason: excerpt(reason) }
    }

    /// The part between the parentheses, if the entry has the form of an id.
    pub fn params(&self) -> Option<&str> {
        self.text.strip_prefix(&self.op)?.strip_prefix('(')?.strip_suffix(')')
    }

    /// Reasons that differ only in their numbers go together.
    fn kind(&self) -> (&str, String) {
        (&self.op, self.reason.replace(|character: char| character.is_ascii_digit(), ""))
    }
}

/// One paragraph per op and reason, the most frequent first. `in_full` lifts the limits.
pub fn describe(path: &Path, skipped: &[Skipped], in_full: bool) -> String {
    let mut by_kind = std::collections::BTreeMap::<_, Vec<&Skipped>>::new();
    skipped.iter().for_each(|entry| by_kind.entry(entry.kind()).or_default().push(entry));
    let mut groups: Vec<_> = by_kind.into_values().collect();
    groups.sort_by_key(|group| (std::cmp::Reverse(group.len()), group[0].line));

    let limit = |limit: usize| if in_full { usize::MAX } else { limit };
    let (mut text, mut named) = (String::new(), 0);
    for group in groups.iter().take(limit(SHOWN_GROUPS)) {
        let op = if group[0].op.is_empty() { String::new() } else { format!(" {}", group[0].op) };
        text += &format!("\n  {}{op}: {}", group.len(), group[0].reason);
        for entry in group.iter().take(limit(SHOWN_PER_GROUP)) {
            text += &format!("\n    {}, line {}: {}", path.display(), entry.line, excerpt(&entry.text));
            if entry.reason != group[0].reason {
                text += &format!(": {}", entry.reason);
            }
            named += 1;
        }
    }
    if named < skipped.len() {
        text += &format!("\n  and {} more; --verbose names them all", skipped.len() - named);
    }
    if skipped.iter().any(|entry| may_be_newer(&entry.reason)) {
        text += &format!("\n  {AUDIT_HINT}");
    }
    text
}
