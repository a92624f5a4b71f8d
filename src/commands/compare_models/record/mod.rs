//! The record of a comparison: JSON, an entry a line, only ever appended to. The first line holds the run's inputs.
//!
//! A [`Record`] holds no secret and no path with the user's name, whatever its file does, so no report can show one.

mod journal;
mod redaction;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

pub use journal::Journal;
use redaction::Redactor;

use super::ablation::Ablation;
use super::answer::{Choice, Generation};
use super::checks::{Check, CheckOutcome};
use super::plan::{ModelPlan, Prompt, ServerArm};
use super::scoring::Batch;
use super::server::{Failure, ServerInfo, environment};
use crate::ggml::provenance::{hex, sha256_of_file};
use crate::numerics::precision::Environment;
use crate::results::log;
use crate::util::text;

/// Rises only with a change that earlier releases would misread.
const FORMAT: u32 = 1;
const KIND: &str = "ggml-conform compare-models";
/// A record names its kind within so many bytes.
const SNIFFED_BYTES: u64 = 256;

/// All that is fixed before the first arm starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunInputs {
    pub version: String,
    pub dry_run: bool,
    /// The SHA-256 of each file that a server of ours loads.
    pub models: BTreeMap<PathBuf, String>,
    /// The variables that every server of ours gets from the user's shell.
    #[serde(default, skip_serializing_if = "Environment::is_empty")]
    pub inherited: Environment,
    pub plan: ModelPlan,
}

#[derive(Serialize, Deserialize)]
struct Header {
    record: String,
    format: u32,
    sha256: String,
    /// Kept as it was written, so that its hash holds when later releases add keys.
    #[serde(rename = "sealed")]
    inputs: Value,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Entry {
    /// Something that the run of this name gave.
    Run(String, Event),
    /// Why the candidate of this name differs.
    Ablation(String, Ablation),
    /// The line before it may be cut short.
    Resumed,
    Finished,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Event {
    Loaded(ServerInfo),
    Answer {
        prompt: String,
        generation: Generation,
    },
    Batch {
        index: usize,
        batch: Batch,
    },
    Probe {
        at: ForkSite,
        top: Vec<Choice>,
    },
    Check {
        check: Check,
        outcome: CheckOutcome,
    },
    #[serde(rename = "lost")]
    Failed(Failure),
}

/// A position in the answer that an arm gave.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ForkSite {
    pub arm: String,
    pub prompt: String,
    pub position: usize,
}

/// What one arm gave, before and after any resumption.
#[derive(Default)]
pub struct ArmResults {
    pub loaded: Option<ServerInfo>,
    pub answers: BTreeMap<String, Generation>,
    pub batches: BTreeMap<usize, Batch>,
    pub probes: BTreeMap<ForkSite, Vec<Choice>>,
    pub checks: BTreeMap<Check, CheckOutcome>,
    pub failure: Option<Failure>,
}

pub struct Record {
    pub inputs: RunInputs,
    pub sha256: String,
    redactor: Redactor,
    runs: BTreeMap<String, ArmResults>,
    ablations: BTreeMap<String, Ablation>,
    pub is_finished: bool,
}

fn hash(inputs: &Value) -> String {
    hex(&Sha256::digest(inputs.to_string()))
}

/// The file, and its other parts if it is the first of a split model.
fn parts_of(model: &Path) -> Vec<PathBuf> {
    let others = || {
        let (stem, total) = model.to_str()?.strip_suffix(".gguf")?.rsplit_once("-00001-of-")?;
        Some((2..=total.parse::<u16>().ok()?).map(move |part| format!("{stem}-{part:05}-of-{total}.gguf").into()))
    };
    [model.to_owned()].into_iter().chain(others().into_iter().flatten()).collect()
}

fn first_bytes(path: &Path, count: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(count).read_to_end(&mut bytes));
    read.map(|_| bytes).with_context(|| format!("cannot read {}", path.display()))
}

impl RunInputs {
    /// Reads every model, to hash it.
    pub fn new(plan: ModelPlan, dry_run: bool) -> Result<Self> {
        let started = plan.arms.iter().chain(&plan.reference_arm).filter(|arm| arm.url.is_none() && !dry_run);
        let mut models = BTreeMap::new();
        for file in started.flat_map(|arm| &arm.model).flat_map(|model| parts_of(model)) {
            ensure!(first_bytes(&file, 4)? == b"GGUF", "{} is not a GGUF file", file.display());
            if !models.contains_key(&file) {
                log(format!("hashing {}\n", file.display()));
                models.insert(file.clone(), sha256_of_file(&file)?);
            }
        }
        let starts_none = plan.arms.iter().chain(&plan.reference_arm).all(|arm| arm.url.is_some()) && !dry_run;
        let inherited = if starts_none { Environment::new() } else { environment::inherited() };
        Ok(Self { version: env!("CARGO_PKG_VERSION").to_owned(), dry_run, models, inherited, plan })
    }

