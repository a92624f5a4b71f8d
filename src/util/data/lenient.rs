//! Respells a TOML value as the type that reads it expects. The `toml` crate and serde do the reading.
//!
//! Keys and choices ignore letter case, and take `-` for `_`. One item may stand for a list, and a number for its text.
//! An unknown key is an error, unless the struct has a field with `#[serde(rename = "*")]`, which then gets it.
//! serde's `flatten` would lose the lines and the spelling rules.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Error as _, IntoDeserializer, Visitor};
use toml::Spanned;
use toml::de::{DeInteger, DeString, DeTable, DeValue, Error};

use super::Lines;
use crate::util::text::{closest, unknown};

const OTHER_KEYS: &str = "*";

type Names = &'static [&'static str];

pub struct Lenient<'a> {
    pub value: DeValue<'a>,
    /// Where the value starts in the text.
    pub byte: usize,
    /// For the value of a `*` field, the keys of the struct around it.
    pub outer_keys: Names,
    pub lines: &'a Lines,
}

fn respell(typed: &str, names: Names) -> Option<&'static str> {
    let folded = |name: &str| name.trim().to_ascii_lowercase().replace('-', "_");
    let exact = names.iter().find(|name| **name == typed);
    exact.or_else(|| names.iter().find(|name| folded(name) == folded(typed))).copied()
}

impl<'de> IntoDeserializer<'de, Error> for Lenient<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Lenient<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Self { value, byte, lines, .. } = self;
        let read = match value {
            DeValue::Array(items) => {
                SeqDeserializer::new(items.into_iter().map(|item| lines.value(item))).deserialize_any(visitor)
            }
            DeValue::Table(table) => {
                let entries = table.into_iter().map(|(key, value)| (lines.key(key), lines.value(value)));
                MapDeserializer::new(entries).deserialize_any(visitor)
            }
            DeValue::Datetime(date) => visitor.visit_string(date.to_string()),
            scalar => Spanned::new(byte..byte, scalar).into_deserializer().deserialize_any(visitor),
        };
        lines.at(byte, read)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, keys: Names, visitor: V) -> Result<V::Value, Error> {
        let Self { value, byte, outer_keys, lines } = self;
        let DeValue::Table(table) = value else {
            return lines.at(byte, Err(Error::custom(format!("expected a table with keys of: {}", keys.join(", ")))));
        };
        let (mut own, mut others) = (Vec::new(), DeTable::new());
        for (key, value) in table {
            match respell(key.get_ref(), keys) {
                Some(key) => own.push((key, lines.value(value))),
                None => drop(others.insert(key, value)),
            }
        }
        let other_keys: Vec<_> = others.keys().cloned().collect();
        let refuse = |key: &Spanned<DeString>| {
            let choices = outer_keys.iter().chain(keys).filter(|key| **key != OTHER_KEYS);
            lines.at(key.span().start, Err(Error::custom(unknown("key", key.get_ref(), choices))))
        };
        if keys.contains(&OTHER_KEYS) {
            own.push((OTHER_KEYS, Self { value: DeValue::Table(others), byte, outer_keys: keys, lines }));
        } else if let Some(key) = other_keys.first() {
            return refuse(key);
        }
        // A mistyped key is the likely cause of a missing one.
        let read = MapDeserializer::new(own.into_iter()).deserialize_any(visitor).or_else(|error: Error| {
            let missing = keys.iter().find(|key| Error::missing_field(key).message() == error.message());
            other_keys.iter().find(|key| closest(key.get_ref(), missing).is_some()).map_or(Err(error), refuse)
        });
        lines.at(byte, read)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, choices: Names, visitor: V) -> Result<V::Value, Error> {
        let read = match self.value.as_str().map(|typed| respell(typed, choices).ok_or(typed)) {
            Some(Ok(choice)) => visitor.visit_enum(choice.into_deserializer()),
            Some(Err(typed)) => Err(Error::custom(unknown("value", typed, choices))),
            None => Err(Error::custom(format!("expected one of: {}", choices.join(", ")))),
        };
        self.lines.at(self.byte, read)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_array() {
            self.deserialize_any(visitor)
        } else {
            vec![self].into_deserializer().deserialize_any(visitor)
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.value.as_integer().map(DeInteger::to_string);
        Self { value: text.map_or(self.value, |text| DeValue::String(text.into())), ..self }.deserialize_any(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.lines.at(self.byte, visitor.visit_some(self))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        self.lines.at(self.byte, visitor.visit_newtype_struct(self))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, name: &str, _: usize, visitor: V) -> Result<V::Value, Error> {
        if name != "WithLine" {
            return self.deserialize_any(visitor);
        }
        let line = Self { value: DeValue::String(self.lines.number(self.byte).to_string().into()), ..self };
        vec![line, self].into_deserializer().deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct tuple map identifier ignored_any
    }
}
