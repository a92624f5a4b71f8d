//! The cells of a saved row by name, read as spreadsheets spell them.

use std::collections::HashMap;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;

use crate::util::table::bare;
use crate::util::text::unknown;

/// The position of each column, by our name for it.
pub type Header = HashMap<String, usize>;

pub struct Cells<'a> {
    pub header: &'a Header,
    pub values: &'a [String],
    /// Whether a comma in a number can only be a decimal comma, as where semicolons separate the cells.
    pub has_decimal_commas: bool,
}

/// Digits in groups of three, as in `1,024` or `1 024`.
static GROUPED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^[1-9][0-9]{0,2}(?:[.,'’\s][0-9]{3})+$").expect("the pattern is valid"));

impl Cells<'_> {
    pub fn has(&self, name: &str) -> bool {
        self.header.contains_key(name)
    }

    /// The cell as it is; empty where there is none.
    pub fn raw(&self, name: &str) -> &str {
        self.header.get(name).and_then(|&column| self.values.get(column)).map_or("", String::as_str)
    }

    /// The cell without padding, if it is not empty.
    pub fn text(&self, name: &str) -> Option<&str> {
        Some(self.raw(name).trim()).filter(|text| !text.is_empty())
    }

    pub fn required(&self, name: &str) -> Result<&str> {
        self.text(name).with_context(|| format!("`{name}` is empty"))
    }

    /// A cell that holds a number or one of our own words. Tools have their own marks for an empty one.
    pub fn word(&self, name: &str) -> Option<&str> {
        let is_empty =
            |text: &str| ["", "-", "na", "n/a", "#n/a", "null"].iter().any(|it| it.eq_ignore_ascii_case(text));
        Some(bare(self.raw(name))).filter(|text| !is_empty(text))
    }

    pub fn choice<T: Copy>(&self, name: &str, choices: &[T], spell: fn(T) -> &'static str) -> Result<Option<T>> {
        let find = |text: &str| {
            let found = choices.iter().copied().find(|&choice| spell(choice).eq_ignore_ascii_case(text));
            found.ok_or_else(|| unknown(name, text, choices.iter().copied().map(spell)))
        };
        self.word(name).map(find).transpose()
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        let Some(text) = self.word(name) else { return Ok(None) };
        Ok(Some(match (text.to_lowercase().as_str(), self.real(name)) {
            ("true" | "yes", _) | (_, Ok(Some(1.0))) => true,
            ("false" | "no", _) | (_, Ok(Some(0.0))) => false,
            _ => bail!("`{name}` is `{text}`, which is neither 1 nor 0"),
        }))
    }

    pub fn real(&self, name: &str) -> Result<Option<f64>> {
        let Some(text) = self.word(name) else { return Ok(None) };
        ensure!(
            self.has_decimal_commas || text.matches(',').count() != 1 || !GROUPED.is_match(text),
            "`{name}` is `{text}`, whose comma may mark decimals or thousands; save numbers without grouping"
        );
        let digits = text.replace(|mark: char| mark.is_whitespace() || "'’".contains(mark), "").replace('−', "-");
        // Of two kinds of mark, the later is the decimal one.
        let digits = match digits.rfind(',') > digits.rfind('.') && digits.matches(',').count() == 1 {
            true => digits.replace('.', "").replace(',', "."),
            false => digits.replace(',', ""),
        };
        digits.parse().map(Some).ok().with_context(|| format!("`{name}` is `{text}`, which is not a number"))
    }

    pub fn count<T: TryFrom<u64>>(&self, name: &str) -> Result<Option<T>> {
        let Some(text) = self.word(name) else { return Ok(None) };
        let digits = if GROUPED.is_match(text) { text.replace(|c: char| !c.is_ascii_digit(), "") } else { text.into() };
        let is_whole = |real: &f64| *real >= 0.0 && real.fract() == 0.0;
        let count = digits.parse().ok().or_else(|| Some(self.real(name).ok()?.filter(is_whole)? as u64));
        let count = count.and_then(|count| T::try_from(count).ok());
        count.map(Some).with_context(|| format!("`{name}` is `{text}`, which is not a count"))
    }

    /// The items of a cell such as `a | b`.
    pub fn list(&self, name: &str) -> Vec<String> {
        self.text(name).map(|text| text.split(" | ").map(str::to_owned).collect()).unwrap_or_default()
    }

    pub fn hash(&self, name: &str) -> Result<Option<u64>> {
        let read = |text: &str| {
            let hash = text.split_once(':').and_then(|(_, digits)| u64::from_str_radix(digits, 16).ok());
            hash.with_context(|| format!("`{name}` is `{text}`, which is not a hash such as xxh3:0123456789abcdef"))
        };
        self.word(name).map(read).transpose()
    }
}
