//! One graph of a capture, with its id.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use xxhash_rust::xxh3::xxh3_64;

use super::format::{Contents, Label, Record};
use super::indices;
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, Kind, NodeId, RawKind};
use crate::ops;
use crate::tensor::Layout;

/// ggml's names are no longer.
const MAX_NAME: usize = 128;

/// An id of a long chain of nodes stays readable.
const MAX_SHOWN: usize = 12;

pub struct Entry {
    record: Record,
    id: String,
    contents: Arc<Contents>,
}

/// A name from a file, in characters that suit an id, a terminal and a shell.
fn plain(name: &str) -> String {
    let words = name.split(|letter: char| !letter.is_ascii_alphanumeric() && !"-_.".contains(letter));
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_").chars().take(MAX_NAME).collect()
}

/// As in `f16[1536,576]`.
fn shape(Layout { ty, ne, .. }: Layout) -> String {
    let axes = ne.iter().rposition(|&size| size != 1).map_or(1, |last| last + 1);
    format!("{ty}{:?}", &ne[..axes]).replace(' ', "")
}

fn is_given(graph: &Graph, node: NodeId) -> bool {
    match graph.nodes[node].kind {
        Kind::Input(_) => true,
        Kind::View { of, .. } => is_given(graph, of),
        Kind::Op { .. } => false,
    }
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
        let entry = Self { id: id(&record, &graph), record, contents };
        let bytes = entry.bytes();
        indices::check(&graph, |node| bytes[node])?;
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

    /// The capture, as the user named it.
    pub fn path(&self) -> &Path {
        &self.contents.path
    }

    pub fn graph(&self) -> Graph {
        ops::read_graph(&self.record.graph).expect("it was read once before")
    }

    pub fn inputs(&self) -> Inputs {
        Inputs(self.bytes().into_iter().map(<[u8]>::to_vec).collect())
    }

    /// What the program's device gave, in logical order.
    pub fn output(&self) -> Option<&[u8]> {
        self.record.output.as_deref().map(|name| self.array(name))
    }
}

/// The hash at its end tells the entries of different captures apart, which a baseline must not mix up.
fn id(record: &Record, graph: &Graph) -> String {
    let (label, ops) = (&record.label, graph.ops().map(|(_, op, _)| op.name()).collect::<Vec<_>>());
    let mut params = vec![format!("node={}", label.position)];
    params.extend((!label.name.is_empty()).then(|| format!("name={}", label.name)));
    params.extend(label.layer.map(|layer| format!("layer={layer}")));
    params.extend(label.phase.as_ref().map(|phase| format!("phase={phase}")));
    params.extend((ops.len() > 1).then(|| format!("ops={}", ops[..ops.len().min(MAX_SHOWN)].join("+"))));
    params.push(format!("result={}", shape(graph.result().layout)));
    let sources = graph.ops().flat_map(|(_, _, sources)| sources).filter(|&&source| is_given(graph, source));
    let sources = sources.take(MAX_SHOWN).map(|&source| shape(graph.layout(source)));
    params.extend(sources.enumerate().map(|(slot, shape)| format!("src{slot}={shape}")));

    let mut facts = record.inputs.concat();
    for node in &record.graph.nodes {
        let Layout { ty, ne, nb, offset } = node.layout;
        facts += &format!("{ty}{ne:?}{nb:?}{offset} {}", node.storage);
        if let RawKind::Op { op, op_params, .. } = &node.kind {
            facts += &format!("{op}{:?}", op_params.0);
        }
    }
    params.push(format!("data={:08x}", xxh3_64(facts.as_bytes()) >> 32));
    format!("{}({})", ops[ops.len() - 1], params.join(","))
}
