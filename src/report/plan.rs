//! What is known of a run before its first row. Saved results carry it, so fields are only ever added, with a default.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{counted, escape};
use crate::targets::Device;
use crate::text::shell_word;

/// What a report says of a device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    pub name: String,
    pub backend: String,
    pub description: String,
    /// Where its code came from.
    pub source: String,
    pub versions: Vec<(String, String)>,
}

/// A device under test.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Subject {
    pub device: Identity,
    pub profile: String,
    pub variants: Vec<String>,
    /// The command that repeats a row, but for the values of `-o` and `--variant`.
    pub command: String,
    /// The summaries of the known findings that concern it, by name.
    #[serde(skip)]
    pub findings: BTreeMap<String, String>,
}

impl Subject {
    pub fn new(device: &Device, profile: &str) -> Self {
        let Device { name, backend, description, versions, .. } = device.clone();
        let device = Identity { name, backend, description, source: device.source.to_string(), versions };
        Self { device, profile: profile.to_owned(), ..Self::default() }
    }

    /// The command that repeats a case under a variant.
    pub fn command_for(&self, case: &str, variant: &str) -> String {
        let mut words = shlex::split(&self.command).unwrap_or_default();
        for (flag, value) in [("-b", self.device.name.as_str()), ("-o", case), ("--variant", variant)] {
            match words.iter().position(|word| word == flag).and_then(|at| words.get_mut(at + 1)) {
                Some(word) => value.clone_into(word),
                None => words.extend([flag.to_owned(), value.to_owned()]),
            }
        }
        own_command(&words)
    }
}

/// Quotes the words of a saved command anew, so that a file can make us print no other program's.
pub fn own_command(words: &[String]) -> String {
    let program = env!("CARGO_PKG_NAME");
    let flags = words.iter().skip_while(|word| *word == program);
    flags.fold(program.to_owned(), |command, word| format!("{command} {}", shell_word(word)))
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    pub subjects: Vec<Subject>,
    pub cases: usize,
    pub seed: u64,
    pub threads: u16,
    pub strict: bool,
}

impl Plan {
    pub fn subject(&self, device: &str) -> Option<&Subject> {
        self.subjects.iter().find(|subject| subject.device.name == device)
    }

    /// The variants of all devices, each once.
    pub fn variants(&self) -> Vec<&str> {
        let mut variants = Vec::new();
        for variant in self.subjects.iter().flat_map(|subject| &subject.variants) {
            if !variants.contains(&variant.as_str()) {
                variants.push(variant.as_str());
            }
        }
        variants
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // Results that were saved without their plan lack most of these.
        let fact = |label: &str, value: &str| (!value.is_empty()).then(|| format!("{label}{value}"));
        let Self { device, profile, variants, .. } = self;
        let versions: String = device.versions.iter().map(|(name, version)| format!(", {name} {version}")).collect();
        let title = format!("{}{}{versions}", device.name, fact(": ", &device.description).unwrap_or_default());
        let facts = [fact("from ", &device.source), fact("profile ", profile), fact("variants ", &variants.join(", "))];
        let facts: Vec<String> = facts.into_iter().flatten().collect();
        writeln!(f, "{}\n  {}", escape::line(&title), escape::line(&facts.join("; ")))
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.subjects.iter().try_for_each(|subject| subject.fmt(f))?;
        write!(f, "{}", counted(self.cases, "case"))?;
        if self.threads > 0 {
            write!(f, ", seed {}, {}", self.seed, counted(self.threads.into(), "backend thread"))?;
        }
        writeln!(f)
    }
}
