//! Ops on whole rows: norms, reductions and sorts, and the graphs around them that backends fuse.

pub mod count_equal;
pub mod cumsum;
pub mod norm;
pub mod norm_fusions;
pub mod rope_fusions;
pub mod sort;
pub mod sum;
pub mod topk_moe;
mod views;

pub const FAMILY: super::Family = &[
    count_equal::CASES,
    cumsum::CASES,
    norm::CASES,
    norm_fusions::CASES,
    rope_fusions::CASES,
    sort::CASES,
    sum::CASES,
    topk_moe::CASES,
];
