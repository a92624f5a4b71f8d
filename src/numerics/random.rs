//! Seeded random data for tests.

use std::ops::Range;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub fn generator(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}

pub fn uniform(rng: &mut ChaCha8Rng, range: Range<f64>, count: usize) -> Vec<f64> {
    (0..count).map(|_| rng.random_range(range.clone())).collect()
}
