//! The TOML files that are built into the binary, and users' files of the same kinds.

use std::path::Path;

use anyhow::{Context, Result};
use include_dir::{Dir, File, include_dir};
use serde::de::DeserializeOwned;

pub static GRIDS: Dir = include_dir!("$CARGO_MANIFEST_DIR/cases/grids");
pub static PROFILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/references/profiles");
pub static KNOWN: Dir = include_dir!("$CARGO_MANIFEST_DIR/references/known");
pub const LISTS: &str = include_str!("../cases/lists.toml");
pub const VARIANTS: &str = include_str!("../cases/variants.toml");

pub fn parse_embedded<T: DeserializeOwned>(file: &File) -> Result<T> {
    toml::from_slice(file.contents()).with_context(|| format!("built-in file {}", file.path().display()))
}

pub fn parse_file<T: DeserializeOwned>(path: &Path) -> Result<T> {
    toml::from_str(&crate::text::read(path)?).with_context(|| path.display().to_string())
}
