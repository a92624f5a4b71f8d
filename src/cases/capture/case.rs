//! The entries of a capture as cases.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{Capture, Entry};
use crate::cases::Case;
use crate::cases::names::Named;
use crate::ops;
use crate::util::text::{excerpt, split_list};

impl Case {
    pub fn captured(entry: Arc<Entry>) -> Result<Self> {
        let (definition, id) = (ops::find(entry.ops()[entry.ops().len() - 1])?, entry.id().to_owned());
        Ok(Self { captured: Some(entry), ..Self::without_own_params(definition, id) })
    }

    pub fn entry(&self) -> Option<&Arc<Entry>> {
        self.captured.as_ref()
    }

    /// Whether this is the id, which may lack parameters.
    fn is_meant_by(&self, id: &str) -> bool {
        let id: String = id.split_whitespace().collect();
        let has = |typed: &str| split_list(self.params_text()).any(|own| own.eq_ignore_ascii_case(typed));
        let parts = id.strip_suffix(')').and_then(|rest| rest.split_once('('));
        parts.is_some_and(|(op, params)| op.eq_ignore_ascii_case(self.op()) && split_list(params).all(has))
    }
}

/// The cases that `-o` selects, in the program's order. Fused nodes are selected by any of their ops.
pub(in crate::cases) fn cases(path: &Path, named: &Named) -> Result<Vec<Case>> {
    let entries = Capture::open(path)?.entries;
    ensure!(!entries.is_empty(), "the capture {} holds no node", path.display());
    let has_op = |entry: &Arc<Entry>| named.is_empty() || entry.ops().iter().any(|op| named.has_op(op));
    let mut is_selected: Vec<bool> = entries.iter().map(has_op).collect();
    let mut cases = entries.into_iter().map(Case::captured).collect::<Result<Vec<_>>>()?;
    for id in &named.ids {
        let meant: Vec<usize> = (0..cases.len()).filter(|&index| cases[index].is_meant_by(id)).collect();
        ensure!(!meant.is_empty(), "{} has no `{}`; --list shows its ids", path.display(), excerpt(id));
        for &index in &meant {
            is_selected[index] = true;
            cases[index].is_named |= meant.len() == 1;
        }
    }
    Ok(cases.into_iter().zip(is_selected).filter_map(|(case, is_selected)| is_selected.then_some(case)).collect())
}
