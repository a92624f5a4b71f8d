//! Why a candidate differs from the baseline.
//!
//! First the things in which the two differ are crossed. Then a feature is turned off in both: if the difference goes
//! with it, its kernels are the cause.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::answer::Generation;
use super::plan::{Api, Difference, ModelPlan, Prompt, ServerArm};
use super::record::Journal;
use super::session::Session;
use crate::commands::compare::attribution::{Attribution, Likeness, attribute};
use crate::commands::compare::expose_dependencies;

/// An ablation generates so many tokens past a prompt's first difference.
const TOKENS_BEYOND: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Switch {
    FlashAttention,
    BatchSize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SwitchResult {
    pub switch: Switch,
    /// The prompts that are bit-identical under it.
    pub removes: usize,
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ablation {
    /// Its items are the prompts that differ.
    pub attribution: Attribution,
    /// Libraries that differ, but of which neither build can load the other's.
    pub inseparable: Vec<String>,
    pub switches: Vec<SwitchResult>,
}

impl Switch {
    pub fn setting(self) -> &'static str {
        match self {
            Self::FlashAttention => "flash attention off",
            Self::BatchSize => "a batch size of 1",
        }
    }

    /// Uses variables, since the flags differ between builds.
    fn applied_to(self, arm: &ServerArm, name: String) -> ServerArm {
        let mut arm = arm.named(name);
        let (flags, variable, value): (&[&str], _, _) = match (self, arm.api) {
            (Self::FlashAttention, Some(Api::Ollama)) => (&[], "OLLAMA_FLASH_ATTENTION", "0"),
            (Self::FlashAttention, _) => (&["-fa", "--flash-attn"], "LLAMA_ARG_FLASH_ATTN", "off"),
            (Self::BatchSize, Some(Api::Ollama)) => {
                arm.options.insert("num_batch".to_owned(), 1.into());
                return arm;
            }
            (Self::BatchSize, _) => (&["-ub", "--ubatch-size"], "LLAMA_ARG_UBATCH", "1"),
        };
        arm.drop_flags(flags);
        arm.setup.env.insert(variable.to_owned(), value.to_owned());
        // Another setting may load other libraries.
        arm.setup.sha256 = Default::default();
        arm
    }
}

impl Ablation {
    /// The first switch under which every prompt is bit-identical.
    pub fn cause(&self) -> Option<Switch> {
        self.switches.iter().find(|tried| tried.removes == self.attribution.items).map(|tried| tried.switch)
    }
}

/// A prompt that differs, and both answers as far as an ablation goes.
struct Item {
    prompt: Prompt,
    tokens: usize,
    baseline: Generation,
    candidate: Generation,
}

/// An answer for each item, or why the arm failed.
fn try_arm(journal: &mut Journal, arm: &ServerArm, items: &[Item]) -> Result<Result<Vec<Generation>, String>> {
    let mut session = Session::new(journal, arm);
    items.iter().try_for_each(|item| session.answer(&item.prompt, item.tokens))?;
    let run = session.run();
    Ok(match &run.failure {
        Some(failure) => Err(format!("{}: {}", failure.reason, failure.log.last().map_or("no log", String::as_str))),
        None => Ok(items.iter().map(|item| run.answers[&item.prompt.name].cut(item.tokens)).collect()),
    })
}

fn is_same(a: &Generation, b: &Generation) -> bool {
    a.first_difference(b).is_none()
}

/// The arms with the libraries that their builds bring, such as cuBLAS, named so that each can be crossed alone.
fn with_dependencies(journal: &Journal, arms: [&ServerArm; 2]) -> ([ServerArm; 2], Vec<String>) {
    let loaded = arms.map(|arm| Some((&arm.setup, journal.provenance(arm)?)));
    let (mut arms, mut inseparable) = (arms.map(ServerArm::clone), Vec::new());
    if let [Some(ours), Some(theirs)] = loaded {
        ([arms[0].setup, arms[1].setup], inseparable) = expose_dependencies([ours, theirs]);
    }
    (arms, inseparable)
}

/// Why the difference between two arms cannot be ablated, if it cannot.
pub fn why_not_ablated(baseline: &ServerArm, candidate: &ServerArm) -> Option<&'static str> {
    if baseline.url.is_some() || candidate.url.is_some() {
        Some("a server behind a URL cannot be started in other ways")
    } else {
        (baseline.api != candidate.api).then_some("llama-server and Ollama share no settings to cross")
    }
}

/// Nothing is tried unless some prompt differs and the baseline repeats itself on them all.
pub fn ablate(journal: &mut Journal, plan: &ModelPlan, candidate: &ServerArm) -> Result<Option<Ablation>> {
    let (baseline, record) = (plan.baseline(), &journal.record);
    let item = |(prompt, ours, theirs): (&Prompt, &Generation, &Generation)| {
        let tokens = plan.tokens.min(ours.first_difference(theirs)? + TOKENS_BEYOND);
        Some(Item { prompt: prompt.clone(), tokens, baseline: ours.cut(tokens), candidate: theirs.cut(tokens) })
    };
    let items: Vec<Item> = record.answers_of(baseline, candidate).into_iter().filter_map(item).collect();
    let repeated = record.answers_of(baseline, &plan.control()).iter().filter(|(_, a, b)| is_same(a, b)).count();
    let cannot_ablate = repeated < plan.prompts.len() || record.run(candidate).failure.is_some();
    if items.is_empty() || cannot_ablate || why_not_ablated(baseline, candidate).is_some() {
        return Ok(None);
    }

    let ([from, to], inseparable) = with_dependencies(journal, [baseline, candidate]);
    let differences = from.differences(&to);
    let names: Vec<String> = differences.iter().map(Difference::to_string).collect();
    let label = |arm: &str| format!("{arm} (ablation of {})", candidate.name());
    let attribution = attribute(&names, items.len(), |taken| {
        let taken = differences.iter().zip(taken).filter(|(_, is_taken)| **is_taken).map(|(difference, _)| difference);
        let crossed = from.crossed(&to, taken);
        let likeness = |(answer, item): (&Generation, &Item)| match () {
            () if is_same(answer, &item.baseline) => Likeness::Baseline,
            () if is_same(answer, &item.candidate) => Likeness::Candidate,
            () => Likeness::Neither,
        };
        let answers = try_arm(journal, &crossed.named(label(crossed.name())), &items)?;
        Ok(answers.map(|answers| answers.iter().zip(&items).map(likeness).collect()))
    })?;

    let mut switches = Vec::new();
    // No switch makes two different models agree, or gives drafted tokens their probabilities.
    let is_model = attribution.causes().contains(&Difference::Model.to_string().as_str());
    if !is_model && !items.iter().all(|item| item.baseline.agrees_where_given(&item.candidate)) {
        for switch in [Switch::FlashAttention, Switch::BatchSize] {
            let mut answers = |arm: &ServerArm| {
                let name = label(&format!("{} with {}", arm.name(), switch.setting()));
                try_arm(journal, &switch.applied_to(arm, name), &items)
            };
            // The candidate is the likelier to refuse a setting.
            let both = match answers(candidate)? {
                Ok(theirs) => answers(baseline)?.map(|ours| (ours, theirs)),
                Err(failure) => Err(failure),
            };
            let removes = both.iter().flat_map(|(a, b)| a.iter().zip(b)).filter(|(a, b)| is_same(a, b)).count();
            switches.push(SwitchResult { switch, removes, failure: both.err() });
        }
    }
    Ok(Some(Ablation { attribution, inseparable, switches }))
}
