//! Ops that move, convert or make data.

pub mod cont;
pub mod convert;
pub mod cpy;
pub mod get_rows;
pub mod repeat;
pub mod set_rows;

pub const FAMILY: super::Family = &[cont::CASES, cpy::CASES, get_rows::CASES, repeat::CASES, set_rows::CASES];
