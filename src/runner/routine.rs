//! The calls that a case gets besides the judged one. `docs/calls.md` describes them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cases::{Case, Variant};
use crate::graph::{Graph, Kind, NodeId, View};

/// Up to this size of all its tensors, a case's calls cost little beside its reference.
const SMALL_BYTES: usize = 1 << 20;
/// The result under the allocator travels in a message, whose size is limited.
const ALLOCATED_BYTES: usize = 8 << 20;

/// How the graph that runs before a case's, at the same addresses, differs from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Forerunner {
    /// It is that of this case, which has a smaller source.
    Shape(String),
    /// Its views start earlier in their inputs.
    Offset,
    /// Its inputs lie elsewhere.
    Address,
}

/// The default is the judged call alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Routine {
    /// A case that runs first, on NaN.
    pub after: Option<String>,
    pub forerunner: Option<Forerunner>,
    /// If set, two calls on the inputs of this seed come before the judged one.
    pub decoy_seed: Option<u64>,
    /// Whether what lies between the elements of a view becomes NaN.
    pub poisons_gaps: bool,
    /// Calls after the judged one, on its inputs.
    pub repeats: u16,
    /// One more call, with NaN in the work buffer.
    pub soils_scratch: bool,
    /// One more call, with the tensors placed by ggml's graph allocator.
    pub uses_allocator: bool,
    /// Declines with [`NOT_REPACKED`] if no weights go to an extra buffer.
    pub only_repacked: bool,
    /// A limit on its time, below `--timeout`.
    pub patience: Option<Duration>,
    /// A known finding says that the backend may abort, so the worker tries to outlive that.
    pub may_abort: bool,
    /// A known finding says that a kernel may stall the card, so no other worker uses a GPU meanwhile.
    pub is_alone: bool,
}

pub const NOT_REPACKED: &str = "no extra buffer takes its weights";

pub fn tensor_bytes(graph: &Graph) -> usize {
    graph.owners().fold(0, |bytes, (_, node)| bytes.saturating_add(node.layout.end()))
}

/// Whether the case gets every check under `variant`.
pub fn is_small(graph: &Graph, variant: &Variant) -> bool {
    tensor_bytes(graph) <= if variant.any_size { usize::MAX } else { SMALL_BYTES }
}

/// The bytes at the start of `input` that all its views skip.
pub fn skipped_bytes(graph: &Graph, input: NodeId) -> usize {
    let offsets = graph.nodes.iter().filter_map(|node| match &node.kind {
        Kind::View { of, how: View::Window { offset } } if *of == input => Some(*offset),
        Kind::View { of, .. } if *of == input => Some(0),
        Kind::Op { sources, .. } if sources.contains(&input) => Some(0),
        _ => None,
    });
    offsets.min().unwrap_or(0)
}

impl Forerunner {
    /// One change at a time, since a backend that sees one change renews all that it kept.
    fn choose(case: &Case, graph: &Graph, seed: u64) -> Self {
        if graph.inputs().any(|(input, _)| skipped_bytes(graph, input) > 0) {
            return Self::Offset;
        }
        let choice = xxhash_rust::xxh3::xxh3_64_with_seed(case.id().as_bytes(), seed) as u32 as usize;
        let smaller = (!choice.is_multiple_of(3)).then(|| case.with_smaller_source(graph, choice / 3)).flatten();
        smaller.map_or(Self::Address, |other| Self::Shape(other.id().to_owned()))
    }
}

impl Routine {
    pub fn new(case: &Case, graph: &Graph, variant: &Variant, is_gpu: bool, seed: u64) -> Self {
        let is_small = is_small(graph, variant);
        let has_history = is_small && !variant.brief;
        let has_decoys = has_history || variant.replay.is_some();
        // On a GPU a call is short beside the reference, and races need many blocks.
        let is_repeated = !has_decoys && (is_small || is_gpu);
        let fits_a_message = tensor_bytes(graph) <= ALLOCATED_BYTES;
        Self {
            after: variant.after.clone(),
            forerunner: has_history.then(|| Forerunner::choose(case, graph, seed)),
            decoy_seed: has_decoys.then_some(!seed),
            poisons_gaps: is_small,
            repeats: variant.repeats.unwrap_or(is_repeated.into()),
            soils_scratch: is_small && fits_a_message,
            uses_allocator: !variant.brief && graph.ops().count() > 1 && fits_a_message,
            only_repacked: false,
            patience: None,
            may_abort: false,
            is_alone: false,
        }
    }

    /// What ran before the judged call, if anything did.
    pub fn history(&self) -> Option<String> {
        let forerunner = self.forerunner.as_ref().map(|forerunner| match forerunner {
            Forerunner::Shape(other) => format!("{other} at the same addresses"),
            Forerunner::Offset => "the graph with other view offsets".to_owned(),
            Forerunner::Address => "the graph with its inputs elsewhere".to_owned(),
        });
        let after = self.after.as_ref().map(|other| format!("{other} on NaN"));
        let decoys = self.decoy_seed.map(|_| "two calls on other data".to_owned());
        [after, forerunner, decoys].into_iter().flatten().reduce(|all, next| format!("{all}, then {next}"))
    }
}
