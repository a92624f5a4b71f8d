//! How a block's bits give each element its level: a small signed integer.

use super::bits::{Field, Trits};
use super::block::MAX_LEN;
use super::codebook::Vectors;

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

    pub fn level(&self, code: u8) -> i8 {
        self.levels[usize::from(code) % self.levels.len()]
    }

    pub fn levels(&self) -> &[i8] {
        &self.levels[..self.len]
    }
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

    pub fn read(&self, block: &[u8], stored: &mut [u8; MAX_LEN], levels: &mut [i8]) {
        fn map(stored: &[u8], levels: &mut [i8], level: impl Fn(u8) -> i8) {
            levels.iter_mut().zip(stored).for_each(|(slot, &code)| *slot = level(code));
        }
        match self {
            Self::Linear(field) => {
                field.read(block, stored);
                map(stored, levels, |code| field.value(code) as i8);
            }
            Self::Table(field, table) => {
                field.read(block, stored);
                map(stored, levels, |code| table.level(code));
            }
            Self::Ternary(runs) => {
                runs.iter().for_each(|run| run.read(block, stored));
                map(stored, levels, |code| code as i8 - 1);
            }
            Self::Vectors(vectors) => vectors.read(block, levels),
        }
    }

    /// Stores levels near `wanted`, which are given with [`Self::offset`] added.
    pub fn write(&self, wanted: &[f64], block: &mut [u8]) {
        let mut stored = [0; MAX_LEN];
        let mut round = |highest: f64| {
            stored.iter_mut().zip(wanted).for_each(|(code, wanted)| *code = (wanted + 0.5).min(highest) as u8);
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
