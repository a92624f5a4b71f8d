//! Backward ops, losses and optimiser steps.
//!
//! FLASH_ATTN_BACK has no case, since ggml's constructor of it always aborts.

pub mod cross_entropy;
mod gradients;
mod optimisers;
mod scatter;

use anyhow::{Result, ensure};

use crate::graph::Params;

pub const FAMILY: super::Family = &[cross_entropy::CASES, gradients::CASES, optimisers::CASES, scatter::CASES];

/// The size of an operand that the op may square, and add up, in f32.
fn magnitude(params: &Params, name: &str) -> Result<f64> {
    let size = params.real(name);
    ensure!((1e-15..=1e15).contains(&size), "`{name}` must be from 1e-15 to 1e15, so that its square fits in f32");
    Ok(size.into())
}
