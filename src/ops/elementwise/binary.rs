//! ADD, SUB, MUL and DIV: elementwise, with the second operand repeated to the shape of the first.

use anyhow::{Result, ensure};

use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::inputs::{Fill, Signal};
use crate::graph::{Context, Graph, NodeId, Op, Params, RawNode, Reference};
use crate::numerics::budget::{Allowance, Allowances, Budget};
use crate::ops::Definition;
use crate::ops::movement::repeat::repeated_rows;
use crate::tensor::formats::Float;
use crate::tensor::{Layout, Operand, Type, scaled, tiles};
use crate::util::simd::tuned;

const FORMS: &[&str] = &["type=f32,ne=[10,10,1,1],nr=[1,1,1,1],nf=1,perm1=0,src_overlap=0"];
const EXTRAS: &str = "b_f32=0,weights=0";

pub const CASES: &[Definition] = &[
    Definition {
        name: "ADD",
        forms: FORMS,
        extras: EXTRAS,
        read: Some(read),
        build: |params, graph| build(Binary::Add, params, graph),
    },
    Definition {
        name: "MUL",
        forms: FORMS,
        extras: EXTRAS,
        read: Some(read),
        build: |params, graph| build(Binary::Mul, params, graph),
    },
    Definition {
        name: "SUB",
        forms: FORMS,
        extras: EXTRAS,
        read: Some(read),
        build: |params, graph| build(Binary::Sub, params, graph),
    },
    Definition {
        name: "DIV",
        forms: FORMS,
        extras: EXTRAS,
        read: Some(read),
        build: |params, graph| build(Binary::Div, params, graph),
    },
];

