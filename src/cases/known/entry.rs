//! A finding as a file spells it, and the checks that make a [`Finding`] of it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;
use serde::Deserialize;

use super::case_selector::CaseSelector;
use super::properties::{PACKINGS, source_slot};
use super::selector::Selector;
use super::version::Version;
use super::{Defect, Finding, GradientDefect, Symptom};
use crate::cases::Case;
use crate::numerics::precision::{Condition, Ignored, Profile};
use crate::util::data;
use crate::util::data::Located;
use crate::util::text::unknown;

/// An example must be selected under one of these thread counts.
const THREADS: std::ops::RangeInclusive<usize> = 1..=256;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    finding: Vec<Located<Entry>>,
}

type Table = BTreeMap<String, toml::Value>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub name: String,
    pub backend: String,
    pub summary: String,
    pub cause: String,
    pub seen_on: Vec<String>,
    introduced_after: Option<String>,
    pub fixed_in: Option<String>,
    pub in_models: Option<bool>,
    pub example: String,
    #[serde(default)]
    other_examples: Vec<String>,
    /// Only `docs/faults.md` shows these.
    #[cfg_attr(not(test), expect(dead_code))]
    pub flags: Option<String>,
    #[serde(default)]
    nodes: Vec<Table>,
    #[serde(default)]
    cases: Vec<Table>,
    #[serde(default)]
    when: Vec<Condition>,
    before_symbol: Option<String>,
    with_symbol: Option<String>,
    /// A parameter of its `cases` that the thread count must exceed.
    threads_above: Option<String>,
    #[serde(default)]
    pub hangs: bool,
    #[serde(default)]
    paths: Vec<String>,
    /// The same in the generic profile, which HIP and MUSA builds have.
    #[serde(default)]
    generic_paths: Vec<String>,
    #[serde(default)]
    nvidia_only: bool,
    #[serde(default)]
    despite: Vec<Request>,
    defect: Option<String>,
    /// Sources, each with the layout that the kernel takes it to have.
    #[serde(default)]
    misreads: BTreeMap<String, String>,
    pub message: Option<String>,
    #[serde(default)]
    stalls_gpu: bool,
    touches: Option<String>,
    after_other_shape: Option<String>,
    #[serde(default)]
    after_other_type: bool,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    PrecAcc,
    PrecSrc,
}

fn whole(pattern: &str) -> Result<Regex> {
    Ok(Regex::new(&format!("^(?:{pattern})$"))?)
}

fn misread((source, layout): (&String, &String)) -> Result<Defect> {
    let slot = source_slot(source).with_context(|| format!("`misreads`: `{source}` is none of `src0` to `src9`"))?;
    let packing = PACKINGS.iter().find(|(name, _)| name == layout);
    let (_, packing) = packing.ok_or_else(|| unknown("layout", layout, PACKINGS.iter().map(|(name, _)| name)))?;
    Ok(Defect::Misreads(slot, *packing))
}

pub fn built_in() -> Result<Vec<Entry>> {
    let files: Vec<File> = data::KNOWN.files().map(data::parse_embedded).collect::<Result<_>>()?;
    Ok(files.into_iter().flat_map(|file| file.finding).map(|entry| entry.value).collect())
}

pub fn read_file(path: &Path) -> Result<Vec<Finding>> {
    let findings = data::parse_file::<File>(path)?.finding.into_iter().map(|Located { line, value: entry }| {
        entry.check_paths().and_then(|()| entry.finding()).with_context(|| format!("line {line}"))
    });
    findings.collect::<Result<_>>().with_context(|| path.display().to_string())
}

impl Entry {
    pub fn finding(self) -> Result<Finding> {
        let name = self.name.clone();
        self.try_finding().with_context(|| format!("known finding `{name}`"))
    }

    /// Whether HIP and MUSA builds get it.
    pub fn is_shared(&self) -> bool {
        self.backend.eq_ignore_ascii_case("CUDA")
            && !self.nvidia_only
            && (self.paths.is_empty() || !self.generic_paths.is_empty())
    }

    /// Fails if it names a path that the built-in profile lacks. An entry may be older than its backend's own profile, so
    /// the generic names hold for every backend.
    pub fn check_paths(&self) -> Result<()> {
        let generic = Profile::for_backend("generic")?;
        for (profile, names) in [(&Profile::for_backend(&self.backend)?, &self.paths), (&generic, &self.generic_paths)]
        {
            let is_missing =
                |name: &&String| profile.path_names().chain(generic.path_names()).all(|path| path != *name);
            if let Some(name) = names.iter().find(is_missing) {
                return Err(
                    unknown("path", name, profile.path_names()).context(format!("known finding `{}`", self.name))
                );
            }
        }
        Ok(())
    }

