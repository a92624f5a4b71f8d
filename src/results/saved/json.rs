//! Reads what `--output json` writes, one row at a time: a million rows as maps would take gigabytes.

use std::fmt;

use anyhow::{Context, Result};
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::StoredInfo;
use crate::results::RunInfo;

const OTHER_JSON: &str = "it is not what `--output json` writes";

pub fn info(text: &str) -> Result<RunInfo> {
    #[derive(Deserialize)]
    struct Document {
        run: StoredInfo,
    }
    serde_json::from_str::<Document>(text).context(OTHER_JSON)?.run.into_info()
}

/// Calls `take` with each row of the file `name` and its number, from 1.
pub fn each_row(text: &str, name: &str, take: impl FnMut(usize, Map<String, Value>) -> Result<()>) -> Result<()> {
    let mut rows = Rows { take, failure: None };
    let read = serde_json::Deserializer::from_str(text).deserialize_map(&mut rows);
    rows.failure.map_or_else(|| read.with_context(|| format!("{name}: {OTHER_JSON}")), Err)
}

/// Visits the document, and then its list `rows`.
struct Rows<F> {
    take: F,
    /// What `take` refused, since serde would keep only its text.
    failure: Option<anyhow::Error>,
}

impl<'de, F: FnMut(usize, Map<String, Value>) -> Result<()>> DeserializeSeed<'de> for &mut Rows<F> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de, F: FnMut(usize, Map<String, Value>) -> Result<()>> Visitor<'de> for &mut Rows<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of rows")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut document: A) -> Result<(), A::Error> {
        while let Some(key) = document.next_key::<String>()? {
            if key == "rows" {
                document.next_value_seed(&mut *self)
            } else {
                document.next_value::<IgnoredAny>().map(drop)
            }?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut rows: A) -> Result<(), A::Error> {
        for number in 1.. {
            let Some(row) = rows.next_element()? else { break };
            if let Err(failure) = (self.take)(number, row) {
                self.failure = Some(failure);
                return Err(de::Error::custom("a row is refused"));
            }
        }
        Ok(())
    }
}
