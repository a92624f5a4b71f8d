//! Shapes and strides, in ggml's convention: axis 0 runs along a row.

use std::ops::Range;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::tensor::Type;

pub type Shape = [usize; 4];

/// No tensor may have more elements, which keeps all size arithmetic far from overflow.
const MAX_ELEMENTS: usize = 1 << 40;

/// In bytes, with gaps.
const MAX_REACH: usize = 1 << 56;

/// Where a tensor's elements lie in its storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    pub ty: Type,
    pub ne: Shape,
    /// Strides in bytes; the first is from block to block.
    pub nb: Shape,
    pub offset: usize,
}

/// The indices on axes 1 to 3 of the `row`th row of a tensor.
pub fn row_index(ne: Shape, row: usize) -> [usize; 3] {
    [row % ne[1], row / ne[1] % ne[2], row / (ne[1] * ne[2])]
}

/// The inverse of [`row_index`].
pub fn row_number(ne: Shape, [i1, i2, i3]: [usize; 3]) -> usize {
    (i3 * ne[2] + i2) * ne[1] + i1
}

/// Multiplies two shapes axis by axis. An overflow saturates, and is refused as too large later.
pub fn scaled(ne: Shape, factors: Shape) -> Shape {
    std::array::from_fn(|axis| ne[axis].saturating_mul(factors[axis]))
}

/// Whether `part`, repeated along each axis, makes up `whole`.
pub fn tiles(part: Shape, whole: Shape) -> bool {
    part.iter().zip(whole).all(|(part, whole)| whole.is_multiple_of(*part))
}

impl Layout {
    pub fn contiguous(ty: Type, ne: Shape) -> Result<Self> {
        check_shape(ty, ne)?;
        let row = ty.bytes_for(ne[0]);
        Ok(Self { ty, ne, nb: [ty.block_bytes(), row, row * ne[1], row * ne[1] * ne[2]], offset: 0 })
    }

    /// Fails for a layout from outside that size arithmetic or a decoder could not take. It may be empty.
    pub fn check(&self) -> Result<()> {
        let Self { ty, ne, nb, offset } = *self;
        let at_least_one = |(axis, size): (usize, usize)| {
            if size > 0 {
                size
            } else if axis == 0 {
                ty.block_len()
            } else {
                1
            }
        };
        check_shape(ty, std::array::from_fn(|axis| at_least_one((axis, ne[axis]))))?;
        let reach =
            ne.iter().zip(nb).fold(offset, |reach, (size, stride)| reach.saturating_add(size.saturating_mul(stride)));
        ensure!(
            reach <= MAX_REACH
                && nb.iter().chain([&offset]).all(|bytes| bytes.is_multiple_of(ty.block_bytes()))
                && (ty.block_len() == 1 || nb[0] == ty.block_bytes()),
            "the strides {nb:?} and the offset {offset} do not fit the type {ty}"
        );
        Ok(())
    }

    /// The window of shape `ne` that starts `offset` bytes in and keeps this layout's row strides.
    pub fn window(&self, ne: Shape, offset: usize) -> Result<Self> {
        check_shape(self.ty, ne)?;
        let nb = [self.ty.block_bytes(), self.nb[1], self.nb[2], self.nb[3]];
        Ok(Self { ty: self.ty, ne, nb, offset: self.offset + offset })
    }

    /// Moves axis `i` to position `axes[i]`.
    pub fn permuted(&self, axes: Shape) -> Result<Self> {
        check_permutation(axes)?;
        ensure!(axes[0] == 0 || self.ty.block_len() == 1, "the rows of a {} tensor cannot be permuted", self.ty);
        let mut permuted = *self;
        for (from, to) in axes.into_iter().enumerate() {
            permuted.ne[to] = self.ne[from];
            permuted.nb[to] = self.nb[from];
        }
        Ok(permuted)
    }

    /// Whether the stride of `axis` leaves no gap after the axis before it.
    pub fn is_packed_on(&self, axis: usize) -> bool {
        self.nb[axis]
            == match axis {
                0 => self.ty.block_bytes(),
                1 => self.nb[0] * (self.ne[0] / self.ty.block_len()),
                _ => self.nb[axis - 1] * self.ne[axis - 1],
            }
    }

