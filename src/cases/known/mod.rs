//! The files of `references/known/`: faults of stock ggml, each as narrow as its cause.

mod defects;
#[cfg(test)]
mod faults_page;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;
use serde::Deserialize;

pub use defects::{Defect, FaultyArithmetic, GradientDefect};

use crate::cases::{Case, Selector};
use crate::ggml::Device;
use crate::numerics::precision::{Condition, Environment, Ignored, Profile};
use crate::util::data;
use crate::util::data::Located;
use crate::util::text::unknown;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    finding: Vec<Located<Entry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    backend: String,
    summary: String,
    cause: String,
    seen_on: Vec<String>,
    example: String,
    /// Only `docs/faults.md` shows these.
    #[cfg_attr(not(test), expect(dead_code))]
    flags: Option<String>,
    cases: Vec<BTreeMap<String, toml::Value>>,
    #[serde(default)]
    when: Vec<Condition>,
    /// Builds that lack this symbol, for faults that were fixed since.
    before_symbol: Option<String>,
    /// A parameter that the thread count must exceed.
    threads_above: Option<String>,
    #[serde(default)]
    hangs: bool,
    #[serde(default)]
    paths: Vec<String>,
    #[serde(default)]
    despite: Vec<Request>,
    defect: Option<String>,
    message: Option<String>,
    #[serde(default)]
    stalls_gpu: bool,
    touches: Option<String>,
    after_other_shape: Option<String>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    PrecAcc,
    PrecSrc,
}

enum Symptom {
    /// The backend takes these paths of its profile although the case's requests forbid them.
    Paths {
        names: Vec<String>,
        despite: Ignored,
    },
    Defect(Defect),
    Gradient(GradientDefect),
    Crash(Regex),
    /// Matches the report on memory of a case that is right unless its graph had another shape before.
    AfterOtherShape(Regex),
    Hang,
}

pub struct Finding {
    pub name: String,
    pub summary: String,
    pub cause: String,
    /// A case that shows the fault. If it passes, the entry no longer reproduces.
    pub example: String,
    /// Its crash is a kernel's, and holds up every process on the card.
    pub stalls_gpu: bool,
    backend: String,
    when: Vec<Condition>,
    before_symbol: Option<String>,
    threads_above: Option<String>,
    cases: Vec<Selector>,
    symptom: Symptom,
    /// Matches the report of the memory that a defect touches, if it touches any.
    touches: Option<Regex>,
}

impl Finding {
    /// The built-in findings, and those of the user's files.
    pub fn catalogue(files: &[std::path::PathBuf]) -> Result<Vec<Self>> {
        let mut findings = Self::built_in()?;
        for path in files {
            findings.extend(Self::from_file(path)?);
        }
        Ok(findings)
    }

    fn built_in() -> Result<Vec<Self>> {
        let files: Vec<File> = data::KNOWN.files().map(data::parse_embedded).collect::<Result<_>>()?;
        files.into_iter().flat_map(|file| file.finding).map(|entry| Self::validate(entry.value)).collect()
    }

    fn from_file(path: &std::path::Path) -> Result<Vec<Self>> {
        let findings = data::parse_file::<File>(path)?.finding.into_iter().map(|Located { line, value: entry }| {
            let finding = Self::validate(entry).and_then(|finding| finding.check_paths().map(|()| finding));
            finding.with_context(|| format!("line {line}"))
        });
        findings.collect::<Result<_>>().with_context(|| path.display().to_string())
    }

    fn validate(entry: Entry) -> Result<Self> {
        let name = entry.name.clone();
        Self::try_from_entry(entry).with_context(|| format!("known finding `{name}`"))
    }

