//! Finding and loading a build of ggml, its functions, and its provenance.

#![allow(unsafe_code)]

pub mod api;
pub mod builder;
mod device;
mod folder;
pub mod inventory;
pub mod provenance;

pub(crate) use api::symbol;
pub use api::{PRECISION_F32, Symbol, Tensor};
pub use builder::Builder;
pub use device::{Device, REPACKED, Source};
pub use folder::{HOST_BACKENDS, Libraries};
pub use inventory::{Inventory, TypeEntry};
