//! The `cases` of a known finding: ops, and tests on the parameters of an id.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use toml::Value as Toml;

use crate::cases::Case;
use crate::cases::grid::spell;
use crate::graph::{Graph, Value};
use crate::ops;

/// A test on a whole number. All stated parts must hold.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Range {
    min: Option<i64>,
    max: Option<i64>,
    not_multiple_of: Option<std::num::NonZeroI64>,
}

enum Test {
    OneOf(Vec<Value>),
    NoneOf(Vec<Value>),
    Within(Range),
}

struct Constraint {
    param: String,
    /// Which item of a list is meant, as in `ne[2]`.
    item: Option<usize>,
    test: Test,
}

pub struct CaseSelector {
    ops: Vec<&'static str>,
    constraints: Vec<Constraint>,
}

/// Fails for a word that none of the ops knows for this parameter.
fn checked(definitions: &[&'static ops::Definition], param: &str, value: Value) -> Result<Value> {
    let Value::Word(word) = &value else { return Ok(value) };
    // An op may refuse a good word too, where it does not go with the other defaults.
    let refusal = |definition: &&'static ops::Definition| {
        let error = Case::new(definition, &[(param, word)]).err()?;
        error.root_cause().to_string().starts_with("unknown ").then_some(error)
    };
    match definitions.iter().map(refusal).collect::<Option<Vec<_>>>() {
        Some(mut errors) => Err(errors.swap_remove(0)),
        None => Ok(value),
    }
}

/// An exported op has no parameters, but these names mean the type of the same tensor in nearly every op.
fn exported_type(case: &Case, graph: &Graph, param: &str) -> Option<Value> {
    let node = graph.raw_node(graph.nodes.len() - 1).filter(|_| case.export.is_some())?;
    let layout = match (case.op(), param.to_ascii_lowercase().as_str()) {
        ("SET_ROWS", "type") | (_, "type_dst" | "dst_type") => Some(node.result),
        (_, "type" | "type_a" | "type_src" | "type_kernel") => node.source(0),
        (_, "type_b" | "type_k") => node.source(1),
        (_, "type_v") => node.source(2),
        (_, "type_input") => node.source(1).or(node.source(0)),
        _ => None,
    };
    Some(Value::Type(layout?.ty))
}

impl Constraint {
    fn parse(key: &str, value: Toml, definitions: &[&'static ops::Definition]) -> Result<Self> {
        let (param, item) = match key.strip_suffix(']').and_then(|rest| rest.split_once('[')) {
            Some((param, item)) => (param, Some(item.parse()?)),
            None => (key, None),
        };
        let defaults = definitions.iter().map(|definition| definition.default_of(param)).collect::<Result<Vec<_>>>()?;
        let model = if item.is_some() { &Value::Integer(0) } else { &defaults[0] };
        let values = |value: &Toml| -> Result<Vec<Value>> {
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            items.iter().map(|item| checked(definitions, param, model.parse_like(param, &spell(item)?)?)).collect()
        };
        let test = match &value {
            Toml::Table(table) if table.len() == 1 && table.contains_key("not") => Test::NoneOf(values(&table["not"])?),
            Toml::Table(_) => Test::Within(value.try_into()?),
            _ => Test::OneOf(values(&value)?),
        };
        Ok(Self { param: param.to_owned(), item, test })
    }

    fn holds(&self, case: &Case, graph: &Graph) -> bool {
        let own = case.params.as_typed(&self.param).map(|param| param.value.clone());
        let value = match (own.or_else(|| exported_type(case, graph, &self.param)), self.item) {
            (Some(Value::List(items)), Some(item)) if item < items.len() => Value::Integer(items[item]),
            (Some(value), None) => value,
            _ => return false,
        };
        match (&self.test, &value) {
            (Test::OneOf(values), _) => values.contains(&value),
            (Test::NoneOf(values), _) => !values.contains(&value),
            (Test::Within(range), &Value::Integer(number)) => {
                range.min.is_none_or(|min| number >= min)
                    && range.max.is_none_or(|max| number <= max)
                    && range.not_multiple_of.is_none_or(|step| number % step.get() != 0)
            }
            (Test::Within(_), _) => false,
        }
    }
}

impl CaseSelector {
    pub fn parse(mut table: BTreeMap<String, Toml>) -> Result<Self> {
        let names: Vec<String> = table.remove("ops").context("each of `cases` needs `ops`")?.try_into()?;
        let definitions = names.iter().map(|name| ops::find(name)).collect::<Result<Vec<_>>>()?;
        ensure!(!definitions.is_empty(), "`ops` is empty");
        let constraint = |(key, value): (String, Toml)| {
            Constraint::parse(&key, value, &definitions).with_context(|| format!("`{key}`"))
        };
        let constraints = table.into_iter().map(constraint).collect::<Result<_>>()?;
        Ok(Self { ops: definitions.iter().map(|definition| definition.name).collect(), constraints })
    }

    pub fn matches(&self, case: &Case, graph: &Graph) -> bool {
        self.ops.contains(&case.op()) && self.constraints.iter().all(|constraint| constraint.holds(case, graph))
    }
}
