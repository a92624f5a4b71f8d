//! Attention, and what prepares and weighs its operands.

pub mod flash_attn_ext;
pub mod masks;
pub mod rope;
pub mod soft_max;
mod top_k_mask;

pub const FAMILY: super::Family = &[flash_attn_ext::CASES, rope::CASES, soft_max::CASES, top_k_mask::CASES];
