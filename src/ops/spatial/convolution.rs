//! The reference of every convolution: each result is the dot product of a filter with a patch of the input.

use std::sync::Mutex;

use anyhow::Result;
use rayon::prelude::*;

use super::window::{Direction, Window};
use crate::graph::{Context, Graph, NodeId, Op, Reference};
use crate::numerics::budget::product::{Matrix, Output, Product};
use crate::numerics::budget::{Allowance, Budget, WeightRow};
use crate::numerics::precision::Requests;
use crate::tensor::{Operand, Shape, Type};
use crate::util::simd::multiply_rows;

/// The patches of one tile stay in cache.
const TILE_ELEMENTS: usize = 1 << 16;
/// Deep patches still come several to a tile, as long as they take no more memory than this.
const MAX_TILE_ELEMENTS: usize = 1 << 22;

/// The input is `[positions, inputs, groups, batch]` and the result `[positions, outputs, groups, batch]`.
/// The kernel is `[taps, inputs, outputs, groups]`, or `[taps, outputs, inputs]` if transposed.
#[derive(Clone, Copy)]
pub struct Convolution {
    pub window: Window,
    pub direction: Direction,
    /// The channels of one group.
    pub inputs: usize,
    pub outputs: usize,
    pub groups: usize,
}

/// Consecutive positions in one group of one image.
struct Tile {
    group: usize,
    /// The index of the result for the first position and the group's first channel.
    first: usize,
    patches: Vec<f64>,
}

impl Convolution {
    /// Adds `op`, which computes this convolution of a kernel and an input.
    pub fn apply(self, graph: &mut Graph, op: impl Op, sources: [NodeId; 2], shape: Shape) -> Result<NodeId> {
        let result = graph.apply(op, &sources, Type::F32, shape)?;
        self.window.check_work(self.direction, graph.layout(sources[1]).elements())?;
        Ok(result)
    }

    fn depth(&self) -> usize {
        self.window.taps() * self.inputs
    }

    /// One row for each output channel, in the order of a patch.
    fn filters(&self, kernel: &Operand) -> Vec<f64> {
        let (stored, taps) = (kernel.values(), self.window.taps());
        if self.direction == Direction::Forward {
            return stored.into_owned();
        }
        let pairs = (0..self.outputs).flat_map(|output| (0..self.inputs).map(move |input| (output, input)));
        pairs.flat_map(|(output, input)| &stored[(input * self.outputs + output) * taps..][..taps]).copied().collect()
    }

    /// `compute` gives a tile's `[outputs, positions]`, which go to their places in the result.
    fn map_tiles<T: Copy + Default + Send>(&self, input: &[f64], compute: impl Fn(Tile) -> Vec<T> + Sync) -> Vec<T> {
        let (plane, positions) = self.window.planes(self.direction);
        let images = input.par_chunks(plane * self.inputs);
        let tile_len = (TILE_ELEMENTS / self.depth()).clamp(16, 1024).min(MAX_TILE_ELEMENTS.div_ceil(self.depth()));
        let result = Mutex::new(vec![T::default(); images.len() * self.outputs * positions]);
        images.enumerate().for_each(|(image, channels)| {
            (0..positions).into_par_iter().step_by(tile_len).for_each(|start| {
                let patches = self.window.patches(self.direction, channels, start..positions.min(start + tile_len));
                let first = image * self.outputs * positions + start;
                let computed = compute(Tile { group: image % self.groups, first, patches });
                let mut result = result.lock().expect("no holder panics");
                for (position, items) in computed.chunks(self.outputs).enumerate() {
                    for (output, item) in items.iter().enumerate() {
                        result[first + output * positions + position] = *item;
                    }
                }
            });
        });
        result.into_inner().expect("no holder panics")
    }

    /// `sources` are the kernel and the input.
    pub fn reference(self, sources: &[Operand]) -> Reference {
        let (filters, depth) = (self.filters(&sources[0]), self.depth());
        let values = self.map_tiles(&sources[1].values(), |tile| {
            let mut products = vec![0.0; tile.patches.len() / depth * self.outputs];
            let filters = &filters[tile.group * self.outputs * depth..][..self.outputs * depth];
            multiply_rows(filters, &tile.patches, depth, &mut products);
            products
        });
        Reference::new(values, move |context| self.budget(context, &filters))
    }

    fn budget(&self, context: &Context, filters: &[f64]) -> Budget {
        let (weight_type, (_, positions)) = (context.sources[0].ty(), self.window.planes(self.direction));
        let (dots, depth) = (context.arithmetic.dots(weight_type, Requests::default()), self.depth());
        let rows = WeightRow::each(filters, &[], depth);
        let worst = WeightRow::worst(&rows);
        let matrices: Vec<_> = rows.chunks(self.outputs).map(|rows| Matrix::new(rows, depth, worst)).collect();
        let allowances = self.map_tiles(&context.sources[1].values(), |tile| {
            let of_position = |position| context.result[tile.first + position..].iter().step_by(positions);
            let count = tile.patches.len() / depth;
            let results: Vec<f64> = (0..count).flat_map(|at| of_position(at).take(self.outputs)).copied().collect();
            let mut all = vec![Allowance::default(); results.len()];
            let outputs = results.chunks(self.outputs).zip(all.chunks_mut(self.outputs)).enumerate();
            let mut outputs: Vec<_> =
                outputs.map(|(column, (results, allowances))| Output { column, results, allowances }).collect();
            let copy = |from: &[f64], row: usize, to: &mut [f64]| to.copy_from_slice(&from[row * depth..][..to.len()]);
            let product = Product {
                matrix: &matrices[tile.group],
                weight_type,
                dots: &dots,
                read_weights: &|first, values, _| copy(filters, tile.group * self.outputs + first, values),
                read_column: &|column, values| copy(&tile.patches, column, values),
            };
            product.widen(&mut outputs);
            all
        });
        Budget::Each(allowances.into())
    }
}
