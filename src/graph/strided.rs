//! Inputs with any strides: views of a flat tensor.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};

use super::{Graph, Kind, Node, NodeId, View};
use crate::graph::inputs::Fill;
use crate::tensor::{Layout, row_index};

/// Larger tensors of reals are not worth placing row by row, on one thread.
const MAX_PLACED: usize = 1 << 20;

pub fn is_plain(layout: &Layout) -> bool {
    Layout::contiguous(layout.ty, layout.ne).is_ok_and(|plain| plain == *layout)
}

/// The blocks from the first element to the last.
fn extent(layout: &Layout) -> Result<usize> {
    layout.check()?;
    let Layout { ty, mut ne, nb, .. } = *layout;
    ne[0] /= ty.block_len();
    let mut axes = [0, 1, 2, 3];
    axes.sort_by_key(|&axis| nb[axis]);
    axes.into_iter().filter(|&axis| ne[axis] > 1).try_fold(1, |blocks, axis| {
        let stride = nb[axis] / ty.block_bytes();
        ensure!(stride >= blocks, "the strides {nb:?} make its elements overlap, which cannot be kept");
        stride.checked_mul(ne[axis] - 1).and_then(|reach| reach.checked_add(blocks)).context("it is too large")
    })
}

/// Draws each row as it would be without strides, and puts it in its place: indices and masks depend on their row.
fn placed(fill: &Fill, layout: Layout, gap: f64) -> Fill {
    let (Fill::Values(write) | Fill::Payload { otherwise: write, .. }) = fill.clone();
    Fill::rows(move |row, storage| {
        let (size, mut values) = (layout.ty.block_bytes(), vec![0.0; layout.ne[0]]);
        storage.fill(gap);
        for number in 0..layout.rows() {
            row.index = row_index(layout.ne, number);
            write(row, &mut values);
            for (column, value) in values.iter().enumerate() {
                storage[(layout.row_start(number) + column * layout.nb[0]) / size] = *value;
            }
        }
    })
}

/// An input of this layout. Its gaps hold `gap`, but those of
/// quantised and of very large tensors hold more of the same data.
pub fn input(graph: &mut Graph, name: Cow<'static, str>, fill: Fill, layout: &Layout, gap: f64) -> Result<NodeId> {
    let Layout { ty, ne, offset, .. } = *layout;
    if is_plain(layout) {
        return graph.input(name, ty, ne, fill);
    }
    let elements = extent(layout)?.saturating_add(offset / ty.block_bytes()).saturating_mul(ty.block_len());
    let storage = if ty.is_integer() || (ty.block_len() == 1 && elements <= MAX_PLACED) {
        graph.input(name, ty, [elements, 1, 1, 1], placed(&fill, *layout, gap))?
    } else {
        graph.input(name, ty, [ne[0], elements.div_ceil(ne[0]), 1, 1], fill)?
    };
    let kind = Kind::View { of: storage, how: View::Window { offset } };
    graph.nodes.push(Node { layout: *layout, storage, kind });
    Ok(graph.nodes.len() - 1)
}