fn build(op: Binary, params: &Params, graph: &mut Graph) -> Result<()> {
    let (ty, shape) = (params.float_type("type")?, params.shape("ne")?);
    let (permuted, overlapping) = (params.flag("perm1")?, params.flag("src_overlap")?);
    ensure!(!(permuted && overlapping), "`perm1` and `src_overlap` exclude each other");
    let b_type = if params.flag("b_f32")? { Type::F32 } else { ty };
    ensure!(b_type == ty || !overlapping, "`b_f32` and `src_overlap` exclude each other");
    ensure!(!(params.flag("weights")? && overlapping), "`weights` and `src_overlap` exclude each other");
    let a = graph.input("a", ty, scaled(shape, params.shape("nr")?), params.signal()?.fill())?;

    // Overlapping operands are the first and the last two thirds of `a`.
    let third = shape[3] / 3;
    let two_thirds = [shape[0], shape[1], shape[2], 2 * third];
    let mut result = if overlapping { graph.window(a, two_thirds, 0)? } else { a };
    for _ in 0..params.count("nf")? {
        let b = if overlapping {
            graph.window(a, two_thirds, third * graph.layout(a).nb[3])?
        } else {
            let axes = if permuted { [1, 2, 0, 3] } else { [0, 1, 2, 3] };
            let stored = graph.input("b", b_type, axes.map(|axis| shape[axis]), op.second_operand())?;
            graph.input_mut(stored).constant = params.flag("weights")?;
            graph.permute(stored, axes)?
        };
        result = op.apply(graph, result, b)?;
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Binary {
    Add,
    Mul,
    Sub,
    Div,
}

impl Binary {
    pub fn apply(self, graph: &mut Graph, a: NodeId, b: NodeId) -> Result<NodeId> {
        let (whole, part) = (graph.shape(a), graph.shape(b));
        ensure!(tiles(part, whole), "the second operand of {}, {part:?}, does not repeat to {whole:?}", self.name());
        graph.map(self, &[a, b], false)
    }

    /// Factors and divisors stay near ±1, so that a chain of them keeps the amplitude.
    fn second_operand(self) -> Fill {
        Fill::rows(move |row, values| {
            crate::graph::inputs::uniform(row.rng, -1.0, 1.0, values);
            if matches!(self, Self::Mul | Self::Div) {
                values.iter_mut().for_each(|value| *value = *value / 2.0 + 0.75f64.copysign(*value));
            }
        })
    }

    /// The reference where row `i` of the first source meets row `partners[i]` of the second, repeated to its length.
    pub fn reference_with(self, sources: &[Operand], partners: Vec<usize>) -> Reference {
        let (mut values, mut b) = (vec![0.0; partners.len() * sources[0].shape()[0]], Partner::new(sources));
        for ((row, values), &partner) in values.chunks_mut(b.values.len()).enumerate().zip(&partners) {
            sources[0].read_rows(row, values);
            let pairs = values.iter_mut().zip(b.row(partner));
            tuned!(match self {
                Self::Add => pairs.for_each(|(a, b)| *a += b),
                Self::Sub => pairs.for_each(|(a, b)| *a -= b),
                Self::Mul => pairs.for_each(|(a, b)| *a *= b),
                Self::Div => pairs.for_each(|(a, b)| *a /= b),
            });
        }
        Reference::new(values, move |context| self.budget(context, &partners))
    }

    fn budget(self, context: &Context, partners: &[usize]) -> Budget {
        // A narrow result is rounded twice, since it is computed in f32.
        let is_narrow = context.sources[0].ty().float() != Some(Float::F32);
        let first_rounding = |result: f64| if is_narrow { Float::F32.half_ulp(result) } else { 0.0 };
        if self != Self::Div && context.budgets.iter().all(|budget| budget.is_exact()) {
            return Budget::bounds(context.result.iter().copied().map(first_rounding));
        }

        let [width, b_width] = [0, 1].map(|source| context.sources[source].shape()[0]);
        let (mut a, mut b) = (vec![0.0; width], Partner::new(context.sources));
        let mut allowances = Allowances::Bounds(Vec::with_capacity(context.result.len()));
        for (row, &partner) in partners.iter().enumerate() {
            context.sources[0].read_rows(row, &mut a);
            let picks = (partner * b_width..(partner + 1) * b_width).cycle();
            let pairs = a.iter().zip(b.row(partner)).zip((row * width..).zip(picks));
            allowances.extend(pairs.map(|((&a, &b), (index, pick))| {
                let (a_error, b_error) = (context.budgets[0].at(index), context.budgets[1].at(pick));
                let error = match self {
                    Self::Add | Self::Sub => a_error.plus(b_error),
                    Self::Mul => Allowance::of_product((a, a_error), (b, b_error)),
                    Self::Div => context.arithmetic.functions.quotient((a, a_error), (b, b_error)),
                };
                error.plus(Allowance::bound(first_rounding(context.result[index])))
            }));
        }
        Budget::Each(allowances)
    }
}

/// One row of the second source at a time, repeated to the length of the first's.
struct Partner<'a> {
    source: Operand<'a>,
    values: Vec<f64>,
    held: Option<usize>,
}

impl<'a> Partner<'a> {
    fn new(sources: &[Operand<'a>]) -> Self {
        Self { source: sources[1], values: vec![0.0; sources[0].shape()[0]], held: None }
    }

    fn row(&mut self, row: usize) -> &[f64] {
        if self.held.replace(row) != Some(row) {
            let (own, repeats) = self.values.split_at_mut(self.source.shape()[0]);
            self.source.read_rows(row, own);
            repeats.iter_mut().zip(own.iter().cycle()).for_each(|(repeat, value)| *repeat = *value);
        }
        &self.values
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let [a, b] = node.all()?;
    node.maps(a)?;
    node.fits(tiles(b.ne, a.ne))?;
    Ok(Box::new(node.among([Binary::Add, Binary::Mul, Binary::Sub, Binary::Div])))
}

impl Op for Binary {
    fn name(&self) -> &'static str {
        match self {
            Self::Add => "ADD",
            Self::Mul => "MUL",
            Self::Sub => "SUB",
            Self::Div => "DIV",
        }
    }

    fn fill(&self, slot: usize, _: &RawNode, signal: Signal) -> Fill {
        if slot == 0 { signal.fill() } else { self.second_operand() }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let constructor = match self {
            Self::Add => ggml_add,
            Self::Mul => ggml_mul,
            Self::Sub => ggml_sub,
            Self::Div => ggml_div,
        };
        ggml.node(constructor, (sources[0], sources[1]))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        self.reference_with(sources, repeated_rows(sources[1].shape(), result.ne))
    }
}
