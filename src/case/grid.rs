//! The TOML files of `cases/`: grids, whose axes are crossed, and single pinned cases.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use serde::Deserialize;
use toml::{Table, Value as Toml};

use super::{Case, Value};
use crate::ops::{self, Definition};
use crate::text::unknown;

/// A grid with more cases is refused before any is made.
const MAX_GRID_CASES: usize = 1_000_000;
const MAX_LIST_DEPTH: usize = 8;

/// Each suite holds the ones before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Suite {
    #[default]
    Quick,
    Full,
    Nightly,
}

type Lists = BTreeMap<String, Vec<Toml>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GridFile {
    #[serde(default)]
    lists: Lists,
    #[serde(default)]
    grid: Vec<Grid>,
    #[serde(default)]
    case: Vec<Pinned>,
}

#[derive(Deserialize)]
struct Grid {
    ops: Vec<String>,
    #[serde(default)]
    suite: Suite,
    #[serde(flatten)]
    axes: Table,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Pinned {
    id: String,
    #[serde(default)]
    suite: Suite,
}

/// One point on an axis: one parameter's value, or several that go together.
type Point = Vec<(String, String)>;

/// A TOML value as a case id spells it.
pub fn spell(value: &Toml) -> Result<String> {
    Ok(match value {
        Toml::String(text) => text.clone(),
        Toml::Integer(_) | Toml::Float(_) | Toml::Boolean(_) => value.to_string(),
        Toml::Array(items) => format!("[{}]", items.iter().map(spell).collect::<Result<Vec<_>>>()?.join(",")),
        Toml::Datetime(_) | Toml::Table(_) => bail!("`{value}` is not a parameter value"),
    })
}

impl GridFile {
    /// The file's cases of `suite`, for the ops that are `wanted`.
    pub fn cases(mut self, suite: Suite, wanted: &(dyn Fn(&str) -> bool + Sync)) -> Result<Vec<Case>> {
        let built_in: Self = toml::from_str(crate::data::LISTS)?;
        for (name, items) in built_in.lists {
            self.lists.entry(name).or_insert(items);
        }
        let mut cases = Vec::new();
        for (index, grid) in self.grid.iter().enumerate().filter(|(_, grid)| grid.suite <= suite) {
            for op in &grid.ops {
                let context = || format!("grid {} ({op})", index + 1);
                let definition = ops::find(op).with_context(context)?;
                if wanted(definition.name) {
                    cases.extend(self.cross(definition, &grid.axes).with_context(context)?);
                }
            }
        }
        for pinned in self.case.iter().filter(|pinned| pinned.suite <= suite) {
            cases.extend(Some(Case::parse(&pinned.id)?).filter(|case| wanted(case.op())));
        }
        Ok(cases)
    }

    fn cross(&self, definition: &'static Definition, axes: &Table) -> Result<Vec<Case>> {
        let mut points = Vec::new();
        for (name, value) in axes {
            let mut axis = Vec::new();
            self.collect_points(definition, name, value, 0, &mut axis)?;
            ensure!(!axis.is_empty(), "`{name}` has no values");
            points.push(axis);
        }
        let count = points.iter().fold(1usize, |count, axis| count.saturating_mul(axis.len()));
        ensure!(count <= MAX_GRID_CASES, "it has more than {MAX_GRID_CASES} cases");
        let case = |mut number: usize| {
            let mut given = Vec::new();
            for axis in points.iter().rev() {
                given.extend(axis[number % axis.len()].iter().map(|(name, value)| (name.as_str(), value.as_str())));
                number /= axis.len();
            }
            Case::new(definition, &given).with_context(|| {
                given.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(",")
            })
        };
        (0..count).into_par_iter().map(case).collect::<Vec<_>>().into_iter().collect()
    }

    fn collect_points(
        &self,
        definition: &Definition,
        name: &str,
        value: &Toml,
        depth: usize,
        axis: &mut Vec<Point>,
    ) -> Result<()> {
        ensure!(depth <= MAX_LIST_DEPTH, "the lists of `{name}` refer to themselves, or nest too deeply");
        ensure!(axis.len() <= MAX_GRID_CASES, "`{name}` has more than {MAX_GRID_CASES} values");
        let is_one_list = |items: &[Toml]| {
            items.iter().all(Toml::is_integer) && matches!(definition.default_of(name), Ok(Value::List(_)))
        };
        let items = match value {
            Toml::String(text) if text.starts_with('@') => {
                self.lists.get(&text[1..]).ok_or_else(|| unknown("list", &text[1..], self.lists.keys()))?
            }
            Toml::Array(items) if !is_one_list(items) => items,
            Toml::Table(table) => {
                axis.push(table.iter().map(|(name, value)| Ok((name.clone(), spell(value)?))).collect::<Result<_>>()?);
                return Ok(());
            }
            _ => {
                axis.push(vec![(name.to_owned(), spell(value)?)]);
                return Ok(());
            }
        };
        items.iter().try_for_each(|item| self.collect_points(definition, name, item, depth + 1, axis))
    }
}
