//! The record of a comparison: JSON, an entry a line, only ever appended to. The first line is the sealed plan.

mod journal;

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

use super::ablation::Ablation;
use super::answer::{Choice, Generation};
use super::checks::{Check, Outcome};
use super::plan::{Arm, Plan, Prompt};
use super::scoring::Batch;
use super::server::{Loaded, Loss};
use crate::ggml::provenance::{hex, sha256_of_file};
use crate::results::log;
use crate::util::text;

/// Rises only with a change that earlier releases would misread.
const FORMAT: u32 = 1;
const KIND: &str = "ggml-conform compare-models";
/// A record names its kind within so many bytes.
const SNIFFED_BYTES: u64 = 256;

/// All that is fixed before the first arm starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sealed {
    pub version: String,
    pub dry_run: bool,
    /// The SHA-256 of each file that a server of ours loads.
    pub models: BTreeMap<PathBuf, String>,
    pub plan: Plan,
}

#[derive(Serialize, Deserialize)]
struct Head {
    record: String,
    format: u32,
    sha256: String,
    /// Kept as it was written, so that its hash holds when later releases add keys.
    sealed: Value,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Entry {
    /// Something that the run of this name gave.
    Run(String, Fact),
    /// Why the candidate of this name differs.
    Ablation(String, Ablation),
    /// The line before it may be cut short.
    Resumed,
    Finished,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fact {
    Loaded(Loaded),
    Answer { prompt: String, generation: Generation },
    Batch { index: usize, batch: Batch },
    Probe { at: Site, top: Vec<Choice> },
    Check { check: Check, outcome: Outcome },
    Lost(Loss),
}

/// A position in the answer that an arm gave.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Site {
    pub arm: String,
    pub prompt: String,
    pub position: usize,
}

/// What one server gave, in one life or over a resumption.
#[derive(Default)]
pub struct Run {
    pub loaded: Option<Loaded>,
    pub answers: BTreeMap<String, Generation>,
    pub batches: BTreeMap<usize, Batch>,
    pub probes: BTreeMap<Site, Vec<Choice>>,
    pub checks: BTreeMap<Check, Outcome>,
    pub loss: Option<Loss>,
}

pub struct Record {
    pub sealed: Sealed,
    pub sha256: String,
    runs: BTreeMap<String, Run>,
    pub ablations: BTreeMap<String, Ablation>,
    pub is_finished: bool,
}

fn hash(sealed: &Value) -> String {
    hex(&Sha256::digest(sealed.to_string()))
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

impl Sealed {
    /// Reads every model, to hash it.
    pub fn new(plan: Plan, dry_run: bool) -> Result<Self> {
        let started = plan.arms.iter().chain(&plan.reference_arm).filter(|arm| arm.url.is_none() && !dry_run);
        let mut models = BTreeMap::new();
        for file in started.flat_map(|arm| &arm.model).flat_map(|model| parts_of(model)) {
            ensure!(first_bytes(&file, 4)? == b"GGUF", "{} is not a GGUF file", file.display());
            if !models.contains_key(&file) {
                log(format!("hashing {}\n", file.display()));
                models.insert(file.clone(), sha256_of_file(&file)?);
            }
        }
        Ok(Self { version: env!("CARGO_PKG_VERSION").to_owned(), dry_run, models, plan })
    }

    fn head(&self) -> Result<Head> {
        // Through text, as it will be read back.
        let sealed = serde_json::from_str(&serde_json::to_string(self)?)?;
        Ok(Head { record: KIND.to_owned(), format: FORMAT, sha256: hash(&sealed), sealed })
    }
}

impl Record {
    /// Whether the file starts like a record, in whichever encoding. A pipe is left unread.
    pub fn is_in(path: &Path) -> bool {
        let mut start = if path.is_file() { first_bytes(path, SNIFFED_BYTES).unwrap_or_default() } else { Vec::new() };
        start.retain(|byte| *byte != 0);
        memchr::memmem::find(&start, format!("\"{KIND}\"").as_bytes()).is_some()
    }

    fn new(Head { format, sha256, sealed, .. }: Head) -> Result<Self> {
        ensure!(
            format <= FORMAT,
            "it has format {format}, and this release reads up to {FORMAT}; upgrade ggml-conform"
        );
        ensure!(hash(&sealed) == sha256, "its plan does not match its hash: it was edited after the run began");
        let sealed: Sealed = serde_json::from_value(sealed)?;
        ensure!(!sealed.plan.arms.is_empty(), "its plan has no arm");
        Ok(Self { sealed, sha256, runs: BTreeMap::new(), ablations: BTreeMap::new(), is_finished: false })
    }

    pub fn read(path: &Path) -> Result<Self> {
        // A killed run may end inside a character.
        Self::parse(&text::read_leniently(path)?).with_context(|| path.display().to_string())
    }

    fn parse(text: &str) -> Result<Self> {
        let mut lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()).peekable();
        let head = serde_json::from_str(lines.next().unwrap_or_default().1);
        let mut record = Self::new(head.context("its first line is not that of a record of compare-models")?)?;
        let is_resumption = |line: &str| matches!(serde_json::from_str(line), Ok(Entry::Resumed));
        while let Some((number, line)) = lines.next() {
            match serde_json::from_str(line) {
                Ok(entry) => record.add(entry),
                Err(_) if !record.is_finished && lines.peek().is_none_or(|(_, next)| is_resumption(next)) => {}
                Err(error) => bail!("line {number} is damaged: {error}"),
            }
        }
        Ok(record)
    }

    fn add(&mut self, entry: Entry) {
        match entry {
            Entry::Run(name, fact) => {
                let run = self.runs.entry(name).or_default();
                match fact {
                    Fact::Loaded(loaded) => run.loaded = Some(loaded),
                    Fact::Answer { prompt, generation } => drop(run.answers.insert(prompt, generation)),
                    Fact::Batch { index, batch } => drop(run.batches.insert(index, batch)),
                    Fact::Probe { at, top } => drop(run.probes.insert(at, top)),
                    Fact::Check { check, outcome } => drop(run.checks.insert(check, outcome)),
                    Fact::Lost(loss) => run.loss = Some(loss),
                }
            }
            Entry::Ablation(name, ablation) => drop(self.ablations.insert(name, ablation)),
            Entry::Resumed => {}
            Entry::Finished => self.is_finished = true,
        }
    }

    pub fn plan(&self) -> &Plan {
        &self.sealed.plan
    }

    /// Empty if the arm has not started.
    pub fn run(&self, arm: &Arm) -> &Run {
        static EMPTY: LazyLock<Run> = LazyLock::new(Run::default);
        self.runs.get(arm.name()).unwrap_or(&EMPTY)
    }

    /// Each prompt that both arms answered, with their answers.
    pub fn answers_of(&self, a: &Arm, b: &Arm) -> Vec<(&Prompt, &Generation, &Generation)> {
        let both = |name: &str| self.run(a).answers.get(name).zip(self.run(b).answers.get(name));
        self.plan().prompts.iter().filter_map(|prompt| both(&prompt.name).map(|(a, b)| (prompt, a, b))).collect()
    }
}
