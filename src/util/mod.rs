//! Reading text and tables, the platform, and SIMD dispatch. Nothing here knows ggml.

pub mod cache;
pub mod data;
pub mod escape;
pub mod platform;
mod powershell;
pub mod redact;
pub mod simd;
pub mod table;
pub mod text;
