//! Ops that take each element alone.

pub mod activation;
pub mod add_id;
pub mod binary;
pub mod glu;
pub mod scale;

pub const FAMILY: super::Family = &[activation::CASES, add_id::CASES, binary::CASES, glu::CASES, scale::CASES];
