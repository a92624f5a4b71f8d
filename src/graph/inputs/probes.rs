//! Inputs on a binary grid. No legal kernel has anything to round, so one wrong term shows.

use std::sync::Arc;

use rand::Rng as _;

use super::indices::below;
use super::{Fill, Rng};

/// Random ±`size`.
pub fn signs(rng: &mut Rng, size: f64, values: &mut [f64]) {
    for values in values.chunks_mut(32) {
        let bits = rng.next_u32();
        for (index, value) in values.iter_mut().enumerate() {
            *value = if bits >> index & 1 == 0 { size } else { -size };
        }
    }
}

/// Random payloads under power-of-two scales, or ±1 and ±1/2 for float types. These are small enough
/// for an f16 accumulator to sum thousands of them exactly.
pub fn weights() -> Fill {
    Fill::Payload {
        on_grid: true,
        otherwise: Arc::new(|row, values| {
            for values in values.chunks_mut(16) {
                let bits = row.rng.next_u32();
                for (index, value) in values.iter_mut().enumerate() {
                    *value = [1.0, -1.0, 0.5, -0.5][(bits >> (2 * index) & 3) as usize];
                }
            }
        }),
    }
}

/// Small integers with one ±127 in every 32, times `amax`: quantising them to 8 bits changes nothing.
pub fn eight_bit_activations(amax: f64) -> Fill {
    Fill::rows(move |row, values| {
        signs(row.rng, amax, values);
        for block in values.chunks_mut(32) {
            let anchor = below(row.rng, block.len());
            for (index, value) in block.iter_mut().enumerate() {
                *value *= if index == anchor { 127.0 } else { (1 + below(row.rng, 3)) as f64 };
            }
        }
    })
}
