//! ADD, SUB, MUL and DIV: elementwise, with the second operand repeated to the shape of the first.

use anyhow::{Result, ensure};

use crate::budget::{Allowance, Budget};
use crate::case::Params;
use crate::formats::{Float, Type};
use crate::graph::{Graph, Layout, NodeId, Operand, scaled};
use crate::inputs::Fill;
use crate::ops::movement::repeat::repeated_picks;
use crate::ops::{Context, Definition, Op, Reference};
use crate::symbol;
use crate::targets::ggml::{Builder, Tensor};

const FORMS: &[&str] = &["type=f32,ne=[10,10,1,1],nr=[1,1,1,1],nf=1,perm1=0,src_overlap=0"];
const EXTRAS: &str = "b_f32=0";

pub const CASES: &[Definition] = &[
    Definition { name: "ADD", forms: FORMS, extras: EXTRAS, build: |params, graph| build(Binary::Add, params, graph) },
    Definition { name: "MUL", forms: FORMS, extras: EXTRAS, build: |params, graph| build(Binary::Mul, params, graph) },
    Definition { name: "SUB", forms: FORMS, extras: EXTRAS, build: |params, graph| build(Binary::Sub, params, graph) },
    Definition { name: "DIV", forms: FORMS, extras: EXTRAS, build: |params, graph| build(Binary::Div, params, graph) },
];

fn build(op: Binary, params: &Params, graph: &mut Graph) -> Result<()> {
    let (ty, shape) = (params.float_type("type")?, params.shape("ne")?);
    let (permuted, overlapping) = (params.flag("perm1")?, params.flag("src_overlap")?);
    ensure!(!(permuted && overlapping), "`perm1` and `src_overlap` exclude each other");
    let b_type = if params.flag("b_f32")? { Type::F32 } else { ty };
    ensure!(b_type == ty || !overlapping, "`b_f32` and `src_overlap` exclude each other");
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
        graph.map(self, &[a, b], false)
    }

    /// Factors and divisors stay near ±1, so that a chain of them keeps the amplitude.
    fn second_operand(self) -> Fill {
        Fill::rows(move |row, values| {
            crate::inputs::uniform(row.rng, -1.0, 1.0, values);
            if matches!(self, Self::Mul | Self::Div) {
                values.iter_mut().for_each(|value| *value = *value / 2.0 + 0.75f64.copysign(*value));
            }
        })
    }

    /// The reference where element `i` of the first source meets element `picks[i]` of the second.
    pub fn reference_with(self, sources: &[Operand], picks: Vec<usize>) -> Reference {
        let (a, b) = (sources[0].values(), sources[1].values());
        let combine = |(a, &pick): (&f64, &usize)| match self {
            Self::Add => a + b[pick],
            Self::Sub => a - b[pick],
            Self::Mul => a * b[pick],
            Self::Div => a / b[pick],
        };
        Reference::new(a.iter().zip(&picks).map(combine).collect(), move |context| self.budget(context, &picks))
    }

    fn budget(self, context: &Context, picks: &[usize]) -> Budget {
        let (a, b) = (context.sources[0].values(), context.sources[1].values());
        let is_narrow = context.sources[0].ty().float() != Some(Float::F32);
        let allowance = |(index, &pick): (usize, &usize)| {
            let (a_error, b_error) = (context.budgets[0].at(index), context.budgets[1].at(pick));
            let error = match self {
                Self::Add | Self::Sub => a_error.plus(b_error),
                Self::Mul => Allowance::of_product((a[index], a_error), (b[pick], b_error)),
                Self::Div => context.arithmetic.functions.quotient((a[index], a_error), (b[pick], b_error)),
            };
            // A narrow result is rounded twice, since it is computed in f32.
            error.plus(Allowance::bound(if is_narrow { Float::F32.half_ulp(context.result[index]) } else { 0.0 }))
        };
        picks.iter().enumerate().map(allowance).collect()
    }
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

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let constructor = match self {
            Self::Add => symbol!(ggml_add),
            Self::Mul => symbol!(ggml_mul),
            Self::Sub => symbol!(ggml_sub),
            Self::Div => symbol!(ggml_div),
        };
        ggml.node(constructor, (sources[0], sources[1]))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        self.reference_with(sources, repeated_picks(sources[1].shape(), result.ne))
    }
}
