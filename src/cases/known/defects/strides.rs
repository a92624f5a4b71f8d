//! A kernel that takes the strides of a source for those of a packed tensor.

use super::each;
use crate::cases::known::properties::Packing;
use crate::graph::Evaluated;
use crate::numerics::budget::{Allowance, Budget};
use crate::tensor::{Operand, row_index};

/// The values of `source`, with NaN for each that the kernel looks for in another place. `None` if it finds them all.
fn with_misread_lost(source: &Operand, packing: Packing) -> Option<Vec<f64>> {
    let (layout, mut values, mut is_any_lost) = (*source.layout(), source.values().into_owned(), false);
    let assumed = packing.strides(layout);
    for (index, value) in values.iter_mut().enumerate() {
        let [i1, i2, i3] = row_index(layout.ne, index / layout.ne[0]);
        let place = [index % layout.ne[0] / layout.ty.block_len(), i1, i2, i3];
        let offset =
            |strides: [usize; 4]| place.iter().zip(strides).map(|(index, stride)| index * stride).sum::<usize>();
        if offset(assumed) != offset(layout.nb) {
            (*value, is_any_lost) = (f64::NAN, true);
        }
    }
    is_any_lost.then_some(values)
}

/// Excuses the results that depend on a misread element of the source in `slot`.
pub fn misreads(node: &Evaluated, slot: usize, packing: Packing, right: Budget) -> Budget {
    let Some(position) = node.position(slot) else { return right };
    let mut sources = node.context.sources.to_vec();
    let Some(seen) = with_misread_lost(&sources[position], packing) else { return right };
    sources[position] = Operand::computed(sources[position].layout(), &seen);
    let flawed = node.op.reference(&sources, &node.layout()).values;
    // An op that only compares its source passes no NaN on, so any of its results may depend on one.
    if !flawed.iter().zip(node.context.result).any(|(flawed, exact)| flawed.is_nan() && !exact.is_nan()) {
        return Budget::anything(flawed.len());
    }
    each(node, &right, |index, allowance| if flawed[index].is_nan() { Allowance::ANYTHING } else { allowance })
}
