//! E4M3 of the OCP 8-bit floating point specification: a sign, 4 exponent bits with a bias of 7, and 3 fraction bits.
//! It has no infinities, and the code with all seven bits set is NaN.

use super::binade;

const MAX: f64 = 448.0;
const MIN_NORMAL: f64 = 1.0 / 64.0;
const NAN: u8 = 0x7f;

/// The distance between neighbouring numbers near `value`.
pub fn spacing(value: f64) -> f64 {
    binade(value.abs().clamp(MIN_NORMAL, MAX)) / 8.0
}

/// To nearest, ties to even. What lies beyond the range saturates, as in ggml, and so do infinities.
pub fn round(value: f64) -> f64 {
    (value.clamp(-MAX, MAX) / spacing(value)).round_ties_even() * spacing(value)
}

pub(super) fn decode([byte]: [u8; 1]) -> f64 {
    let (exponent, fraction) = (byte >> 3 & 15, u32::from(byte & 7));
    let steps = if exponent == 0 { fraction } else { (8 + fraction) << (exponent - 1) };
    let size = if byte & NAN == NAN { f64::NAN } else { f64::from(steps) * spacing(0.0) };
    if byte > NAN { -size } else { size }
}

pub(super) fn encode(value: f64) -> [u8; 1] {
    if value.is_nan() {
        return [NAN];
    }
    let size = round(value).abs();
    let doublings = ((spacing(size) / spacing(0.0)) as u32).ilog2() as u8;
    [u8::from(value.is_sign_negative()) << 7 | (8 * doublings + (size / spacing(size)) as u8)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_keeps_its_code() {
        for byte in (0..=u8::MAX).filter(|byte| byte & NAN != NAN) {
            assert_eq!(encode(decode([byte])), [byte]);
        }
        assert!(decode(encode(f64::NAN)).is_nan());
    }

    #[test]
    fn ties_go_to_even_and_large_values_saturate() {
        let values = [17.0, 19.0, 15.5, 1.0 / 1024.0, 3.0 / 1024.0, 470.0, f64::NEG_INFINITY];
        assert_eq!(values.map(round), [16.0, 20.0, 16.0, 0.0, 1.0 / 256.0, 448.0, -448.0]);
    }
}
