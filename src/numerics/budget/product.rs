//! The allowances of one matrix of weights times many columns of activations.
//!
//! For operands that are like independent random numbers, [`Column`] estimates them from moments. For columns with
//! outliers, repeated values or a shared direction, further matrix products give what it would underestimate.

use rayon::prelude::*;

use super::conversion::Rounding;
use super::dot::{Activations, Column};
use super::structure::Likeness;
use super::table::WIDTH;
use super::weights::{WeightRow, WeightRows};
use super::{Allowance, Sum};
use crate::numerics::precision::Dot;
use crate::tensor::Type;
use crate::tensor::formats::Group;
use crate::util::simd;
use crate::util::simd::{multiply_rows, multiply_rows_in_parts, tuned};

/// Columns that share one pass over the weights.
const TILE_COLUMNS: usize = 64;
const TILE_ROWS: usize = 4 * WIDTH;

/// What the model keeps of a matrix of weights.
pub struct Matrix {
    rows: WeightRows,
    height: usize,
    depth: usize,
    worst: WeightRow,
    has_alike_rows: bool,
}

impl Matrix {
    /// `worst` is at least as hard as each of `rows`.
    pub fn new(rows: &[WeightRow], depth: usize, worst: WeightRow) -> Self {
        let has_alike_rows = WeightRow::are_alike(rows, depth);
        Self { rows: WeightRows::new(rows), height: rows.len(), depth, worst, has_alike_rows }
    }
}

/// The products of one column with every row.
pub struct Output<'a> {
    /// What [`Product::read_column`] takes.
    pub column: usize,
    pub results: &'a [f64],
    pub allowances: &'a mut [Allowance],
}

type ReadWeights<'a> = dyn Fn(usize, &mut [f64], &mut Vec<Group>) + Sync + 'a;

pub struct Product<'a> {
    pub matrix: &'a Matrix,
    pub weight_type: Type,
    /// The permitted paths.
    pub dots: &'a [Dot],
    /// Decodes whole rows, from the given one on, and gives their groups if they are quantised.
    pub read_weights: &'a ReadWeights<'a>,
    pub read_column: &'a (dyn Fn(usize, &mut [f64]) + Sync),
}

impl Product<'_> {
    /// Lets each element be off by as much as the loosest path allows.
    pub fn widen(&self, outputs: &mut [Output]) {
        let are_alike = self.matrix.has_alike_rows || self.has_alike_columns(outputs);
        outputs.par_chunks_mut(TILE_COLUMNS).for_each(|outputs| self.widen_tile(outputs, are_alike));
    }

    fn has_alike_columns(&self, outputs: &[Output]) -> bool {
        /// Columns that are too rare for such a sample hold a harmless share of the errors.
        const SAMPLE: usize = 256;
        let (depth, count) = (self.matrix.depth, outputs.len().min(SAMPLE));
        let (mut likeness, mut values) = (Likeness::new(depth), vec![0.0; depth]);
        let compare = |index: usize| {
            (self.read_column)(outputs[index * outputs.len() / count].column, &mut values);
            likeness.next(&values)
        };
        count > 1 && Likeness::is_significant((0..count).map(compare), depth)
    }

    fn widen_tile(&self, outputs: &mut [Output], are_alike: bool) {
        let Matrix { rows, depth, worst, .. } = self.matrix;
        let (mut values, mut paths) = (vec![0.0; *depth], Vec::new());
        let (mut structured, mut columns) = (Vec::new(), Vec::new());
        for output in outputs {
            (self.read_column)(output.column, &mut values);
            let mut activations = Activations::new(self.weight_type, worst, &values);
            paths.clear();
            paths.extend(self.dots.iter().map(|dot| activations.column(dot)));
            if activations.has_structure(are_alike) {
                structured.push((output, self.dots.iter().map(|dot| activations.measured_column(dot)).collect()));
                columns.extend_from_slice(&values);
            } else {
                paths.iter().for_each(|path| path.widen(output.allowances, rows, output.results));
            }
        }
        if !structured.is_empty() {
            self.widen_measured(&mut structured, &columns);
        }
    }

    /// Each output comes with its column under each path, and has its activations in `columns`.
    fn widen_measured(&self, outputs: &mut [(&mut Output, Vec<Column>)], columns: &[f64]) {
        let Matrix { ref rows, height, depth, .. } = *self.matrix;
        let mut measurements = Measurements::new(self, columns);
        let (mut weights, mut groups) = (Vec::new(), Vec::new());
        for first in (0..height).step_by(TILE_ROWS) {
            let tile = first..height.min(first + TILE_ROWS);
            weights.resize(tile.len() * depth, 0.0);
            (self.read_weights)(first, &mut weights, &mut groups);
            measurements.take(&mut weights, &groups);
            for (column, (output, paths)) in outputs.iter_mut().enumerate() {
                for (path, dot) in paths.iter().zip(self.dots) {
                    let [energies, parts, errors] = measurements.of(column, dot);
                    let inputs = [&output.results[tile.clone()], energies, parts, errors];
                    path.widen_measured(first, &mut output.allowances[tile.clone()], rows, inputs);
                }
            }
        }
    }
}

