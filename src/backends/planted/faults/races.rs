//! Results that vary from call to call. A count of the calls stands in for the timing.

use super::{Call, Fault, only_if};

/// In every other call, one element differs in its last bit, as if its sum had been taken in another order.
fn vary_last_bit(call: &mut Call) -> Option<()> {
    only_if(call.history.calls.is_multiple_of(2))?;
    let middle = call.result.layout.elements() / 2;
    call.spoil(|at, value| {
        if at == middle && (value as f32).is_normal() {
            f32::from_bits((value as f32).to_bits() ^ 1).into()
        } else {
            value
        }
    })
}

pub const FAULTS: &[Fault] = &[
    Fault::new("atomic-partial-sums", "MUL_MAT", "the last bit of one rounded f16 product varies", |call| {
        call.typed(0, "f16")?;
        // Whole numbers add up exactly in any order.
        only_if(call.values(&call.source(1)?)?.iter().any(|value| value.fract() != 0.0))?;
        vary_last_bit(call)
    }),
    Fault::new(
        "unordered-key-chunks",
        "FLASH_ATTN_EXT",
        "the last bit of one result varies, from 512 keys on",
        |call| {
            only_if(
                call.source(1)?.layout.ne[1] >= 512 && call.values(&call.source(0)?)?.iter().any(|query| *query != 0.0),
            )?;
            vary_last_bit(call)
        },
    ),
    Fault::new("missing-barrier", "SOFT_MAX", "in one call of 16, a row's sum lacks its last 32 terms", |call| {
        let layout = call.result.layout;
        only_if(call.history.calls.is_multiple_of(16) && layout.ne[0] > 32)?;
        call.spoil_rows(|number, row| {
            let lost: f64 = row.iter().rev().take(32).sum();
            row.iter_mut().filter(|_| number + 1 == layout.rows()).for_each(|value| *value /= 1.0 - lost);
        })
    }),
    Fault::new(
        "lost-update",
        "GET_ROWS_BACK",
        "in every other call, one of two adds to the same row is lost",
        |call| {
            only_if(call.history.calls.is_multiple_of(2))?;
            let rows = call.values(&call.source(1)?)?;
            let loser = (1..rows.len()).find(|&at| rows[..at].contains(&rows[at]))?;
            call.misread_rows(0, |number, row| {
                row.iter_mut().filter(|_| number == loser).for_each(|value| *value = 0.0)
            })
        },
    ),
];