    /// The files that the run reads.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let plan = &self.plan;
        let arms = || plan.arms.iter().chain(&plan.reference_arm);
        let of_arms = arms().flat_map(|arm| arm.model.iter().chain(&arm.setup.build).chain(&arm.setup.libraries));
        let texts =
            plan.prompts.iter().flat_map(|prompt| &prompt.source).chain(&plan.prompts_file).chain(&plan.scoring.file);
        // An argument may name a file too, such as a draft model.
        let arguments = arms().flat_map(|arm| &arm.args).map(Path::new);
        self.models.keys().chain(of_arms).chain(texts).map(PathBuf::as_path).chain(arguments)
    }

    fn header(&self) -> Result<Header> {
        let inputs = Redactor::new(self).apply(self)?;
        Ok(Header { record: KIND.to_owned(), format: FORMAT, sha256: hash(&inputs), inputs })
    }
}

impl Record {
    /// Whether the file starts like a record, in whichever encoding. A pipe is left unread.
    pub fn is_in(path: &Path) -> bool {
        let mut start = if path.is_file() { first_bytes(path, SNIFFED_BYTES).unwrap_or_default() } else { Vec::new() };
        start.retain(|byte| *byte != 0);
        memchr::memmem::find(&start, format!("\"{KIND}\"").as_bytes()).is_some()
    }

    fn new(Header { format, sha256, inputs, .. }: Header) -> Result<Self> {
        ensure!(
            format <= FORMAT,
            "it has format {format}, and this release reads up to {FORMAT}; upgrade ggml-conform"
        );
        ensure!(hash(&inputs) == sha256, "its plan does not match its hash: it was edited after the run began");
        let inputs: RunInputs = serde_json::from_value(inputs)?;
        ensure!(!inputs.plan.arms.is_empty(), "its plan has no arm");
        // The first release wrote secrets and whole paths.
        let redactor = Redactor::new(&inputs);
        let inputs = serde_json::from_value(redactor.apply(&inputs)?)?;
        Ok(Self { inputs, sha256, redactor, runs: BTreeMap::new(), ablations: BTreeMap::new(), is_finished: false })
    }

    pub fn read(path: &Path) -> Result<Self> {
        // A killed run may end inside a character.
        Self::parse(&text::read_leniently(path)?).with_context(|| path.display().to_string())
    }

    fn parse(text: &str) -> Result<Self> {
        let mut lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()).peekable();
        let header = serde_json::from_str(lines.next().unwrap_or_default().1);
        let mut record = Self::new(header.context("its first line is not that of a record of compare-models")?)?;
        let is_resumption = |line: &str| matches!(serde_json::from_str(line), Ok(Entry::Resumed));
        while let Some((number, line)) = lines.next() {
            match serde_json::from_str::<Entry>(line) {
                Ok(entry) => record.add(record.redact(&entry)?),
                Err(_) if !record.is_finished && lines.peek().is_none_or(|(_, next)| is_resumption(next)) => {}
                Err(error) => bail!("line {number} is damaged: {error}"),
            }
        }
        Ok(record)
    }

    fn redact(&self, entry: &Entry) -> Result<Entry> {
        Ok(serde_json::from_value(self.redactor.apply(entry)?)?)
    }

    /// For a message that is shown with the record and not kept in it.
    pub fn redact_message(&self, message: &str) -> String {
        self.redactor.message(message)
    }

    fn add(&mut self, entry: Entry) {
        match entry {
            Entry::Run(name, event) => {
                let run = self.runs.entry(name).or_default();
                match event {
                    Event::Loaded(loaded) => run.loaded = Some(loaded),
                    Event::Answer { prompt, generation } => drop(run.answers.insert(prompt, generation)),
                    Event::Batch { index, batch } => drop(run.batches.insert(index, batch)),
                    Event::Probe { at, top } => drop(run.probes.insert(at, top)),
                    Event::Check { check, outcome } => drop(run.checks.insert(check, outcome)),
                    Event::Failed(failure) => run.failure = Some(failure),
                }
            }
            Entry::Ablation(name, ablation) => drop(self.ablations.insert(name, ablation)),
            Entry::Resumed => {}
            Entry::Finished => self.is_finished = true,
        }
    }

    pub fn plan(&self) -> &ModelPlan {
        &self.inputs.plan
    }

    /// Empty if the arm has not started.
    pub fn run(&self, arm: &ServerArm) -> &ArmResults {
        static EMPTY: LazyLock<ArmResults> = LazyLock::new(ArmResults::default);
        self.runs.get(&self.redactor.name(arm)).unwrap_or(&EMPTY)
    }

    pub fn ablation(&self, candidate: &ServerArm) -> Option<&Ablation> {
        self.ablations.get(&self.redactor.name(candidate))
    }

    /// Each prompt that both arms answered, with their answers.
    pub fn answers_of(&self, a: &ServerArm, b: &ServerArm) -> Vec<(&Prompt, &Generation, &Generation)> {
        let both = |name: &str| self.run(a).answers.get(name).zip(self.run(b).answers.get(name));
        self.plan().prompts.iter().filter_map(|prompt| both(&prompt.name).map(|(a, b)| (prompt, a, b))).collect()
    }
}
