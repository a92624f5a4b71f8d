//! The hashes that a plan expects of an arm's files.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{Library, Provenance};
use crate::util::{platform, text};

const LEAST_DIGITS: usize = 8;

/// By the name of a file, its SHA-256 or the start of it. `libcublas.so` also names `libcublas.so.13.0.2`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Pins(BTreeMap<String, String>);

impl Pins {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn validate(&self) -> Result<()> {
        for (name, hash) in &self.0 {
            let is_hash =
                (LEAST_DIGITS..=64).contains(&hash.len()) && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
            ensure!(is_hash, "the pin of {name} is not a SHA-256: expected {LEAST_DIGITS} to 64 hexadecimal digits");
        }
        Ok(())
    }

    /// Every pinned file must be mapped, with its hash.
    pub fn check(&self, provenance: &Provenance) -> Result<()> {
        for (name, pinned) in &self.0 {
            let stem = platform::library_stem(Path::new(name));
            let named: Vec<&Library> =
                provenance.libraries.iter().filter(|library| Some(library.stem()) == stem).collect();
            let is_pinned =
                |library: &&Library| library.sha256().is_some_and(|hash| hash.starts_with(&pinned.to_lowercase()));
            match named.first() {
                None => {
                    let names = provenance.notable().filter_map(|library| library.path.file_name()?.to_str());
                    bail!("a pinned file was not loaded: {}", text::unknown("library", name, names))
                }
                Some(_) if named.iter().any(is_pinned) => {}
                Some(library) => bail!("{name} is pinned to {pinned}, but this was loaded: {library:#}"),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pin_needs_its_file_with_its_hash() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("libcublas.so.13.0.2");
        std::fs::write(&path, "abc").unwrap();
        let provenance = Provenance::of([path]);
        let pin = |name: &str, hash: &str| Pins([(name.to_owned(), hash.to_owned())].into());

        pin("libcublas.so", "BA7816BF8F01").check(&provenance).unwrap();
        let refusal = |pins: Pins| pins.check(&provenance).unwrap_err().to_string();
        assert!(refusal(pin("libcublas.so.13", "ba7816be")).contains("ba7816bf8f01cfea"));
        assert!(refusal(pin("libcublasLt.so", "ba7816bf")).contains("not loaded"));
        assert!(pin("libcublas.so", "").validate().is_err());
    }
}
