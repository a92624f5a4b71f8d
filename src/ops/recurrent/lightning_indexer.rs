//! LIGHTNING_INDEXER, with which DeepSeek's sparse attention ranks keys:
//! `score[key, token] = Σₕ wₕ · max(qₕ · k, 0) + mask`. All heads share the keys.

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::narrowing::Narrowing;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, indices, uniform};
use crate::graph::{Context, Graph, Op, Params, RawNode, Reference};
use crate::numerics::budget::{Allowance, Budget, Moments, SIGMAS, Sum};
use crate::numerics::precision::Accumulator;
use crate::ops::formula::{decode, row};
use crate::ops::{Definition, check_work};
use crate::tensor::{Layout, Operand, Type};
use crate::util::simd;
use crate::util::simd::{multiply_rows, tuned};

pub const CASES: &[Definition] = &[Definition {
    name: "LIGHTNING_INDEXER",
    forms: &["hsk=128,nh=64,kv=256,nb=8,ns=1,nm=1,type_K=f16"],
    extras: "kv_view=0",
    read: Some(read),
    build,
}];

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let [depth, heads, keys, tokens, streams, masks] = params.sizes(["hsk", "nh", "kv", "nb", "ns", "nm"])?;
    ensure!(streams.is_multiple_of(masks), "`ns` must be a multiple of `nm`");
    // The reference holds a token's products, which are in no tensor that a limit on memory would count.
    ensure!(heads.saturating_mul(keys) <= 1 << 26, "the case is too large: `nh` times `kv` is above 2^26");
    let cache = [depth, 1, if params.flag("kv_view")? { 2 * keys } else { keys }, streams];
    // The mask shrinks with the queries, so that it does not drown their scores.
    let offset = params.signal()?.amax.min(1.0);
    let mask = Fill::rows(move |row, values| {
        uniform(row.rng, -offset, offset, values);
        // The first key stays visible, so that every row has a score.
        values[1..].iter_mut().filter(|_| indices::below(row.rng, 8) == 0).for_each(|value| *value = f64::NEG_INFINITY);
    });
    let sources = [
        graph.input("q", Type::F32, [depth, heads, tokens, streams], params.signal()?.fill())?,
        graph.input_within("k", params.real_type("type_K")?, [depth, 1, keys, streams], cache, Fill::weights())?,
        graph.input("w", Type::F32, [heads, tokens, 1, streams], Fill::uniform(-1.0, 1.0))?,
        graph.input("mask", Type::F16, [keys, tokens, 1, masks], mask)?,
    ];
    graph.apply(Indexer, &sources, Type::F32, [keys, tokens, 1, streams])?;
    check_work([streams, tokens, heads, keys])
}

struct Indexer;

/// The scores, and for each the sum of its heads' squared terms.
fn scores(sources: &[Operand]) -> (Vec<f64>, Vec<f64>) {
    let ([depth, heads, tokens, streams], [keys, _, _, masks]) = (sources[0].shape(), sources[3].shape());
    let [k, w] = decode(&sources[1..]);
    let [mut scores, mut energies] = [(); 2].map(|()| vec![0.0; keys * tokens * streams]);
    let rows = scores.par_chunks_mut(keys).zip(energies.par_chunks_mut(keys)).enumerate();
    let room = || (vec![0.0; heads * depth], vec![0.0; heads * keys]);
    rows.for_each_init(room, |(q, products), (number, (scores, energies))| {
        let (token, stream) = (number % tokens, number / tokens);
        sources[0].read_rows(number * heads, q);
        sources[3].read_rows(stream % masks * tokens + token, scores);
        multiply_rows(row(&k, keys * depth, stream), q, depth, products);
        tuned!(for (products, w) in products.chunks(keys).zip(row(&w, heads, number)) {
            for ((score, energy), &product) in scores.iter_mut().zip(energies.iter_mut()).zip(products) {
                let term = w * simd::larger(product, 0.0);
                *score += term;
                *energy += term * term;
            }
        });
    });
    (scores, energies)
}

