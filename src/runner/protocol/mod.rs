//! What the supervisor and a worker say to each other. A worker gets graphs and bytes, and knows no case.

mod framing;
pub mod link;
pub mod remote;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::backends::cuda::{Detail, Trace};
use crate::backends::{Offer, Support};
use crate::ggml::{Device, Inventory, Source};
use crate::graph::{Graph, Kind, Node, NodeId, RawGraph, View};
use remote::{RemoteReply, RemoteRequest};

/// Holds the supervisor's process id in a worker.
pub const WORKER_VARIABLE: &str = "GGML_CONFORM_WORKER";

/// What a result holds before a call. Repeated, this is a signalling NaN in f32 and bf16, and a NaN in f16 that no
/// conversion makes.
pub const POISON: [u8; 2] = [0xa5, 0xff];

/// A set of inputs that follows a request has one tensor for each node, which is empty unless the node is an input.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// A window of shared memory, for the messages after the reply.
    Share(PathBuf),
    Remote(RemoteRequest),
    Probe(Source),
    Inventory(Source),
    Open {
        device: Box<Device>,
        threads: usize,
        /// Only [`Detail::Full`] is an error where CUPTI is missing.
        trace: Option<Detail>,
        /// The name of a fault to plant.
        plant: Option<String>,
        catches_aborts: bool,
    },
    Supports(RawGraph),
    /// The inputs follow, then any warm-up inputs, and then those of the priming graph of another case.
    Run(RawGraph, Calls),
    /// The inputs follow.
    Time(RawGraph),
    Differentiable(RawGraph),
    /// The inputs follow, and then the weights of the loss.
    Backward {
        graph: RawGraph,
        by: Vec<NodeId>,
    },
    /// A graph that repeats `tile`. The inputs of the tile follow.
    RunGrown {
        graph: RawGraph,
        tile: RawGraph,
    },
    /// A graph that overwrites its input `state`. The inputs of all steps follow.
    RunSeries {
        graph: RawGraph,
        state: NodeId,
        steps: usize,
    },
}

/// The calls that a graph gets besides the judged one. `docs/judging.md` describes them.
#[derive(Serialize, Deserialize)]
pub struct Calls {
    /// A graph that runs first, on NaN.
    pub after: Option<RawGraph>,
    /// It needs the warm-up.
    pub priming: Option<Priming<RawGraph>>,
    /// Whether two calls on other inputs come before the judged one.
    pub has_warm_up: bool,
    /// If weights are repacked, one more call on each of these numbers of threads.
    pub other_threads: Vec<u16>,
    pub checks: Checks,
}

/// How the graph that runs first, at the same addresses, differs from the judged one.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Priming<T> {
    /// It is this one, which has another size, type, op or `op_params`.
    Other(T),
    /// Its views are packed.
    Strides,
    /// Its views start earlier in their inputs.
    Offset,
    /// Its inputs lie elsewhere.
    Address,
}

impl<T> Priming<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Priming<U> {
        match self {
            Self::Other(other) => Priming::Other(change(other)),
            Self::Strides => Priming::Strides,
            Self::Offset => Priming::Offset,
            Self::Address => Priming::Address,
        }
    }

    pub fn as_ref(&self) -> Priming<&T> {
        match self {
            Self::Other(other) => Priming::Other(other),
            Self::Strides => Priming::Strides,
            Self::Offset => Priming::Offset,
            Self::Address => Priming::Address,
        }
    }
}

/// The bytes at the start of `input` that all its views skip, and that [`Priming::Offset`] removes.
pub fn skipped_bytes(graph: &Graph, input: NodeId) -> usize {
    let offsets = graph.nodes.iter().filter_map(|node| match &node.kind {
        Kind::View { of, how: View::Window { offset } } if *of == input => Some(*offset),
        Kind::View { of, .. } if *of == input => Some(0),
        Kind::Op { sources, .. } if sources.contains(&input) => Some(0),
        _ => None,
    });
    offsets.min().unwrap_or(0)
}

/// The views that [`Priming::Strides`] packs: those with gaps that are their input's only use, and are only read.
pub fn strided_views(graph: &Graph) -> impl Iterator<Item = NodeId> {
    let is_alone = |view: NodeId, input: NodeId| {
        let is_other_use = |(id, node): (NodeId, &Node)| {
            (node.storage == input && id != input && id != view)
                || matches!(&node.kind, Kind::Op { sources, .. } if sources.contains(&input))
        };
        matches!(graph.nodes[input].kind, Kind::Input(_)) && !graph.nodes.iter().enumerate().any(is_other_use)
    };
    graph.nodes.iter().enumerate().filter_map(move |(id, node)| match node.kind {
        Kind::View { of, how: View::Window { .. } }
            if !node.layout.is_packed() && node.layout.elements() > 0 && is_alone(id, of) =>
        {
            Some(id)
        }
        _ => None,
    })
}

/// What needs no data besides the judged call's.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Checks {
    /// Whether what lies between the elements of a view becomes NaN.
    pub poisons_gaps: bool,
    /// Calls after the judged one, on its inputs.
    pub repeats: u16,
    /// One more call, with NaN in the work buffer.
    pub poisons_scratch: bool,
    /// One more call, with the tensors placed by ggml's graph allocator.
    pub uses_allocator: bool,
    /// The reply is [`Reply::NotRepacked`] if no weights go to an extra buffer.
    pub only_repacked: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Ready,
    Remote(RemoteReply),
    Offer(Offer),
    Inventory(Inventory),
    Opened {
        can_catch_aborts: bool,
    },
    Support(Support),
    /// The result follows, in logical order.
    Ran(Observed),
    NotRepacked,
    Seconds(f64),
    Differentiable(Vec<NodeId>),
    OutOfMemory,
    /// The backend aborted, and the worker caught that.
    Aborted,
    Error(String),
}

/// What a worker saw of a run, besides the result.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Observed {
    /// Memory that was touched but is not the op's, or the reverse.
    pub violation: Option<String>,
    /// Nothing was written but the result and, at most, a few bytes of the guard just after a tensor.
    pub is_harmless: bool,
    /// Calls on the same data that gave different bits.
    pub variation: Option<String>,
    /// The results of calls under other conditions, each with these, where they differ from the judged call's.
    pub others: Vec<(String, Vec<u8>)>,
    pub is_repacked: bool,
    pub can_capture: Option<bool>,
    pub trace: Option<Trace>,
    /// The same with [`Detail::Symbols`], which no row shows.
    pub symbols: Option<Trace>,
}
