//! Who reads each result of a graph, and so what a range of its nodes leaves behind.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::backends::program::{GraphInfo, Span};

/// No backend fuses the node that makes an operand of one of these into it.
const PRODUCTS: [&str; 4] = ["MUL_MAT", "MUL_MAT_ID", "FLASH_ATTN_EXT", "OUT_PROD"];

/// Finding the fusions of a segment takes the square of its length.
const MAX_SEGMENT: usize = 64;

/// The part of a node's result that is still needed after a range.
pub struct Output {
    pub node: usize,
    pub spans: Vec<Span>,
}

pub struct Dataflow {
    graph: Arc<GraphInfo>,
    /// For each node: the nodes that read it, each with the tensor that it reads it through.
    readers: Vec<Vec<(usize, usize)>>,
    /// For each node: the bytes that it writes. Those of SET_ROWS are known only once it is about to run.
    pub writes: Vec<Vec<Span>>,
}

impl Dataflow {
    pub fn of(graph: &Arc<GraphInfo>) -> Self {
        let mut readers = vec![Vec::new(); graph.nodes];
        for reader in graph.computing(0..graph.nodes) {
            for source in graph.tensors[reader].all_sources() {
                if let Some(producer) = graph.producer(source).filter(|&producer| producer < reader) {
                    readers[producer].push((reader, source));
                }
            }
        }
        Self { graph: Arc::clone(graph), readers, writes: vec![Vec::new(); graph.nodes] }
    }

    pub fn is_read(&self, node: usize) -> bool {
        !self.readers[node].is_empty()
    }

    /// A fused kernel writes nothing else: neither its intermediates, nor the columns of a result that nobody reads.
    pub fn outputs(&self, range: Range<usize>) -> Vec<Output> {
        let graph = &*self.graph;
        let output = |node: usize| {
            let tensor = &graph.tensors[node];
            let mut views: Vec<_> =
                self.readers[node].iter().filter(|(reader, _)| *reader >= range.end).map(|(_, view)| *view).collect();
            views.dedup();
            let is_state = tensor.owner >= graph.nodes;
            let is_whole = is_state
                || tensor.is_output
                || !self.is_read(node)
                || views.iter().any(|&view| graph.tensors[view].elements() >= tensor.elements());
            let is_overwritten =
                || graph.computing(node + 1..range.end).any(|later| graph.tensors[later].overlaps(tensor));
            ((is_whole || !views.is_empty()) && !is_overwritten()).then(|| match is_whole {
                true => Output { node, spans: self.writes[node].clone() },
                false => Output { node, spans: views.iter().flat_map(|&view| graph.footprint(view, &[])).collect() },
            })
        };
        graph.computing(range.clone()).filter_map(output).collect()
    }

    /// Each computing node of `range` with the views after it, which some fusions expect.
    pub fn single_nodes(&self, range: Range<usize>) -> Vec<Range<usize>> {
        let starts: Vec<_> = [range.start].into_iter().chain(self.graph.computing(range.clone()).skip(1)).collect();
        let ends = starts.iter().skip(1).chain([&range.end]);
        starts.iter().zip(ends).map(|(&start, &end)| start..end).collect()
    }

    /// The graph in parts that no fusion should span.
    pub fn segments(&self) -> Vec<Range<usize>> {
        let (graph, mut segments, mut start) = (&*self.graph, Vec::new(), 0);
        for node in graph.computing(0..graph.nodes) {
            let is_from_segment = |source: usize| {
                graph.computing(start..node).any(|earlier| graph.tensors[earlier].owner == graph.tensors[source].owner)
            };
            let tensor = &graph.tensors[node];
            if graph.computing(start..node).count() >= MAX_SEGMENT
                || (PRODUCTS.contains(&tensor.op.as_str()) && tensor.all_sources().any(is_from_segment))
            {
                segments.push(std::mem::replace(&mut start, node)..node);
            }
        }
        segments.push(start..graph.nodes);
        segments
    }

    /// The groups of several nodes in `segment` of which each but the last has one reader, another of them.
    pub fn chains(&self, segment: Range<usize>) -> Vec<Vec<usize>> {
        let mut chains: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for node in self.graph.computing(segment.clone()) {
            let mut last = node;
            while let [(reader, _)] = self.readers[last][..]
                && segment.contains(&reader)
            {
                last = reader;
            }
            chains.entry(last).or_default().push(node);
        }
        chains.into_values().filter(|chain| chain.len() > 1).collect()
    }

    /// The inputs that the graph overwrites, which it needs back to run again. SET_ROWS just writes the same rows again.
    pub fn overwritten_inputs(&self) -> Vec<Vec<Span>> {
        let graph = &*self.graph;
        let nodes = || graph.computing(0..graph.nodes).map(|node| &graph.tensors[node]);
        let mut inputs: Vec<_> = nodes().flat_map(|node| node.all_sources()).collect();
        inputs.retain(|&input| !graph.tensors[input].is_weight && graph.producer(input).is_none());
        inputs.sort_unstable();
        inputs.dedup();
        inputs.retain(|&input| nodes().any(|node| node.op != "SET_ROWS" && node.overlaps(&graph.tensors[input])));
        inputs.into_iter().map(|input| graph.footprint(input, &[])).collect()
    }
}
