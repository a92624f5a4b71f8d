//! Ops that move, convert or make data.

pub mod arange;
pub mod concat;
pub mod cont;
pub mod convert;
pub mod cpy;
pub mod diagonal;
pub mod fill;
pub mod get_rows;
pub mod pad;
pub mod patch;
mod rearrange;
pub mod repeat;
pub mod roll;
pub mod set_rows;
mod sleep;
pub mod timestep_embedding;
pub mod to_float;

pub const FAMILY: super::Family = &[
    arange::CASES,
    concat::CASES,
    cont::CASES,
    cpy::CASES,
    diagonal::CASES,
    fill::CASES,
    get_rows::CASES,
    pad::CASES,
    patch::CASES,
    repeat::CASES,
    roll::CASES,
    set_rows::CASES,
    sleep::CASES,
    timestep_embedding::CASES,
    to_float::CASES,
];
