//! An arm as a plan states it, and the things in which two arms differ.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use serde::{Deserialize, Deserializer, Serialize};

use crate::ggml::Source;
use crate::ggml::provenance::{Pins, Provenance, override_files};
use crate::numerics::precision::Environment;
use crate::util::platform;

/// Libraries that go together, or stand for each other, by the start of their names.
const FAMILIES: [(&str, &str); 3] = [("cublas", "cuBLAS"), ("mkl", "MKL"), ("ggml-cpu", "libggml-cpu")];

/// A plan's `[[arm]]` takes these keys beside its own, in a field with `#[serde(rename = "*")]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    /// Only arms that run cases have one, so it is no common key.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
    #[serde(deserialize_with = "variables", skip_serializing_if = "BTreeMap::is_empty")]
    pub env: Environment,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unset: Vec<String>,
    /// Loaded in place of any others of their names. A plan may name folders, which [`Self::resolve`] expands.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub libraries: Vec<PathBuf>,
    #[serde(skip_serializing_if = "Pins::is_empty")]
    pub sha256: Pins,
}

/// Takes `NAME = 1` for `NAME = "1"`.
fn variables<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Environment, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "the value of a variable must be text in quotes, or a whole number")]
    enum Value {
        Text(String),
        Number(i64),
    }
    let text = |value| match value {
        Value::Text(text) => text,
        Value::Number(number) => number.to_string(),
    };
    Ok(BTreeMap::deserialize(deserializer)?.into_iter().map(|(name, value)| (name, text(value))).collect())
}

/// The `cpu` of `libggml-cpu-haswell.so`.
fn ggml_part(library: &Path) -> Option<&str> {
    platform::library_stem(library)?.strip_prefix("ggml-")?.split('-').next()
}

/// One thing in which two arms differ, and which can be crossed alone.
#[derive(Clone, Debug, PartialEq)]
pub enum Factor {
    Build,
    Device,
    Variant,
    /// The overrides of one [family](Setup::family).
    Library(String),
    Variable(String),
}

impl fmt::Display for Factor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Build => f.write_str("the build"),
            Self::Device => f.write_str("the device"),
            Self::Variant => f.write_str("the variant"),
            Self::Library(name) | Self::Variable(name) => f.write_str(name),
        }
    }
}

