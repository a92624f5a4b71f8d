//! Turns parsed TOML into our types, forgiving what has one meaning and naming the line of what has none.
//!
//! A key that a struct lacks is a mistake. Keys and choices may have any letter case, and `-` for `_`. One item may
//! stand for a list of it, and a number for its text.
//!
//! A field with `#[serde(rename = "*")]` gets the keys that its struct lacks; `flatten` would lose all of this.

use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer, Visitor};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::util::text::{closest, unknown};

const MAX_DEPTH: usize = 32;
const OTHER_KEYS: &str = "*";

type Keys = &'static [&'static str];

/// Where each line of a text starts.
pub struct Lines(Vec<usize>);

impl Lines {
    pub fn of(text: &str) -> Self {
        Self([0].into_iter().chain(text.match_indices('\n').map(|(end, _)| end + 1)).collect())
    }

    /// Counted from 1.
    pub fn at(&self, byte: usize) -> usize {
        self.0.partition_point(|start| *start <= byte)
    }
}

#[derive(Debug)]
pub struct Mistake {
    pub line: Option<usize>,
    cause: String,
    missing_key: Option<&'static str>,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Mistake {}

impl de::Error for Mistake {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self { line: None, cause: cause.to_string(), missing_key: None }
    }

    fn unknown_variant(value: &str, choices: &'static [&'static str]) -> Self {
        Self::custom(unknown("value", value, choices))
    }

    fn missing_field(key: &'static str) -> Self {
        Self { missing_key: Some(key), ..Self::custom(format!("the key `{key}` is missing")) }
    }

    fn duplicate_field(key: &'static str) -> Self {
        Self::custom(format!("the key `{key}` is given twice"))
    }
}

/// A value with its line, for mistakes that show only later.
pub struct Located<T> {
    pub line: usize,
    pub value: T,
}

const LOCATED: &str = "a value with its line";

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(serde::Deserialize)]
        #[serde(rename = "a value with its line")]
        struct Pair<T>(usize, T);
        Pair::deserialize(deserializer).map(|Pair(line, value)| Self { line, value })
    }
}

#[derive(Clone, Copy)]
enum Item<'a> {
    Value(&'a DeValue<'a>),
    /// A table without these keys.
    Rest(&'a DeTable<'a>, Keys),
    Key(&'a str),
    Line,
}

/// One value or key of a file.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    item: Item<'a>,
    line: usize,
    depth: usize,
    lines: &'a Lines,
}

/// The one of `choices` that `typed` means, or else `typed` itself.
fn meant<'a>(typed: &'a str, choices: &[&'static str]) -> &'a str {
    let plain = |name: &str| name.trim().to_ascii_lowercase().replace('-', "_");
    let alike = || choices.iter().find(|choice| plain(choice) == plain(typed));
    choices.iter().find(|choice| **choice == typed).or_else(alike).copied().unwrap_or(typed)
}

impl<'a> Reader<'a> {
    pub fn new(value: &'a DeValue<'a>, lines: &'a Lines) -> Self {
        Self { item: Item::Value(value), line: 1, depth: 0, lines }
    }

    fn child(self, value: &'a Spanned<DeValue<'a>>) -> Self {
        let line = self.lines.at(value.span().start);
        Self { item: Item::Value(value.get_ref()), line, depth: self.depth + 1, ..self }
    }

    /// The entries of `table`, but for those in `taken`. Keys are spelled as in `keys`.
    fn entries(self, table: &'a DeTable<'a>, taken: Keys, keys: Keys) -> impl Iterator<Item = (&'a str, Self)> {
        let left = table.iter().filter(move |(key, _)| !taken.contains(&meant(key.get_ref(), taken)));
        left.map(move |(key, value)| (meant(key.get_ref(), keys), self.child(value)))
    }

    fn visit_map<V: Visitor<'a>>(
        entries: impl Iterator<Item = (&'a str, Self)>,
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        visitor.visit_map(MapDeserializer::new(
            entries.map(|(key, value)| (Self { item: Item::Key(key), ..value }, value)),
        ))
    }

    fn visit_struct<V: Visitor<'a>>(
        self,
        table: &'a DeTable<'a>,
        taken: Keys,
        keys: Keys,
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        let (own, others): (Vec<_>, Vec<_>) = self.entries(table, taken, keys).partition(|(key, _)| keys.contains(key));
        let mistyped = |(key, value): &(&str, Self)| {
            let choices = taken.iter().chain(keys).filter(|key| **key != OTHER_KEYS);
            Mistake { line: Some(value.line), ..de::Error::custom(unknown("key", key, choices)) }
        };
        let rest = keys.contains(&OTHER_KEYS).then_some((OTHER_KEYS, Self { item: Item::Rest(table, keys), ..self }));
        if let (None, Some(other)) = (rest, others.first()) {
            return Err(mistyped(other));
        }
        Self::visit_map(own.into_iter().chain(rest), visitor).map_err(|mistake| {
            let missing = mistake.missing_key.filter(|_| mistake.line.is_none());
            others.iter().find(|(key, _)| closest(key, missing).is_some()).map_or(mistake, mistyped)
        })
    }
}

