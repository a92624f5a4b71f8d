//! Ops that take each element alone.

pub mod activation;
pub mod add1;
pub mod add_id;
pub mod binary;
pub mod clamp;
pub mod fused;
pub mod glu;
pub mod leaky_relu;
mod operand;
pub mod scale;
pub mod unary;
pub mod xielu;

pub const FAMILY: super::Family = &[
    activation::CASES,
    add1::CASES,
    add_id::CASES,
    binary::CASES,
    clamp::CASES,
    fused::CASES,
    glu::CASES,
    leaky_relu::CASES,
    scale::CASES,
    unary::CASES,
    xielu::CASES,
];
