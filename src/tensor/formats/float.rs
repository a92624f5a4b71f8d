//! Binary floating-point formats, described by their precision and range.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Float {
    #[default]
    F32,
    Tf32,
    F16,
    Bf16,
}

/// The largest power of two up to the magnitude of `value`.
#[inline(always)]
pub fn binade(value: f64) -> f64 {
    const EXPONENT_BITS: u64 = 0x7ff << 52;
    f64::from_bits(value.to_bits() & EXPONENT_BITS)
}

impl Float {
    /// Significand bits, the implicit one included.
    #[inline(always)]
    pub const fn precision(self) -> u32 {
        match self {
            Self::F32 => 24,
            Self::Tf32 | Self::F16 => 11,
            Self::Bf16 => 8,
        }
    }

    /// The largest relative error of rounding to nearest.
    #[inline(always)]
    pub const fn unit_roundoff(self) -> f64 {
        1.0 / (1u32 << self.precision()) as f64
    }

    #[inline(always)]
    pub const fn min_normal(self) -> f64 {
        match self {
            Self::F16 => 1.0 / 16384.0,
            _ => f32::MIN_POSITIVE as f64,
        }
    }

    #[inline(always)]
    pub const fn max(self) -> f64 {
        let top_binade = 2.0 / self.min_normal();
        top_binade * 2.0 * (1.0 - self.unit_roundoff())
    }

    /// The smallest magnitude that rounds to infinity.
    #[inline(always)]
    pub const fn overflow_threshold(self) -> f64 {
        self.max() + 2.0 / self.min_normal() * self.unit_roundoff()
    }

    /// The largest error of rounding a subnormal.
    #[inline(always)]
    pub const fn subnormal_error(self) -> f64 {
        self.min_normal() * self.unit_roundoff()
    }

    /// Half the spacing of this format's numbers near `value`, if the exponent had no limits.
    #[inline(always)]
    pub fn half_ulp(self, value: f64) -> f64 {
        binade(value) * self.unit_roundoff()
    }

    /// The bits of an f64's significand that the format lacks.
    #[inline(always)]
    pub fn lacking_bits(self) -> u64 {
        u64::MAX >> (11 + self.precision())
    }

    /// Whether the significand of `value` fits, whatever its exponent.
    #[inline(always)]
    pub fn holds_digits_of(self, value: f64) -> bool {
        value.to_bits() & self.lacking_bits() == 0
    }

    /// Whether every normal number of `other` has few enough digits for this format.
    pub fn is_as_precise_as(self, other: Self) -> bool {
        self.precision() >= other.precision()
    }

    /// Rounds to nearest, ties to even, with subnormals and overflow.
    pub fn round(self, value: f64) -> f64 {
        if value.abs() >= self.overflow_threshold() {
            return f64::INFINITY.copysign(value);
        }
        let spacing = 2.0 * self.half_ulp(value).max(self.subnormal_error());
        (value / spacing).round_ties_even() * spacing
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use half::{bf16, f16};
    use proptest::prelude::*;

    #[test]
    fn limits_are_those_of_ieee_754() {
        assert_eq!(Float::F16.max(), 65504.0);
        assert_eq!(Float::F16.overflow_threshold(), 65520.0);
        assert_eq!(Float::F32.max(), f64::from(f32::MAX));
        assert_eq!(Float::Bf16.max(), bf16::MAX.to_f64());
        assert!(Float::F16.holds_digits_of(2047.0) && !Float::F16.holds_digits_of(2049.0));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn rounding_agrees_with_the_half_crate(digits in -1.0f32..1.0, exponent in -30..20) {
            let value = digits * 2f32.powi(exponent);
            prop_assert_eq!(Float::F16.round(value.into()), f16::from_f32(value).to_f64());
            prop_assert_eq!(Float::Bf16.round(value.into()), bf16::from_f32(value).to_f64());
        }
    }
}
