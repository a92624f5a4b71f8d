//! A tensor as a reference reads it: f64 values in logical order, decoded on demand.

use std::borrow::Cow;

use super::{Layout, Shape};
use crate::tensor::Type;
use crate::tensor::formats::Group;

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

    pub fn layout(&self) -> &'a Layout {
        self.layout
    }

    /// Whether these are the exact results of an op, which a backend has only approximately.
    pub fn is_computed(&self) -> bool {
        matches!(self.data, Data::Computed(_))
    }

    pub fn ty(&self) -> Type {
        self.layout.ty
    }

    pub fn shape(&self) -> Shape {
        self.layout.ne
    }

    /// Whether a row lies where it would in a tensor without gaps.
    pub fn has_packed_place(&self, row: usize) -> bool {
        self.layout.row_start(row) == self.layout.offset + row * self.layout.row_bytes()
    }

    /// Fills `values` with whole rows, starting at row `first`.
    pub fn read_rows(&self, first: usize, values: &mut [f64]) {
        self.read(first, values, None);
    }

    /// Also gives the steps and offsets of quantised rows. Other types have none.
    pub fn read_rows_and_groups(&self, first: usize, values: &mut [f64], groups: &mut Vec<Group>) {
        groups.clear();
        self.read(first, values, Some(groups));
    }

    fn read(&self, first: usize, values: &mut [f64], mut groups: Option<&mut Vec<Group>>) {
        let (ty, len) = (self.ty(), self.layout.ne[0]);
        let storage = match self.data {
            Data::Computed(all) => return values.copy_from_slice(&all[first * len..][..values.len()]),
            Data::Stored(storage) => storage,
        };
        let (rows, format, block) = (first..first + values.len() / len, ty.block_format(), ty.block_bytes());
        let mut rest = values;
        for span in self.layout.joined_spans(rows) {
            let now = rest.split_off_mut(..span.len() / block * ty.block_len()).expect("the spans are the rows");
            match format {
                Some(format) => format.decode(&storage[span], now, groups.as_deref_mut()),
                None => ty.decode(&storage[span], now),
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
}
