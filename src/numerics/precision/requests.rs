//! A node's requests for precision, and which of a kernel's formats meet them.

use serde::Deserialize;

use super::Dot;
use crate::tensor::formats::Float;

/// `ggml_prec`: the narrowest format that a backend may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    #[default]
    Def = 0,
    F32 = 10,
    Bf16 = 15,
    F16 = 20,
    Q8 = 30,
    Q4 = 40,
}

impl Precision {
    pub const FOR_ACTIVATIONS: &[(&str, Self)] = &[
        ("def", Self::Def),
        ("f32", Self::F32),
        ("bf16", Self::Bf16),
        ("f16", Self::F16),
        ("q8", Self::Q8),
        ("q4", Self::Q4),
    ];
    pub const FOR_SUMS: &[(&str, Self)] = Self::FOR_ACTIVATIONS.split_at(4).0;

    /// Any other number gives no request, and is then refused as a parameter that we do not know.
    pub fn among(choices: &[(&str, Self)], number: i32) -> Self {
        choices
            .iter()
            .map(|(_, precision)| *precision)
            .find(|precision| *precision as i32 == number)
            .unwrap_or_default()
    }

    /// Neither 16-bit format stands in for the other.
    pub(super) fn permits_sums(self, format: Float) -> bool {
        matches!((self, format), (Self::Def, _) | (_, Float::F32) | (Self::Bf16, Float::Bf16) | (Self::F16, Float::F16))
    }

    pub(super) fn permits_activations(self, dot: &Dot) -> bool {
        let used = match dot.activations {
            _ if dot.fp4_block.is_some() => Self::Q4,
            _ if dot.is_quantised() => Self::Q8,
            Float::F32 | Float::Tf32 => Self::F32,
            Float::Bf16 => Self::Bf16,
            Float::F16 => Self::F16,
        };
        self == Self::Def || used as i32 <= self as i32
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Requests {
    pub accumulator: Precision,
    pub activations: Precision,
}

/// The requests that a path is known to ignore.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Ignored {
    pub accumulator: bool,
    pub activations: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_for_activations_permits_its_rank_and_those_above() {
        let paths = [
            "",
            "activations = 'bf16'",
            "activations = 'f16'",
            "int8 = { block = 32, scale = 'f16' }",
            "fp4_block = 32",
        ];
        let dots = paths.map(|path| toml::from_str::<Dot>(path).unwrap());
        for (&(name, request), count) in Precision::FOR_ACTIVATIONS.iter().zip([5, 1, 2, 3, 4, 5]) {
            let permitted = dots.map(|dot| request.permits_activations(&dot));
            assert_eq!(permitted, std::array::from_fn(|rank| rank < count), "{name}");
        }
    }

    #[test]
    fn a_request_for_sums_permits_its_format_and_f32() {
        let permitted =
            |request: Precision| [Float::F32, Float::Bf16, Float::F16].map(|sums| request.permits_sums(sums));
        assert_eq!(permitted(Precision::Def), [true, true, true]);
        assert_eq!(permitted(Precision::F32), [true, false, false]);
        assert_eq!(permitted(Precision::Bf16), [true, true, false]);
        assert_eq!(permitted(Precision::F16), [true, false, true]);
    }
}
