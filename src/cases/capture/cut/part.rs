//! A graph on a part of each of its tensors.

use std::ops::Range;

use anyhow::Result;

use super::axes::Dimension;
use crate::cases::capture::draft::Draft;
use crate::graph::{NodeId, RawEntry, RawKind, View};
use crate::tensor::{Layout, Shape};

#[derive(Clone, Copy, PartialEq)]
pub enum Strides {
    /// Every source becomes contiguous.
    Packed,
    /// A view stays one, with zeros in its gaps.
    Kept,
}

/// The part of a node that is in the `kept` range of each dimension.
fn window(mut layout: Layout, node: NodeId, kept: &[(&Dimension, Range<usize>)]) -> Layout {
    for (dimension, range) in kept {
        for &(_, axis) in dimension.axes.iter().filter(|(other, _)| *other == node) {
            let sharing = (dimension.size / layout.ne[axis]).max(1);
            let (start, end) = (range.start / sharing, range.end.div_ceil(sharing).min(layout.ne[axis]));
            layout.offset += start / if axis == 0 { layout.ty.block_len() } else { 1 } * layout.nb[axis];
            layout.ne[axis] = end.saturating_sub(start);
        }
    }
    layout
}

/// What a distance in bytes within `old` is within `new`, which is a part of it in other memory.
fn moved(mut bytes: usize, old: &Layout, new: &Layout) -> usize {
    let mut axes: Vec<usize> = (0..4).filter(|&axis| (axis == 0 || old.ne[axis] > 1) && old.nb[axis] > 0).collect();
    axes.sort_by_key(|&axis| usize::MAX - old.nb[axis]);
    let step = |axis: usize| {
        let steps = bytes / old.nb[axis];
        bytes %= old.nb[axis];
        steps * new.nb[axis]
    };
    axes.into_iter().map(step).sum()
}

/// A view of a computed node, whose layout has changed from `old` to `new`.
fn view(layout: Layout, ne: Shape, how: View, [old, new]: [Layout; 2]) -> Result<(Layout, View)> {
    let packed = Layout { offset: new.offset, ..Layout::contiguous(layout.ty, ne)? };
    Ok(match how {
        View::Permute(axes) => (new.permuted(axes)?, how),
        View::Reshape => (packed, how),
        View::Window { offset } => {
            let nb = if layout.is_packed() { packed.nb } else { layout.nb.map(|stride| moved(stride, &old, &new)) };
            let offset = moved(offset, &old, &new);
            (Layout { nb, offset: new.offset + offset, ..packed }, View::Window { offset })
        }
    })
}

/// Adds an input that holds `part` of the input `like`, and gives the node that ops read it by.
fn source(new: &mut Draft, like: &RawEntry, bytes: &[u8], part: Layout, keeps_strides: bool) -> Result<NodeId> {
    part.check()?;
    let (ty, storage, kind) = (part.ty, new.bytes.len(), like.kind.clone());
    if !keeps_strides {
        let layout = Layout::contiguous(ty, part.ne)?;
        return Ok(new.push(RawEntry { layout, storage, kind }, part.gather(bytes).into()));
    }
    // A fault may depend on the alignment, or on there being an offset at all.
    let offset = part.offset.min(ty.block_bytes() * (16 + part.offset / ty.block_bytes() % 16));
    let layout = Layout { offset, ..part };
    let mut flat = vec![0; layout.end()];
    part.spans().zip(layout.spans()).for_each(|(from, to)| flat[to].copy_from_slice(&bytes[from]));
    let whole = Layout::contiguous(ty, [flat.len() / ty.block_bytes() * ty.block_len(), 1, 1, 1])?;
    let of = new.push(RawEntry { layout: whole, storage, kind }, flat.into());
    let kind = RawKind::View { of, how: View::Window { offset } };
    Ok(new.push(RawEntry { layout, storage, kind }, Vec::new().into()))
}

/// Its ops may refuse the new shapes, which reading the graph tells.
pub fn part(old: &Draft, kept: &[(&Dimension, Range<usize>)], strides: Strides) -> Result<Draft<'static>> {
    let (mut new, mut places) = (Draft::default(), vec![0; old.bytes.len()]);
    for (node, entry) in old.graph.nodes.iter().enumerate() {
        let part = window(entry.layout, node, kept);
        let placed = |node: NodeId| new.graph.nodes[places[node]].clone();
        let entry = match (old.input_under(node), &entry.kind) {
            (Some(_), _) if !old.is_source(node) => continue,
            (Some(input), _) => {
                let keeps_strides = strides == Strides::Kept && !(entry.layout.is_packed() && entry.layout.offset == 0);
                places[node] = source(&mut new, &old.graph.nodes[input], &old.bytes[input], part, keeps_strides)?;
                continue;
            }
            (None, RawKind::Op { op, op_params, sources }) => {
                let sources = sources.iter().map(|source| source.map(|source| places[source])).collect();
                let kind = RawKind::Op { op: op.clone(), op_params: *op_params, sources };
                match old.overwritten(node) {
                    Some(target) => RawEntry { kind, ..placed(target) },
                    None => RawEntry { layout: Layout::contiguous(part.ty, part.ne)?, storage: new.bytes.len(), kind },
                }
            }
            (None, &RawKind::View { of, how }) => {
                let (layout, how) = view(entry.layout, part.ne, how, [old.graph.nodes[of].layout, placed(of).layout])?;
                RawEntry { layout, storage: placed(of).storage, kind: RawKind::View { of: places[of], how } }
            }
            (None, RawKind::Input { .. }) => unreachable!("an input is under itself"),
        };
        places[node] = new.push(entry, Vec::new().into());
    }
    Ok(new)
}
