//! Recurrences over tokens, and the ops of single model families.

pub const FAMILY: super::Family = &[];
