//! References that are written once, in numbers that carry their own rounding errors.

use crate::graph::Reference;
use crate::numerics::budget::rounded::{Math, Rounded};
use crate::tensor::Operand;

/// `formula` takes its sources as exact, so the op must come first in a graph.
pub fn reference(
    sources: &[Operand],
    formula: impl Fn(&[Operand], Math) -> Vec<Rounded> + Send + Sync + 'static,
) -> Reference {
    Reference::new(values(&formula(sources, Math(None))), move |context| {
        formula(context.sources, Math(Some(context.arithmetic))).into_iter().map(Rounded::allowance).collect()
    })
}

pub fn values(numbers: &[Rounded]) -> Vec<f64> {
    numbers.iter().map(|number| number.value).collect()
}

/// The values of the first `N` sources.
pub fn decode<'a, const N: usize>(sources: &[Operand<'a>]) -> [std::borrow::Cow<'a, [f64]>; N] {
    std::array::from_fn(|index| sources[index].values())
}

/// Row `number` of a tensor whose rows are `width` long.
pub fn row(values: &[f64], width: usize, number: usize) -> &[f64] {
    &values[number * width..][..width]
}
