//! Defects of ops that take each element alone.

use super::each;
use crate::graph::Evaluated;
use crate::numerics::budget::{Allowance, Budget};
use crate::ops::elementwise::unary::Unary;

/// The function is a difference of terms near 1, however small its result is.
pub fn cancels_near_zero(node: &Evaluated, right: Budget) -> Budget {
    let Some(function) = node.op_as::<Unary>() else { return right };
    let (context, arguments) = (node.context, node.context.sources[0].values());
    each(node, &right, |index, allowance| {
        // The defect may take the whole result. As a bound, that would make a budget that accepts zeros.
        let loss = function.f32_error(&context.arithmetic.functions, arguments[index], context.result[index], 1.0);
        allowance.plus(Allowance { loss, ..Allowance::default() })
    })
}

/// A kernel that ignores the strides from `axis` on is right up to the first gap, and clamps other elements after it.
pub fn clamps_other_elements(node: &Evaluated, axis: usize, right: Budget) -> Budget {
    let (arguments, [min, max]) = (node.context.sources[0].values(), node.raw().reals(0).map(f64::from));
    let first_misread: usize = node.layout().ne[..axis].iter().product();
    each(node, &right, |index, allowance| {
        let (x, y) = (arguments[index], node.context.result[index]);
        if index < first_misread {
            allowance
        } else if node.is_in_place() {
            // An element that the kernel misses keeps its value.
            Allowance { loss: (x - y).abs(), overflows: x.is_infinite(), ..Allowance::default() }
        } else {
            Allowance::bound((y - min).max(max - y))
        }
    })
}

/// Rounds by adding a half and cutting the fraction off, although f32 may have rounded that sum up.
pub fn adds_half_in_f32(node: &Evaluated, right: Budget) -> Budget {
    let arguments = node.context.sources[0].values();
    each(node, &right, |index, allowance| {
        let flawed = f64::from(arguments[index].abs() as f32 + 0.5).floor();
        let is_off = flawed > node.context.result[index].abs();
        Allowance { loss: allowance.loss + f64::from(is_off), ..allowance }
    })
}