    fn symptom(&self) -> Result<Symptom> {
        let given = [
            !self.paths.is_empty(),
            self.defect.is_some(),
            !self.misreads.is_empty(),
            self.message.is_some(),
            self.after_other_shape.is_some(),
            self.after_other_type,
            self.hangs,
        ];
        if given.iter().filter(|is_given| **is_given).count() != 1 || self.paths.is_empty() != self.despite.is_empty() {
            bail!(
                "it needs exactly one of `paths` with `despite`, `defect`, `misreads`, `message`, `after_other_shape`, `after_other_type` and `hangs`"
            );
        }
        Ok(if let Some(defect) = &self.defect {
            match GradientDefect::named(defect) {
                Some(defect) => Symptom::Gradient(defect),
                None => Symptom::Defects(vec![defect.parse()?]),
            }
        } else if let Some(message) = &self.message {
            Symptom::Crash(Regex::new(message)?)
        } else if self.after_other_type {
            Symptom::AfterOtherType
        } else if let Some(report) = &self.after_other_shape {
            Symptom::AfterOtherShape(whole(report)?)
        } else if self.hangs {
            Symptom::Hang
        } else if self.paths.is_empty() {
            Symptom::Defects(self.misreads.iter().map(misread).collect::<Result<_>>()?)
        } else {
            let [accumulator, activations] = [Request::PrecAcc, Request::PrecSrc].map(|it| self.despite.contains(&it));
            let names = [&self.paths[..], &self.generic_paths].concat();
            Symptom::Paths { names, despite: Ignored { accumulator, activations } }
        })
    }

    pub fn examples(&self) -> impl Iterator<Item = &String> {
        [&self.example].into_iter().chain(&self.other_examples)
    }

    pub fn is_in_models(&self) -> bool {
        self.in_models.unwrap_or(true)
    }

    fn try_finding(self) -> Result<Finding> {
        ensure!(
            !self.cause.trim().is_empty() && !self.seen_on.is_empty(),
            "it must state a `cause` and builds in `seen_on`"
        );
        let (symptom, example) = (self.symptom()?, Case::parse(&self.example)?);
        ensure!(
            self.touches.is_none() || matches!(symptom, Symptom::Defects(_)),
            "`touches` needs a `defect` or `misreads`"
        );
        let stops = matches!(symptom, Symptom::Crash(_) | Symptom::Hang);
        ensure!(!self.stalls_gpu || stops, "`stalls_gpu` needs a `message` or `hangs`");
        let has_selectors = !self.nodes.is_empty() || !self.cases.is_empty();
        ensure!(has_selectors || self.after_other_type, "it needs `nodes` or `cases`");
        if let Some(name) = &self.threads_above {
            ensure!(self.nodes.is_empty(), "`threads_above` goes with `cases`; `nodes` have the property `threads`");
            ensure!(example.integer(name).is_some(), "`threads_above`: `{name}` is no whole number of its `example`");
        }
        if let Symptom::Gradient(GradientDefect::AsIf(change)) = &symptom {
            example.with(change).context("`defect`")?;
        }
        let others = self.other_examples.iter().map(|id| Case::parse(id)).collect::<Result<Vec<_>>>()?;
        let version = |text: &Option<String>| text.as_deref().map(str::parse::<Version>).transpose();
        let in_models = self.is_in_models();
        let selectors = if self.nodes.is_empty() { "cases" } else { "nodes" };
        let finding = Finding {
            is_shared: self.is_shared(),
            is_backward: matches!(symptom, Symptom::Gradient(_)) || self.name.starts_with("grad-"),
            name: self.name,
            summary: self.summary,
            cause: self.cause,
            introduced_after: version(&self.introduced_after).context("`introduced_after`")?,
            fixed_in: version(&self.fixed_in).context("`fixed_in`")?,
            in_models,
            example: example.id().to_owned(),
            other_examples: others.iter().map(|case| case.id().to_owned()).collect(),
            stalls_gpu: self.stalls_gpu,
            backend: self.backend,
            when: self.when,
            before_symbol: self.before_symbol,
            with_symbol: self.with_symbol,
            threads_above: self.threads_above,
            nodes: self.nodes.into_iter().map(Selector::parse).collect::<Result<_>>()?,
            cases: self.cases.into_iter().map(CaseSelector::parse).collect::<Result<_>>()?,
            symptom,
            touches: self.touches.as_deref().map(whole).transpose()?,
        };
        for example in [&example].into_iter().chain(&others) {
            let graph = example.graph();
            let is_selected = THREADS.rev().any(|threads| finding.suspect(&graph, Some(example), threads).is_some());
            ensure!(is_selected, "its `{selectors}` do not select its `example` {}", example.id());
        }
        Ok(finding)
    }
}
