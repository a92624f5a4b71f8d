//! Ops that are matrix products inside may hand their f32 operands to the backend's matrix units.

use crate::numerics::precision::{Arithmetic, Requests};
use crate::tensor::Type;
use crate::tensor::formats::Float;

#[derive(Clone, Copy)]
pub struct Narrowing {
    /// The relative error of each operand.
    pub rounding: f64,
    /// The format with the least range that the units take.
    pub range: Float,
}

impl Narrowing {
    /// `None` where the backend's products keep f32 operands as they are.
    pub fn of(arithmetic: &Arithmetic) -> Option<Self> {
        let formats = |ty| arithmetic.dots(ty, Requests::default()).into_iter().map(|dot| dot.activations);
        let coarsest =
            formats(Type::F32).filter(|format| *format != Float::F32).min_by_key(|format| format.precision())?;
        let range = formats(Type::F16).find(|format| *format == Float::F16).unwrap_or(coarsest);
        Some(Self { rounding: coarsest.unit_roundoff(), range })
    }
}
