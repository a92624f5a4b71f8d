//! The TOML files that are built into the binary, and users' files of the same kinds.

mod reader;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use include_dir::{Dir, File, include_dir};
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

pub use reader::Located;

use crate::util::text;
use reader::{Lines, Reader};

const MAX_TOML: ByteSize = ByteSize::mib(4);

pub static GRIDS: Dir = include_dir!("$CARGO_MANIFEST_DIR/cases/grids");
pub static PROFILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/references/profiles");
pub static KNOWN: Dir = include_dir!("$CARGO_MANIFEST_DIR/references/known");
pub const BATCHES: &str = include_str!("../../../cases/batches.toml");
pub const LISTS: &str = include_str!("../../../cases/lists.toml");
pub const VARIANTS: &str = include_str!("../../../cases/variants.toml");

pub fn parse_embedded<T: DeserializeOwned>(file: &File) -> Result<T> {
    let parsed = file.contents_utf8().context("it is not UTF-8").and_then(parse);
    parsed.with_context(|| format!("built-in file {}", file.path().display()))
}

pub fn parse_file<T: DeserializeOwned>(path: &Path) -> Result<T> {
    parse(&text::read_within(path, MAX_TOML)?).with_context(|| path.display().to_string())
}

/// An error names its line, and quotes it.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    ensure!(text.len() as u64 <= MAX_TOML.0, "it has {}, and the limit is {MAX_TOML}", ByteSize(text.len() as u64));
    let lines = Lines::of(text);
    let quoted = |line: usize| text.lines().nth(line - 1).unwrap_or_default().trim();
    let mistake = |line: usize, cause: String| anyhow!("line {line}: {cause}\n  | {}", text::excerpt(quoted(line)));
    let (table, errors) = DeTable::parse_recoverable(text);
    let root = DeValue::Table(table.into_inner());
    let parsed = match errors.first() {
        Some(error) => {
            let line = lines.at(error.span().map_or(0, |span| span.start));
            Err(mistake(line, format!("{}{}", error.message(), advice(quoted(line)))))
        }
        None => T::deserialize(Reader::new(&root, &lines))
            .map_err(|error| mistake(error.line.unwrap_or(1), error.to_string())),
    };
    // What was refused may nest so deeply that dropping it would overflow the stack.
    parsed.inspect_err(|_| std::mem::forget(root))
}

/// The likely cause, for a line that is not TOML.
fn advice(line: &str) -> &'static str {
    let has_decimal_comma = |bytes: &[u8]| bytes[0].is_ascii_digit() && bytes[1] == b',' && bytes[2].is_ascii_digit();
    match line {
        _ if line.contains(['“', '”', '‘', '’']) => "; TOML takes only straight quotes",
        _ if line.contains('"') && line.contains('\\') => "; put a path with backslashes in 'single quotes'",
        _ if line.contains('\u{a0}') => "; the line holds a no-break space",
        _ if !line.contains(['[', '{']) && line.as_bytes().windows(3).any(has_decimal_comma) => {
            "; write a decimal point, and no other separator in a number"
        }
        _ if !line.contains(['=', '[', ']', '{', '}']) => "; a line is `key = value`, or a comment after `#`",
        _ => "",
    }
}

impl<T> Located<T> {
    /// Names the line in an error of `check`.
    pub fn check<'a, U>(&'a self, check: impl FnOnce(&'a T) -> Result<U>) -> Result<U> {
        check(&self.value).with_context(|| format!("line {}", self.line))
    }
}
