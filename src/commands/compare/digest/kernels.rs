//! Which kernels ran in the cases that differ, where both arms were traced.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::commands::compare::comparison::Entry;
use crate::util::text::counted;

#[derive(Serialize)]
pub struct KernelChange {
    /// Launched by the baseline alone. Where both arms launched the same kernels, both lists hold them all.
    pub baseline: Vec<String>,
    pub candidate: Vec<String>,
    /// Whether either arm reached cuBLAS.
    pub cublas: bool,
    pub cases: usize,
}

/// The most frequent first.
pub fn changes<'a>(entries: impl Iterator<Item = &'a Entry>, arm: usize) -> Vec<KernelChange> {
    let mut counts = BTreeMap::<_, usize>::new();
    for entry in entries {
        let [Some(before), Some(after)] = [0, arm].map(|arm| entry.rows[arm].as_ref()?.trace.as_ref()) else {
            continue;
        };
        let alone = |own: &[String], other: &[String]| -> Vec<String> {
            own.iter().filter(|kernel| !other.contains(kernel)).cloned().collect()
        };
        let mut lists = (alone(&before.kernels, &after.kernels), alone(&after.kernels, &before.kernels));
        if lists.0.is_empty() && lists.1.is_empty() {
            lists = (before.kernels.clone(), before.kernels.clone());
        }
        *counts.entry((lists, before.cublas || after.cublas)).or_default() += 1;
    }
    let change = |(((baseline, candidate), cublas), cases)| KernelChange { baseline, candidate, cublas, cases };
    let mut changes: Vec<_> = counts.into_iter().map(change).collect();
    changes.sort_by_key(|change| Reverse(change.cases));
    changes
}

impl fmt::Display for KernelChange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let list = |kernels: &[String]| if kernels.is_empty() { "no kernel".to_owned() } else { kernels.join(" + ") };
        write!(f, "in {}{}: ", counted(self.cases, "case"), if self.cublas { " through cuBLAS" } else { "" })?;
        if self.baseline == self.candidate {
            write!(f, "other bits from kernels of the same names, {}", list(&self.baseline))
        } else {
            write!(f, "{} became {}", list(&self.baseline), list(&self.candidate))
        }
    }
}
