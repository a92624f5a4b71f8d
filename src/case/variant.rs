//! Variants: sets of switches that a backend runs under.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::compare::Setup;
use crate::precision::Environment;
use crate::targets::Device;
use crate::{data, text};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    variant: Vec<Variant>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Variant {
    pub name: String,
    /// The backends that run it without `--variant`. Empty means all.
    #[serde(default)]
    backends: Vec<String>,
    #[serde(default)]
    pub env: Environment,
    #[serde(default)]
    pub unset: Vec<String>,
    /// If set, two calls on decoy data come first, and this says whether the judged one should be a replay.
    pub replay: Option<bool>,
    /// A compile-time feature without which the variant does nothing.
    pub feature: Option<String>,
    /// Another variant whose output this one's must equal bit for bit, if both run.
    pub same_bits_as: Option<String>,
    /// The variables and library overrides of a compared arm, which go on top of the variant's.
    #[serde(skip)]
    pub setup: Setup,
}

impl Variant {
    /// The built-in variants, and those of the user's file, which replace them by name.
    pub fn catalogue(file: Option<&Path>) -> Result<Vec<Self>> {
        let mut variants = toml::from_str::<File>(data::VARIANTS)?.variant;
        let Some(path) = file else { return Ok(variants) };
        for variant in data::parse_file::<File>(path)?.variant {
            variant.check().with_context(|| path.display().to_string())?;
            variants.retain(|other| other.name != variant.name);
            variants.push(variant);
        }
        for partner in variants.iter().filter_map(|variant| variant.same_bits_as.as_ref()) {
            Self::find(partner, &variants).with_context(|| format!("{}: `same_bits_as`", path.display()))?;
        }
        Ok(variants)
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.name.is_empty() && !self.name.contains(','), "`{}` is no name for a variant", self.name);
        for name in self.env.keys().chain(&self.unset) {
            let valid =
                !name.is_empty() && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
            ensure!(valid, "variant `{}`: `{name}` is not the name of an environment variable", self.name);
        }
        Ok(())
    }

    /// Looks a variant up by name, or makes one from `NAME=VALUE+NAME=VALUE`.
    pub fn find(name: &str, catalogue: &[Self]) -> Result<Self> {
        if let Some(variant) = catalogue.iter().find(|variant| variant.name.eq_ignore_ascii_case(name)) {
            return Ok(variant.clone());
        }
        let settings = name
            .split('+')
            .map(|setting| setting.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())));
        let Some(env) = settings.collect::<Option<Environment>>() else {
            return Err(text::unknown(
                "variant",
                name,
                catalogue.iter().map(|variant| variant.name.as_str()).chain(["NAME=VALUE"]),
            ));
        };
        let variant = Self { name: name.to_owned(), env, ..Self::default() };
        variant.check()?;
        Ok(variant)
    }

    pub fn under(self, setup: &Setup) -> Self {
        Self { setup: setup.clone(), ..self }
    }

    pub fn is_default_for(&self, device: &Device) -> bool {
        self.backends.is_empty() || self.backends.contains(&device.backend)
    }

    pub fn is_plain(&self) -> bool {
        self.env.is_empty() && self.unset.is_empty() && self.replay.is_none()
    }

    /// Whether the build lacks the variant's feature, or reads none of the ggml switches that it sets.
    pub fn is_ignored_by(&self, device: &Device) -> bool {
        // Other variables are read by libraries that the build loads, so its own files say nothing of them.
        let is_unread = |name: &String| name.starts_with("GGML_") && !device.mentions(name);
        self.feature.as_ref().is_some_and(|feature| !device.features.contains(feature))
            || (!self.env.is_empty() && self.env.keys().all(is_unread))
    }

    /// What a worker under this variant sees.
    pub fn environment(&self) -> Environment {
        let inherited =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let own = inherited.filter(|(name, _)| !self.unset.contains(name)).chain(self.env.clone());
        own.filter(|(name, _)| !self.setup.unset.contains(name)).chain(self.setup.env.clone()).collect()
    }
}
