//! Versions of ggml, as `ggml_version` gives them.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};

use crate::ggml::Device;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Version([u32; 3]);

impl Version {
    /// `None` for a build that does not tell, or that is between two versions, as `0.9.0-dev` is.
    pub fn of(device: &Device) -> Option<Self> {
        let (_, text) = device.versions.iter().find(|(library, _)| library == "ggml")?;
        text.split_whitespace().next()?.parse().ok()
    }
}

impl FromStr for Version {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text.split('.').map(|number| number.parse().ok()).collect::<Option<Vec<u32>>>();
        let numbers = numbers.and_then(|numbers| numbers.try_into().ok());
        numbers.map(Self).with_context(|| format!("`{text}` is not a version of ggml, such as 0.26.0"))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self([major, minor, patch]) = self;
        write!(f, "{major}.{minor}.{patch}")
    }
}
