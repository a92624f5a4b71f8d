//! Backward ops, losses and optimiser steps.
//!
//! FLASH_ATTN_BACK has no case, since ggml's constructor of it always aborts.

pub mod cross_entropy;
mod gradients;
mod optimisers;
mod scatter;

pub const FAMILY: super::Family = &[cross_entropy::CASES, gradients::CASES, optimisers::CASES, scatter::CASES];
