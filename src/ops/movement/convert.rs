//! What the copying ops share: values that move from one type to another.

use anyhow::Result;

use crate::graph::inputs::{Distribution, Fill, Signal};
use crate::graph::{Graph, NodeId, Params, Reference};
use crate::numerics::budget::{Allowance, Budget, F32_ROUNDING, quantise};
use crate::tensor::formats::fp8;
use crate::tensor::{Operand, Type};

/// Data to be copied. By default it reaches all of a type's codes.
pub fn source_fill(signal: Signal, ty: Type) -> Fill {
    if ty.is_integer() {
        Fill::uniform(-2e9, 2e9)
    } else if signal.dist == Distribution::Uniform && signal.amax == 1.0 {
        Fill::weights()
    } else {
        signal.fill()
    }
}

/// The input `a`, of the case's `type` and the shape that the parameter `shape` gives.
pub fn source(params: &Params, graph: &mut Graph, shape: &str) -> Result<NodeId> {
    let ty = params.ty("type");
    graph.input("a", ty, params.shape(shape)?, source_fill(params.signal()?, ty))
}

/// Conversions between scalar types have one right answer: reals round to nearest even, and truncate
/// to integers. Decoding may round once in f32. Quantising has no single answer, so its error is bounded.
pub fn reference(mut values: Vec<f64>, from: Type, to: Type) -> Reference {
    if from == to {
        return Reference::new(values, |_| Budget::Exact);
    }
    if let Some(format) = to.block_format() {
        return Reference::new(values, move |context| quantise::budget(format, context.result));
    }
    if from.block_format().is_some() && to != Type::F8_E4M3 {
        return Reference::new(values, |context| {
            Budget::bounds(context.result.iter().map(|value| F32_ROUNDING * value.abs()))
        });
    }
    for value in &mut values {
        // Adding zero turns the -0 of a truncated fraction into the integer 0.
        *value = if to.is_integer() {
            value.trunc() + 0.0
        } else if to == Type::F8_E4M3 {
            fp8::round(*value)
        } else {
            to.float().map_or(*value, |format| format.round(*value))
        };
    }
    Reference::new(values, |_| Budget::Exact)
}

/// All of the op's first source in another type. One that was computed has errors of its own, so it may round either way.
pub fn whole(source: &Operand, to: Type) -> Reference {
    let values = source.values().into_owned();
    if source.is_computed() && !to.is_integer() { inexact(values, to) } else { reference(values, source.ty(), to) }
}

fn inexact(values: Vec<f64>, to: Type) -> Reference {
    if to == Type::F8_E4M3 {
        let nearest = values.iter().map(|&value| fp8::round(value)).collect();
        return Reference::new(nearest, move |context| {
            let allowance = |(index, (value, nearest)): (usize, (&f64, &f64))| {
                let error = context.budgets[0].at(index);
                let ends = [value - error.reach(), value + error.reach()].map(|end| (fp8::round(end) - nearest).abs());
                Allowance { overflows: error.overflows, ..Allowance::bound(ends[0].max(ends[1])) }
            };
            values.iter().zip(context.result).enumerate().map(allowance).collect()
        });
    }
    Reference::new(values, move |context| {
        let (inherited, count) = (context.budgets[0], context.result.len());
        let Some(format) = to.block_format() else { return (0..count).map(|index| inherited.at(index)).collect() };
        let own = quantise::budget(format, context.result);
        let block = |first: usize| {
            // The peak's error moves every level, and an element's own may take it further from its level.
            let worst = (first..first + format.len).map(|index| inherited.at(index).limit()).fold(0.0, f64::max);
            let own = &own;
            (first..first + format.len)
                .map(move |index| own.at(index).plus(inherited.at(index)).plus(Allowance::bound(2.0 * worst)))
        };
        (0..count).step_by(format.len).flat_map(block).collect()
    })
}
