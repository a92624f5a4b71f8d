//! Ops on whole rows: norms, reductions and sorts.

pub mod norm;

pub const FAMILY: super::Family = &[norm::CASES];