impl Setup {
    /// A path of a plan that lies in `folder`. It may start with `~`.
    pub fn locate(folder: &Path, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => folder.join(path),
        }
    }

    /// Checks what was typed, and finds the files from `folder`, which is the plan's.
    pub fn resolve(&mut self, folder: &Path) -> Result<()> {
        let is_empty = |path: &PathBuf| path.as_os_str().is_empty();
        ensure!(!self.build.iter().chain(&self.libraries).any(is_empty), "a path in `build` or `libraries` is empty");
        self.build = self.build.as_deref().map(|build| Self::locate(folder, build));
        self.libraries = override_files(self.libraries.iter().map(|entry| Self::locate(folder, entry)))?;
        for name in self.env.keys().chain(&self.unset) {
            let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            ensure!(is_name, "`{name}` is not the name of an environment variable");
        }
        self.sha256.validate()
    }

    /// Gives a process the arm's environment and libraries.
    pub fn apply(&self, command: &mut Command) -> Result<()> {
        for name in &self.unset {
            command.env_remove(name);
        }
        platform::preload(command.envs(&self.env), &self.libraries)
    }

    /// A worker loads ggml's own libraries by their paths, so those are left to [`Self::substitute`].
    pub fn apply_to_worker(&self, command: &mut Command) -> Result<()> {
        let libraries = self.libraries.iter().filter(|library| ggml_part(library).is_none()).cloned().collect();
        Self { libraries, ..self.clone() }.apply(command)
    }

    /// `source`, with the arm's base library or backend in place of the build's.
    pub fn substitute(&self, mut source: Source) -> Source {
        let Source::Libraries(own) = &mut source else { return source };
        for library in &self.libraries {
            match ggml_part(library) {
                Some("base") => own.base.clone_from(library),
                Some(family) if family == own.family() => own.plugin.clone_from(library),
                _ => {}
            }
        }
        source
    }

    /// Refuses a process that lacks an override, or that breaks a pin.
    pub fn check(&self, provenance: &Provenance) -> Result<()> {
        provenance.require(&self.libraries)?;
        self.sha256.check(provenance)
    }

    /// The name under which libraries replace each other, and are crossed together.
    pub fn family(library: &Path) -> String {
        let stem = platform::library_stem(library).unwrap_or_default();
        let family = FAMILIES.iter().find(|(start, _)| stem.starts_with(start));
        family.map_or_else(|| format!("lib{stem}"), |(_, name)| (*name).to_owned())
    }

    fn libraries_of<'a>(&'a self, family: &'a str) -> impl Iterator<Item = &'a PathBuf> {
        self.libraries.iter().filter(move |library| Self::family(library) == family)
    }

    /// ggml's switches that a process of this arm gets from this one.
    pub fn inherited_switches(&self) -> Environment {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let mut switches: Environment = std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect();
        switches.retain(|name, _| name.starts_with("GGML_") && !name.starts_with("GGML_CONFORM"));
        switches.retain(|name, _| !self.env.contains_key(name) && !self.unset.contains(name));
        switches
    }

    /// What a process of this arm sees.
    fn value_of(&self, name: &str) -> Option<String> {
        let inherited = || std::env::var(name).ok().filter(|_| !self.unset.iter().any(|unset| unset == name));
        self.env.get(name).cloned().or_else(inherited)
    }

    pub fn factors(&self, other: &Self) -> Vec<Factor> {
        let both = [self, other];
        let families: BTreeSet<_> = both.iter().flat_map(|arm| &arm.libraries).map(|path| Self::family(path)).collect();
        let names: BTreeSet<_> = both.iter().flat_map(|arm| arm.env.keys().chain(&arm.unset)).cloned().collect();
        let libraries = families.into_iter().filter(|family| !self.libraries_of(family).eq(other.libraries_of(family)));
        let variables = names.into_iter().filter(|name| self.value_of(name) != other.value_of(name));
        let fields = [
            (self.build != other.build).then_some(Factor::Build),
            (self.device != other.device).then_some(Factor::Device),
            (self.variant != other.variant).then_some(Factor::Variant),
        ];
        fields
            .into_iter()
            .flatten()
            .chain(libraries.map(Factor::Library))
            .chain(variables.map(Factor::Variable))
            .collect()
    }

    /// This arm, but like `other` in `factors`. It has no pins.
    pub fn crossed<'a>(&self, other: &Self, factors: impl IntoIterator<Item = &'a Factor>) -> Self {
        let mut arm = Self { sha256: Pins::default(), ..self.clone() };
        for factor in factors {
            arm.name += &format!(" + {factor}");
            match factor {
                Factor::Build => arm.build.clone_from(&other.build),
                Factor::Device => arm.device.clone_from(&other.device),
                Factor::Variant => arm.variant.clone_from(&other.variant),
                Factor::Library(family) => {
                    arm.libraries.retain(|library| Self::family(library) != *family);
                    arm.libraries.extend(other.libraries_of(family).cloned());
                }
                Factor::Variable(name) => {
                    arm.env.remove(name);
                    arm.unset.retain(|unset| unset != name);
                    match other.value_of(name) {
                        Some(value) => drop(arm.env.insert(name.clone(), value)),
                        None => arm.unset.push(name.clone()),
                    }
                }
            }
        }
        arm
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn setup(text: &str) -> Setup {
        toml::from_str(text).unwrap()
    }

    #[test]
    fn each_difference_is_a_factor_and_crossing_it_removes_it() {
        let stock = setup("build = 'a'\nenv = { SAME = 1, OLD = 'x' }");
        let mine = setup("build = 'b'\nenv = { SAME = '1', NEW = 0 }\nlibraries = ['libcublas.so', 'libcublasLt.so']");
        let factors = stock.factors(&mine);
        assert_eq!(factors.iter().map(Factor::to_string).collect::<Vec<_>>(), ["the build", "cuBLAS", "NEW", "OLD"]);
        for factor in &factors {
            let crossed = stock.crossed(&mine, [factor]);
            assert_eq!(stock.factors(&crossed), std::slice::from_ref(factor));
            assert_eq!(crossed.factors(&mine).len(), factors.len() - 1);
        }
    }

    #[test]
    fn paths_start_at_the_plan_and_cublas_brings_its_partner() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let files = ["libcublas.so.13.1", "libcublasLt.so.13.1", "libother.so", "libother.so.txt"];
        files.iter().for_each(|name| std::fs::write(root.join(name), "").unwrap());
        let resolved = |text| {
            let mut arm = setup(text);
            arm.resolve(&root).map(|()| arm)
        };
        let arm = resolved("build = 'mine'\nlibraries = ['libcublas.so.13.1']").unwrap();
        assert_eq!(arm.build.unwrap(), root.join("mine"));
        assert_eq!(arm.libraries, [root.join(files[0]), root.join(files[1])]);
        assert_eq!(resolved("libraries = ['.', 'libother.so']").unwrap().libraries.len(), 3);
        assert!(resolved("libraries = ['libabsent.so']").is_err());
        assert!(resolved("libraries = ['']").is_err() && resolved("build = ''").is_err());
        assert!(resolved("env = { 'A B' = '1' }").is_err());
    }
}
