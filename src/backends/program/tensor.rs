//! Where the tensors of a program's graph lie, whatever their type.

use super::wire::{GraphInfo, Span, Tensor};
use crate::tensor::{Layout, Shape, Type};

/// Nodes that compute nothing.
const VIEWS: [&str; 5] = ["NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"];

/// Some of the indices of one axis, in rising order. On axis 0 they count blocks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pick {
    pub axis: usize,
    pub indices: Vec<usize>,
}

impl Tensor {
    /// Forks reuse ids and names, so the sizes must match too.
    pub fn ty(&self) -> Option<Type> {
        let sizes = (self.block_len, self.block_bytes);
        Type::all().find(|ty| ty.name() == self.type_name && (ty.block_len(), ty.block_bytes()) == sizes)
    }

    /// From its own first byte. `None` if it is empty or we lack its type.
    pub fn layout(&self) -> Option<Layout> {
        Some(Layout { ty: self.ty().filter(|_| self.elements() > 0)?, ne: self.ne, nb: self.nb, offset: 0 })
    }

    pub fn is_view(&self) -> bool {
        VIEWS.contains(&self.op.as_str())
    }

    pub fn computes(&self) -> bool {
        !self.is_view() && self.is_computed && self.elements() > 0
    }

    pub fn elements(&self) -> usize {
        self.ne.iter().product()
    }

    fn blocks(&self) -> Shape {
        [self.ne[0] / self.block_len.max(1), self.ne[1], self.ne[2], self.ne[3]]
    }

    /// Without gaps.
    pub fn bytes(&self) -> usize {
        self.blocks().iter().product::<usize>() * self.block_bytes
    }

    /// The bytes from its first element to its last.
    pub fn extent(&self) -> usize {
        let reach = self.blocks().into_iter().zip(self.nb).map(|(count, stride)| count.saturating_sub(1) * stride);
        if self.elements() == 0 { 0 } else { reach.sum::<usize>() + self.block_bytes }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.buffer == other.buffer
            && self.address < other.address + other.extent()
            && other.address < self.address + self.extent()
    }

    pub fn source(&self, slot: usize) -> Option<usize> {
        self.sources.get(slot).copied().flatten()
    }

    /// Those that are present.
    pub fn all_sources(&self) -> impl Iterator<Item = usize> {
        self.sources.iter().copied().flatten()
    }
}

impl GraphInfo {
    /// The nodes among `range` that compute something.
    pub fn computing(&self, range: std::ops::Range<usize>) -> impl DoubleEndedIterator<Item = usize> {
        range.filter(|&node| self.tensors[node].computes())
    }

    /// The node of this graph that computed what `tensor` shows, if one did.
    pub fn producer(&self, mut tensor: usize) -> Option<usize> {
        while tensor < self.nodes && self.tensors[tensor].is_view() {
            tensor = self.tensors[tensor].source(0)?;
        }
        Some(tensor).filter(|&node| node < self.nodes && self.tensors[node].computes())
    }

    /// From a tensor's first element to its last.
    pub fn extent(&self, tensor: usize) -> Span {
        let tensor = &self.tensors[tensor];
        let offset = tensor.address - self.tensors[tensor.owner].address;
        Span { owner: tensor.owner, offset, len: tensor.extent() }
    }

    /// The bytes of the picked elements, in logical order.
    pub fn spans(&self, tensor: usize, picks: &[Pick]) -> Vec<Span> {
        self.spans_along(tensor, picks, [0, 1, 2, 3])
    }

    /// The same bytes in the order of memory, which takes fewer spans for a permuted tensor.
    pub fn footprint(&self, tensor: usize, picks: &[Pick]) -> Vec<Span> {
        let mut axes = [0, 1, 2, 3];
        axes.sort_by_key(|&axis| self.tensors[tensor].nb[axis]);
        self.spans_along(tensor, picks, axes)
    }

    fn spans_along(&self, tensor: usize, picks: &[Pick], axes: Shape) -> Vec<Span> {
        let (first, tensor) = (self.extent(tensor), &self.tensors[tensor]);
        let mut spans = vec![Span { len: tensor.block_bytes, ..first }];
        for axis in axes {
            let (count, stride) = (tensor.blocks()[axis], tensor.nb[axis]);
            let pick = picks.iter().find(|pick| pick.axis == axis);
            if let ([span], None) = (&mut spans[..], pick)
                && span.len == stride
            {
                span.len *= count;
                continue;
            }
            let inner = std::mem::take(&mut spans);
            for index in pick.map_or_else(|| (0..count).collect(), |pick| pick.indices.clone()) {
                for span in inner.iter().map(|span| Span { offset: span.offset + index * stride, ..*span }) {
                    match spans.last_mut() {
                        Some(last) if last.offset + last.len == span.offset => last.len += span.len,
                        _ => spans.push(span),
                    }
                }
            }
        }
        spans.retain(|span| span.len > 0);
        spans
    }
}
