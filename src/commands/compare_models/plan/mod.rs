//! A plan: the arms, what they are asked, and the rule.

mod arm;
mod difference;
mod prompts;
mod rule;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

pub use arm::{Api, ServerArm};
pub use difference::Difference;
pub use prompts::Prompt;
pub use rule::{Rule, Scoring};

use super::checks::Check;
use crate::cases::Setup;
use crate::util::{data, text};

/// Rises only with a change that earlier releases would misread.
const VERSION: u32 = 1;
const REFERENCE: &str = "reference";
/// Ollama gives no more.
const MAX_TOP: usize = 20;

/// Keys that are not stored are those that [`ModelPlan::resolve`] folds into others.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelPlan {
    #[serde(skip_serializing)]
    version: u32,
    #[serde(skip_serializing)]
    pub model: Option<PathBuf>,
    /// A better model of the same vocabulary, which the first arm's server runs.
    #[serde(skip_serializing)]
    pub reference: Option<PathBuf>,
    #[serde(skip_serializing)]
    pub prompts_file: Option<PathBuf>,
    #[serde(skip_serializing)]
    only: Option<Vec<String>>,
    pub tokens: usize,
    pub top: usize,
    pub context: usize,
    pub threads: Option<usize>,
    pub checks: Vec<Check>,
    pub ablate: bool,
    /// For a start, and for each answer.
    pub timeout_seconds: u32,
    pub rule: Rule,
    pub scoring: Scoring,
    /// The first is the baseline.
    #[serde(rename = "arm")]
    pub arms: Vec<ServerArm>,
    pub reference_arm: Option<ServerArm>,
    #[serde(rename = "prompt")]
    pub prompts: Vec<Prompt>,
}

impl Default for ModelPlan {
    fn default() -> Self {
        Self {
            version: VERSION,
            model: None,
            reference: None,
            prompts_file: None,
            only: None,
            tokens: 64,
            top: 10,
            context: 4096,
            threads: None,
            checks: vec![Check::Probabilities, Check::Slot],
            ablate: true,
            timeout_seconds: 600,
            rule: Rule::default(),
            scoring: Scoring::default(),
            arms: Vec::new(),
            reference_arm: None,
            prompts: Vec::new(),
        }
    }
}

fn first_repeated<'a>(names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let mut seen = HashSet::new();
    names.into_iter().find(|name| !seen.insert(*name))
}

impl ModelPlan {
    pub fn read(path: &Path) -> Result<Self> {
        // A later version may have keys that would be refused first.
        let version = data::parse_file::<toml::Table>(path)?.get("version").and_then(toml::Value::as_integer);
        if let Some(version) = version.filter(|version| *version > VERSION.into()) {
            bail!("{}: version {version} needs a newer ggml-conform; this one reads {VERSION}", path.display());
        }
        data::parse_file(path)
    }

    /// Checks the plan, finds its files from `folder`, and takes in the prompts and the text.
    pub fn resolve(&mut self, folder: &Path, is_dry: bool) -> Result<()> {
        ensure!(self.version <= VERSION, "version {} needs a newer ggml-conform", self.version);
        ensure!(self.tokens > 0 && self.timeout_seconds > 0, "`tokens` and `timeout_seconds` must be 1 or more");
        ensure!(self.threads != Some(0), "`threads` must be 1 or more");
        ensure!(self.tokens < self.context, "{} `tokens` do not fit a `context` of {}", self.tokens, self.context);
        ensure!((2..=MAX_TOP).contains(&self.top), "`top` must be from 2 to {MAX_TOP}");
        self.rule.validate()?;
        for file in [&mut self.prompts_file, &mut self.scoring.file].into_iter().flatten() {
            *file = Setup::locate(folder, file);
        }
        self.resolve_scoring()?;
        self.resolve_prompts(folder)?;
        self.resolve_arms(folder, is_dry)
    }

    fn resolve_scoring(&mut self) -> Result<()> {
        let scoring = &mut self.scoring;
        scoring.validate()?;
        let longest = scoring.context + scoring.decode.max(scoring.prefill);
        ensure!(scoring.batches == 0 || longest < self.context, "scoring needs a `context` above {longest}");
        match &scoring.file {
            Some(file) => scoring.text = text::read(file)?,
            None if scoring.text.is_empty() => prompts::TEXT.clone_into(&mut scoring.text),
            None => {}
        }
        Ok(())
    }

    fn resolve_prompts(&mut self, folder: &Path) -> Result<()> {
        let mut listed = match &self.prompts_file {
            Some(file) => prompts::read(file)?,
            None if self.prompts.is_empty() || self.only.is_some() => prompts::built_in()?,
            None => Vec::new(),
        };
        if let Some(only) = &self.only {
            let names = || listed.iter().map(|prompt| &prompt.name);
            let find = |name: &String| listed.iter().find(|prompt| prompt.name == *name).cloned();
            let find = |name| find(name).ok_or_else(|| text::unknown("prompt", name, names()));
            listed = only.iter().map(find).collect::<Result<_>>()?;
        }
        self.prompts.splice(..0, listed);
        ensure!(!self.prompts.is_empty(), "the plan has no prompt");
        if let Some(name) = first_repeated(self.prompts.iter().map(|prompt| prompt.name.as_str())) {
            bail!("two prompts are named `{name}`");
        }
        self.prompts.iter_mut().try_for_each(|prompt| prompt.resolve(folder))
    }