/// For each dimension, the square of the factor by which an error of a key reaches a token's score.
fn leverage(queries: &[f64], weights: &[f64]) -> Vec<f64> {
    let depth = queries.len() / weights.len();
    let [mut sums, mut squares] = [(); 2].map(|()| vec![0.0; depth]);
    tuned!(for (query, w) in queries.chunks(depth).zip(weights) {
        for ((sum, square), q) in sums.iter_mut().zip(&mut squares).zip(query) {
            *sum += q * w;
            *square += (q * w) * (q * w);
        }
    });
    // The heads add up as unrelated terms if few are active together, and as they are if all are.
    squares.into_iter().zip(sums).map(|(square, sum): (f64, f64)| square.max(sum * sum)).collect()
}

fn budget(context: &Context, head_energies: &[f64]) -> Budget {
    let ([depth, heads, tokens, _], keys) = (context.sources[0].shape(), context.sources[1].shape()[2]);
    let [k, w] = decode(&context.sources[1..]);
    let narrowing = Narrowing::of(context.arithmetic);
    let key_moments: Vec<Moments> = k.chunks(depth).map(Moments::of).collect();
    let squares: Vec<f64> = k.iter().map(|k| k * k).collect();
    // Blocks are decoded in the narrow format, with errors that follow their largest value.
    let is_quantised = context.sources[1].ty().block_format().is_some();

    let of_row = |number: usize| {
        let (stream, mut q, w) = (number / tokens, vec![0.0; heads * depth], row(&w, heads, number));
        context.sources[0].read_rows(number * heads, &mut q);
        let leverage = leverage(&q, w);
        let mut energies = vec![0.0; keys];
        multiply_rows(row(&squares, keys * depth, stream), &leverage, depth, &mut energies);
        let (total_leverage, queries, weights) = (leverage.iter().sum::<f64>(), Moments::of(&q), Moments::of(w));
        let key_moments = &key_moments[stream * keys..];

        (0..keys).map(move |key| {
            let (score, head_energy) = (context.result[number * keys + key], head_energies[number * keys + key]);
            if !score.is_finite() {
                return Allowance::default();
            }
            let (energy, key) = (energies[key], key_moments[key]);
            let dots = Sum { terms: depth as f64, energy, total: head_energy.sqrt(), grid: 0.0 };
            let over_heads = Sum { terms: heads as f64 + 1.0, energy: head_energy, total: score.abs(), grid: 0.0 };
            let summing: f64 = [dots, over_heads].iter().map(|sum| sum.allowance(Accumulator::default()).reach()).sum();
            let Some(Narrowing { rounding, range }) = narrowing else { return Allowance::bound(summing) };

            let decoding = if is_quantised { key.peak * key.peak * total_leverage } else { 0.0 };
            let operands = rounding * (SIGMAS * ((2.0 * energy + decoding) / 3.0).sqrt() + score.abs());
            let underflow = SIGMAS * range.subnormal_error() * (weights.squares * key.squares + total_leverage).sqrt();
            let overflows = queries.peak >= range.overflow_threshold();
            // The maximum turns NaN into 0, so an overflow can leave any finite score.
            let loss = if overflows { f64::INFINITY } else { underflow };
            Allowance { sigma: 0.0, bias: summing + operands, loss, overflows }
        })
    };
    Budget::Each((0..context.result.len() / keys).into_par_iter().flat_map_iter(of_row).collect())
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [q, k, w, mask] = node.all()?;
    let ([depth, heads, tokens, streams], keys, masks) = (q.ne, k.ne[2], mask.ne[3]);
    node.fits(k.ne == [depth, 1, keys, streams] && w.ne == [heads, tokens, 1, streams])?;
    node.fits(mask.ne == [keys, tokens, 1, masks] && streams.is_multiple_of(masks))?;
    node.gives(Type::F32, [keys, tokens, 1, streams])?;
    Ok(Box::new(Indexer))
}

impl Op for Indexer {
    fn name(&self) -> &'static str {
        "LIGHTNING_INDEXER"
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(ggml_lightning_indexer, (sources[0], sources[1], sources[2], sources[3]))
    }

    fn flops(&self, sources: &[Layout], result: &Layout) -> f64 {
        let [depth, heads, ..] = sources[0].ne;
        (2 * (depth + 1) * heads + 1) as f64 * result.elements() as f64
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        let (scores, head_energies) = scores(sources);
        Reference::new(scores, move |context| budget(context, &head_energies))
    }
}
