//! A numerical conformance suite for ggml backends. The product is the `ggml-conform` command; see the README.

#![deny(unsafe_code)]

mod budget;
mod case;
mod cli;
mod compare;
mod data;
mod explain;
mod formats;
mod fuzz;
mod gguf;
mod graph;
mod inputs;
mod judge;
mod models;
mod ops;
mod platform;
mod precision;
mod provenance;
mod report;
mod runner;
mod selftest;
mod simd;
mod table;
mod targets;
#[cfg(test)]
mod testing;
mod text;

pub use cli::{main, test_harness};
pub(crate) use targets::ggml::symbol;
