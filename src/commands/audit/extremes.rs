//! The largest value of a tensor, and whether all are finite.

use crate::tensor::{Layout, Type};

/// Blocks that are decoded at a time.
const CHUNK: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Extremes {
    /// The largest finite magnitude.
    pub peak: f64,
    /// NaN or +Inf, which no model means to compute.
    pub is_spoiled: bool,
    /// As masks have.
    pub has_minus_infinity: bool,
}

impl Extremes {
    pub fn of(layout: &Layout, storage: &[u8]) -> Self {
        let spans = layout.joined_spans(0..layout.rows());
        spans.map(|span| Self::of_packed(layout.ty, &storage[span])).fold(Self::default(), Self::with)
    }

    pub fn of_packed(ty: Type, bytes: &[u8]) -> Self {
        let (mut extremes, mut values) = (Self::default(), Vec::new());
        for bytes in bytes.chunks(CHUNK * ty.block_bytes()).filter(|_| !ty.is_integer()) {
            values.resize(bytes.len() / ty.block_bytes() * ty.block_len(), 0.0);
            ty.decode(bytes, &mut values);
            // As integers, magnitudes keep their order, and NaN is above all.
            let peak = f64::from_bits(values.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0));
            extremes = match peak.is_finite() {
                true => extremes.with(Self { peak, ..Self::default() }),
                false => values.iter().map(|&value| Self::of_one(value)).fold(extremes, Self::with),
            };
        }
        extremes
    }

    fn of_one(value: f64) -> Self {
        Self {
            peak: if value.is_finite() { value.abs() } else { 0.0 },
            is_spoiled: value.is_nan() || value == f64::INFINITY,
            has_minus_infinity: value == f64::NEG_INFINITY,
        }
    }

    pub fn with(self, other: Self) -> Self {
        Self {
            peak: self.peak.max(other.peak),
            is_spoiled: self.is_spoiled || other.is_spoiled,
            has_minus_infinity: self.has_minus_infinity || other.has_minus_infinity,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_is_not_spoiled_and_its_peak_is_finite() {
        let of = |values: &[f32]| Extremes::of_packed(Type::F32, bytemuck::cast_slice(values));
        let masked = Extremes { peak: 3.0, is_spoiled: false, has_minus_infinity: true };
        assert_eq!(of(&[1.0, -3.0, f32::NEG_INFINITY]), masked);
        assert!(of(&[1.0, f32::NAN]).is_spoiled && of(&[f32::INFINITY]).is_spoiled);
    }
}
