//! `--find-op`: from a prompt whose answers differ to the first node that does.
//!
//! The baseline's server answers that prompt again under an audit, which captures each node with its real inputs. Both
//! arms' libraries then compute those nodes, each on the device that had it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;

use super::op_arms;
use super::plan::{Api, Prompt, ServerArm};
use super::record::{Journal, Record};
use super::server::{Server, ServerInfo, is_host};
use crate::cases::{Case, Selected, Selection, Setup};
use crate::commands::audit;
use crate::commands::compare::{ArmSource, Comparison, Overall};
use crate::results::log;
use crate::results::page::some_of;
use crate::results::regression::DEFAULT_MARGIN;
use crate::runner::{self, Settings};
use crate::util::redact;
use crate::util::text::counted;

const LISTED: usize = 4;
/// The one obstacle that leaves no op to be found.
const SAME_KERNELS: &str = "both arms have the same libraries, variables and device, and so the same kernels";

#[derive(Default, Serialize)]
pub struct OpSearch {
    /// The id of the first node that differs, in the program's order.
    pub first_different: Option<String>,
    pub findings: Vec<String>,
    /// False if the search could not start, or could not compare every node.
    pub is_complete: bool,
}

/// The prompt that shows the difference with the least work, and how many tokens that takes.
fn shortest_difference<'a>(record: &'a Record, candidate: &ServerArm) -> Option<(&'a Prompt, usize)> {
    let answers = record.answers_of(record.plan().baseline(), candidate).into_iter();
    let differing = answers
        .filter_map(|(prompt, ours, theirs)| Some((ours.first_difference(theirs)?, ours.prefill.tokens, prompt)));
    differing
        .min_by_key(|(position, length, _)| (*position, *length))
        .map(|(position, _, prompt)| (prompt, position + 1))
}

/// Why the op cannot be searched for, if it cannot.
pub fn obstacle(record: &Record, candidate: &ServerArm) -> Option<&'static str> {
    let arms = [record.plan().baseline(), candidate];
    Some(match () {
        () if !cfg!(target_os = "linux") => "a server can be audited only on Linux",
        () if arms.iter().any(|arm| arm.url.is_some()) => "the libraries of a server behind a URL are unknown",
        () if arms[0].api == Some(Api::Ollama) => "Ollama cannot be audited",
        () if shortest_difference(record, candidate).is_none() => "no prompt has different answers",
        () if op_arms::differing(arms.map(|arm| (arm, record.run(arm).loaded.as_ref()))).is_none() => SAME_KERNELS,
        () => return None,
    })
}

/// Returns whether the audited server gave the recorded answer.
fn capture(journal: &Journal, (prompt, tokens): (&Prompt, usize), path: &Path) -> Result<bool> {
    let (inputs, plan) = (&journal.inputs, &journal.inputs.plan);
    // The first run of each node is the one that is saved.
    let mut arm = plan.baseline().clone();
    arm.args.push("--no-warmup".to_owned());
    let answer = audit::capture(path, |preload| {
        let server = Server::start(&arm, inputs, Some(preload)).map_err(|failure| anyhow!(failure.reason))?;
        server.generate(&prompt.text, tokens, plan.top)
    })?;
    Ok(journal.record.run(&arm).answers[&prompt.name].cut(tokens).first_difference(&answer).is_none())
}

/// The arms for the nodes that the baseline computed on `device`.
fn on_device([ours, theirs]: &[Setup; 2], device: &str) -> Vec<ArmSource> {
    let moved = |setup: &Setup| {
        let variant = setup.variant.clone().filter(|_| device == "CPU");
        Setup { device: Some(device.to_owned()), variant, ..setup.clone() }
    };
    // A candidate with a GPU where the baseline has none computes these nodes there.
    let is_on_cpu = |setup: &Setup| setup.device.as_deref() == Some("CPU");
    let stays_on_host = is_host(device) && (is_on_cpu(theirs) || !is_on_cpu(ours));
    [moved(ours), if stays_on_host { moved(theirs) } else { theirs.clone() }].map(ArmSource::live).into()
}

impl OpSearch {
    /// An error is one of the findings, so that the report of the comparison is not lost with it.
    pub fn run(journal: &Journal, candidate: &ServerArm, traces: bool) -> Result<Self> {
        let mock = journal.inputs.dry_run.then_some("the mock server of a dry run has no ops");
        if let Some(obstacle) = obstacle(&journal.record, candidate).or(mock) {
            let findings = vec![format!("no op was searched for: {obstacle}")];
            let is_complete = obstacle == SAME_KERNELS || journal.inputs.dry_run;
            return Ok(Self { findings, is_complete, first_different: None });
        }
        let mut search = Self { is_complete: true, ..Self::default() };
        if let Err(error) = search.fill(journal, candidate, traces) {
            search.add_gap(format!("the search for the op failed: {error:#}"));
        }
        ensure!(!runner::interrupted(), "interrupted");
        search.findings.iter_mut().for_each(|line| *line = journal.record.redact_message(line));
        Ok(search)
    }

