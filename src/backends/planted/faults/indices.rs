//! Indices, positions and offsets in too few bits.

use super::{Call, Fault, only_if};

fn in_16_bits(index: f64) -> f64 {
    index % 65536.0
}

/// The last row of the result is stored `2^bits` bytes early, if it starts that far in.
fn wrap_last_row(call: &mut Call, bits: u32) -> Option<()> {
    let result = call.result;
    let (start, count) = (result.layout.row_start(result.layout.rows() - 1), result.layout.row_bytes());
    only_if(start >> bits > 0 && result.layout.is_packed_on(0))?;
    let old = call.peek(&result, start as isize, count)?;
    call.run()?;
    let row = call.peek(&result, start as isize, count)?;
    call.poke(&result, (start % (1 << bits)) as isize, &row)?;
    call.poke(&result, start as isize, &old)
}

pub const FAULTS: &[Fault] = &[
    Fault::new("get-row-16-bits", "GET_ROWS", "row numbers are cut to 16 bits", |call| call.misread(1, in_16_bits)),
    Fault::new("set-row-16-bits", "SET_ROWS", "row numbers are cut to 16 bits", |call| call.misread(1, in_16_bits)),
    Fault::new("set-row-32-bits", "SET_ROWS", "64-bit row numbers are read as an array of 32-bit ones", |call| {
        call.typed(1, "i64")?;
        call.misread_rows(1, |_, row| {
            let halves: Vec<f64> = row.iter().flat_map(|number| [*number, 0.0]).take(row.len()).collect();
            row.copy_from_slice(&halves);
        })
    }),
    Fault::new("position-16-bits", "ROPE", "positions are cut to 16 bits", |call| call.misread(1, in_16_bits)),
    Fault::new("argmax-16-bits", "ARGMAX", "the position of the maximum is kept in 16 bits", |call| {
        call.spoil(|_, position| in_16_bits(position))
    }),
    Fault::new("top-k-16-bits", "TOP_K", "positions are kept in 16 bits", |call| {
        call.spoil(|_, position| in_16_bits(position))
    }),
    Fault::new("offset-31-bits", "CPY", "the last row's byte offset wraps at 2 GiB", |call| wrap_last_row(call, 31))
        .needing_huge_tensors(),
    Fault::new("offset-32-bits", "ADD", "the last row's byte offset wraps at 4 GiB", |call| wrap_last_row(call, 32))
        .needing_huge_tensors(),
];
