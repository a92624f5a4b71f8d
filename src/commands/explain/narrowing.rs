//! The places where a kernel may keep a number in less than f32, and what each would do to a case.

use std::num::NonZeroUsize;

use crate::graph::inputs::Inputs;
use crate::graph::{Graph, Input, NodeId, Oracle};
use crate::numerics::budget::{Allowance, Budget};
use crate::numerics::judge::{Expectation, Judgement};
use crate::numerics::precision::{Accumulator, Arithmetic, Ignored, Int8, Mix, Path, Requests};
use crate::runner::Evidence;
use crate::tensor::formats::Float;
use crate::tensor::{Operand, Type};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Narrowing {
    Activations(Float),
    Weights(Float),
    /// Activations in blocks of 32, under an f16 scale.
    ShortBlocks,
    /// Activations in blocks of 256, under an f32 scale.
    LongBlocks,
    /// The f16 sum that a short block keeps.
    BlockSums,
    Sums(Float),
    Probabilities(Float),
    /// One f32 input or all, before anything is computed. This is replayed, so it predicts each error, and not just
    /// its size.
    Inputs(Option<NodeId>, Float),
    Result(Float),
}

pub fn format_name(format: Float) -> String {
    format!("{format:?}").to_lowercase()
}

impl Narrowing {
    /// The format whose range it brings in, and one of the numbers that are kept in it.
    pub fn quantity(self) -> (Float, &'static str) {
        match self {
            Self::Activations(format) => (format, "an activation"),
            Self::Weights(format) => (format, "a weight"),
            Self::ShortBlocks => (Float::F16, "a block scale"),
            Self::LongBlocks => (Float::F32, "a block scale"),
            Self::BlockSums => (Float::F16, "a block sum"),
            Self::Sums(format) => (format, "a running sum"),
            Self::Probabilities(format) => (format, "a probability"),
            Self::Inputs(_, format) => (format, "an input"),
            Self::Result(format) => (format, "a result"),
        }
    }

    pub fn describe(self, graph: &Graph) -> String {
        let format = format_name(self.quantity().0);
        match self {
            Self::Activations(_) => format!("{format} activations"),
            Self::Weights(_) => format!("{format} weights"),
            Self::ShortBlocks => "8-bit activations in blocks of 32".to_owned(),
            Self::LongBlocks => "8-bit activations in blocks of 256".to_owned(),
            Self::BlockSums => format!("{format} block sums"),
            Self::Sums(_) => format!("a running sum in {format}"),
            Self::Probabilities(_) => format!("{format} probabilities"),
            Self::Inputs(only, _) => {
                let names: Vec<String> =
                    wide_inputs(graph, only).map(|(_, input)| format!("`{}`", input.name)).collect();
                format!("{} rounded to {format}", names.join(", "))
            }
            Self::Result(_) => format!("a result rounded to {format}"),
        }
    }
}

/// Plain f32 with the backend's library functions, but for `narrowings`, which no request forbids.
fn arithmetic(base: &Arithmetic, narrowings: &[Narrowing]) -> Arithmetic {
    let mut path = Path { ignores: Ignored { accumulator: true, activations: true }, ..Path::default() };
    let mut accumulator = None;
    let int8 = |block, scale, block_sum: Option<Float>| {
        Some(Int8 {
            block: NonZeroUsize::new(block)?,
            scale,
            block_sum,
            unquantised_sum: block_sum.is_some(),
            scale_product: Float::F32,
            truncates_sums: false,
        })
    };
    for narrowing in narrowings {
        match *narrowing {
            Narrowing::Activations(format) => path.dot.activations = format,
            Narrowing::Weights(format) => (path.dot.weights, path.mix.values) = (format, format),
            Narrowing::ShortBlocks => path.dot.int8 = int8(32, Float::F16, None),
            Narrowing::LongBlocks => path.dot.int8 = int8(256, Float::F32, None),
            Narrowing::BlockSums => path.dot.int8 = int8(32, Float::F16, Some(Float::F16)),
            Narrowing::Sums(format) => accumulator = Some(Accumulator { format, ..Accumulator::default() }),
            Narrowing::Probabilities(format) => path.mix.probabilities = format,
            Narrowing::Inputs(..) | Narrowing::Result(_) => {}
        }
    }
    let (mut product, mut attention) = (path.clone(), path);
    (product.dot.accumulator, attention.mix.accumulator) =
        (accumulator.unwrap_or_default(), accumulator.unwrap_or_default());
    let mut narrowed = base.clone();
    (narrowed.products, narrowed.attention) = (vec![product], vec![attention]);
    narrowed.reduction = accumulator.unwrap_or(base.reduction);
    narrowed.functions.f16_tables.clear();
    narrowed
}

pub fn wide_inputs(graph: &Graph, only: Option<NodeId>) -> impl Iterator<Item = (NodeId, &Input)> {
    graph.inputs().filter(move |(node, _)| graph.layout(*node).ty == Type::F32 && only.is_none_or(|only| only == *node))
}

