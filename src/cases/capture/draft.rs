//! A graph with its data, in a form that can be changed.

use std::borrow::Cow;

use crate::graph::inputs::Inputs;
use crate::graph::{Graph, NodeId, RawEntry, RawGraph, RawKind};
use crate::tensor::Layout;

#[derive(Clone, Default)]
pub struct Draft<'a> {
    pub graph: RawGraph,
    /// By node. Only inputs have any.
    pub bytes: Vec<Cow<'a, [u8]>>,
}

/// The nodes that `entry` refers to, with its storage.
fn references(entry: &mut RawEntry) -> Vec<&mut NodeId> {
    let used = match &mut entry.kind {
        RawKind::Input { .. } => Vec::new(),
        RawKind::View { of, .. } => vec![of],
        RawKind::Op { sources, .. } => sources.iter_mut().flatten().collect(),
    };
    used.into_iter().chain([&mut entry.storage]).collect()
}

impl<'a> Draft<'a> {
    pub fn of(graph: &Graph, inputs: &'a Inputs) -> Self {
        Self { graph: graph.to_raw(), bytes: (0..graph.nodes.len()).map(|node| inputs.bytes(node).into()).collect() }
    }

    pub fn input_bytes(&self) -> impl Iterator<Item = &[u8]> {
        let inputs = self.graph.nodes.iter().zip(&self.bytes);
        inputs.filter(|(entry, _)| matches!(entry.kind, RawKind::Input { .. })).map(|(_, bytes)| &**bytes)
    }

    /// The input that a node is, or is a view of.
    pub fn input_under(&self, node: NodeId) -> Option<NodeId> {
        match self.graph.nodes[node].kind {
            RawKind::Input { .. } => Some(node),
            RawKind::View { of, .. } => self.input_under(of),
            RawKind::Op { .. } => None,
        }
    }

    /// Whether an op reads the node.
    pub fn is_source(&self, node: NodeId) -> bool {
        let reads =
            |entry: &RawEntry| matches!(&entry.kind, RawKind::Op { sources, .. } if sources.contains(&Some(node)));
        self.graph.nodes.iter().any(reads)
    }

    /// The source whose place the result of an op takes.
    pub fn overwritten(&self, node: NodeId) -> Option<NodeId> {
        let RawKind::Op { sources, .. } = &self.graph.nodes[node].kind else { return None };
        let place = |node: NodeId| (self.graph.nodes[node].storage, self.graph.nodes[node].layout);
        sources.iter().flatten().copied().rfind(|&source| place(source) == place(node))
    }

    pub fn push(&mut self, entry: RawEntry, bytes: Cow<'a, [u8]>) -> NodeId {
        self.graph.nodes.push(entry);
        self.bytes.push(bytes);
        self.bytes.len() - 1
    }

    /// A new input with the name of the input `like`.
    pub fn push_like(&mut self, like: NodeId, layout: Layout, bytes: Vec<u8>) -> NodeId {
        let kind = self.graph.nodes[like].kind.clone();
        self.push(RawEntry { layout, storage: self.bytes.len(), kind }, bytes.into())
    }

    /// Leaves out the inputs and views that no op uses, and puts each other one before its first use.
    pub fn tidied(mut self) -> Self {
        let (mut tidy, mut places) = (Self::default(), vec![None; self.bytes.len()]);
        for node in 0..places.len() {
            if self.input_under(node).is_none() {
                self.move_to(&mut tidy, node, &mut places);
            }
        }
        tidy
    }

    fn move_to(&mut self, tidy: &mut Self, node: NodeId, places: &mut [Option<NodeId>]) -> NodeId {
        if let Some(place) = places[node] {
            return place;
        }
        let mut entry = self.graph.nodes[node].clone();
        // The storage comes last, when all that goes before this node is in place.
        for used in references(&mut entry) {
            *used = if *used == node { tidy.bytes.len() } else { self.move_to(tidy, *used, places) };
        }
        *places[node].insert(tidy.push(entry, std::mem::take(&mut self.bytes[node])))
    }
}