    /// Whether the elements follow each other in logical order, from any offset.
    pub fn is_packed(&self) -> bool {
        (0..4).all(|axis| self.is_packed_on(axis))
    }

    pub fn elements(&self) -> usize {
        self.ne.iter().product()
    }

    pub fn rows(&self) -> usize {
        self.ne[1..].iter().product()
    }

    pub fn row_bytes(&self) -> usize {
        self.ty.bytes_for(self.ne[0])
    }

    /// One past the last byte of storage that the tensor reaches.
    pub fn end(&self) -> usize {
        if self.elements() == 0 {
            return self.offset;
        }
        self.row_start(self.rows() - 1) + (self.ne[0] / self.ty.block_len() - 1) * self.nb[0] + self.ty.block_bytes()
    }

    pub fn row_start(&self, row: usize) -> usize {
        let [i1, i2, i3] = row_index(self.ne, row);
        self.offset + i1 * self.nb[1] + i2 * self.nb[2] + i3 * self.nb[3]
    }

    /// The tuned twin of [`Self::spans`], for some rows: those that follow each other in memory share a range.
    pub fn joined_spans(&self, rows: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let (layout, row_bytes, block) = (*self, self.row_bytes(), self.ty.block_bytes());
        let joined = match [0, 1, 2, 3].map(|axis| self.is_packed_on(axis)) {
            [true, true, true, true] => self.rows(),
            [true, true, ..] => self.ne[1],
            _ => 1,
        };
        let pieces = if self.is_packed_on(0) { 1 } else { self.ne[0] };
        (rows.start / joined..rows.end.div_ceil(joined)).flat_map(move |run| {
            let (first, end) = (rows.start.max(run * joined), rows.end.min((run + 1) * joined));
            let (start, bytes) = (layout.row_start(first), if pieces == 1 { (end - first) * row_bytes } else { block });
            (0..pieces).map(move |index| start + index * layout.nb[0]).map(move |start| start..start + bytes)
        })
    }

    /// The byte ranges of one row, in order: a single one unless the row itself is strided.
    pub fn row_spans(&self, row: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let (start, stride) = (self.row_start(row), self.nb[0]);
        let (count, bytes) =
            if stride == self.ty.block_bytes() { (1, self.row_bytes()) } else { (self.ne[0], self.ty.block_bytes()) };
        (0..count).map(move |index| start + index * stride..start + index * stride + bytes)
    }

    /// The byte ranges of all elements, in logical order.
    pub fn spans(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.rows()).flat_map(|row| self.row_spans(row))
    }

    /// The tensor's bytes in logical order, without gaps.
    pub fn gather(&self, storage: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.rows() * self.row_bytes());
        self.joined_spans(0..self.rows()).for_each(|span| bytes.extend_from_slice(&storage[span]));
        bytes
    }
}

pub fn check_permutation(axes: Shape) -> Result<()> {
    ensure!((0..4).all(|axis| axes.contains(&axis)), "{axes:?} is not a permutation of the axes 0 to 3");
    Ok(())
}

fn check_shape(ty: Type, ne: Shape) -> Result<()> {
    ensure!(!ne.contains(&0), "a tensor of shape {ne:?} is empty");
    let elements = ne.iter().fold(1usize, |product, &size| product.saturating_mul(size));
    ensure!(elements <= MAX_ELEMENTS, "a tensor of shape {ne:?} has more than 2^40 elements");
    let block = ty.block_len();
    ensure!(ne[0].is_multiple_of(block), "a row of {ty} must be a multiple of {block} long, not {}", ne[0]);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joined_spans_cover_the_bytes_of_their_rows() {
        let whole = Layout::contiguous(Type::F16, [4, 3, 2, 2]).unwrap();
        let windows = [[4, 3, 2, 2], [3, 3, 2, 2], [4, 2, 2, 2], [4, 3, 1, 2]].map(|ne| whole.window(ne, 2).unwrap());
        let permuted = [[1, 0, 2, 3], [0, 2, 1, 3], [3, 1, 2, 0]].map(|axes| whole.permuted(axes).unwrap());
        for layout in windows.into_iter().chain(permuted) {
            for rows in [0..layout.rows(), 1..5, 3..4] {
                let plain = rows.clone().flat_map(|row| layout.row_spans(row)).flatten();
                assert!(layout.joined_spans(rows).flatten().eq(plain), "{layout:?}");
            }
        }
    }
}
