//! Convolutions, pooling and resampling.

pub const FAMILY: super::Family = &[];
