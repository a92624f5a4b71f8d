//! Which axes of a graph's tensors count the same thing, and so must be cut together.

use crate::cases::capture::draft::Draft;
use crate::graph::{NodeId, RawKind};

/// A node and one of its axes.
pub type Axis = (NodeId, usize);

/// For an op's result and then for each slot, a letter for each axis. Axes with the same letter belong together.
const LETTERS: [(&str, &[&str]); 12] = [
    ("MUL_MAT", &["mnhb", "kmhb", "knhb"]),
    ("MUL_MAT_ID", &["mut", "km", "kut", "ut"]),
    ("OUT_PROD", &["mnhb", "mkhb", "nkhb"]),
    ("ADD_ID", &["cut", "cut", "c", "ut"]),
    ("GET_ROWS", &["crhb", "c.hb", "rhb"]),
    ("SET_ROWS", &["c.hb", "crhb", "rhb", "c.hb"]),
    ("ROPE", &["chtb", "chtb", "t"]),
    ("ROPE_BACK", &["chtb", "chtb", "t"]),
    ("SOFT_MAX", &["kqhb", "kqhb", "kqhb", "h"]),
    ("FLASH_ATTN_EXT", &["vhqb", "dqhb", "dkhb", "vkhb", "kqhb", "h"]),
    ("SSM_CONV", &["c.s", ".cs", ".c"]),
    ("IM2COL", &["...b", "", "...b"]),
];

/// Those of every tensor of any other op.
const ELEMENTWISE: &str = "abcd";

/// Axes that count one thing, such as tokens or heads. The size of each divides the largest.
pub struct Dimension {
    pub axes: Vec<Axis>,
    pub size: usize,
    /// It can be cut only at multiples of this, since it runs along quantised rows.
    pub unit: usize,
}

/// Groups of axes that one node ties together, and the axes that it forbids to cut.
fn ties(draft: &Draft, node: NodeId) -> (Vec<Vec<Axis>>, Vec<Axis>) {
    let (entry, size) = (&draft.graph.nodes[node], |(node, axis): Axis| draft.graph.nodes[node].layout.ne[axis]);
    let (mut groups, mut fixed) = (Vec::<Vec<Axis>>::new(), Vec::new());
    match &entry.kind {
        RawKind::Op { op, sources, .. } => {
            let own = LETTERS.iter().find(|(name, _)| name == op).map(|(_, letters)| *letters);
            let mut lettered = Vec::new();
            for (place, tensor) in [&Some(node)].into_iter().chain(sources).enumerate() {
                let letters = own.map_or(ELEMENTWISE, |own| own.get(place).copied().unwrap_or_default());
                let axes = tensor.iter().flat_map(|&tensor| (0..4).map(move |axis| (tensor, axis)));
                lettered.extend(letters.chars().zip(axes).filter(|(letter, axis)| *letter != '.' && size(*axis) > 1));
            }
            lettered.sort_by_key(|(letter, _)| *letter);
            for alike in lettered.chunk_by(|a, b| a.0 == b.0) {
                // Shared heads and broadcast operands divide the first size. The rows of a padded mask exceed it.
                let axes = alike.iter().map(|(_, axis)| *axis);
                groups.push(axes.filter(|axis| size(alike[0].1).is_multiple_of(size(*axis))).collect());
            }
            let target = draft.overwritten(node).into_iter();
            groups.extend(target.flat_map(|target| (0..4).map(move |axis| vec![(node, axis), (target, axis)])));
        }
        &RawKind::View { of, .. } if draft.input_under(node).is_none() => {
            let step = |(node, axis): Axis| (size((node, axis)), draft.graph.nodes[node].layout.nb[axis]);
            for (one, other) in [(node, of), (of, node)] {
                for axis in (0..4).map(|axis| (one, axis)).filter(|axis| size(*axis) > 1) {
                    match (0..4).map(|axis| (other, axis)).find(|twin| step(*twin) == step(axis)) {
                        Some(twin) => groups.push(vec![axis, twin]),
                        None => fixed.push(axis),
                    }
                }
            }
        }
        _ => {}
    }
    (groups, fixed)
}

/// The longest first, but rows last: a shorter row changes every sum.
pub fn dimensions(draft: &Draft) -> Vec<Dimension> {
    let layout = |node: NodeId| draft.graph.nodes[node].layout;
    let tensors =
        (0..draft.graph.nodes.len()).filter(|&node| draft.input_under(node).is_none() || draft.is_source(node));
    let mut groups: Vec<Vec<Axis>> = tensors.flat_map(|node| (0..4).map(move |axis| vec![(node, axis)])).collect();
    let mut fixed = Vec::new();
    for (tied, its_fixed) in (0..draft.graph.nodes.len()).map(|node| ties(draft, node)) {
        for tie in tied {
            let joined = groups.extract_if(.., |group| group.iter().any(|axis| tie.contains(axis))).flatten().collect();
            groups.push(joined);
        }
        fixed.extend(its_fixed);
    }
    let dimension = |axes: Vec<Axis>| {
        let size = axes.iter().map(|&(node, axis)| layout(node).ne[axis]).max()?;
        let rows = axes.iter().filter(|(_, axis)| *axis == 0);
        let unit = rows.map(|&(node, _)| layout(node).ty.block_len()).max().unwrap_or(1);
        let divides = |&(node, axis): &Axis| size.is_multiple_of(layout(node).ne[axis]);
        let is_free = axes.iter().all(|axis| divides(axis) && !fixed.contains(axis));
        (size > unit && is_free).then_some(Dimension { axes, size, unit })
    };
    let mut dimensions: Vec<Dimension> = groups.into_iter().filter_map(dimension).collect();
    let is_along_rows = |&(node, axis): &Axis| axis == 0 && draft.input_under(node).is_some();
    dimensions.sort_by_key(|it| (it.axes.iter().filter(|axis| is_along_rows(axis)).count() > 1, usize::MAX - it.size));
    dimensions
}
