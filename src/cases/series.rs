//! The `[[series]]` of a grid file: ids with a place for a size, for shapes whose parameters must fit together.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::file::Wanted;
use super::{Case, Suite};

const PLACE: char = '#';

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Series {
    /// The sizes that each suite adds.
    sizes: BTreeMap<Suite, Vec<u64>>,
    ids: Vec<String>,
}

impl Series {
    pub fn count(&self) -> usize {
        self.ids.len() * self.sizes.values().map(Vec::len).sum::<usize>()
    }

    pub fn cases(&self, suite: Suite, wanted: Wanted) -> Result<Vec<Case>> {
        let mut cases = Vec::new();
        for id in &self.ids {
            ensure!(id.contains(PLACE), "`{id}` has no `{PLACE}` for the size");
            for size in self.sizes.range(..=suite).flat_map(|(_, sizes)| sizes) {
                cases
                    .extend(Some(Case::parse(&id.replace(PLACE, &size.to_string()))?).filter(|case| wanted(case.op())));
            }
        }
        Ok(cases)
    }
}
