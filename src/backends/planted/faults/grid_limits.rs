//! A GPU's grid ends at 65,535 blocks on its second and third axes.

use super::{Call, Fault, only_if};
use crate::tensor::row_index;

const MAX_BLOCKS: usize = 65_535;

/// The grid is clamped, and the kernel has no loop for the rest of this axis of the result.
fn clamp_axis(call: &mut Call, axis: usize) -> Option<()> {
    let ne = call.result.layout.ne;
    only_if(ne[axis] > MAX_BLOCKS)?;
    call.leave_unwritten(|at, _| row_index(ne, at / ne[0])[axis - 1] >= MAX_BLOCKS)
}

pub const FAULTS: &[Fault] = &[
    Fault::new("rows-past-grid", "SOFT_MAX", "rows from the 65,536th on are not computed", |call| clamp_axis(call, 1)),
    Fault::new("planes-past-grid", "MUL", "planes from the 65,536th on are not computed", |call| clamp_axis(call, 2)),
    Fault::new("batches-past-grid", "CONT", "batches from the 65,536th on are not copied", |call| clamp_axis(call, 3)),
    Fault::new("lookups-past-grid", "GET_ROWS", "rows from the 65,536th on are not fetched", |call| {
        clamp_axis(call, 1)
    }),
    Fault::new("columns-past-grid", "MUL_MAT", "columns from the 65,536th on are not computed", |call| {
        clamp_axis(call, 1)
    }),
    Fault::new("launch-past-grid", "L2_NORM", "the launch fails for 65,536 planes or batches", |call| {
        only_if(call.result.layout.ne[2..].iter().any(|size| *size > MAX_BLOCKS))?;
        call.refuse_launch()
    }),
];
