//! What the matrix products share: precision requests, inputs, and the tiled f64 reference.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use crate::ggml::functions::*;
use crate::ggml::{Builder, Setter, Tensor};
use crate::graph::inputs::{Distribution, Fill, Signal, probes};
use crate::graph::{Context, OpParams, RawNode, Reference};
use crate::numerics::budget::product::{Matrix, Output, Product};
use crate::numerics::budget::{Allowance, Budget, WeightRow};
use crate::numerics::precision::{Precision, Requests};
use crate::tensor::formats::Group;
use crate::tensor::{Layout, Operand, Type};
use crate::util::simd::multiply_rows;

/// MUL_MAT and MUL_MAT_ID keep the request for their sums in slot 0, and that for their activations in slot 3.
pub fn op_params(requests: Requests) -> OpParams {
    OpParams::integers([requests.accumulator as i32, 0, 0, requests.activations as i32])
}

pub fn requests(node: &RawNode) -> Requests {
    let [sums, _, _, activations] = node.integers(0);
    Requests {
        accumulator: Precision::among(Precision::FOR_SUMS, sums),
        activations: Precision::among(Precision::FOR_ACTIVATIONS, activations),
    }
}

/// Whether a product can take these weights and activations.
pub fn can_multiply(weights: Layout, activations: Layout) -> bool {
    !weights.ty.is_integer() && activations.ty.float().is_some() && weights.ne[0] == activations.ne[0]
}

/// `older` is the op's own setter, which knows only F32, in builds that lack the common one.
pub fn request_precision(
    ggml: &Builder,
    node: Tensor,
    Requests { accumulator, activations }: Requests,
    older: Option<Setter<(Tensor, i32), ()>>,
) -> Result<Tensor> {
    match older.filter(|_| !ggml.has(ggml_prec_set_acc)) {
        _ if accumulator == Precision::Def => {}
        Some(older) => {
            ensure!(accumulator == Precision::F32, "the build lacks requests for sums other than F32");
            ggml.set(older, (node, accumulator as i32))?;
        }
        None => ggml.set(ggml_prec_set_acc, (node, accumulator as i32))?,
    }
    if activations != Precision::Def {
        ggml.set(ggml_prec_set_src, (node, activations as i32, 1))?;
    }
    Ok(node)
}

pub fn activations(signal: Signal, weights: Type) -> Fill {
    let is_quantised_probe = signal.dist == Distribution::Probe && weights.block_format().is_some();
    if is_quantised_probe { probes::eight_bit_activations(signal.amax) } else { signal.fill() }
}

/// One row of the result: a weight matrix times a row of activations.
#[derive(Clone, Copy)]
pub struct Pair {
    pub matrix: usize,
    pub activations: usize,
}

struct Tile {
    first_row: usize,
    rows: Vec<WeightRow>,
    products: Vec<f64>,
}

/// Decodes one matrix in tiles that stay in cache, and multiplies each with all of `columns`.
fn multiply_matrix(weights: &Operand, matrix: usize, columns: &[f64]) -> Vec<Tile> {
    let [k, m, ..] = weights.shape();
    let tile_rows = if columns.len() / k > 16 { 96 } else { (16_384 / k).max(8) };
    let tile = |(decoded, groups): &mut (Vec<f64>, Vec<Group>), first_row: usize| {
        decoded.resize(tile_rows.min(m - first_row) * k, 0.0);
        weights.read_rows_and_groups(matrix * m + first_row, decoded, groups);
        let rows = WeightRow::each(decoded, groups, k);
        let mut products = vec![0.0; rows.len() * columns.len() / k];
        multiply_rows(decoded, columns, k, &mut products);
        Tile { first_row, rows, products }
    };
    (0..m).into_par_iter().step_by(tile_rows).map_init(Default::default, tile).collect()
}

/// `sources` starts with the weights and the activations. A row without a pair is NaN.
pub fn reference(sources: &[Operand], pairs: Vec<Option<Pair>>, requests: Requests) -> Reference {
    let [k, m, ..] = sources[0].shape();
    let mut users: BTreeMap<usize, Vec<(usize, usize)>> = BTreeMap::new();
    for (output, pair) in pairs.iter().enumerate() {
        if let Some(pair) = pair {
            users.entry(pair.matrix).or_default().push((output, pair.activations));
        }
    }
    let multiply = |(&matrix, users): (&usize, &Vec<(usize, usize)>)| {
        let mut columns = vec![0.0; users.len() * k];
        users.iter().zip(columns.chunks_mut(k)).for_each(|((_, row), column)| sources[1].read_rows(*row, column));
        (matrix, multiply_matrix(&sources[0], matrix, &columns))
    };

    let mut values = vec![f64::NAN; pairs.len() * m];
    let mut matrices: BTreeMap<usize, Vec<WeightRow>> = BTreeMap::new();
    for (matrix, tiles) in users.par_iter().map(multiply).collect::<Vec<_>>() {
        for tile in tiles {
            for ((output, _), products) in users[&matrix].iter().zip(tile.products.chunks(tile.rows.len())) {
                values[output * m + tile.first_row..][..products.len()].copy_from_slice(products);
            }
            matrices.entry(matrix).or_default().extend(tile.rows);
        }
    }
    let worst = WeightRow::worst(&matrices.values().map(|rows| WeightRow::worst(rows)).collect::<Vec<_>>());
    let matrices = matrices.into_iter().map(|(matrix, rows)| (matrix, Matrix::new(&rows, k, worst))).collect();
    Reference::new(values, move |context| budget(context, &pairs, &matrices, requests))
}

fn budget(context: &Context, pairs: &[Option<Pair>], matrices: &BTreeMap<usize, Matrix>, requests: Requests) -> Budget {
    let (weights, activations) = (&context.sources[0], &context.sources[1]);
    let m = weights.shape()[1];
    let dots = context.arithmetic.dots_between(weights.ty(), activations.ty(), requests);

    let mut all = vec![Allowance::default(); context.result.len()];
    let mut outputs: BTreeMap<usize, Vec<Output>> = BTreeMap::new();
    for ((allowances, results), pair) in all.chunks_mut(m).zip(context.result.chunks(m)).zip(pairs) {
        if let Some(pair) = pair {
            outputs.entry(pair.matrix).or_default().push(Output { column: pair.activations, results, allowances });
        }
    }
    outputs.into_par_iter().for_each(|(matrix, mut outputs)| {
        let product = Product {
            matrix: &matrices[&matrix],
            weight_type: weights.ty(),
            dots: &dots,
            read_weights: &|first, values, groups| weights.read_rows_and_groups(matrix * m + first, values, groups),
            read_column: &|column, values| activations.read_rows(column, values),
        };
        product.widen(&mut outputs);
    });
    Budget::Each(all.into())
}
