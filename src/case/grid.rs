//! The TOML files of `cases/`: grids, whose axes are crossed, sweeps over all ops, and single pinned cases.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use serde::Deserialize;
use toml::{Table, Value as Toml};

use super::sweep::Sweep;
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
    sweep: Vec<Sweep>,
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
pub type Point = Vec<(String, String)>;

/// A TOML value as a case id spells it.
pub fn spell(value: &Toml) -> Result<String> {
    Ok(match value {
        Toml::String(text) => text.clone(),
        Toml::Integer(_) | Toml::Float(_) | Toml::Boolean(_) => value.to_string(),
        Toml::Array(items) => format!("[{}]", items.iter().map(spell).collect::<Result<Vec<_>>>()?.join(",")),
        Toml::Datetime(_) | Toml::Table(_) => bail!("`{value}` is not a parameter value"),
    })
}

fn built_in(text: &str) -> GridFile {
    toml::from_str(text).expect("a test reads the built-in files")
}

static LISTS: LazyLock<Lists> = LazyLock::new(|| built_in(crate::data::LISTS).lists);

/// The cases that sweeps start from.
pub static SAMPLES: LazyLock<GridFile> = LazyLock::new(|| built_in(include_str!("../../cases/samples.toml")));

/// As in an id.
pub fn spell_point(point: &Point) -> String {
    point.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(",")
}

impl GridFile {
    /// The file's cases of `suite`, for the ops that are `wanted`.
    pub fn cases(&self, suite: Suite, wanted: &(dyn Fn(&str) -> bool + Sync)) -> Result<Vec<Case>> {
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
        for (index, sweep) in self.sweep.iter().enumerate().filter(|(_, sweep)| sweep.suite <= suite) {
            cases.extend(sweep.cases(self, wanted).with_context(|| format!("sweep {}", index + 1))?);
        }
        for pinned in self.case.iter().filter(|pinned| pinned.suite <= suite) {
            cases.extend(Some(Case::parse(&pinned.id)?).filter(|case| wanted(case.op())));
        }
        Ok(cases)
    }

    fn cross(&self, definition: &'static Definition, axes: &Table) -> Result<Vec<Case>> {
        let case = |point: Point| {
            let given: Vec<_> = point.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
            Case::new(definition, &given).with_context(|| spell_point(&point))
        };
        self.combinations(definition, axes)?.map(case).collect::<Vec<_>>().into_iter().collect()
    }

    /// Every way to take one point from each axis.
    pub(super) fn combinations(
        &self,
        definition: &Definition,
        axes: &Table,
    ) -> Result<impl IndexedParallelIterator<Item = Point> + use<>> {
        let mut points = Vec::new();
        for (name, value) in axes {
            let mut axis = Vec::new();
            self.collect_points(definition, name, value, 0, &mut axis)?;
            ensure!(!axis.is_empty(), "`{name}` has no values");
            points.push(axis);
        }
        let count = points.iter().fold(1usize, |count, axis| count.saturating_mul(axis.len()));
        ensure!(count <= MAX_GRID_CASES, "it has more than {MAX_GRID_CASES} cases");
        Ok((0..count).into_par_iter().map(move |mut number| {
            let mut combined = Point::new();
            for axis in points.iter().rev() {
                combined.extend_from_slice(&axis[number % axis.len()]);
                number /= axis.len();
            }
            combined
        }))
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
                let list = self.lists.get(&text[1..]).or_else(|| LISTS.get(&text[1..]));
                list.ok_or_else(|| unknown("list", &text[1..], self.lists.keys().chain(LISTS.keys())))?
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
