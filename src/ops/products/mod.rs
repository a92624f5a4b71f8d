//! Matrix products, and the triangular solve that undoes one.

mod fusions;
mod hadamard;
pub mod mul_mat;
pub mod mul_mat_id;
pub mod mul_mat_vec_fusion;
mod out_prod;
pub mod product;
mod solve_tri;

pub const FAMILY: super::Family = &[
    fusions::CASES,
    hadamard::CASES,
    mul_mat::CASES,
    mul_mat_id::CASES,
    mul_mat_vec_fusion::CASES,
    out_prod::CASES,
    solve_tri::CASES,
];
