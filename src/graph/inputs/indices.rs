//! Inputs that hold positions.

use rand::Rng as _;

use super::{Fill, Rng};

/// A number in `0..limit`. Spelled out, since `rand` may change its algorithm and with it our inputs.
pub fn below(rng: &mut Rng, limit: usize) -> usize {
    ((u128::from(rng.next_u64()) * limit as u128) >> 64) as usize
}

/// Any numbers in `0..limit`.
pub fn any(limit: usize) -> Fill {
    Fill::rows(move |row, values| values.fill_with(|| below(row.rng, limit) as f64))
}

/// Numbers in `0..limit`, none twice in a row of the tensor, which must be no longer than `limit`.
pub fn distinct(limit: usize) -> Fill {
    Fill::rows(move |row, values| draw_distinct(row.rng, limit, values))
}

pub fn draw_distinct(rng: &mut Rng, limit: usize, values: &mut [f64]) {
    let mut pool: Vec<usize> = (0..limit).collect();
    for value in values {
        let pick = below(rng, pool.len());
        *value = pool.swap_remove(pick) as f64;
    }
}
