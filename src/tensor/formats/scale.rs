//! The floating-point factor of a block.

use super::bits::Field;
use super::halves::{from_f16, to_f16};
use super::{Float, binade};

/// How the factor is stored, and at which byte.
#[derive(Debug)]
pub enum Scale {
    Half(usize),
    /// An f16 whose two bytes are the elements of a field.
    SplitHalf(Field),
    Single(usize),
    /// A power of two.
    E8M0(usize),
    /// An unsigned 8-bit float for each group, in consecutive bytes.
    E4M3(usize),
}

/// The positive numbers that a scale can be.
#[derive(Clone, Copy, Debug)]
pub struct Range {
    /// Significand bits, the implicit one included.
    pub precision: u32,
    pub min_normal: f64,
    pub max: f64,
}

impl Range {
    fn of(format: Float) -> Self {
        Self { precision: format.precision(), min_normal: format.min_normal(), max: format.max() }
    }

    pub fn unit_roundoff(self) -> f64 {
        1.0 / f64::from(1u32 << self.precision)
    }

    /// The distance between the numbers near `value`, if the exponent had no limits.
    pub fn spacing(self, value: f64) -> f64 {
        2.0 * self.unit_roundoff() * binade(value)
    }

    pub fn subnormal_error(self) -> f64 {
        self.min_normal * self.unit_roundoff()
    }

    /// The smallest magnitude that rounds to more than the largest number.
    pub fn overflow_threshold(self) -> f64 {
        self.max + self.spacing(self.max) / 2.0
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

fn e8m0(byte: u8) -> f64 {
    power_of_two(i32::from(byte) - 127)
}

/// E4M3's NaN, which ggml reads as zero.
const E4M3_NAN: u8 = 0x7f;

fn e4m3(byte: u8) -> f64 {
    let (exponent, fraction) = (i32::from(byte >> 3 & 15), f64::from(byte & 7));
    match exponent {
        _ if byte == E4M3_NAN => 0.0,
        0 => fraction * power_of_two(-9),
        _ => (8.0 + fraction) * power_of_two(exponent - 10),
    }
}

/// The first byte up to `last` that stands for `wanted` or more.
fn at_least(wanted: f64, last: u8, value: fn(u8) -> f64) -> u8 {
    let (mut low, mut high) = (0, last);
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if value(middle) < wanted { (middle + 1, high) } else { (low, middle) };
    }
    low
}

fn half_bytes(value: f64) -> [u8; 2] {
    to_f16(value.clamp(-Float::F16.max(), Float::F16.max()) as f32)
}

impl Scale {
    pub fn range(&self) -> Range {
        match self {
            Self::Half(_) | Self::SplitHalf(_) => Range::of(Float::F16),
            Self::Single(_) => Range::of(Float::F32),
            Self::E8M0(_) => Range { precision: 1, min_normal: e8m0(0), max: e8m0(254) },
            Self::E4M3(_) => Range { precision: 4, min_normal: e4m3(8), max: e4m3(E4M3_NAN - 1) },
        }
    }

    pub fn is_per_group(&self) -> bool {
        matches!(self, Self::E4M3(_))
    }

    #[inline(always)]
    pub fn read(&self, block: &[u8], group: usize) -> f64 {
        match *self {
            Self::Half(at) => from_f16([block[at], block[at + 1]]),
            Self::SplitHalf(ref field) => {
                let mut bytes = [0; 2];
                field.read(block, &mut bytes);
                from_f16(bytes)
            }
            Self::Single(at) => f32::from_le_bytes(std::array::from_fn(|index| block[at + index])).into(),
            Self::E8M0(at) => e8m0(block[at]),
            Self::E4M3(at) => e4m3(block[at + group]),
        }
    }

    /// Stores `value`, saturated so that inputs stay finite. The 8-bit formats round up, so that no element is clipped.
    #[inline(always)]
    pub fn write(&self, block: &mut [u8], group: usize, value: f64) {
        match *self {
            Self::Half(at) => block[at..at + 2].copy_from_slice(&half_bytes(value)),
            Self::SplitHalf(ref field) => field.write(&half_bytes(value), block),
            Self::Single(at) => {
                block[at..at + 4].copy_from_slice(&(value as f32).clamp(f32::MIN, f32::MAX).to_le_bytes())
            }
            // A larger exponent would take the largest code out of the range of f32.
            Self::E8M0(at) => block[at] = at_least(value, 252, e8m0),
            Self::E4M3(at) => block[at + group] = at_least(value, E4M3_NAN - 1, e4m3),
        }
    }

    /// Turns random bits into a scale of magnitude up to about `|limit|`. The 8-bit formats have no sign and few
    /// digits, so they keep some of their bits: E8M0 spreads over four exponents, and E4M3 from zero up.
    #[inline(always)]
    pub fn set_within(&self, block: &mut [u8], group: usize, limit: f64) {
        match *self {
            Self::E8M0(at) => block[at] = at_least(limit.abs(), 254, e8m0) - block[at] % 4,
            Self::E4M3(at) => block[at + group] %= at_least(limit.abs(), E4M3_NAN - 1, e4m3) + 1,
            _ => self.write(block, group, limit),
        }
    }
}
