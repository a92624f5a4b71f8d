//! Profiles, budgets and the judge. Nothing here runs a backend or knows an op.

pub mod budget;
pub mod judge;
pub mod precision;
#[cfg(test)]
pub mod random;
