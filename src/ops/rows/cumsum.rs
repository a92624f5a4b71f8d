//! CUMSUM: each element becomes the sum of its row up to and including itself.

use anyhow::{Result, ensure};

use super::views;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::{Graph, Op, Params, RawNode, Reference};
use crate::numerics::budget::{Allowance, F32_ROUNDING, Sum, binary_grid};
use crate::numerics::precision::Accumulator;
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Type};

pub const CASES: &[Definition] =
    &[Definition { name: "CUMSUM", forms: &["type=f32,ne=[10,5,4,3]"], extras: "v=0", read: Some(read), build }];

/// A parallel scan may take a prefix as the difference of two longer sums. These are the roundings of such
/// sums that can reach one result: a tree over 1024 lanes, and the steps that join lanes, tiles and the carry.
const SCAN_ROUNDINGS: f64 = 16.0;

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    ensure!(params.ty("type") == Type::F32, "ggml defines CUMSUM for f32 only");
    let a = views::operand(params, graph, params.signal()?.fill())?;
    graph.map(CumulativeSum, &[a], false).map(drop)
}

struct CumulativeSum;

fn allowances(terms: &[f64], prefixes: &[f64]) -> impl Iterator<Item = Allowance> {
    let largest = prefixes.iter().fold(0.0, |largest, prefix| prefix.abs().max(largest));
    let energy = terms.iter().map(|term| term * term).sum();
    let whole = Sum { terms: terms.len() as f64, energy, total: largest, grid: binary_grid(terms) };
    let is_exact = whole.is_exact_in(Accumulator::default().into());
    terms.iter().zip(prefixes).scan((0u32, 0.0), move |(count, energy), (term, prefix)| {
        // A term that is as good as zero rounds nothing. Counting it would hide that the others are all alike.
        *count += u32::from(term.abs() > F32_ROUNDING * F32_ROUNDING * largest);
        *energy += term * term;
        let sum = Sum { terms: (*count).max(1).into(), energy: *energy, total: prefix.abs(), grid: 0.0 };
        let error = sum.allowance(Accumulator::default());
        // Neighbours share nearly all of their error, so it is a bound.
        let bias = if is_exact { 0.0 } else { error.limit() + SCAN_ROUNDINGS * F32_ROUNDING * largest };
        Some(Allowance { sigma: 0.0, bias, ..error })
    })
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [a] = node.all()?;
    node.maps(a)?;
    Ok(Box::new(CumulativeSum))
}

impl Op for CumulativeSum {
    fn name(&self) -> &'static str {
        "CUMSUM"
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(ggml_cumsum, (sources[0],))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let (width, mut values) = (result.ne[0], sources[0].values().into_owned());
        for row in values.chunks_mut(width) {
            (1..width).for_each(|column| row[column] += row[column - 1]);
        }
        Reference::new(values, move |context| {
            let terms = context.sources[0].values();
            let rows = terms.chunks(width).zip(context.result.chunks(width));
            rows.flat_map(|(terms, prefixes)| allowances(terms, prefixes)).collect()
        })
    }
}
