//! What the unit tests of several modules share.

use anyhow::Result;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

/// Draws the same values on every run, unless `PROPTEST_RNG_SEED` is set. `PROPTEST_CASES` asks for more.
pub fn seeded() -> ProptestConfig {
    let config = ProptestConfig::default();
    let rng_seed = if config.rng_seed == RngSeed::Random { RngSeed::Fixed(0) } else { config.rng_seed };
    ProptestConfig { rng_seed, failure_persistence: None, ..config }
}

/// `bytes` with a few runs overwritten by values that upset counts and lengths, and perhaps cut short.
pub fn damaged(bytes: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let value = prop_oneof![Just(0u8), Just(1), Just(0x7f), Just(0x80), Just(0xff), any::<u8>()];
    let runs = prop::collection::vec((any::<Index>(), prop_oneof![Just(1), 2..10usize], value), 1..4);
    (runs, prop::option::weighted(0.2, any::<Index>())).prop_map(move |(runs, cut)| {
        let mut bytes = bytes.clone();
        for (start, length, value) in runs {
            let start = start.index(bytes.len());
            bytes.iter_mut().skip(start).take(length).for_each(|byte| *byte = value);
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
        bytes
    })
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T>, part: &str) {
    let Err(error) = result else { panic!("accepted, where an error with `{part}` was due") };
    assert!(format!("{error:#}").contains(part), "`{error:#}` does not say `{part}`");
}