/// The fields of [`Measured`](super::dot::Measured), for one tile of weights at a time.
struct Measurements<'a> {
    depth: usize,
    columns: &'a [f64],
    squares: Vec<f64>,
    roundings: Vec<Rounding>,
    /// The rounding errors of all columns, under one of `roundings` after the other.
    column_errors: Vec<f64>,
    /// Their sums over each group of weights. Empty unless a path has block sums that are taken before quantising.
    group_errors: Vec<f64>,
    energies: Vec<f64>,
    parts: Vec<f64>,
    errors: Vec<f64>,
    /// The errors under those paths, in which they meet the weights' offsets too.
    offset_errors: Vec<f64>,
}

fn has_unquantised_sum(dot: &Dot) -> bool {
    dot.int8.is_some_and(|int8| int8.unquantised_sum)
}

impl<'a> Measurements<'a> {
    fn new(product: &Product, columns: &'a [f64]) -> Self {
        let (depth, mut roundings) = (product.matrix.depth, Vec::new());
        for rounding in product.dots.iter().filter_map(Rounding::of) {
            if !roundings.contains(&rounding) {
                roundings.push(rounding);
            }
        }
        let mut column_errors = vec![0.0; roundings.len() * columns.len()];
        for (rounding, errors) in roundings.iter().zip(column_errors.chunks_mut(columns.len())) {
            columns.chunks(depth).zip(errors.chunks_mut(depth)).for_each(|(x, errors)| rounding.errors(x, errors));
        }
        let format = product.weight_type.block_format().filter(|_| product.dots.iter().any(has_unquantised_sum));
        Self {
            depth,
            columns,
            squares: columns.iter().map(|value| value * value).collect(),
            roundings,
            group_errors: format.map_or_else(Vec::new, |it| column_errors.chunks(it.group).map(simd::sum).collect()),
            column_errors,
            energies: Vec::new(),
            parts: Vec::new(),
            errors: Vec::new(),
            offset_errors: Vec::new(),
        }
    }

    /// Measures the products with the rows in `weights`, and leaves their squares there.
    fn take(&mut self, weights: &mut [f64], groups: &[Group]) {
        let multiply = |left: &[f64], right: &[f64], depth: usize, products: &mut Vec<f64>| {
            products.resize(left.len() / depth * (right.len() / depth), 0.0);
            multiply_rows(left, right, depth, products);
            products.iter_mut().for_each(|product| *product = product.abs());
        };
        multiply(weights, &self.column_errors, self.depth, &mut self.errors);
        if !self.group_errors.is_empty() {
            let offsets: Vec<f64> = groups.iter().map(|group| group.offset).collect();
            multiply(&offsets, &self.group_errors, self.depth * groups.len() / weights.len(), &mut self.offset_errors);
            self.offset_errors.iter_mut().zip(&self.errors).for_each(|(sum, error)| *sum += error);
        }
        self.parts = multiply_rows_in_parts(weights, self.columns, self.depth, Sum::PARTS);
        tuned!(weights.iter_mut().for_each(|weight| *weight *= *weight));
        multiply(weights, &self.squares, self.depth, &mut self.energies);
    }

    /// The energies, parts and errors of one column's products under `dot`.
    fn of(&self, column: usize, dot: &Dot) -> [&[f64]; 3] {
        let columns = self.squares.len() / self.depth;
        let rows = self.energies.len() / columns;
        let meets_offsets = has_unquantised_sum(dot) && !self.group_errors.is_empty();
        let all = if meets_offsets { &self.offset_errors } else { &self.errors };
        let errors = match self.roundings.iter().position(|&rounding| Some(rounding) == Rounding::of(dot)) {
            Some(rounding) => &all[(rounding * columns + column) * rows..][..rows],
            None => &[0.0; TILE_ROWS][..rows],
        };
        [&self.energies[column * rows..][..rows], &self.parts[column * rows..][..rows], errors]
    }
}
