//! One graph of a capture, with its data.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::format::{Contents, Label, Record};
use super::{id, indices};
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, RawKind};
use crate::numerics::precision::Promise;
use crate::ops;
use crate::tensor::Layout;

/// ggml's names are no longer.
const MAX_NAME: usize = 128;

pub struct Entry {
    record: Record,
    id: String,
    ops: Vec<&'static str>,
    needs: Option<Promise>,
    contents: Arc<Contents>,
}

/// A name from a file, in characters that suit an id, a terminal and a shell.
fn plain(name: &str) -> String {
    let words = name.split(|letter: char| !letter.is_ascii_alphanumeric() && !"-_.".contains(letter));
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_").chars().take(MAX_NAME).collect()
}

impl Entry {
    pub(super) fn new(mut record: Record, contents: Arc<Contents>) -> Result<Self> {
        let Label { name, phase, device, .. } = &mut record.label;
        let inputs = record.graph.nodes.iter_mut().filter_map(|node| match &mut node.kind {
            RawKind::Input { name, .. } => Some(name),
            _ => None,
        });
        inputs.chain([name, device]).chain(phase).for_each(|name| *name = plain(name));

        let graph = ops::read_graph(&record.graph)?;
        let (inputs, arrays) = (graph.inputs().count(), record.inputs.len());
        ensure!(inputs == arrays, "it has {inputs} inputs, and {arrays} arrays for them");
        record.inputs.iter().chain(&record.output).try_for_each(|name| contents.array(name).map(drop))?;
        let mut entry = Self {
            needs: None,
            id: id::of(&record, &graph),
            ops: graph.ops().map(|(_, op, _)| op.name()).collect(),
            record,
            contents,
        };
        let bytes = entry.bytes();
        entry.needs = indices::check(&graph, |node| bytes[node])?;
        let result = graph.result().layout;
        let is_whole = |output: &[u8]| output.len() == result.rows() * result.row_bytes();
        ensure!(entry.output().is_none_or(is_whole), "its result has the wrong size");
        Ok(entry)
    }

    fn array(&self, name: &str) -> &[u8] {
        self.contents.array(name).expect("it was found when the entry was read")
    }

    /// By node.
    fn bytes(&self) -> Vec<&[u8]> {
        let mut arrays = self.record.inputs.iter().map(|name| self.array(name));
        let nodes = self.record.graph.nodes.iter().map(|node| matches!(node.kind, RawKind::Input { .. }));
        nodes.map(|is_input| is_input.then(|| arrays.next()).flatten().unwrap_or_default()).collect()
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn label(&self) -> &Label {
        &self.record.label
    }

    pub fn ops(&self) -> &[&'static str] {
        &self.ops
    }

    pub fn graph(&self) -> Graph {
        Graph { needs: self.needs, ..ops::read_graph(&self.record.graph).expect("it was read once before") }
    }

    pub fn inputs(&self) -> Inputs {
        Inputs(self.bytes().into_iter().map(<[u8]>::to_vec).collect())
    }

    /// Other data that the ops are still defined for: a mask hides the same keys, and indices stay in their tables.
    pub fn other_inputs(&self) -> Inputs {
        let (graph, mut inputs) = (self.graph(), self.inputs());
        for (node, input) in graph.inputs() {
            let (Layout { ty, .. }, bytes) = (graph.layout(node), &mut inputs.0[node]);
            if ty.is_integer() {
                // The gaps of a view may hold anything.
                if graph.nodes.iter().filter(|other| other.storage == node).count() == 1 {
                    bytes.rotate_left(graph.layout(node).row_bytes());
                }
            } else if input.constant || ty.float().is_none() {
                bytes.rotate_left(ty.block_bytes());
            } else {
                let mut values = vec![0.0; graph.layout(node).elements()];
                ty.decode(bytes, &mut values);
                values.iter_mut().for_each(|value| *value *= 0.75);
                ty.encode(&values, bytes);
            }
        }
        inputs
    }

    /// What the program's device gave, in logical order.
    pub fn output(&self) -> Option<&[u8]> {
        self.record.output.as_deref().map(|name| self.array(name))
    }
}
