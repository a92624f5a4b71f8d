//! DSV4_HC_COMB, the mixing matrix of hyper-connections (arXiv:2512.24880): a softmax along each row of
//! `mixes · scale + base`, which Sinkhorn's iteration then brings close to doubly stochastic.

use anyhow::{Result, ensure};

use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::Fill;
use crate::graph::{Graph, Op, OpParams, Params, RawNode, Reference};
use crate::numerics::budget::rounded::{Math, Rounded};
use crate::ops::formula::decode;
use crate::ops::training::cross_entropy::soft_max;
use crate::ops::{Definition, formula};
use crate::tensor::{Layout, Operand, Type};

pub const CASES: &[Definition] = &[Definition {
    name: "DSV4_HC_COMB",
    forms: &["n_tokens=17,n_iter=4,eps=0.000001"],
    extras: "v=0",
    read: Some(read),
    build,
}];

/// ggml has the op for this many streams only.
const STREAMS: usize = 4;
/// The mixes and the base start with a value for each stream for DSV4_HC_PRE, and one for DSV4_HC_POST.
const SKIPPED: usize = 2 * STREAMS;
const MIXES: usize = SKIPPED + STREAMS * STREAMS;

fn build(params: &Params, graph: &mut Graph) -> Result<()> {
    let [tokens, iterations] = params.sizes(["n_tokens", "n_iter"])?;
    let op = Sinkhorn { iterations, eps: params.real("eps") };
    ensure!((1..=1000).contains(&iterations), "`n_iter` must be from 1 to 1000");
    ensure!(op.eps > 0.0, "`eps` must be positive");
    let whole = [if params.flag("v")? { 2 * MIXES } else { MIXES }, tokens, 1, 1];
    let sources = [
        graph.input_within("mixes", Type::F32, [MIXES, tokens, 1, 1], whole, params.signal()?.fill())?,
        graph.input("scale", Type::F32, [3, 1, 1, 1], Fill::uniform(0.5, 2.0))?,
        graph.input("base", Type::F32, [MIXES, 1, 1, 1], Fill::uniform(-1.0, 1.0))?,
    ];
    graph.apply(op, &sources, Type::F32, [STREAMS, STREAMS, tokens, 1]).map(drop)
}

#[derive(Clone, Copy)]
struct Sinkhorn {
    iterations: usize,
    eps: f32,
}

impl Sinkhorn {
    /// Divides each line by its sum plus eps. `at` gives the position of a line's element.
    fn normalise(self, matrix: &mut [Rounded], math: Math, at: fn(usize, usize) -> usize) {
        for line in 0..STREAMS {
            let positions = (0..STREAMS).map(|index| at(line, index));
            // An error of the whole line cancels, so the sum does not inherit its terms' errors.
            let sum: Rounded = positions.clone().map(|position| Rounded::from(matrix[position].value)).sum();
            positions.for_each(|position| matrix[position] = math.divide(matrix[position], sum + f64::from(self.eps)));
        }
    }

    fn matrix(self, logits: &[Rounded], math: Math) -> impl Iterator<Item = Rounded> + use<> {
        let rows = logits.chunks(STREAMS).flat_map(|row| soft_max(row, math));
        let mut matrix: Vec<Rounded> = rows.map(|share| share + f64::from(self.eps)).collect();
        // Through the sums, the error of one element reaches all the others.
        let spread = matrix.iter().map(|element| element.deviation() / element.value).fold(0.0, f64::max);
        for iteration in 0..self.iterations {
            if iteration > 0 {
                self.normalise(&mut matrix, math, |row, column| row * STREAMS + column);
            }
            self.normalise(&mut matrix, math, |column, row| row * STREAMS + column);
        }
        matrix.into_iter().map(move |element| element.off_by_share(spread))
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([mixes, scale, base], [eps], [iterations]) = (node.all()?, node.reals(0), node.sizes(1)?);
    node.fits(mixes.ne[0] == MIXES && scale.ne[0] >= 3 && base.ne[0] == MIXES && (1..=1000).contains(&iterations))?;
    node.gives(Type::F32, [STREAMS, STREAMS, mixes.rows(), 1])?;
    Ok(Box::new(Sinkhorn { iterations, eps }))
}

impl Op for Sinkhorn {
    fn name(&self) -> &'static str {
        "DSV4_HC_COMB"
    }

    fn op_params(&self) -> OpParams {
        OpParams::reals([self.eps]).and_integers(1, [self.iterations as i32])
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        ggml.node(ggml_dsv4_hc_comb, (sources[0], sources[1], sources[2], self.eps, self.iterations as i32))
    }

    fn reference(&self, sources: &[Operand], _: &Layout) -> Reference {
        let op = *self;
        formula::reference(sources, move |sources, math| {
            let [mixes, scale, base] = decode(sources);
            let logits = |mixes: &[f64]| -> Vec<Rounded> {
                (SKIPPED..MIXES).map(|index| Rounded::from(mixes[index]) * scale[2] + base[index]).collect()
            };
            mixes.chunks(MIXES).flat_map(|mixes| op.matrix(&logits(mixes), math)).collect()
        })
    }
}
