//! Tensor types and their codecs, layouts, and GGUF files.

pub mod formats;
pub mod gguf;
mod layout;
mod operand;

pub use formats::Type;
pub use layout::{Layout, Shape, check_permutation, row_index, row_number, scaled, tiles};
pub use operand::Operand;
