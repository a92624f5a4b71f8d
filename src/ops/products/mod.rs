//! Matrix products.

pub mod mul_mat;
pub mod mul_mat_id;
pub mod mul_mat_vec_fusion;
pub mod product;

pub const FAMILY: super::Family = &[mul_mat::CASES, mul_mat_id::CASES, mul_mat_vec_fusion::CASES];
