//! `--shard I/N`: splits the selected cases into parts of equal estimated cost.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::fmt;
use std::str::FromStr;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Case;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shard {
    /// From 1.
    pub index: u16,
    pub count: u16,
}

/// Reads `2/4`, and `2 of 4`.
impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let read = |(index, count): (&str, &str)| {
            Some(Self { index: index.trim().parse().ok()?, count: count.trim().parse().ok()? })
        };
        let shard = text.split_once('/').or_else(|| text.split_once("of")).and_then(read);
        let shard = shard.filter(|shard| (1..=shard.count).contains(&shard.index));
        shard.ok_or_else(|| format!("expected I/N such as 2/4, with I from 1 to N, and N up to {}", u16::MAX))
    }
}

/// A spreadsheet would make a date of `2/4`.
impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} of {}", self.index, self.count)
    }
}

/// The shard of each item, from 1: the costliest goes first, always to the lightest shard.
fn assign(costs: &[u64], count: u16) -> Vec<u16> {
    let mut order: Vec<usize> = (0..costs.len()).collect();
    order.sort_by_key(|&item| Reverse(costs[item]));
    let mut loads: BinaryHeap<_> = (1..=count).map(|index| Reverse((0u128, index))).collect();
    let mut shards = vec![0; costs.len()];
    for item in order {
        let Reverse((load, index)) = &mut *loads.peek_mut().expect("there is a shard");
        *load += u128::from(costs[item]);
        shards[item] = *index;
    }
    shards
}

impl Shard {
    /// Keeps this shard's cases, in their order. Returns the position that each had among all, from 1, by its id.
    pub fn take(self, cases: &mut Vec<Case>) -> Result<HashMap<String, usize>> {
        let (all, count) = (cases.len(), self.count);
        ensure!(all >= count.into(), "--shard: {count} shards are too many for a selection of {all}");
        let costs: Vec<u64> = cases.par_iter().map(Case::cost).collect();
        let assigned = (1..).zip(cases.iter()).zip(assign(&costs, count));
        let own = assigned.filter(|(_, index)| *index == self.index);
        let positions: HashMap<_, _> = own.map(|((position, case), _)| (case.id.clone(), position)).collect();
        cases.retain(|case| positions.contains_key(&case.id));
        Ok(positions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_costly_case_has_a_shard_to_itself() {
        assert_eq!(assign(&[1, 1, 9, 1, 2, 3], 2), [2, 2, 1, 2, 2, 2]);
        assert_eq!(assign(&[5; 5], 3), [1, 2, 3, 1, 2]);
    }

    #[test]
    fn shards_count_from_one() {
        assert_eq!("2 OF 4".parse(), "2/4".parse::<Shard>());
        assert!(["0/4", "5/4", "1/0", "2", "-1/2", "1/99999"].iter().all(|text| text.parse::<Shard>().is_err()));
    }
}
