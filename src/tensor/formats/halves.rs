//! Conversions of f16 and bf16 without a branch or a call, so that loops over them are vectorised.

/// The difference between the exponent biases of f32 and f16, in the place of f32's exponent.
const REBIAS: u32 = (127 - 15) << 23;
const F16_MIN_NORMAL: f32 = 1.0 / 16384.0;

#[inline(always)]
pub fn from_f16(bytes: [u8; 2]) -> f64 {
    let bits = u32::from(u16::from_le_bytes(bytes));
    let (magnitude, sign) = (bits & 0x7fff, bits >> 15 << 31);
    let single = match magnitude {
        ..0x400 => (magnitude as i32 as f32 * (F16_MIN_NORMAL / 1024.0)).to_bits(),
        0x7c00.. => (magnitude << 13).wrapping_add(2 * REBIAS),
        _ => (magnitude << 13).wrapping_add(REBIAS),
    };
    f32::from_bits(single | sign).into()
}

/// Drops the low `count` bits, rounding to nearest and ties to even.
#[inline(always)]
fn shorten(bits: u32, count: u32) -> u32 {
    bits.wrapping_add((1 << (count - 1)) - 1).wrapping_add(bits >> count & 1) >> count
}

#[inline(always)]
pub fn to_f16(value: f32) -> [u8; 2] {
    let size = value.abs();
    // The last place of 0.5 is f16's least subnormal, so the addition does the rounding.
    let subnormal = (size + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let normal = shorten(size.to_bits().wrapping_sub(REBIAS), 13).min(0x7c00);
    let nan = 0x7e00 | size.to_bits() >> 13 & 0x3ff;
    let number = if size < F16_MIN_NORMAL { subnormal } else { normal };
    ((if size.is_nan() { nan } else { number } | value.to_bits() >> 31 << 15) as u16).to_le_bytes()
}

#[inline(always)]
pub fn to_bf16(value: f32) -> [u8; 2] {
    let bits = value.to_bits();
    (if value.is_nan() { bits >> 16 | 0x40 } else { shorten(bits, 16) } as u16).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    #[test]
    fn every_half_is_read_as_the_half_crate_reads_it() {
        for half in (0..=u16::MAX).map(f16::from_bits) {
            let (ours, theirs) = (from_f16(half.to_le_bytes()), half.to_f64());
            assert!(ours.to_bits() == theirs.to_bits() || (ours.is_nan() && theirs.is_nan()), "{half:?}");
        }
    }

    #[test]
    fn every_tie_and_its_neighbours_round_as_in_the_half_crate() {
        let singles = (0..1 << 20).flat_map(|top: u32| [0, 1, 0xfff].map(|low| f32::from_bits(top << 12 | low)));
        for single in singles {
            assert_eq!(to_f16(single), f16::from_f32(single).to_le_bytes(), "{single:e}");
            assert_eq!(to_bf16(single), bf16::from_f32(single).to_le_bytes(), "{single:e}");
        }
    }
}
