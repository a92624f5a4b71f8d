//! `view`: inputs become views of a larger tensor. Their shapes stay, so every op and reference stays too.

use anyhow::{Result, ensure};

use super::Operands;
use super::contract::{Overwrites, Terms};
use crate::graph::{Graph, Kind, Node, NodeId, View, strided};
use crate::tensor::{Layout, Shape};

/// In blocks. Strides and offsets keep the alignment that packed data would have, as those of models do.
const GAP: usize = 16;
const OFFSET: usize = 128;

#[derive(Clone, Copy)]
pub struct Placement {
    /// The axes, from the one that runs fastest in memory.
    order: Shape,
    /// The axes whose stride has a gap.
    gaps: &'static [usize],
    /// In blocks.
    offset: usize,
}

const PACKED: Placement = Placement { order: [0, 1, 2, 3], gaps: &[], offset: 0 };

pub const NAMES: &[(&str, Option<Placement>)] = &[
    ("none", None),
    ("offset", Some(Placement { offset: OFFSET, ..PACKED })),
    ("unaligned", Some(Placement { offset: 1, ..PACKED })),
    ("rows", Some(Placement { gaps: &[1], ..PACKED })),
    ("planes", Some(Placement { gaps: &[2], ..PACKED })),
    ("batches", Some(Placement { gaps: &[3], ..PACKED })),
    ("gaps", Some(Placement { gaps: &[1, 2, 3], offset: OFFSET, ..PACKED })),
    ("permuted", Some(Placement { order: [0, 2, 1, 3], ..PACKED })),
    ("reversed", Some(Placement { order: [0, 3, 2, 1], ..PACKED })),
    ("transposed", Some(Placement { order: [1, 0, 2, 3], ..PACKED })),
];

impl Placement {
    /// `None` if no element would move. Each `ordinal` has other gaps, so that one operand's strides fit no other.
    fn of(self, packed: Layout, ordinal: usize) -> Option<Layout> {
        let Layout { ty, mut ne, .. } = packed;
        if self.order[0] != 0 && ty.block_len() > 1 {
            return None;
        }
        ne[0] /= ty.block_len();
        let (mut nb, mut stride) = ([0; 4], ty.block_bytes());
        for axis in self.order {
            let gap = if self.gaps.contains(&axis) { GAP * (1 + ordinal) * ty.block_bytes() } else { 0 };
            nb[axis] = stride + gap;
            stride = nb[axis] * ne[axis];
        }
        let moves = self.offset > 0 || (0..4).any(|axis| ne[axis] > 1 && nb[axis] != packed.nb[axis]);
        moves.then_some(Layout { nb, offset: self.offset * ty.block_bytes(), ..packed })
    }
}

/// The layout of every node, once `input` has the layout `moved`. `None` if a view of it depends on its strides.
fn follow(graph: &Graph, before: &[Layout], input: NodeId, moved: Layout) -> Option<Vec<Layout>> {
    let mut layouts = before.to_vec();
    layouts[input] = moved;
    for (id, node) in graph.nodes.iter().enumerate().filter(|(id, node)| node.storage == input && *id != input) {
        layouts[id] = match &node.kind {
            Kind::View { of, how } => {
                let (old, new) = (graph.layout(*of), layouts[*of]);
                match *how {
                    _ if old.nb == new.nb => Layout { offset: node.layout.offset + moved.offset, ..node.layout },
                    View::Permute(axes) => new.permuted(axes).ok()?,
                    View::Window { offset: 0 } if node.layout.nb == old.nb => Layout { ne: node.layout.ne, ..new },
                    View::Window { .. } | View::Reshape => return None,
                }
            }
            Kind::Op { sources, .. } => {
                let is_target = |source: &&NodeId| graph.nodes[**source].storage == input;
                layouts[*sources.iter().filter(is_target).find(|&&source| graph.layout(source) == node.layout)?]
            }
            Kind::Input(_) => unreachable!("an input owns its storage"),
        };
    }
    Some(layouts)
}

/// Why ggml does not define the graph with these layouts of `input` and its views.
fn breach(graph: &Graph, layouts: &[Layout], input: NodeId) -> Option<String> {
    graph.ops().find_map(|(node, op, sources)| {
        let is_refused = |(position, &source): (usize, &NodeId)| {
            let terms = Terms::of(op, position);
            let can_write = graph.nodes[node].storage != input
                || layouts[node].is_packed()
                || terms.overwrites == Overwrites::Views;
            graph.nodes[source].storage == input && !(terms.allow(&layouts[source]) && can_write)
        };
        let is_refused = sources.iter().enumerate().any(is_refused);
        is_refused.then(|| format!("ggml does not define {} on this view of {}", op.name(), graph.describe(input)))
    })
}

pub fn apply(mut graph: Graph, operands: &Operands, placement: Placement) -> Result<Graph> {
    let mut layouts: Vec<Layout> = graph.nodes.iter().map(|node| node.layout).collect();
    let (mut has_moved, mut first_breach) = (false, None);
    let ordinals = graph.inputs().map(|(input, _)| input).enumerate();
    for (ordinal, input) in ordinals.filter(|(_, input)| operands.nodes.contains(input)) {
        let moved = placement.of(graph.layout(input), ordinal);
        let Some(candidate) = moved.and_then(|moved| follow(&graph, &layouts, input, moved)) else { continue };
        match breach(&graph, &candidate, input) {
            Some(reason) => first_breach = first_breach.or(Some(reason)),
            None => (layouts, has_moved) = (candidate, true),
        }
    }
    ensure!(has_moved || first_breach.is_some(), "this `view` moves no element of the chosen operands");
    if operands.are_named || !has_moved {
        graph.breach = graph.breach.or(first_breach);
    }
    rebuild(graph, &layouts)
}

/// The graph with these layouts. Each input that moved becomes two nodes: its storage, and a view.
fn rebuild(old: Graph, layouts: &[Layout]) -> Result<Graph> {
    let mut graph = Graph { needs: old.needs, breach: old.breach, ..Graph::default() };
    let mut renumbered: Vec<NodeId> = Vec::new();
    for (id, (node, &layout)) in old.nodes.into_iter().zip(layouts).enumerate() {
        let kind = match node.kind {
            Kind::Input(input) if layout != node.layout => {
                // A stray index must give a wrong result, not a crash.
                let gap = if layout.ty.is_integer() { 0.0 } else { f64::NAN };
                let view = strided::input(&mut graph, input.name, input.fill, &layout, gap)?;
                graph.input_mut(graph.nodes[view].storage).constant = input.constant;
                renumbered.push(view);
                continue;
            }
            Kind::Input(input) => Kind::Input(input),
            Kind::View { of, how } => Kind::View { of: renumbered[of], how },
            Kind::Op { op, sources } => Kind::Op { op, sources: sources.iter().map(|&id| renumbered[id]).collect() },
        };
        renumbered.push(graph.nodes.len());
        let storage = if node.storage == id { renumbered[id] } else { graph.nodes[renumbered[node.storage]].storage };
        graph.nodes.push(Node { layout, storage, kind });
    }

    Ok(graph)
}
