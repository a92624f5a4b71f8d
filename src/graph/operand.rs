//! A tensor as a reference reads it: f64 values in logical order, decoded on demand.

use std::borrow::Cow;

use super::{Layout, Shape};
use crate::formats::{Group, Type};

#[derive(Clone, Copy)]
enum Data<'a> {
    /// The very bytes that the backend got.
    Stored(&'a [u8]),
    Computed(&'a [f64]),
}

#[derive(Clone, Copy)]
pub struct Operand<'a> {
    layout: &'a Layout,
    data: Data<'a>,
}

impl<'a> Operand<'a> {
    pub fn stored(layout: &'a Layout, storage: &'a [u8]) -> Self {
        Self { layout, data: Data::Stored(storage) }
    }

    pub fn computed(layout: &'a Layout, values: &'a [f64]) -> Self {
        Self { layout, data: Data::Computed(values) }
    }

    pub fn ty(&self) -> Type {
        self.layout.ty
    }

    pub fn shape(&self) -> Shape {
        self.layout.ne
    }

    /// The bytes of an input in logical order, without gaps.
    pub fn bytes(&self) -> Option<Vec<u8>> {
        let Data::Stored(storage) = self.data else { return None };
        Some(self.layout.gather(storage))
    }

    /// Fills `values` with whole rows, starting at row `first`.
    pub fn read_rows(&self, first: usize, values: &mut [f64]) {
        let (ty, len) = (self.ty(), self.layout.ne[0]);
        match self.data {
            Data::Computed(all) => values.copy_from_slice(&all[first * len..][..values.len()]),
            Data::Stored(storage) => {
                for (row, mut rest) in (first..).zip(values.chunks_exact_mut(len)) {
                    for span in self.layout.row_spans(row) {
                        let (now, later) = rest.split_at_mut(span.len() / ty.block_bytes() * ty.block_len());
                        ty.decode(&storage[span], now);
                        rest = later;
                    }
                }
            }
        }
    }

    pub fn values(&self) -> Cow<'a, [f64]> {
        if let Data::Computed(values) = self.data {
            return Cow::Borrowed(values);
        }
        let mut values = vec![0.0; self.layout.elements()];
        self.read_rows(0, &mut values);
        Cow::Owned(values)
    }

    /// The steps and offsets of a quantised row; nothing for other types.
    pub fn groups(&self, row: usize) -> impl Iterator<Item = Group> + use<'a> {
        let blocks = match (self.data, self.ty().block_format()) {
            (Data::Stored(storage), Some(format)) => {
                Some((format, &storage[self.layout.row_start(row)..][..self.layout.row_bytes()]))
            }
            _ => None,
        };
        blocks
            .into_iter()
            .flat_map(|(format, bytes)| bytes.chunks_exact(format.bytes).flat_map(|block| format.groups(block)))
    }
}
