//! Known findings: faults of stock ggml, each as narrow as its cause. `docs/known.md` describes their files.

mod case_selector;
mod defects;
mod entry;
#[cfg(test)]
mod faults_page;
mod properties;
mod selector;
#[cfg(test)]
mod tests;
mod version;

use std::path::PathBuf;

use anyhow::Result;
use regex::Regex;

pub use defects::{Defect, FaultyArithmetic, GradientDefect};

use crate::cases::file::Wanted;
use crate::cases::{Case, Suite};
use crate::ggml::{Device, Source};
use crate::graph::{Graph, NodeId};
use crate::numerics::precision::{Condition, Environment, Ignored};
use case_selector::CaseSelector;
use entry::Entry;
use selector::Selector;
use version::Version;

/// A larger example is left to `full`.
const QUICK_COST: u64 = 1 << 22;

enum Symptom {
    /// The backend takes these paths of its profile although the node's requests forbid them.
    Paths {
        names: Vec<String>,
        despite: Ignored,
    },
    Defects(Vec<Defect>),
    Gradient(GradientDefect),
    Crash(Regex),
    /// Matches the report on memory of a case that is right unless its graph had another shape before.
    AfterOtherShape(Regex),
    /// A case is right unless an input of its graph had another type before.
    AfterOtherType,
    Hang,
}

pub struct Finding {
    pub name: String,
    pub summary: String,
    pub cause: String,
    /// No build up to this version of ggml has the fault.
    introduced_after: Option<Version>,
    /// Every build from this version of ggml on has the fix.
    pub fixed_in: Option<Version>,
    /// The graph of a real model can meet it.
    pub in_models: bool,
    /// A case that shows the fault on every build that has it.
    pub example: String,
    /// For the builds and variants that cannot run the first, or lead it to another kernel.
    pub other_examples: Vec<String>,
    /// Its crash or hang is a kernel's, and holds up every process on the card.
    pub stalls_gpu: bool,
    /// A fault of the backward pass, which counts in `grad` alone.
    pub is_backward: bool,
    backend: String,
    /// It is CUDA's, and lies in source that HIP and MUSA builds compile too.
    is_shared: bool,
    when: Vec<Condition>,
    before_symbol: Option<String>,
    with_symbol: Option<String>,
    threads_above: Option<String>,
    nodes: Vec<Selector>,
    cases: Vec<CaseSelector>,
    symptom: Symptom,
    /// Matches the report of the memory that a defect touches, if it touches any.
    touches: Option<Regex>,
}

/// A finding that selects some nodes of a graph.
pub struct Suspect<'a> {
    pub finding: &'a Finding,
    pub nodes: Vec<NodeId>,
}

impl Suspect<'_> {
    /// What the backend really computes, if this is a numerical finding.
    pub fn weaken(&self, mut weaker: FaultyArithmetic) -> Option<FaultyArithmetic> {
        match &self.finding.symptom {
            Symptom::Paths { names, despite } => {
                let paths = weaker.arithmetic.products.iter_mut().chain(&mut weaker.arithmetic.attention);
                paths.filter(|path| names.contains(&path.name)).for_each(|path| path.ignores = *despite);
            }
            Symptom::Defects(defects) => {
                weaker.defects.extend(self.nodes.iter().flat_map(|&node| defects.iter().map(move |&it| (node, it))));
            }
            Symptom::Gradient(_)
            | Symptom::Crash(_)
            | Symptom::AfterOtherShape(_)
            | Symptom::AfterOtherType
            | Symptom::Hang => return None,
        }
        Some(weaker)
    }
}

/// The examples of the built-in findings that belong to `suite`. `quick` has those that a model can meet.
pub(super) fn examples(suite: Suite, wanted: Wanted) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for entry in entry::built_in()? {
        for id in entry.examples().filter(|id| id.split_once('(').is_some_and(|(op, _)| wanted(op))) {
            let case = Case::parse(id)?;
            let first = match () {
                () if case.is_extended() => Suite::Nightly,
                () if entry.is_in_models() && case.cost() <= QUICK_COST => Suite::Quick,
                () => Suite::Full,
            };
            cases.extend((first <= suite).then_some(case));
        }
    }
    Ok(cases)
}