/// Charges a mistake to `line`, unless a value further in has taken it.
fn on_line<T>(line: usize, result: Result<T, Mistake>) -> Result<T, Mistake> {
    result.map_err(|mistake| Mistake { line: mistake.line.or(Some(line)), ..mistake })
}

impl<'de> IntoDeserializer<'de, Mistake> for Reader<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Reader<'de> {
    type Error = Mistake;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        let out_of_range = || de::Error::custom("the number is out of range");
        let visited = match self.item {
            _ if self.depth > MAX_DEPTH => {
                Err(de::Error::custom(format!("it nests more than {MAX_DEPTH} levels deep")))
            }
            Item::Line => visitor.visit_u64(self.line as u64),
            Item::Key(key) => visitor.visit_str(key),
            Item::Value(DeValue::String(text)) => visitor.visit_str(text),
            Item::Value(DeValue::Boolean(flag)) => visitor.visit_bool(*flag),
            Item::Value(DeValue::Integer(number)) => match i64::from_str_radix(number.as_str(), number.radix()) {
                Ok(number) => visitor.visit_i64(number),
                // Seeds use all 64 bits.
                Err(_) => {
                    number.as_str().parse().map_err(|_| out_of_range()).and_then(|number| visitor.visit_u64(number))
                }
            },
            Item::Value(DeValue::Float(number)) => {
                number.as_str().parse().map_err(|_| out_of_range()).and_then(|number| visitor.visit_f64(number))
            }
            Item::Value(DeValue::Datetime(date)) => visitor.visit_string(date.to_string()),
            Item::Value(DeValue::Array(items)) => {
                SeqDeserializer::new(items.iter().map(|item| self.child(item))).deserialize_any(visitor)
            }
            Item::Value(DeValue::Table(table)) => Self::visit_map(self.entries(table, &[], &[]), visitor),
            Item::Rest(table, taken) => Self::visit_map(self.entries(table, taken, &[]), visitor),
        };
        on_line(self.line, visited)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        let visited = match self.item {
            Item::Value(DeValue::Table(table)) => self.visit_struct(table, &[], keys, visitor),
            Item::Rest(table, taken) => self.visit_struct(table, taken, keys, visitor),
            _ => Err(de::Error::custom(format!("expected a table, with keys such as {}", keys.join(", ")))),
        };
        on_line(self.line, visited)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        choices: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        let visited = match self.item {
            Item::Value(DeValue::String(text)) => visitor.visit_enum(StrDeserializer::new(meant(text, choices))),
            Item::Key(key) => visitor.visit_enum(StrDeserializer::new(meant(key, choices))),
            _ => Err(de::Error::custom(format!("expected one of: {}", choices.join(", ")))),
        };
        on_line(self.line, visited)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match self.item {
            Item::Value(DeValue::Array(_)) => self.deserialize_any(visitor),
            _ => on_line(self.line, SeqDeserializer::new([self].into_iter()).deserialize_any(visitor)),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match self.item {
            Item::Value(DeValue::Integer(number)) => on_line(self.line, visitor.visit_string(number.to_string())),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        on_line(self.line, visitor.visit_some(self))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _name: &'static str, visitor: V) -> Result<V::Value, Mistake> {
        on_line(self.line, visitor.visit_newtype_struct(self))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        _length: usize,
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        if name != LOCATED {
            return self.deserialize_any(visitor);
        }
        let line = Self { item: Item::Line, ..self };
        on_line(self.line, SeqDeserializer::new([line, self].into_iter()).deserialize_any(visitor))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct tuple map identifier ignored_any
    }
}
