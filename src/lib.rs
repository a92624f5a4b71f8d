//! A numerical conformance suite for ggml backends. The product is the `ggml-conform` command; see the README.

#![deny(unsafe_code)]

mod backends;
mod cases;
mod commands;
mod ggml;
mod graph;
#[cfg(test)]
mod layers;
mod numerics;
mod ops;
mod results;
mod runner;
mod tensor;
#[cfg(test)]
mod testing;
mod util;

#[doc(hidden)]
pub use commands::libtest_arguments;
pub use commands::{main, test_harness};
pub(crate) use ggml::symbol;