impl Finding {
    /// The built-in findings, and those of the user's files.
    pub fn catalogue(files: &[PathBuf]) -> Result<Vec<Self>> {
        let mut findings = entry::built_in()?.into_iter().map(Entry::finding).collect::<Result<Vec<_>>>()?;
        for path in files {
            findings.extend(entry::read_file(path)?);
        }
        Ok(findings)
    }

    /// Whether `device` has it only because its backend shares CUDA's source.
    pub fn is_inherited_by(&self, device: &Device) -> bool {
        self.is_shared && device.is_port_of_cuda()
    }

    /// What its summary ends in on `device`.
    pub fn origin(&self, device: &Device) -> String {
        match self.is_inherited_by(device) {
            true => format!("; in source shared with CUDA, and not yet seen on {}", device.backend),
            false => String::new(),
        }
    }

    pub fn concerns(&self, device: &Device, environment: &Environment) -> bool {
        (self.backend.eq_ignore_ascii_case(&device.backend) || self.is_inherited_by(device))
            && (self.when.is_empty() || Condition::any_holds(&self.when, device, environment))
            && self.fixed_in.zip(Version::of(device)).is_none_or(|(fixed_in, version)| version < fixed_in)
            && self
                .introduced_after
                .is_none_or(|last_good| Version::of(device).is_some_and(|version| version > last_good))
            && self.before_symbol.as_ref().is_none_or(|symbol| !device.mentions(symbol))
            && self
                .with_symbol
                .as_ref()
                .is_none_or(|symbol| device.source != Source::Bundled && device.mentions(symbol))
    }

    /// `None` unless it selects a node of `graph`, when that runs on so many threads. `case` is the one that the graph
    /// was made from, if there is one.
    pub fn suspect(&self, graph: &Graph, case: Option<&Case>, threads: usize) -> Option<Suspect<'_>> {
        let has_spare_threads = |case: &Case| {
            self.threads_above
                .as_ref()
                .is_none_or(|name| case.integer(name).is_some_and(|count| threads as i64 > count))
        };
        let has_no_selector = self.nodes.is_empty() && self.cases.is_empty();
        let selects_all = has_no_selector
            || case.is_some_and(|case| {
                self.cases.iter().any(|selector| selector.matches(case, graph)) && has_spare_threads(case)
            });
        let selects = |node, op| self.nodes.iter().any(|selector| selector.matches(graph, node, op, threads));
        let selected = graph.ops().filter(|(node, op, _)| selects_all || selects(*node, op.name()));
        let nodes: Vec<NodeId> = selected.map(|(node, ..)| node).collect();
        (!nodes.is_empty()).then_some(Suspect { finding: self, nodes })
    }

    /// What the message of a row that it explains ends in.
    pub fn fix(&self) -> String {
        self.fixed_in.map(|version| format!("; fixed in ggml {version}")).unwrap_or_default()
    }

    /// For a failure that it would explain, on a build that is not shown to have it.
    pub fn why_no_excuse(&self) -> String {
        format!("; this is like {}, whose example does not show that fault on this build", self.name)
    }

    pub fn is_numerical(&self) -> bool {
        matches!(self.symptom, Symptom::Paths { .. } | Symptom::Defects(_))
    }

    /// Whether a case that it selects may tell nothing of other faults, since it crashes or takes the wrong memory.
    pub fn hides_faults(&self) -> bool {
        match &self.symptom {
            Symptom::Crash(_) | Symptom::Hang => true,
            Symptom::Defects(defects) => self.touches_memory() || defects.iter().any(|defect| defect.is_misreading()),
            Symptom::Paths { .. } | Symptom::Gradient(_) | Symptom::AfterOtherShape(_) | Symptom::AfterOtherType => {
                false
            }
        }
    }

    pub fn is_defect(&self) -> bool {
        matches!(self.symptom, Symptom::Defects(_))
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

    pub fn needs_other_type(&self) -> bool {
        matches!(self.symptom, Symptom::AfterOtherType)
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
}
