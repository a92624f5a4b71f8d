//! The tuned twin of [`Field::read`](super::bits::Field::read). It takes one part of a field at a time from many blocks,
//! in a loop whose sizes are constants.

use super::bits::Run;
use crate::util::simd;

/// Some bits of some elements.
#[derive(Clone, Debug)]
pub enum Part {
    Run(Run),
    /// `width` bits of every element, from bit `shift` up. Neighbours share a byte, lowest bits first.
    Packed {
        byte: usize,
        width: u32,
        shift: u32,
    },
}

/// For each byte, its groups of `8 / N` bits.
const fn spread<const N: usize>() -> [[u8; N]; 256] {
    let (mut table, mut index) = ([[0; N]; 256], 0);
    while index < 256 * N {
        let (byte, place) = (index / N, index % N);
        table[byte][place] = (byte >> (place * 8 / N)) as u8 & u8::MAX >> (8 - 8 / N);
        index += 1;
    }
    table
}

pub static BITS: [[u8; 8]; 256] = spread();
static PAIRS: [[u8; 4]; 256] = spread();
static NIBBLES: [[u8; 2]; 256] = spread();

/// Blocks, each with the place of its elements.
pub trait Blocks<'a>: Iterator<Item = (&'a [u8], &'a mut [u8])> {}
impl<'a, T: Iterator<Item = (&'a [u8], &'a mut [u8])>> Blocks<'a> for T {}

#[inline(always)]
fn add_run<'a, const N: usize>(run: Run, blocks: impl Blocks<'a>) {
    let mask = run.mask();
    for (block, stored) in blocks {
        let bytes = block[run.byte..][..run.count].as_chunks::<N>().0;
        for (elements, bytes) in stored[run.first..][..run.count].as_chunks_mut::<N>().0.iter_mut().zip(bytes) {
            let (before, bytes) = (*elements, *bytes);
            *elements = simd::array(|index| before[index] ^ (bytes[index] >> (run.bit % 8) & mask) << (run.shift % 8));
        }
    }
}

#[inline(always)]
fn add_packed<'a, const N: usize>(table: &[[u8; N]; 256], byte: usize, shift: u32, blocks: impl Blocks<'a>) {
    for (block, stored) in blocks {
        for (elements, &byte) in stored.as_chunks_mut::<N>().0.iter_mut().zip(&block[byte..]) {
            // No element's bits reach its neighbour, so all can move at once.
            let word =
                |bytes: &[u8; N]| u64::from_le_bytes(simd::array(|index| bytes.get(index).copied().unwrap_or(0)));
            let joined = word(elements) ^ word(&table[usize::from(byte)]) << (shift % 8);
            elements.copy_from_slice(&joined.to_le_bytes()[..N]);
        }
    }
}

impl Part {
    #[inline(always)]
    pub fn add_to<'a>(&self, blocks: impl Blocks<'a>) {
        match *self {
            Self::Run(run) if run.count == 1 => {
                let mask = run.mask();
                blocks
                    .for_each(|(block, stored)| stored[run.first] ^= (block[run.byte] >> run.bit & mask) << run.shift);
            }
            Self::Run(run) if run.count % 32 == 0 => add_run::<32>(run, blocks),
            Self::Run(run) if run.count % 16 == 0 => add_run::<16>(run, blocks),
            Self::Run(run) if run.count % 8 == 0 => add_run::<8>(run, blocks),
            Self::Run(run) if run.count % 4 == 0 => add_run::<4>(run, blocks),
            Self::Run(run) => add_run::<1>(run, blocks),
            Self::Packed { byte, width: 1, shift } => add_packed(&BITS, byte, shift, blocks),
            Self::Packed { byte, width: 2, shift } => add_packed(&PAIRS, byte, shift, blocks),
            Self::Packed { byte, shift, .. } => add_packed(&NIBBLES, byte, shift, blocks),
        }
    }
}
