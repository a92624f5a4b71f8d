//! A case with its graph and its inputs, and with the data of its other calls. All arms share these.

use std::sync::{Arc, OnceLock};

use xxhash_rust::xxh3::Xxh3;

use crate::cases::Case;
use crate::graph::inputs::Inputs;
use crate::graph::{Graph, Kind};
use crate::runner::protocol::{Priming, skipped_bytes, strided_views};
use crate::tensor::Layout;

/// The lots that are drawn for the kind of a priming graph.
const KINDS: usize = 7;

pub struct Trial {
    pub case: Case,
    pub graph: Arc<Graph>,
    pub inputs: Arc<Inputs>,
    seed: u64,
    hash: OnceLock<u64>,
    warm_up: OnceLock<Inputs>,
    priming: OnceLock<Priming<Box<Trial>>>,
    first_column: OnceLock<Option<Box<Trial>>>,
}

/// One change at a time, since a backend that sees one change renews all that it kept.
pub fn choose_priming(case: &Case, graph: &Graph, seed: u64) -> Priming<Case> {
    let choice = xxhash_rust::xxh3::xxh3_64_with_seed(case.id().as_bytes(), seed) as u32 as usize;
    let has_offset = || graph.inputs().any(|(input, _)| skipped_bytes(graph, input) > 0);
    match choice % KINDS {
        0 | 1 if has_offset() => Priming::Offset,
        1 | 2 if strided_views(graph).next().is_some() => Priming::Strides,
        3 | 4 => Priming::Address,
        _ => case.with_one_change(graph, choice / KINDS).map_or(Priming::Address, Priming::Other),
    }
}

/// Whether some inputs of a priming graph have another type than those of `graph`, and no other node has.
pub fn has_other_input_type(priming: &Graph, graph: &Graph) -> bool {
    let nodes = priming.nodes.iter().zip(&graph.nodes);
    let mut changed = nodes.filter(|(earlier, node)| earlier.layout.ty != node.layout.ty).peekable();
    changed.peek().is_some() && changed.all(|(_, node)| matches!(node.kind, Kind::Input(_)))
}

/// Whether a priming graph has the result of `graph`, from an input of another shape.
pub fn has_other_input_shape(priming: &Graph, graph: &Graph) -> bool {
    priming.result().layout == graph.result().layout
        && graph.inputs().any(|(input, _)| priming.shape(input) != graph.shape(input))
}

/// The bytes of the elements of `whole` that `part` has too.
pub fn corner(whole: Layout, part: Layout, bytes: &[u8]) -> Vec<u8> {
    Layout { ne: part.ne, ..whole }.gather(bytes)
}

impl Trial {
    /// `graph` is the case's.
    pub fn new(case: Case, graph: Graph, seed: u64) -> Self {
        let inputs = case.inputs(&graph, seed);
        Self::with_inputs(case, graph, inputs, seed)
    }

    pub fn with_inputs(case: Case, graph: Graph, inputs: Inputs, seed: u64) -> Self {
        let (hash, warm_up, priming, first_column) = Default::default();
        Self { case, graph: Arc::new(graph), inputs: Arc::new(inputs), seed, hash, warm_up, priming, first_column }
    }

    /// Of the graph and its inputs.
    pub fn hash(&self) -> u64 {
        *self.hash.get_or_init(|| {
            let mut hash = Xxh3::new();
            hash.update(self.case.id().as_bytes());
            hash.update(&postcard::to_stdvec(&self.graph.to_raw()).expect("a graph can be sent to a worker"));
            self.inputs.0.iter().for_each(|bytes| hash.update(bytes));
            hash.digest()
        })
    }

    pub fn warm_up_inputs(&self) -> &Inputs {
        self.warm_up.get_or_init(|| self.case.warm_up_inputs(self.seed))
    }

    pub fn priming(&self) -> Priming<&Self> {
        let prepare = |case: Case| {
            let (graph, inputs) = (case.graph(), case.warm_up_inputs(self.seed));
            Box::new(Self::with_inputs(case, graph, inputs, self.seed))
        };
        let priming = self.priming.get_or_init(|| choose_priming(&self.case, &self.graph, self.seed).map(prepare));
        priming.as_ref().map(Box::as_ref)
    }

    /// The first column alone, on the same bytes, if the case is a batch.
    pub fn first_column(&self) -> Option<&Self> {
        let prepare = |case: Case| {
            let graph = case.graph();
            let mut inputs = Inputs(vec![Vec::new(); graph.nodes.len()]);
            for (input, _) in graph.inputs() {
                inputs.0[input] = corner(self.graph.layout(input), graph.layout(input), self.inputs.bytes(input));
            }
            Box::new(Self::with_inputs(case, graph, inputs, self.seed))
        };
        self.first_column.get_or_init(|| self.case.first_column(&self.graph).map(prepare)).as_deref()
    }
}
