//! Variants: sets of switches that a backend runs under.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::Case;
use crate::cases::Setup;
use crate::ggml::Device;
use crate::numerics::precision::Environment;
use crate::util::data::Located;
use crate::util::{data, text};

const MAX_THREADS: u16 = 512;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    variant: Vec<Located<Variant>>,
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
    /// If set, two warm-up calls come first, and this says whether the judged one should be a replay.
    pub replay: Option<bool>,
    /// A compile-time feature without which the variant does nothing.
    pub feature: Option<String>,
    /// Another variant whose output this one's must equal bit for bit, if both run.
    pub same_bits_as: Option<String>,
    /// The variables and library overrides of a compared arm, which go on top of the variant's.
    #[serde(skip)]
    pub setup: Setup,
    /// The backend's thread count, in place of that of `--threads`.
    pub threads: Option<u16>,
    /// Whether weights go to the backend's extra buffers, as in llama.cpp.
    #[serde(default)]
    pub repack: bool,
    /// A case whose weights are repacked also runs on each of these numbers of threads.
    #[serde(default)]
    pub other_threads: Vec<u16>,
    /// The CPU plugin to load in place of the best one, such as `haswell`.
    pub plugin: Option<String>,
    /// A case that runs before each, on NaN.
    pub after: Option<String>,
    /// Leaves out the priming graph, the warm-up calls and the allocator, which do not depend on what the variant changes.
    #[serde(default)]
    pub brief: bool,
    /// Its switches only choose kernels or how they are launched, so a small case ends after one call if that gives the
    /// bits of the plain variant by the same kernels.
    #[serde(default)]
    pub ends_early: bool,
    /// Gives a lone op the allocator's call too. ggml plans it for fewer threads than it gets among others.
    #[serde(default)]
    pub among_others: bool,
    /// Gives large cases the calls that small ones get.
    #[serde(default)]
    pub any_size: bool,
    /// The calls after the judged one.
    pub repeats: Option<u16>,
}

impl Variant {
    /// The built-in variants, and those of the user's file, which replace them by name.
    pub fn catalogue(file: Option<&Path>) -> Result<Vec<Self>> {
        let built_in = data::parse::<File>(data::VARIANTS)?.variant;
        let mut variants: Vec<Self> = built_in.into_iter().map(|variant| variant.value).collect();
        let Some(path) = file else { return Ok(variants) };
        for variant in data::parse_file::<File>(path)?.variant {
            variant.check(Self::check).with_context(|| path.display().to_string())?;
            variants.retain(|other| !other.name.eq_ignore_ascii_case(&variant.value.name));
            variants.push(variant.value);
        }
        for partner in variants.iter().filter_map(|variant| variant.same_bits_as.as_ref()) {
            Self::find(partner, &variants).with_context(|| format!("{}: `same_bits_as`", path.display()))?;
        }
        Ok(variants)
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.name.is_empty() && !self.name.contains(','), "`{}` is no name for a variant", self.name);
        let has_valid_threads =
            self.threads.iter().chain(&self.other_threads).all(|threads| (1..=MAX_THREADS).contains(threads));
        ensure!(has_valid_threads, "variant `{}`: the thread count must be from 1 to {MAX_THREADS}", self.name);
        if let Some(id) = &self.after {
            let case = Case::parse(id).with_context(|| format!("variant `{}`: `after`", self.name))?;
            ensure!(case.weights.is_none(), "variant `{}`: `after` runs on NaN, so it takes no `tensor`", self.name);
        }
        for name in self.env.keys().chain(&self.unset) {
            let valid =
                !name.is_empty() && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
            ensure!(valid, "variant `{}`: `{name}` is not the name of an environment variable", self.name);
        }
        Ok(())
    }

    /// `isa-PLUGIN`, or `isa-PLUGIN-repack`.
    pub fn of_plugin(plugin: &str, repack: bool) -> Self {
        let name = format!("isa-{plugin}{}", if repack { "-repack" } else { "" });
        Self { name, plugin: Some(plugin.to_owned()), repack, brief: true, ..Self::default() }
    }

    fn of_pattern(name: &str) -> Option<Self> {
        if let Some(rest) = name.strip_prefix("isa-") {
            let plugin = rest.strip_suffix("-repack");
            return Some(Self::of_plugin(plugin.unwrap_or(rest), plugin.is_some()));
        }
        let threads = name.strip_prefix("threads-")?.parse::<u64>().ok()?.try_into().unwrap_or(u16::MAX);
        Some(Self { name: name.to_owned(), threads: Some(threads), brief: true, ..Self::default() })
    }

    /// Looks a variant up by name, or makes one from `threads-N`, `isa-PLUGIN` or `NAME=VALUE+NAME=VALUE`.
    pub fn find(name: &str, catalogue: &[Self]) -> Result<Self> {
        if let Some(variant) = catalogue.iter().find(|variant| variant.name.eq_ignore_ascii_case(name)) {
            return Ok(variant.clone());
        }
        if let Some(variant) = Self::of_pattern(&name.to_ascii_lowercase()) {
            return variant.check().map(|()| variant);
        }
        let settings = name
            .split('+')
            .map(|setting| setting.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())));
        let Some(env) = settings.collect::<Option<Environment>>() else {
            return Err(text::unknown(
                "variant",
                name,
                catalogue.iter().map(|variant| variant.name.as_str()).chain(["threads-N", "isa-PLUGIN", "NAME=VALUE"]),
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
        self.backends.is_empty() || self.backends.iter().any(|backend| backend.eq_ignore_ascii_case(&device.backend))
    }

    /// Whether the backend runs as it does without a variant, however often.
    pub fn is_plain(&self) -> bool {
        !self.has_switches() && !self.concerns_cpu()
    }

    pub fn has_switches(&self) -> bool {
        !self.env.is_empty() || !self.unset.is_empty() || self.replay.is_some() || self.after.is_some()
    }

    pub fn concerns_cpu(&self) -> bool {
        self.repack || self.threads.is_some() || self.plugin.is_some()
    }

    /// Whether this is `repacking` without its repacking.
    pub fn stands_in_for(&self, repacking: &Self) -> bool {
        (repacking.repack && !self.repack)
            && (!self.has_switches() && !repacking.has_switches())
            && (self.threads, &self.plugin) == (repacking.threads, &repacking.plugin)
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
