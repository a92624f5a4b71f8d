//! Cases that differ from another in one size, for the checks that run both.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::Case;
use crate::graph::params::Value;
use crate::graph::{Graph, Kind, Node};
use crate::tensor::Layout;
use crate::util::data;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Batches {
    /// By op, the size that counts its columns.
    columns: BTreeMap<String, String>,
}

/// A whole number among a case's parameters, or in one of their lists.
struct Size {
    name: &'static str,
    value: Value,
    position: usize,
}

impl Size {
    /// Such as `n` or `ne[1]`.
    fn label(&self) -> String {
        let is_listed = matches!(self.value, Value::List(_));
        if is_listed { format!("{}[{}]", self.name, self.position) } else { self.name.to_owned() }
    }

    /// The assignment that `change` leads to, if the size is above 1.
    fn lowered(&self, change: fn(i64) -> i64) -> Option<String> {
        let mut value = self.value.clone();
        let number = match &mut value {
            Value::Integer(number) => number,
            Value::List(items) => &mut items[self.position],
            _ => return None,
        };
        *number = (*number > 1).then(|| change(*number))?;
        Some(format!("{}={value}", self.name))
    }
}

/// Whether the graphs have the same nodes, and each of `small` fits in the corner of its twin.
fn fits_within(small: &Graph, large: &Graph) -> bool {
    let fits = |(small, large): (&Node, &Node)| {
        let is_same_kind = match (&small.kind, &large.kind) {
            (Kind::Op { op, .. }, Kind::Op { op: other, .. }) => op.name() == other.name(),
            (kind, other) => std::mem::discriminant(kind) == std::mem::discriminant(other),
        };
        is_same_kind
            && (small.storage, small.layout.ty) == (large.storage, large.layout.ty)
            && small.layout.ne.iter().zip(large.layout.ne).all(|(size, limit)| *size <= limit)
    };
    small.nodes.len() == large.nodes.len() && small.nodes.iter().zip(&large.nodes).all(fits)
}

impl Case {
    pub fn integer(&self, name: &str) -> Option<i64> {
        if let Some(Value::Integer(value)) = self.params.get(name) { Some(*value) } else { None }
    }

    /// The case of this op with these `name=value` items. It keeps a model's weights if the items name them and they
    /// still fit, and otherwise has generated ones and an id without `tensor`.
    pub fn with_items(&self, items: &[String]) -> Option<Self> {
        if self.captured.is_some() {
            return None;
        }
        let is_tensor = |item: &&str| item.split_once('=').is_some_and(|(name, _)| name == super::model::TENSOR);
        let (tensors, others): (Vec<&str>, Vec<&str>) = items.iter().map(String::as_str).partition(is_tensor);
        let case = Self::parse(&format!("{}({})", self.op(), others.join(","))).ok()?;
        Some(if tensors.is_empty() { case } else { case.on_weights_of(self) })
    }

    fn sizes(&self) -> Vec<Size> {
        let params = self.params.0.iter().filter(|_| self.export.is_none());
        let sizes = params.flat_map(|param| {
            let count = match &param.value {
                Value::Integer(_) => 1,
                Value::List(items) => items.len(),
                _ => 0,
            };
            (0..count).map(|position| Size { name: param.name, value: param.value.clone(), position })
        });
        sizes.collect()
    }

    /// A case with one size halved, which shrinks a source and leaves the result of every op as it is in `graph`,
    /// this case's. `choice` picks among them.
    pub fn with_smaller_source(&self, graph: &Graph, choice: usize) -> Option<Self> {
        let mut changes: Vec<String> = self.sizes().iter().filter_map(|size| size.lowered(|size| size / 2)).collect();
        let first = choice.checked_rem(changes.len())?;
        changes.rotate_left(first);
        let results = |graph: &Graph| -> Vec<Layout> { graph.ops().map(|(node, ..)| graph.layout(node)).collect() };
        changes.iter().filter_map(|change| self.with(change).ok()).find(|other| {
            let small = other.graph();
            fits_within(&small, graph)
                && (small.breach.is_none() && results(&small) == results(graph))
                && graph.ops().flat_map(|(.., sources)| sources).any(|&node| small.shape(node) != graph.shape(node))
        })
    }

    /// The case of this one's first column alone. Its inputs and its result are the leading corners of those of
    /// `graph`, this case's.
    pub fn first_column(&self, graph: &Graph) -> Option<Self> {
        static BATCHES: LazyLock<Batches> =
            LazyLock::new(|| toml::from_str(data::BATCHES).expect("a test reads the file"));
        let label = BATCHES.columns.get(self.op())?;
        let size = self.sizes().into_iter().find(|size| size.label() == *label).filter(|_| !self.is_swept())?;
        self.with(&size.lowered(|_| 1)?).ok().filter(|alone| {
            let small = alone.graph();
            // Where the size is multiplied, as for a broadcast, several columns are left, and they pair up otherwise.
            let mut sizes = small.result().layout.ne.into_iter().zip(graph.result().layout.ne);
            fits_within(&small, graph) && sizes.all(|(size, whole)| size == whole || size == 1)
        })
    }
}
