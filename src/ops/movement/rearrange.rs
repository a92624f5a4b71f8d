//! What the ops share whose elements each come from one place in the source, or are a constant.

use crate::graph::Reference;
use crate::numerics::budget::{Allowance, Budget};
use crate::tensor::{Operand, Shape, row_index, row_number};

/// The indices of a tensor's elements, in logical order.
pub fn indices(shape: Shape) -> impl Iterator<Item = Shape> {
    (0..shape[1..].iter().product()).flat_map(move |row| {
        let [i1, i2, i3] = row_index(shape, row);
        (0..shape[0]).map(move |i0| [i0, i1, i2, i3])
    })
}

/// The place of an index in logical order.
pub fn position(shape: Shape, [i0, i1, i2, i3]: Shape) -> usize {
    row_number(shape, [i1, i2, i3]) * shape[0] + i0
}

/// `result[index] = source[origin(index)]`, or `filler` where there is no origin.
pub fn reference(
    source: &Operand,
    result: Shape,
    filler: f64,
    origin: impl Fn(Shape) -> Option<Shape> + Send + Sync + 'static,
) -> Reference {
    let (shape, values) = (source.shape(), source.values());
    let pick = move |index| origin(index).map(|origin| position(shape, origin));
    let moved = indices(result).map(|index| pick(index).map_or(filler, |pick| values[pick])).collect();
    Reference::new(moved, move |context| match context.budgets[0] {
        Budget::Exact | Budget::Ranked(_) => Budget::Exact,
        Budget::Each(errors) => {
            indices(result).map(|index| pick(index).map_or_else(Allowance::default, |pick| errors.at(pick))).collect()
        }
    })
}
