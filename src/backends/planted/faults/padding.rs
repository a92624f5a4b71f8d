//! Kernels that are right as long as the memory around and under their tensors holds zeros.

use super::{Call, Fault, only_if};
use crate::backends::ggml::TensorInfo;
use crate::backends::planted::call::decoded;

/// What a vector of 8 lanes adds to the sum of a row, if the lanes past its end are multiplied by zero.
fn masked_overhang<'a>(call: &Call<'a>, tensor: &TensorInfo<'a>, row: usize) -> Option<f64> {
    let layout = &tensor.layout;
    let lanes = layout.ne[0].next_multiple_of(8) - layout.ne[0];
    only_if(lanes > 0 && layout.is_packed_on(0))?;
    let bytes = call.peek(tensor, (layout.row_start(row) + layout.row_bytes()) as isize, layout.ty.bytes_for(lanes))?;
    Some(decoded(layout, &bytes).iter().map(|value| value * 0.0).sum())
}

pub const FAULTS: &[Fault] = &[
    Fault::new("pad-trusts-zeros", "PAD", "the padding is never written", |call| {
        call.leave_unwritten(|_, value| value == 0.0)
    }),
    Fault::new("columns-trust-zeros", "IM2COL", "taps outside the image are never written", |call| {
        call.leave_unwritten(|_, value| value == 0.0)
    }),
    Fault::new("beta-times-old-result", "OUT_PROD", "the old result is multiplied by zero, not ignored", |call| {
        let old = call.values(&call.result)?;
        call.spoil(|at, value| value + 0.0 * old[at])
    }),
    Fault::new(
        "weights-read-past-end",
        "MUL_MAT",
        "lanes past the last row of weights are multiplied by zero",
        |call| {
            let weights = call.source(0)?;
            let (extra, last) =
                (masked_overhang(call, &weights, weights.layout.rows() - 1)?, call.result.layout.elements() - 1);
            call.spoil(|at, value| if at == last { value + extra } else { value })
        },
    ),
    Fault::new("sum-reads-past-end", "MEAN", "lanes past the last row are multiplied by zero", |call| {
        let source = call.source(0)?;
        let last = source.layout.rows() - 1;
        let extra = masked_overhang(call, &source, last)?;
        call.spoil(|at, value| if at == last { value + extra } else { value })
    }),
    Fault::new(
        "norm-reads-gap",
        "L2_NORM",
        "lanes in the gap after a view's first row are multiplied by zero",
        |call| {
            let source = call.source(0).filter(|source| source.layout.rows() > 1 && !source.layout.is_packed_on(1))?;
            let (extra, width) = (masked_overhang(call, &source, 0)?, source.layout.ne[0]);
            call.spoil(|at, value| if at < width { value + extra } else { value })
        },
    ),
];
