//! The TOML files that are built into the binary, and users' files of the same kinds.

mod lenient;
#[cfg(test)]
mod tests;

use std::cell::OnceCell;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use include_dir::{Dir, File, include_dir};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use crate::util::text;
use lenient::Lenient;

const MAX_TOML: ByteSize = ByteSize::mib(4);
const MAX_DEPTH: usize = 32;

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
    let starts = [0].into_iter().chain(text.match_indices('\n').map(|(end, _)| end + 1)).collect();
    let lines = Lines { starts, error_at: OnceCell::new() };
    let quoted = |byte: usize| text.lines().nth(lines.number(byte) - 1).unwrap_or_default().trim();
    let error_at =
        |byte, cause: &str| anyhow!("line {}: {cause}\n  | {}", lines.number(byte), text::excerpt(quoted(byte)));
    let (table, errors) = DeTable::parse_recoverable(text);
    let root = Spanned::new(0..0, DeValue::Table(table.into_inner()));
    if let Some(byte) = first_too_deep(&root, 0) {
        // Dropping it could overflow the stack.
        std::mem::forget(root);
        return Err(error_at(byte, &format!("it nests more than {MAX_DEPTH} levels deep")));
    }
    if let Some(error) = errors.first() {
        let byte = error.span().map_or(0, |span| span.start);
        return Err(error_at(byte, &format!("{}{}", error.message(), advice(quoted(byte)))));
    }
    T::deserialize(lines.value(root)).map_err(|error| error_at(*lines.error_at.get().unwrap_or(&0), error.message()))
}

fn first_too_deep(value: &Spanned<DeValue>, depth: usize) -> Option<usize> {
    match value.get_ref() {
        _ if depth > MAX_DEPTH => Some(value.span().start),
        DeValue::Array(items) => items.iter().find_map(|item| first_too_deep(item, depth + 1)),
        DeValue::Table(table) => table.values().find_map(|item| first_too_deep(item, depth + 1)),
        _ => None,
    }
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

/// The lines of a text, and the place of its first error.
struct Lines {
    starts: Vec<usize>,
    error_at: OnceCell<usize>,
}

impl Lines {
    /// Counted from 1.
    fn number(&self, byte: usize) -> usize {
        self.starts.partition_point(|start| *start <= byte)
    }

    /// Places an error at `byte`, unless it has a place further in.
    fn at<T, E>(&self, byte: usize, result: Result<T, E>) -> Result<T, E> {
        result.inspect_err(|_| _ = self.error_at.set(byte))
    }

    fn value<'a>(&'a self, value: Spanned<DeValue<'a>>) -> Lenient<'a> {
        Lenient { byte: value.span().start, value: value.into_inner(), outer_keys: &[], lines: self }
    }

    fn key<'a>(&'a self, key: Spanned<DeString<'a>>) -> Lenient<'a> {
        self.value(Spanned::new(key.span(), DeValue::String(key.into_inner())))
    }
}

/// A value with its line, for errors that show only later.
pub struct Located<T> {
    pub line: usize,
    pub value: T,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        /// [`Lenient`] knows this name.
        #[derive(Deserialize)]
        struct WithLine<T>(String, T);
        let WithLine(line, value) = WithLine::deserialize(deserializer)?;
        Ok(Self { line: line.parse().map_err(D::Error::custom)?, value })
    }
}

impl<T> Located<T> {
    /// Names the line in an error of `check`.
    pub fn check<'a, U>(&'a self, check: impl FnOnce(&'a T) -> Result<U>) -> Result<U> {
        check(&self.value).with_context(|| format!("line {}", self.line))
    }
}