    fn try_from_entry(entry: Entry) -> Result<Self> {
        ensure!(
            !entry.cause.trim().is_empty() && !entry.seen_on.is_empty(),
            "it must state a `cause` and builds in `seen_on`"
        );
        let whole = |pattern: String| Regex::new(&format!("^(?:{pattern})$"));
        let keys =
            (entry.paths.is_empty(), entry.despite.is_empty(), entry.defect, entry.message, entry.after_other_shape);
        let symptom = match keys {
            (true, true, None, None, None) if entry.hangs => Symptom::Hang,
            _ if entry.hangs => bail!("`hangs` goes with no other symptom"),
            (false, false, None, None, None) => Symptom::Paths {
                names: entry.paths,
                despite: Ignored {
                    accumulator: entry.despite.contains(&Request::PrecAcc),
                    activations: entry.despite.contains(&Request::PrecSrc),
                },
            },
            (true, true, Some(defect), None, None) => match GradientDefect::named(&defect) {
                Some(defect) => Symptom::Gradient(defect),
                None => Symptom::Defect(defect.parse()?),
            },
            (true, true, None, Some(message), None) => Symptom::Crash(Regex::new(&message)?),
            (true, true, None, None, Some(report)) => Symptom::AfterOtherShape(whole(report)?),
            _ => bail!(
                "it needs exactly one of `paths` with `despite`, `defect`, `message`, `after_other_shape` and `hangs`"
            ),
        };
        ensure!(entry.touches.is_none() || matches!(symptom, Symptom::Defect(_)), "`touches` needs a `defect`");
        ensure!(!entry.stalls_gpu || matches!(symptom, Symptom::Crash(_)), "`stalls_gpu` needs a `message`");
        let touches = entry.touches.map(whole).transpose()?;
        let cases = entry.cases.into_iter().map(Selector::parse).collect::<Result<Vec<_>>>()?;
        let example = Case::parse(&entry.example)?;
        ensure!(cases.iter().any(|selector| selector.matches(&example)), "its `cases` do not select its `example`");
        if let Some(name) = &entry.threads_above {
            ensure!(example.integer(name).is_some(), "`threads_above`: `{name}` is no whole number of its `example`");
        }
        let Entry { name, summary, cause, backend, when, before_symbol, threads_above, stalls_gpu, .. } = entry;
        Ok(Self {
            name,
            summary,
            cause,
            example: example.id().to_owned(),
            stalls_gpu,
            backend,
            when,
            before_symbol,
            threads_above,
            cases,
            symptom,
            touches,
        })
    }

    /// Fails if the finding names a path that its backend's built-in profile lacks.
    fn check_paths(&self) -> Result<()> {
        let Symptom::Paths { names, .. } = &self.symptom else { return Ok(()) };
        let profile = Profile::for_backend(&self.backend)?;
        match names.iter().find(|name| profile.path_names().all(|path| path != *name)) {
            Some(name) => {
                Err(unknown("path", name, profile.path_names()).context(format!("known finding `{}`", self.name)))
            }
            None => Ok(()),
        }
    }

    pub fn concerns(&self, device: &Device, environment: &Environment) -> bool {
        self.backend.eq_ignore_ascii_case(&device.backend)
            && (self.when.is_empty() || Condition::any_holds(&self.when, device, environment))
            && self.before_symbol.as_ref().is_none_or(|symbol| !device.mentions(symbol))
    }

    pub fn selects(&self, case: &Case) -> bool {
        self.cases.iter().any(|selector| selector.matches(case))
    }

    pub fn strikes_with(&self, threads: usize, case: &Case) -> bool {
        self.threads_above.as_ref().is_none_or(|name| case.integer(name).is_some_and(|count| threads as i64 > count))
    }

    pub fn is_defect(&self) -> bool {
        matches!(self.symptom, Symptom::Defect(_))
    }

    pub fn gradient_defect(&self) -> Option<&GradientDefect> {
        if let Symptom::Gradient(defect) = &self.symptom { Some(defect) } else { None }
    }

    pub fn is_hang(&self) -> bool {
        matches!(self.symptom, Symptom::Hang)
    }

    pub fn is_crash(&self) -> bool {
        matches!(self.symptom, Symptom::Crash(_))
    }

    pub fn explains_crash(&self, message: &str) -> bool {
        matches!(&self.symptom, Symptom::Crash(pattern) if pattern.is_match(message))
    }

    pub fn needs_other_shape(&self) -> bool {
        matches!(self.symptom, Symptom::AfterOtherShape(_))
    }

    pub fn explains_after_other_shape(&self, violation: &str) -> bool {
        matches!(&self.symptom, Symptom::AfterOtherShape(pattern) if pattern.is_match(violation))
    }

    pub fn touches_memory(&self) -> bool {
        self.touches.is_some()
    }

    pub fn explains_violation(&self, violation: &str) -> bool {
        self.touches.as_ref().is_some_and(|pattern| pattern.is_match(violation))
    }

    /// The arithmetic that the backend really uses, if this is a numerical finding.
    pub fn weaken(&self, arithmetic: &FaultyArithmetic) -> Option<FaultyArithmetic> {
        let mut weaker = arithmetic.clone();
        match &self.symptom {
            Symptom::Paths { names, despite } => {
                let paths = weaker.arithmetic.products.iter_mut().chain(&mut weaker.arithmetic.attention);
                paths.filter(|path| names.contains(&path.name)).for_each(|path| path.ignores = *despite);
            }
            Symptom::Defect(defect) => weaker.defects.push(*defect),
            Symptom::Gradient(_) | Symptom::Crash(_) | Symptom::AfterOtherShape(_) | Symptom::Hang => return None,
        }
        Some(weaker)
    }
}
