//! How a block's bits give each element its level: a small signed integer.

use std::slice::ChunksExact;

use super::bits::{Field, Trits};
use super::block::MAX_LEN;
use super::codebook::Vectors;
use crate::util::simd;

/// Unevenly spaced levels, by code.
#[derive(Debug)]
pub struct Table {
    levels: [i8; 16],
    len: usize,
    /// The code that is nearest to each half unit from -128 up. Two levels meet only at a half unit.
    nearest: Vec<u8>,
}

impl Table {
    pub fn new(levels: &[i8]) -> Self {
        let nearest = |half: i32| {
            let distance = |&code: &usize| (4 * i32::from(levels[code]) - (2 * half + 1)).abs();
            (0..levels.len()).min_by_key(distance).unwrap_or(0) as u8
        };
        Self {
            levels: std::array::from_fn(|code| levels[code % levels.len()]),
            len: levels.len(),
            nearest: (-256..256).map(nearest).collect(),
        }
    }

    pub fn nearest_code(&self, value: f64) -> u8 {
        self.nearest[((2.0 * value + 256.0) as usize).min(self.nearest.len() - 1)]
    }

    #[inline(always)]
    pub fn level(&self, code: u8) -> i8 {
        self.levels[usize::from(code) % self.levels.len()]
    }

    /// Turns codes into levels by one comparison for each level, which is quicker in vectors than indexing.
    #[inline(always)]
    fn look_up(&self, codes: &mut [u8]) {
        for codes in codes.as_chunks_mut::<32>().0 {
            let mut levels = [0; 32];
            for (one, &level) in (0..).zip(self.levels()) {
                levels = simd::array(|index| if codes[index] == one { level as u8 } else { levels[index] });
            }
            *codes = levels;
        }
    }

    pub fn levels(&self) -> &[i8] {
        &self.levels[..self.len]
    }
}

/// `(wanted + 0.5).min(highest) as u8`, whose cast is not vectorised.
#[inline(always)]
fn nearest_code(wanted: f64, highest: f64) -> u8 {
    // Adding this moves a whole number to the lowest bits.
    const SHIFTER: f64 = (1u64 << 52) as f64;
    (simd::larger((wanted + 0.5).min(highest), 0.0).floor() + SHIFTER).to_bits() as u8
}

#[derive(Debug)]
pub enum Codes {
    Linear(Field),
    Table(Field, Table),
    /// -1, 0 and 1, as base-3 digits.
    Ternary(Vec<Trits>),
    Vectors(Box<Vectors>),
}

impl Codes {
    /// The lowest and the highest level.
    pub fn limits(&self) -> (f64, f64) {
        match self {
            Self::Linear(field) => (field.lowest(), field.highest()),
            Self::Table(_, table) => {
                let (low, high) = table.levels().iter().fold((0, 0), |(low, high), &one| (one.min(low), one.max(high)));
                (low.into(), high.into())
            }
            Self::Ternary(_) => (-1.0, 1.0),
            Self::Vectors(vectors) => (-vectors.highest(), vectors.highest()),
        }
    }

    /// How many codes an element can take; for a codebook, on average.
    pub fn count(&self) -> f64 {
        match self {
            Self::Linear(field) => field.highest() - field.lowest() + 1.0,
            Self::Table(_, table) => table.len as f64,
            Self::Ternary(_) => 3.0,
            Self::Vectors(vectors) => vectors.bits_per_element().exp2(),
        }
    }

    /// What a kernel that multiplies unsigned codes has to take off each. Tables are looked up with their signs.
    pub fn offset(&self) -> f64 {
        match self {
            Self::Linear(field) => -field.lowest(),
            Self::Table(..) => 0.0,
            Self::Ternary(_) => 1.0,
            Self::Vectors(vectors) => vectors.offset(),
        }
    }

    /// The levels of one block after those of the other, in two's complement.
    #[inline(always)]
    pub fn read_all(&self, blocks: &ChunksExact<u8>, levels: &mut [u8]) {
        match self {
            Self::Linear(field) => {
                field.read_all(blocks, levels);
                let (lowest, spacing) = (field.value(0) as u8, (field.value(1) - field.value(0)) as u8);
                levels.iter_mut().for_each(|code| *code = code.wrapping_mul(spacing).wrapping_add(lowest));
            }
            Self::Table(field, table) => {
                field.read_all(blocks, levels);
                table.look_up(levels);
            }
            Self::Ternary(runs) => {
                for (block, stored) in blocks.clone().zip(levels.chunks_exact_mut(MAX_LEN)) {
                    runs.iter().for_each(|run| run.read(block, stored));
                }
                levels.iter_mut().for_each(|code| *code = code.wrapping_sub(1));
            }
            Self::Vectors(vectors) => vectors.read_all(blocks, levels),
        }
    }

    /// Stores levels near `wanted`, which are given with [`Self::offset`] added.
    #[inline(always)]
    pub fn write(&self, wanted: &[f64], block: &mut [u8]) {
        let mut stored = [0; MAX_LEN];
        let mut round = |highest: f64| {
            stored.iter_mut().zip(wanted).for_each(|(code, wanted)| *code = nearest_code(*wanted, highest));
        };
        match self {
            Self::Linear(field) => {
                round(self.count() - 1.0);
                field.write(&stored, block);
            }
            Self::Table(field, table) => {
                stored.iter_mut().zip(wanted).for_each(|(code, &wanted)| *code = table.nearest_code(wanted));
                field.write(&stored, block);
            }
            Self::Ternary(runs) => {
                round(2.0);
                runs.iter().for_each(|run| run.write(&stored, block));
            }
            Self::Vectors(vectors) => vectors.write(wanted, block),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn codes_are_rounded_as_by_a_cast() {
        let quarters = (-12..1040).map(|quarters| f64::from(quarters) / 4.0);
        let specials = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e300, -1e300];
        for wanted in quarters.flat_map(|value| [value.next_down(), value]).chain(specials) {
            for highest in [2.0, 15.0, 255.0] {
                assert_eq!(super::nearest_code(wanted, highest), (wanted + 0.5).min(highest) as u8, "{wanted}");
            }
        }
    }
}
