//! Arrays of small integers scattered over a block's bytes. One description serves reading and writing.

use std::slice::ChunksExact;

use super::unpack::Part;

/// Elements `first..first + count` keep `width` of their bits, from bit `shift` up, in `count`
/// consecutive bytes, from bit `bit` up.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub first: usize,
    pub count: usize,
    pub byte: usize,
    pub bit: u32,
    pub width: u32,
    pub shift: u32,
}

impl Run {
    #[inline(always)]
    pub fn mask(&self) -> u8 {
        u8::MAX >> (8 - self.width)
    }
}

/// An array of integers, each stored as `(value + zero) / spacing`, with the bits of `flip` inverted.
#[derive(Clone, Debug)]
pub struct Field {
    len: usize,
    bits: u32,
    zero: i16,
    spacing: i16,
    flip: u8,
    runs: Vec<Run>,
    /// The same bits, as the tuned reader takes them.
    parts: Vec<Part>,
}

impl Field {
    pub fn new(len: usize) -> Self {
        Self { len, bits: 0, zero: 0, spacing: 1, flip: 0, runs: Vec::new(), parts: Vec::new() }
    }

    /// One two's-complement byte per element.
    pub fn signed_bytes(len: usize, byte: usize) -> Self {
        Self { flip: 0x80, ..Self::new(len).plane(byte, 8, len).zero_at(128) }
    }

    /// Adds the next `width` higher bits of every element. `stride` elements go to the low bits of
    /// `stride` bytes, the next `stride` to the bits above them, and so on until those bytes are full.
    pub fn plane(mut self, byte: usize, width: u32, stride: usize) -> Self {
        let per_byte = (8 / width) as usize;
        let (shift, earlier) = (self.bits, self.parts.len());
        for index in 0..self.len / stride {
            let byte = byte + index / per_byte * stride;
            let bit = (index % per_byte) as u32 * width;
            self = self.run(Run { first: index * stride, count: stride, byte, bit, width, shift });
        }
        if stride == 1 && width < 8 {
            self.parts.splice(earlier.., [Part::Packed { byte, width, shift }]);
        }
        self
    }

    /// Adds the next `width` higher bits of every element, from little-endian words that are `word_bytes`
    /// apart. Each word holds the next `bits.len()` elements, which start at those bits.
    pub fn words(mut self, byte: usize, word_bytes: usize, bits: &[u32], width: u32) -> Self {
        let base = self.bits;
        for first in 0..self.len {
            let (word, start) = (byte + first / bits.len() * word_bytes, bits[first % bits.len()]);
            let mut done = 0;
            while done < width {
                let (byte, bit) = (word + (start + done) as usize / 8, (start + done) % 8);
                let width = (width - done).min(8 - bit);
                self = self.run(Run { first, count: 1, byte, bit, width, shift: base + done });
                done += width;
            }
        }
        self
    }

    pub fn run(mut self, run: Run) -> Self {
        self.bits = self.bits.max(run.shift + run.width);
        self.runs.push(run);
        self.parts.push(Part::Run(run));
        self
    }

    pub fn zero_at(self, zero: i16) -> Self {
        Self { zero, ..self }
    }

    /// The values are 1, 3, 5 and so on.
    pub fn odd(self) -> Self {
        Self { zero: -1, spacing: 2, ..self }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn value(&self, stored: u8) -> i16 {
        i16::from(stored).wrapping_mul(self.spacing).wrapping_sub(self.zero)
    }

    /// The stored form of the least value that is no smaller than `wanted`, or of the highest.
    pub fn at_least(&self, wanted: f64) -> u8 {
        ((wanted.ceil().min(self.highest()) - self.lowest()) / f64::from(self.spacing)).ceil() as u8
    }

    pub fn lowest(&self) -> f64 {
        -f64::from(self.zero)
    }

    pub fn highest(&self) -> f64 {
        f64::from(((1 << self.bits) - 1) * self.spacing - self.zero)
    }

    /// Reads the stored form of every element.
    pub fn read(&self, block: &[u8], stored: &mut [u8]) {
        stored[..self.len].fill(self.flip);
        for run in &self.runs {
            let mask = run.mask();
            let bytes = &block[run.byte..][..run.count];
            for (element, byte) in stored[run.first..][..run.count].iter_mut().zip(bytes) {
                *element ^= (byte >> run.bit & mask) << run.shift;
            }
        }
    }

    /// Reads the elements of one block after those of the other.
    #[inline(always)]
    pub fn read_all(&self, blocks: &ChunksExact<u8>, stored: &mut [u8]) {
        let stored = &mut stored[..blocks.len() * self.len];
        stored.fill(self.flip);
        for part in &self.parts {
            part.add_to(blocks.clone().zip(stored.chunks_exact_mut(self.len)));
        }
    }

    /// The inverse of [`Self::read`].
    #[inline(always)]
    pub fn write(&self, stored: &[u8], block: &mut [u8]) {
        for run in &self.runs {
            let mask = run.mask();
            let elements = &stored[run.first..][..run.count];
            for (byte, element) in block[run.byte..][..run.count].iter_mut().zip(elements) {
                *byte = *byte & !(mask << run.bit) | ((element ^ self.flip) >> run.shift & mask) << run.bit;
            }
        }
    }
}

/// `digits` base-3 digits in each of `count` bytes. A byte is the fraction 0.d₀d₁d₂.. in 256ths, rounded up.
/// Elements `first..first + count` are the leading digits, the next `count` the second digits, and so on.
#[derive(Clone, Copy, Debug)]
pub struct Trits {
    pub first: usize,
    pub count: usize,
    pub byte: usize,
    pub digits: u32,
}

impl Trits {
    #[inline(always)]
    pub fn read(&self, block: &[u8], stored: &mut [u8]) {
        for (place, elements) in (0..self.digits).zip(stored[self.first..].chunks_mut(self.count)) {
            let shift = 3u8.pow(place);
            for (element, byte) in elements.iter_mut().zip(&block[self.byte..]) {
                *element = (u16::from(byte.wrapping_mul(shift)).wrapping_mul(3) >> 8) as u8;
            }
        }
    }

    pub fn write(&self, stored: &[u8], block: &mut [u8]) {
        for (index, byte) in block[self.byte..][..self.count].iter_mut().enumerate() {
            let digits = stored[self.first + index..].iter().step_by(self.count).take(self.digits as usize);
            let number = digits.fold(0, |number, &digit| 3 * number + u32::from(digit));
            *byte = (number * 256).div_ceil(3u32.pow(self.digits)) as u8;
        }
    }
}