    fn add_gap(&mut self, gap: String) {
        self.is_complete = false;
        self.findings.push(gap);
    }

    fn fill(&mut self, journal: &Journal, candidate: &ServerArm, traces: bool) -> Result<()> {
        let (baseline, name) = (journal.inputs.plan.baseline(), candidate.name());
        let (prompt, tokens) = shortest_difference(&journal.record, candidate).context("no prompt differs")?;
        // The record has the paths without the user's name.
        let loaded = [baseline, candidate].map(|arm| {
            let (recorded, provenance) = (journal.record.run(arm).loaded.clone()?, journal.provenance(arm)?.clone());
            Some(ServerInfo { provenance, ..recorded })
        });
        let setups = op_arms::differing([(baseline, loaded[0].as_ref()), (candidate, loaded[1].as_ref())]);
        let setups = setups.context(SAME_KERNELS)?;

        // It holds the model's weights, for which the system's temporary folder may be too small.
        let beside = std::path::absolute(&journal.path)?.with_file_name("");
        let folder = tempfile::Builder::new().prefix("ggml-conform-").tempdir_in(&beside);
        let folder = folder.with_context(|| format!("cannot write in {}", redact::paths(&beside.to_string_lossy())))?;
        let path = folder.path().join("run.capture");
        log(format!("capturing {} on the prompt {}\n", baseline.name(), prompt.name));
        if !capture(journal, (prompt, tokens), &path)? {
            self.findings.push(format!("under the audit, {} gave other bits than before", baseline.name()));
        }
        let mut by_device = BTreeMap::<String, Vec<Case>>::new();
        for case in (Selection { cases: Some(path), ..Selection::default() }).cases()? {
            by_device.entry(case.entry().context("it is no capture")?.label().device.clone()).or_default().push(case);
        }

        let mut comparisons = Vec::new();
        for (device, cases) in by_device {
            log(format!("comparing {} of {device} with {name}\n", counted(cases.len(), "node")));
            let mut settings = Settings::of_flags(["--ggml=bundled".into()])?;
            settings.threads = journal.inputs.plan.threads.and_then(|threads| threads.try_into().ok());
            settings.trace = traces && !is_host(&device);
            let selected = Selected { cases, gaps: Vec::new() };
            match Comparison::run(&mut settings, on_device(&setups, &device), selected, DEFAULT_MARGIN) {
                Ok(comparison) => comparisons.push((device, comparison)),
                Err(error) => self.add_gap(format!("the nodes of {device} could not be compared: {error:#}")),
            }
        }
        if !comparisons.is_empty() {
            self.describe(&prompt.name, &comparisons);
        }
        Ok(())
    }

    fn describe(&mut self, prompt: &str, comparisons: &[(String, Comparison)]) {
        let entries = || comparisons.iter().flat_map(|(_, comparison)| &comparison.entries);
        let differing = entries().filter(|entry| entry.change(1).is_difference());
        let first = differing.min_by_key(|entry| entry.case.entry().map(|node| node.label().position));
        self.first_different = first.map(|entry| entry.case.id().to_owned());
        self.findings.push(match &self.first_different {
            Some(id) => format!("first node that differs on the prompt {prompt}: {id}"),
            None => format!(
                "none of the {} of the prompt {prompt} differs when it is computed alone; the servers may make other \
                 graphs, or fuse or place their nodes otherwise",
                counted(entries().filter(|entry| entry.change(1).is_compared()).count(), "node")
            ),
        });
        for (device, Comparison { heading, candidates, overall, .. }) in comparisons {
            heading.gaps.iter().for_each(|gap| self.add_gap(format!("on {device}, {gap}")));
            if *overall == Overall::Inconclusive && heading.gaps.is_empty() {
                self.add_gap(format!("on {device}, {} did not repeat its nodes", heading.name(0)));
            }
            let digest = &candidates[0];
            self.findings.extend(digest.ops.iter().map(|op| {
                let (nodes, types) = (counted(op.compared, "node"), some_of(&op.types, LISTED));
                format!(
                    "on {device}, {} differs in {} of {nodes}, with inputs of {types}; {} is closer to f64 in {}, \
                     further in {}, and worse in {}",
                    op.op, op.differing, digest.arm, op.closer, op.further, op.worse
                )
            }));
            self.findings.extend(digest.kernels.iter().take(LISTED).map(ToString::to_string));
            self.findings.extend(digest.cause.iter().map(|cause| format!("in these nodes, {}", cause.conclusion)));
        }
    }
}