fn rounded_inputs(Evidence { graph, inputs, .. }: &Evidence, only: Option<NodeId>, format: Float) -> Inputs {
    let mut rounded = Inputs(inputs.0.clone());
    for (node, _) in wide_inputs(graph, only) {
        let mut values = Operand::stored(&graph.layout(node), inputs.bytes(node)).values().into_owned();
        values.iter_mut().for_each(|value| *value = format.round(*value));
        Type::F32.encode(&values, &mut rounded.0[node]);
    }
    rounded
}

/// An output, beside its exact reference.
pub struct Comparison<'a> {
    pub evidence: &'a Evidence,
    pub got: Vec<f64>,
    oracle: Oracle<'a>,
    base: &'a Arithmetic,
}

/// What a kernel with certain narrowings would give.
pub struct Prediction {
    pub values: Vec<f64>,
    budget: Budget,
    format: Option<Float>,
}

impl<'a> Comparison<'a> {
    pub fn new(evidence: &'a Evidence, base: &'a Arithmetic) -> Self {
        Self { evidence, got: evidence.values(), oracle: Oracle::evaluate(&evidence.graph, &evidence.inputs), base }
    }

    pub fn exact(&self) -> &[f64] {
        self.oracle.values()
    }

    /// Whether the backend's profile has the narrowing for these types, or the output itself shows it.
    pub fn makes_plausible(&self, narrowing: Narrowing) -> bool {
        let (graph, mut paths) = (&self.evidence.graph, Vec::new());
        for (_, _, sources) in graph.ops() {
            let types: Vec<Type> = sources.iter().map(|&source| graph.layout(source).ty).collect();
            let dots = types.first().into_iter().flat_map(|&weights| self.base.dots(weights, Requests::default()));
            paths.extend(dots.map(|dot| (dot, Mix::default())));
            if let [_, keys, values, ..] = types[..] {
                paths.extend(self.base.attention_paths(keys, values, Requests::default()));
            }
        }
        paths.iter().any(|(dot, mix)| match narrowing {
            Narrowing::Activations(format) => dot.activations == format,
            Narrowing::Weights(format) => dot.weights == format || mix.values == format,
            Narrowing::ShortBlocks => dot.int8.is_some_and(|int8| int8.scale == Float::F16),
            Narrowing::LongBlocks => dot.int8.is_some_and(|int8| int8.scale == Float::F32),
            Narrowing::BlockSums => dot.int8.is_some_and(|int8| int8.block_sum.is_some()),
            Narrowing::Sums(format) => dot.accumulator.format == format || mix.accumulator.format == format,
            Narrowing::Probabilities(format) => mix.probabilities == format,
            Narrowing::Inputs(..) => true,
            Narrowing::Result(format) => self.got.iter().all(|value| value.is_nan() || format.round(*value) == *value),
        })
    }

    pub fn predict(&self, narrowings: &[Narrowing]) -> Prediction {
        let (graph, arithmetic) = (&self.evidence.graph, arithmetic(self.base, narrowings));
        let of = |oracle: &Oracle| Prediction {
            values: oracle.values().to_vec(),
            budget: oracle.budget(&arithmetic),
            format: graph.result().layout.ty.float(),
        };
        let mut prediction = match narrowings.first() {
            Some(&Narrowing::Inputs(only, format)) => {
                of(&Oracle::evaluate(graph, &rounded_inputs(self.evidence, only, format)))
            }
            _ => of(&self.oracle),
        };
        if let Some(&Narrowing::Result(format)) = narrowings.last() {
            if matches!(prediction.budget, Budget::Exact) {
                prediction.budget = Budget::Each(vec![Allowance::default(); self.got.len()].into());
            }
            prediction.budget.store_as(format, &prediction.values);
        }
        prediction
    }

    fn expectation<'f>(&self, Prediction { values, budget, format }: &'f Prediction) -> Expectation<'f> {
        Expectation { shape: self.evidence.graph.result().layout.ne, format: *format, values, budget }
    }

    pub fn judge(&self, prediction: &Prediction) -> Judgement {
        self.expectation(prediction).judge(&self.got)
    }

    pub fn count_beyond(&self, prediction: &Prediction) -> usize {
        self.expectation(prediction).shares_used(&self.got).iter().filter(|used| **used > 1.0).count()
    }

    /// The elements that should be finite.
    pub fn finite(&self) -> impl Iterator<Item = usize> {
        (0..self.got.len()).filter(|&index| self.exact()[index].is_finite())
    }

    pub fn lost(&self) -> impl Iterator<Item = usize> {
        self.finite().filter(|&index| !self.got[index].is_finite())
    }
}

impl Prediction {
    pub fn allowance(&self, index: usize) -> Allowance {
        self.budget.at(index)
    }

    pub fn overflows(&self, index: usize) -> bool {
        self.allowance(index).overflows || !self.values[index].is_finite()
    }
}
