//! SUM adds up a whole tensor, SUM_ROWS each row, and MEAN averages each row.

use anyhow::{Result, ensure};

use super::views;
use crate::ggml::functions::*;
use crate::ggml::{Builder, Tensor};
use crate::graph::{Context, Graph, NodeId, Op, Params, RawNode, Reference, Value};
use crate::numerics::budget::{Allowance, Budget, F32_ROUNDING, Moments, Sum, binary_grid};
use crate::numerics::precision::Accumulator;
use crate::ops::Definition;
use crate::tensor::{Layout, Operand, Shape, Type};

pub const CASES: &[Definition] = &[
    Definition {
        name: "SUM",
        forms: &["type=f32,ne=[10,5,4,3]", "type=f32,ne=[10,5,4,3],permute=[0,1,2,3]"],
        extras: "v=0,slice=0",
        read: Some(read),
        build: |params, graph| build(Reduction::Total, params, graph),
    },
    Definition {
        name: "SUM_ROWS",
        forms: &["type=f32,ne=[10,5,4,3],permute=0,slice=0"],
        extras: "",
        read: Some(read),
        build: |params, graph| build(Reduction::Rows, params, graph),
    },
    Definition {
        name: "MEAN",
        forms: &["type=f32,ne=[10,5,4,3]"],
        extras: "v=0,permute=0,slice=0",
        read: Some(read),
        build: |params, graph| build(Reduction::Mean, params, graph),
    },
];

fn build(op: Reduction, params: &Params, graph: &mut Graph) -> Result<()> {
    let mut a = views::operand(params, graph, params.signal()?.fill())?;
    if params.flag("slice")? {
        ensure!(!params.is_set("v")?, "`slice` and `v` exclude each other");
        // Every other matrix, of all batches but the first.
        let Layout { ty, ne: [ne0, ne1, ne2, ne3], nb: [nb0, nb1, nb2, nb3], .. } = graph.layout(a);
        let slice = Layout { ty, ne: [ne0, ne1, ne2 / 2, ne3 - 1], nb: [nb0, nb1, 2 * nb2, nb3], offset: nb3 };
        a = views::restrided(graph, a, slice)?;
    }
    match params.get("permute") {
        Some(Value::List(_)) => a = graph.permute(a, params.shape("permute")?)?,
        Some(_) if params.flag("permute")? => a = graph.permute(a, [0, 2, 3, 1])?,
        _ => {}
    }
    op.apply(graph, a).map(drop)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reduction {
    Total,
    Rows,
    Mean,
}

impl Reduction {
    pub fn apply(self, graph: &mut Graph, a: NodeId) -> Result<NodeId> {
        let (ty, shape) = self.result_for(graph.layout(a));
        graph.apply(self, &[a], ty, shape)
    }

    fn result_for(self, Layout { ty, ne: [_, ne1, ne2, ne3], .. }: Layout) -> (Type, Shape) {
        match self {
            Self::Total => (ty, [1; 4]),
            Self::Rows => (ty, [1, ne1, ne2, ne3]),
            Self::Mean => (Type::F32, [1, ne1, ne2, ne3]),
        }
    }

    fn budget(self, context: &Context, count: usize) -> Budget {
        let (source, arithmetic) = (&context.sources[0], context.arithmetic);
        // A narrow result needs no more than a running sum in f32.
        let accumulator = if source.ty() == Type::F32 { arithmetic.reduction } else { Accumulator::default() };
        let allowance = |(index, terms): (usize, &[f64])| {
            let errors = (index * count..(index + 1) * count).map(|term| context.budgets[0].at(term));
            let inherited = errors.fold(Allowance::default(), Allowance::plus);
            let grid = if inherited.reach() == 0.0 { binary_grid(terms) } else { 0.0 };
            let moments = Moments::of(terms);
            let sum = Sum { terms: moments.count, energy: moments.squares, total: moments.sum.abs(), grid };
            let error = sum.allowance(accumulator).plus(inherited);
            // Rows that are alike round alike, so their errors are not independent.
            let error = Allowance { sigma: 0.0, bias: error.limit(), ..error };
            if self == Self::Mean {
                let dividing = sum.total * (arithmetic.functions.divide_error() + F32_ROUNDING);
                error.plus(Allowance::bound(dividing)).times(sum.terms.recip())
            } else {
                error
            }
        };
        source.values().chunks(count).enumerate().map(allowance).collect()
    }
}

fn read(node: &RawNode) -> Result<Box<dyn Op>> {
    let ([a], op) = (node.all()?, node.among([Reduction::Total, Reduction::Rows, Reduction::Mean]));
    let (ty, shape) = op.result_for(a);
    node.fits(a.ty.float().is_some())?;
    node.gives(ty, shape)?;
    Ok(Box::new(op))
}

impl Op for Reduction {
    fn name(&self) -> &'static str {
        match self {
            Self::Total => "SUM",
            Self::Rows => "SUM_ROWS",
            Self::Mean => "MEAN",
        }
    }

    fn emit(&self, ggml: &Builder, sources: &[Tensor]) -> Result<Tensor> {
        let constructor = match self {
            Self::Total => ggml_sum,
            Self::Rows => ggml_sum_rows,
            Self::Mean => ggml_mean,
        };
        ggml.node(constructor, (sources[0],))
    }

    fn reference(&self, sources: &[Operand], result: &Layout) -> Reference {
        let (op, terms) = (*self, sources[0].values());
        let count = terms.len() / result.elements();
        let divisor = if op == Self::Mean { count as f64 } else { 1.0 };
        let values = terms.chunks(count).map(|terms| terms.iter().sum::<f64>() / divisor).collect();
        Reference::new(values, move |context| op.budget(context, count))
    }
}
