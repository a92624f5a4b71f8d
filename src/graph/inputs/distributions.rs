//! The `dist` and `amax` parameters of a case.

use std::str::FromStr;

use rand::{Rng as _, RngExt};

use super::{Fill, Rng, Row};
use crate::util::simd::tuned;
use crate::util::text::unknown;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// Uniform in [-amax, amax].
    Uniform,
    /// Uniform in [0, amax], against weights of one sign, so that nothing cancels.
    Positive,
    /// Every value is amax.
    Constant,
    /// Bell-shaped with deviation amax / 50, but for a few channels near ±amax, as in language models.
    Outliers,
    /// The first 32 values of each row are amax, the rest uniform in [-1, 1].
    Burst,
    /// amax plus noise uniform in [-1, 1].
    Offset,
    /// Inputs that leave nothing to round.
    Probe,
    /// Attention only: each query has one dominant key.
    Dominant,
}

const NAMES: [(&str, Distribution); 8] = [
    ("uniform", Distribution::Uniform),
    ("positive", Distribution::Positive),
    ("constant", Distribution::Constant),
    ("outliers", Distribution::Outliers),
    ("burst", Distribution::Burst),
    ("offset", Distribution::Offset),
    ("probe", Distribution::Probe),
    ("dominant", Distribution::Dominant),
];

impl Distribution {
    pub fn names() -> impl Iterator<Item = &'static str> {
        NAMES.into_iter().map(|(name, _)| name)
    }
}

impl FromStr for Distribution {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> anyhow::Result<Self> {
        let found = NAMES.iter().find(|(known, _)| *known == name);
        found.map(|(_, dist)| *dist).ok_or_else(|| unknown("dist", name, NAMES.map(|(name, _)| name)))
    }
}

/// The activations of a case.
#[derive(Clone, Copy, Debug)]
pub struct Signal {
    pub amax: f64,
    pub dist: Distribution,
}

pub fn unit_interval(rng: &mut Rng) -> f64 {
    f64::from(rng.next_u32()) / 4_294_967_296.0
}

pub fn uniform(rng: &mut Rng, low: f64, high: f64, values: &mut [f64]) {
    let (middle, step) = ((low + high) / 2.0, (high - low) / 4_294_967_296.0);
    let mut words = [0i32; 128];
    tuned!(for values in values.chunks_mut(words.len()) {
        let words = &mut words[..values.len()];
        rng.fill(words);
        for (value, word) in values.iter_mut().zip(words) {
            *value = middle + step * f64::from(*word);
        }
    })
}

/// A sum of twelve uniform numbers: close to normal, and free of library functions.
fn bell(rng: &mut Rng) -> f64 {
    (0..3).flat_map(|_| rng.next_u32().to_le_bytes()).map(f64::from).sum::<f64>() / 256.0 - 6.0
        + 12.0 / 256.0 * unit_interval(rng)
}

impl Signal {
    pub fn fill(self) -> Fill {
        Fill::rows(move |row, values| self.write(row, values))
    }

    /// The weights that go with these activations.
    pub fn weights(self) -> Fill {
        match self.dist {
            Distribution::Positive => Fill::uniform(0.0, 1.0),
            Distribution::Probe => super::probes::weights(),
            _ => Fill::weights(),
        }
    }

    fn write(self, row: &mut Row, values: &mut [f64]) {
        let amax = self.amax;
        match self.dist {
            Distribution::Uniform | Distribution::Dominant => uniform(row.rng, -amax, amax, values),
            Distribution::Positive => uniform(row.rng, 0.0, amax, values),
            Distribution::Constant => values.fill(amax),
            Distribution::Outliers => {
                values.fill_with(|| bell(row.rng) * amax / 50.0);
                let mut channels = row.shared_rng(u64::MAX);
                for _ in 0..values.len().div_ceil(512) {
                    let size = amax * (0.5 + unit_interval(row.rng) / 2.0);
                    let channel = super::indices::below(&mut channels, values.len());
                    values[channel] = if channels.next_u32() & 1 == 0 { size } else { -size };
                }
            }
            Distribution::Burst => {
                uniform(row.rng, -1.0, 1.0, values);
                values.iter_mut().take(32).for_each(|value| *value = amax);
            }
            Distribution::Offset => uniform(row.rng, amax - 1.0, amax + 1.0, values),
            Distribution::Probe => super::probes::signs(row.rng, amax, values),
        }
    }
}
