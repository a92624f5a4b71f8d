//! Levels that come four or eight at a time, as an index into a codebook and a set of signs.

use std::slice::ChunksExact;
use std::sync::OnceLock;

use super::batch::BATCH;
use super::bits::Field;
use super::block::MAX_LEN;
use super::codes::Table;
use super::unpack::BITS;

/// The elements that one byte of signs serves.
const OCTET: usize = 8;
const MAX_VECTORS: usize = MAX_LEN / 4;

/// The levels of the IQ1 formats are this many times their codebook's, plus or minus one.
const SHIFT_RATIO: i8 = 8;

#[derive(Debug)]
pub struct Codebook {
    levels: Table,
    /// Elements in an entry.
    width: usize,
    entries: Vec<i8>,
    /// The nearest entry for each combination of levels, found when it is first needed.
    nearest: OnceLock<Vec<OnceLock<u16>>>,
}

impl Codebook {
    /// Reads a file of `references/codebooks/`.
    pub fn parse(text: &str) -> Self {
        let mut lines = text.lines().filter(|line| !line.starts_with('#'));
        let levels = lines.next().unwrap_or_default().split(' ');
        let levels: Vec<i8> = levels.map(|level| level.parse().expect("a built-in codebook's level")).collect();
        let entries: Vec<&str> = lines.flat_map(str::split_ascii_whitespace).collect();
        let digits = entries.iter().flat_map(|entry| entry.bytes());
        Self {
            width: entries[0].len(),
            entries: digits.map(|digit| levels[usize::from(digit - b'0')]).collect(),
            levels: Table::new(&levels),
            nearest: OnceLock::new(),
        }
    }

    /// Rounds each element to a level, and returns the index of the entry nearest to that.
    fn index_near(&self, wanted: &[f64]) -> u16 {
        let base = self.levels.levels().len();
        let (mut key, mut rounded) = (0, [0; OCTET]);
        for (level, &wanted) in rounded.iter_mut().zip(wanted) {
            let code = self.levels.nearest_code(wanted);
            (key, *level) = (key * base + usize::from(code), self.levels.level(code));
        }
        let distance = |entry: &[i8]| entry.iter().zip(rounded).map(|(&a, b)| i32::from(a - b).pow(2)).sum::<i32>();
        let search = || (0..).zip(self.entries.chunks_exact(self.width)).min_by_key(|(_, entry)| distance(entry));
        let nearest = self.nearest.get_or_init(|| vec![OnceLock::new(); base.pow(self.width as u32)]);
        *nearest[key].get_or_init(|| search().map_or(0, |(index, _)| index))
    }
}

/// A set bit stands for minus.
#[derive(Debug)]
pub enum Signs {
    /// Eight bits for eight elements.
    Free(Field),
    /// Seven bits for eight elements. The last sign makes the number of minuses even.
    Even(Field),
    /// The entries have signs of their own. One bit moves a run of elements up or down by an eighth.
    OfShift(Field),
}

#[derive(Debug)]
pub struct Vectors {
    pub book: Codebook,
    /// The low eight bits of each index, and the bits above them.
    pub low: Field,
    pub high: Field,
    pub signs: Signs,
}

impl Vectors {
    pub fn highest(&self) -> f64 {
        let highest = self.book.levels.levels().iter().copied().max().unwrap_or(0);
        f64::from(if matches!(self.signs, Signs::OfShift(_)) { highest * SHIFT_RATIO + 1 } else { highest })
    }

    /// Kernels take the IQ1 entries as 0, 1 and 2, and remove the rest with the shift.
    pub fn offset(&self) -> f64 {
        if matches!(self.signs, Signs::OfShift(_)) { self.highest() } else { 0.0 }
    }

    pub fn bits_per_element(&self) -> f64 {
        let (Signs::Free(signs) | Signs::Even(signs) | Signs::OfShift(signs)) = &self.signs;
        let bits = |field: &Field| field.len() as f64 * (field.highest() + 1.0).log2();
        (bits(&self.low) + bits(&self.high) + bits(signs)) / MAX_LEN as f64
    }

