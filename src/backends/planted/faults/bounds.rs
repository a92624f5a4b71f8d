//! Writes to memory that is not the result's. The result itself stays right.

use super::{Call, Fault, only_if};

fn write_after_result(call: &mut Call, count: usize) -> Option<()> {
    let result = call.result;
    call.poke(&result, result.layout.end() as isize, &vec![0; count])
}

pub const FAULTS: &[Fault] = &[
    Fault::new("whole-vector-store", "ADD", "the last store is 16 bytes wide, however few are left", |call| {
        let bytes = call.result.layout.row_bytes();
        write_after_result(call, bytes.next_multiple_of(16) - bytes)
    }),
    Fault::new("tile-past-last-row", "MUL_MAT", "a partial tile of a quantised batch stores one more row", |call| {
        let [rows, columns, ..] = call.result.layout.ne;
        only_if(call.source(0)?.layout.ty.block_len() > 1 && columns > 8 && !rows.is_multiple_of(8))?;
        write_after_result(call, 4)
    }),
    Fault::new("store-before-result", "ROLL", "a negative shift also stores at index -1", |call| {
        only_if(call.result.params[..4].iter().any(|shift| *shift < 0))?;
        let result = call.result;
        call.poke(&result, -4, &[0; 4])
    }),
    Fault::new("sort-stores-padding", "ARGSORT", "the last row is stored padded to a power of two", |call| {
        let width = call.result.layout.ne[0];
        write_after_result(call, 4 * (width.next_power_of_two() - width).min(64))
    }),
    Fault::new("input-as-scratch", "SOFT_MAX", "the scaled logits are left in the input", |call| {
        let (logits, scale) = (call.source(0)?, f64::from(call.real_param(0)));
        only_if(!logits.overlaps(&call.result))?;
        call.run()?;
        call.edit(&logits, |values| values.iter_mut().for_each(|value| *value *= scale))
    }),
    Fault::new("store-between-rows", "CPY", "a destination with gaps gets one element more in its first row", |call| {
        let result = call.result;
        let layout = result.layout;
        let is_gap = |at| layout.spans().all(|span| !span.contains(&at));
        only_if(layout.is_packed_on(0) && layout.rows() > 1 && is_gap(layout.row_bytes()))?;
        call.poke(&result, layout.row_bytes() as isize, &vec![0; layout.ty.block_bytes()])
    }),
    Fault::new("state-updated-in-input", "RWKV_WKV6", "one element of the incoming state is overwritten", |call| {
        let state = call.source(5)?;
        call.poke(&state, 0, &[0; 4])
    }),
];