    fn resolve_arms(&mut self, folder: &Path, is_dry: bool) -> Result<()> {
        ensure!(!self.arms.is_empty(), "there is no arm: give --server twice, or a plan with an [[arm]] for each");
        for index in 0..self.arms.len() {
            let (earlier, [arm, ..]) = self.arms.split_at_mut(index) else { unreachable!("the index is in range") };
            let label = if arm.name().is_empty() { (index + 1).to_string() } else { format!("`{}`", arm.name()) };
            arm.resolve(folder, self.model.as_deref(), is_dry).with_context(|| format!("arm {label}"))?;
            if arm.name().is_empty() {
                let name = arm.default_name();
                let is_taken = name == REFERENCE || earlier.iter().any(|other| other.name() == name);
                arm.setup.name = if is_taken { format!("{name}-{}", index + 1) } else { name };
            }
        }
        match (&mut self.reference_arm, &self.reference) {
            (Some(arm), model) => {
                arm.resolve(folder, model.as_deref().or(self.model.as_deref()), is_dry).context("the reference_arm")?;
                REFERENCE.clone_into(&mut arm.setup.name);
            }
            (None, Some(model)) => {
                let mut arm = self.arms[0].named(REFERENCE);
                ensure!(
                    arm.url.is_none(),
                    "the first arm is a URL, so the reference needs a plan with a [reference_arm]"
                );
                arm.model = Some(arm::normalise(&Setup::locate(folder, model))?);
                self.reference_arm = Some(arm);
            }
            (None, None) => {}
        }
        let control = self.control();
        let names = self.arms.iter().map(ServerArm::name).chain([control.name(), REFERENCE]);
        first_repeated(names).map_or(Ok(()), |name| bail!("the name `{name}` is taken: give that arm another"))
    }

    pub fn baseline(&self) -> &ServerArm {
        &self.arms[0]
    }

    pub fn candidates(&self) -> &[ServerArm] {
        &self.arms[1..]
    }

    /// The baseline again, in a fresh process.
    pub fn control(&self) -> ServerArm {
        self.baseline().named(format!("{} (control)", self.baseline().name()))
    }

    /// Every two arms, the baseline's pairs first.
    pub fn pairs(&self) -> impl Iterator<Item = (&ServerArm, &ServerArm)> {
        self.arms.iter().enumerate().flat_map(|(index, a)| self.arms[index + 1..].iter().map(move |b| (a, b)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(text: &str) -> Result<ModelPlan> {
        let mut plan: ModelPlan = data::parse(text)?;
        plan.resolve(Path::new("/plans"), true).map(|()| plan)
    }

    #[test]
    fn mistakes_are_named() {
        for (text, message) in [
            ("", "no arm"),
            ("arm = [{ server = 'a', arg = [] }]", "did you mean `args`"),
            ("arm = [{ server = 'a', args = ['--host 0.0.0.0'] }]", "--host is set by"),
            ("arm = [{ server = 'ollama', env = { OLLAMA_HOST = '0.0.0.0' } }]", "OLLAMA_HOST is set by"),
            ("arm = [{ server = 'a', url = 'http://localhost' }]", "one of `server` and `url`"),
            ("arm = [{ url = 'http://localhost', env = { A = 1 } }]", "runs already"),
            ("arm = [{ name = 'x', server = 'a' }, { name = 'x', server = 'b' }]", "`x` is taken"),
            ("only = ['capitol']", "did you mean `capital`"),
            ("prompt = [{ name = 'p', text = 't', expect = '(' }]", "regular expression"),
            ("rule.perplexity = 5", "0.05 for 5 %"),
            ("rule.kld = nan", "0 or more"),
            ("scoring.batches = 1", "4 `batches`"),
        ] {
            let error = format!("{:#}", resolved(text).unwrap_err());
            assert!(error.contains(message), "{text}: {error}");
        }
    }

    #[test]
    fn each_flag_is_crossed_with_its_values() {
        let text = "[[arm]]\nserver = 's/bin/llama-server'\nargs = ['-ngl', '-1', '-fa on']\n\
                    [[arm]]\nserver = 's/bin/llama-server'\nmodel = 'b.gguf'\nargs = ['-ngl -1', '--no-repack']";
        let plan = resolved(text).unwrap();
        let [a, b] = &plan.arms[..] else { panic!() };
        assert_eq!([a.name(), b.name()], ["s", "s-2"]);
        let differences = a.differences(b);
        assert_eq!(
            differences.iter().map(Difference::to_string).collect::<Vec<_>>(),
            ["the model", "--no-repack", "-fa"]
        );
        assert_eq!(a.crossed(b, &differences[2..]).args, ["-ngl", "-1"]);
        assert_eq!(a.crossed(b, &differences).differences(b), []);
    }
}