    #[inline(always)]
    fn look_up<const WIDTH: usize>(&self, blocks: &ChunksExact<u8>, levels: &mut [u8]) {
        let (mut low, mut high) = ([0; BATCH / 4], [0; BATCH / 4]);
        self.low.read_all(blocks, &mut low);
        self.high.read_all(blocks, &mut high);
        let entries = bytemuck::cast_slice::<i8, u8>(&self.book.entries).as_chunks::<WIDTH>().0;
        for (levels, (&low, &high)) in levels.as_chunks_mut().0.iter_mut().zip(low.iter().zip(&high)) {
            *levels = entries[usize::from(u16::from_le_bytes([low, high]))];
        }
    }

    #[inline(always)]
    pub fn read_all(&self, blocks: &ChunksExact<u8>, levels: &mut [u8]) {
        match self.book.width {
            OCTET => self.look_up::<OCTET>(blocks, levels),
            _ => self.look_up::<4>(blocks, levels),
        }
        let (Signs::Free(field) | Signs::Even(field) | Signs::OfShift(field)) = &self.signs;
        let (mut signs, mut minuses) = ([0; BATCH / OCTET], [[0; OCTET]; BATCH / OCTET]);
        field.read_all(blocks, &mut signs);
        if let Signs::OfShift(_) = self.signs {
            let halvings = (MAX_LEN / OCTET / field.len()).ilog2();
            minuses.iter_mut().enumerate().for_each(|(octet, minuses)| *minuses = [signs[octet >> halvings]; OCTET]);
            for (level, &minus) in levels.iter_mut().zip(minuses.as_flattened()) {
                *level = level.wrapping_mul(SHIFT_RATIO as u8).wrapping_add(1).wrapping_sub(minus << 1);
            }
            return;
        }
        if let Signs::Even(_) = self.signs {
            signs.iter_mut().for_each(|bits| *bits |= (bits.count_ones() as u8 % 2) << 7);
        }
        minuses.iter_mut().zip(&signs).for_each(|(minuses, &bits)| *minuses = BITS[usize::from(bits)]);
        for (level, &minus) in levels.iter_mut().zip(minuses.as_flattened()) {
            *level = if minus == 0 { *level } else { level.wrapping_neg() };
        }
    }

    /// Stores levels near `wanted`, which are given with [`Self::offset`] added.
    pub fn write(&self, wanted: &[f64], block: &mut [u8]) {
        let offset = self.offset();
        let mut wanted: [f64; MAX_LEN] = std::array::from_fn(|index| wanted[index] - offset);
        let (Signs::Free(field) | Signs::Even(field) | Signs::OfShift(field)) = &self.signs;
        let mut signs = [0; MAX_LEN / OCTET];
        for (wanted, bits) in wanted.chunks_exact_mut(MAX_LEN / field.len()).zip(&mut signs) {
            *bits = match self.signs {
                Signs::Free(_) => take_signs(wanted, false),
                Signs::Even(_) => take_signs(wanted, true),
                Signs::OfShift(_) => take_shift(wanted),
            };
        }
        field.write(&signs, block);

        let (mut low, mut high) = ([0; MAX_VECTORS], [0; MAX_VECTORS]);
        for (index, wanted) in wanted.chunks_exact(self.book.width).enumerate() {
            [low[index], high[index]] = self.book.index_near(wanted).to_le_bytes();
        }
        self.low.write(&low, block);
        self.high.write(&high, block);
    }
}

/// Leaves what the entry should be under the signs returned. For an even count, the smallest element gives way.
fn take_signs(wanted: &mut [f64], even: bool) -> u8 {
    let mut bits = 0u8;
    for (index, value) in wanted.iter_mut().enumerate() {
        bits |= u8::from(*value < 0.0) << index;
        *value = value.abs();
    }
    if even && bits.count_ones() % 2 == 1 {
        let smallest = (0..wanted.len()).min_by(|&a, &b| wanted[a].total_cmp(&wanted[b])).unwrap_or(0);
        bits ^= 1 << smallest;
        wanted[smallest] = 0.0;
    }
    bits
}

/// Leaves what the entries should be under the shift whose sign is returned.
fn take_shift(wanted: &mut [f64]) -> u8 {
    let is_down = wanted.iter().sum::<f64>() < 0.0;
    let shift = if is_down { -1.0 } else { 1.0 };
    wanted.iter_mut().for_each(|value| *value = (*value - shift) / f64::from(SHIFT_RATIO));
    is_down.into()
}
