//! The kinds of case that are more than one call of one graph. Each has a reference of its own.

pub mod drift;
pub mod grad;
mod gradient;
pub mod huge;
