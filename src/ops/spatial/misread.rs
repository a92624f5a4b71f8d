//! Defects in how a kernel reads its input. Each excuses only the results that depend on a misread element.

use crate::graph::{Context, Reference};
use crate::numerics::budget::{Allowance, Budget};
use crate::tensor::formats::Float;
use crate::tensor::{Operand, Type};

/// `source` as a flawed kernel sees it, with infinity where it reads some other element.
fn seen(context: &Context, source: &Operand) -> Option<Vec<f64>> {
    let [width, height, ..] = source.shape();
    let has = |defect| context.arithmetic.has_defect(defect);
    let rows = has("ignores-row-stride") || has("ignores-strides");
    let planes = has("ignores-plane-stride") || has("ignores-strides");
    let takes_f16 = has("reads-bf16-as-f16") && source.ty().float() == Some(Float::Bf16);
    if !(rows || planes || takes_f16) {
        return None;
    }
    let mut values = source.values().into_owned();
    if takes_f16 {
        let mut bytes = vec![0; source.ty().bytes_for(values.len())];
        source.ty().encode(&values, &mut bytes);
        Type::F16.decode(&bytes, &mut values);
    }
    let is_misplaced = |row: usize| (rows && !row.is_multiple_of(height)) || (planes && row >= height);
    values
        .chunks_mut(width)
        .enumerate()
        .filter(|(row, _)| is_misplaced(*row))
        .for_each(|(_, row)| row.fill(f64::INFINITY));
    Some(values)
}

/// Widens `budget` by what a known defect explains. `compute` is the op, as a function of `source`.
pub fn excuse(context: &Context, source: &Operand, budget: Budget, compute: impl Fn(&[f64]) -> Vec<f64>) -> Budget {
    let Some(seen) = seen(context, source) else { return budget };
    let peak = seen.iter().filter(|value| value.is_finite()).fold(0.0, |peak: f64, value| peak.max(value.abs()));
    let allowance = |(index, (wrong, right)): (usize, (&f64, &f64))| {
        if !wrong.is_finite() {
            return Allowance::ANYTHING;
        }
        let loss = if wrong == right { 0.0 } else { (wrong - right).abs() + Float::F16.half_ulp(peak) };
        budget.at(index).plus(Allowance { loss, ..Allowance::default() })
    };
    compute(&seen).iter().zip(context.result).enumerate().map(allowance).collect()
}

/// The reference of an op that only moves the elements of its last source, and rounds them to `result`.
pub fn movement(
    sources: &[Operand],
    result: Type,
    rearrange: impl Fn(&[f64]) -> Vec<f64> + Send + Sync + 'static,
) -> Reference {
    let last = sources.len() - 1;
    let rounding = result.float().filter(|_| result != sources[last].ty());
    let compute = move |values: &[f64]| match rounding {
        Some(format) => rearrange(&values.iter().map(|&value| format.round(value)).collect::<Vec<_>>()),
        None => rearrange(values),
    };
    Reference::new(compute(&sources[last].values()), move |context| {
        excuse(context, &context.sources[last], Budget::Exact, &compute)
    })
}
