//! Arrays of small integers scattered over a block's bytes. One description serves reading and writing.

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
    fn mask(&self) -> u8 {
        u8::MAX >> (8 - self.width)
    }
}

/// An array of integers, each stored as `value + zero`, with the bits of `flip` inverted.
#[derive(Clone, Debug)]
pub struct Field {
    len: usize,
    bits: u32,
    zero: i16,
    flip: u8,
    runs: Vec<Run>,
}

impl Field {
    pub fn new(len: usize) -> Self {
        Self { len, bits: 0, zero: 0, flip: 0, runs: Vec::new() }
    }

    /// One two's-complement byte per element.
    pub fn signed_bytes(len: usize, byte: usize) -> Self {
        Self { flip: 0x80, ..Self::new(len).plane(byte, 8, len).zero_at(128) }
    }

    /// Adds the next `width` higher bits of every element. `stride` elements go to the low bits of
    /// `stride` bytes, the next `stride` to the bits above them, and so on until those bytes are full.
    pub fn plane(mut self, byte: usize, width: u32, stride: usize) -> Self {
        let per_byte = (8 / width) as usize;
        let shift = self.bits;
        for index in 0..self.len / stride {
            let byte = byte + index / per_byte * stride;
            let bit = (index % per_byte) as u32 * width;
            self = self.run(Run { first: index * stride, count: stride, byte, bit, width, shift });
        }
        self
    }

    pub fn run(mut self, run: Run) -> Self {
        self.bits = self.bits.max(run.shift + run.width);
        self.runs.push(run);
        self
    }

    pub fn zero_at(self, zero: i16) -> Self {
        Self { zero, ..self }
    }

    pub fn lowest(&self) -> f64 {
        -f64::from(self.zero)
    }

    pub fn highest(&self) -> f64 {
        f64::from((1 << self.bits) - 1 - self.zero)
    }

    /// Reads the stored form, `value - self.lowest()`, of every element.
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

    /// The inverse of [`Self::read`], into a block whose bits for this field are clear.
    pub fn write(&self, stored: &[u8], block: &mut [u8]) {
        for run in &self.runs {
            let mask = run.mask();
            let elements = &stored[run.first..][..run.count];
            for (byte, element) in block[run.byte..][..run.count].iter_mut().zip(elements) {
                *byte |= ((element ^ self.flip) >> run.shift & mask) << run.bit;
            }
        }
    }
}
