//! The analysis of a record. Nothing here starts a server or reads another file.

mod cause;
mod fallback;
mod pair;
mod quality;
mod statistics;
mod summary;
mod verdict;

use serde::Serialize;

pub use pair::Pair;
pub use statistics::Estimate;
pub use summary::ArmSummary;
pub use verdict::Verdict;

use super::checks::CheckOutcome;
use super::plan::{Api, Difference, Rule, ServerArm};
use super::record::Record;
use super::server::Placement;
use crate::commands::compare;
use crate::util::text::counted;
use cause::Cause;
use verdict::Judgement;

#[derive(Serialize)]
pub struct Analysis<'a> {
    #[serde(skip)]
    pub(super) record: &'a Record,
    pub(super) sha256: &'a str,
    pub(super) dry_run: bool,
    pub(super) rule: &'a Rule,
    pub(super) verdict: Verdict,
    /// One for each candidate, or for the baseline if it stands alone.
    pub(super) judgements: Vec<Judgement>,
    pub(super) caveats: Vec<String>,
    pub(super) warnings: Vec<String>,
    /// The baseline first.
    pub(super) arms: Vec<ArmSummary<'a>>,
    /// What KLD is measured against.
    #[serde(rename = "yardstick")]
    pub(super) kld_reference: &'a str,
    pub(super) control: Pair,
    /// The baseline's pairs first.
    pub(super) pairs: Vec<Pair>,
    pub(super) causes: Vec<Cause>,
}

impl<'a> Analysis<'a> {
    pub fn of(record: &'a Record) -> Self {
        let (plan, kld_reference) = (record.plan(), quality::kld_reference(record).name());
        let arms: Vec<_> = plan.arms.iter().map(|arm| ArmSummary::of(record, arm)).collect();
        let pairs: Vec<_> = plan.pairs().map(|(a, b)| Pair::of(record, a, b)).collect();
        let (baseline, restarted) = (&arms[0], plan.control());
        let control = Pair::of(record, plan.baseline(), &restarted);

        let mut baseline_problems =
            verdict::baseline_problems(baseline, &ArmSummary::of(record, &restarted), &control, &plan.rule);
        baseline_problems
            .extend((!record.is_finished).then(|| "the run has not finished; the same command resumes it".to_owned()));
        let judge = |(arm, pair)| verdict::judge(baseline, arm, pair, &plan.rule, kld_reference != baseline.name);
        let mut judgements: Vec<_> = arms[1..].iter().zip(&pairs).map(judge).collect();
        if judgements.is_empty() {
            baseline_problems.extend(baseline.failed_checks().map(|(_, reason)| reason.to_owned()));
            judgements.push(Judgement {
                arm: restarted.name().to_owned(),
                verdict: Verdict::Identical,
                reasons: Vec::new(),
            });
        }
        for judgement in judgements.iter_mut().filter(|_| !baseline_problems.is_empty()) {
            (judgement.verdict, judgement.reasons) = (Verdict::Inconclusive, baseline_problems.clone());
        }
        let verdict = judgements.iter().map(|judgement| judgement.verdict).max().unwrap_or(Verdict::Inconclusive);
        let causes = plan.candidates().iter().zip(&pairs).filter_map(|(arm, pair)| Cause::of(record, arm, pair));
        Self {
            record,
            sha256: &record.sha256,
            dry_run: record.inputs.dry_run,
            rule: &plan.rule,
            verdict,
            caveats: caveats(record, &arms, &judgements),
            warnings: warnings(record, &arms),
            causes: causes.collect(),
            judgements,
            arms,
            kld_reference,
            control,
            pairs,
        }
    }

    /// Whether the verdict is one that the rule accepts.
    pub fn is_accepted(&self) -> bool {
        self.verdict.meets(self.rule.require)
    }
}

fn warnings(record: &Record, summaries: &[ArmSummary]) -> Vec<String> {
    let (plan, mut warnings) = (record.plan(), Vec::new());
    let all = || plan.arms.iter().chain(&plan.reference_arm);
    let loaded: Vec<_> = all().filter_map(|arm| Some((arm, record.run(arm).loaded.as_ref()?))).collect();
    for (arm, loaded) in loaded.iter().filter(|(arm, _)| !arm.wants_cpu() && !record.inputs.dry_run) {
        match loaded.placement {
            Placement::Cpu => warnings.extend(fallback::of(record, arm)),
            Placement::Split => warnings.push(format!("{} ran partly on the CPU", arm.name())),
            Placement::Unknown => {
                let cause = match (loaded.api, &arm.url) {
                    (Api::Ollama, _) => "Ollama does not list the model as loaded",
                    (Api::LlamaServer, Some(_)) => "only its log would tell, and it was not started here",
                    (Api::LlamaServer, None) => "its log lists no model buffers, which need `--verbosity 4`",
                };
                warnings.push(format!("it is unknown whether {} ran on a GPU or on the CPU: {cause}", arm.name()));
            }
            Placement::Gpu => {}
        }
    }
    // Arms that differ in a flag or in the model are meant to share their files.
    let differ_only_in_setup = |a: &ServerArm, b: &ServerArm| {
        a.differences(b).iter().all(|difference| matches!(difference, Difference::Setup(_)))
    };
    let mut file_warnings = Vec::new();
    for (index, (arm, own)) in loaded.iter().enumerate().filter(|_| !record.inputs.dry_run) {
        let own = (&arm.setup, &own.provenance);
        file_warnings.extend(compare::warnings(&[own]));
        for (other, theirs) in loaded[..index].iter().filter(|(other, _)| differ_only_in_setup(arm, other)) {
            file_warnings.extend(compare::warnings(&[(&other.setup, &theirs.provenance), own]));
        }
    }
    for warning in file_warnings {
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
    let empty = record.run(plan.baseline()).answers.iter().filter(|(_, answer)| answer.steps.is_empty());
    warnings.extend(empty.map(|(prompt, _)| format!("the answer to {prompt} ended at once, so it shows nothing")));
    warnings.extend(summaries[0].failed_checks().map(|(_, reason)| format!("in {}, {reason}", summaries[0].name)));
    warnings
}

fn caveats(record: &Record, summaries: &[ArmSummary], judgements: &[Judgement]) -> Vec<String> {
    let (plan, mut caveats) = (record.plan(), Vec::new());
    if record.inputs.dry_run {
        caveats
            .push("this is a dry run against a mock server: it says nothing about the servers or the model".to_owned());
    }
    let model = plan.baseline().model.as_deref().and_then(|model| model.file_name());
    let model = model.map_or("the server's model".into(), |name| name.to_string_lossy());
    let longest = record.run(plan.baseline()).answers.values().map(|answer| answer.prefill.tokens).max().unwrap_or(0);
    let (prompts, positions) =
        (counted(plan.prompts.len(), "prompt"), summaries[0].quality.iter().map(|it| it.positions));
    let positions = counted(positions.sum(), "scored position");
    caveats.push(format!("it holds for {model}, {prompts} of up to {longest} tokens, and {positions}"));
    if judgements.iter().any(|judgement| judgement.verdict == Verdict::Eligible) {
        caveats.push(
            "eligible means different and no worse within the rule's margins; it does not mean better".to_owned(),
        );
    }
    let mut of_ollama = Vec::new();
    for arm in plan.arms.iter().chain(&plan.reference_arm) {
        let (name, run) = (arm.name(), record.run(arm));
        if run.loaded.as_ref().is_some_and(|loaded| loaded.api == Api::Ollama) {
            of_ollama.push(name);
        } else {
            caveats.extend(run.checks.iter().filter_map(|(check, outcome)| match outcome {
                CheckOutcome::Unavailable(reason) => Some(format!("{name} had no {} check: {reason}", check.name())),
                _ => None,
            }));
        }
        if arm.url.is_some() {
            caveats.push(format!(
                "{name} was not started here: its model and libraries are unknown, and it was never restarted"
            ));
        }
    }
    if !of_ollama.is_empty() {
        let lacks = "neither KLD nor perplexity, in prefill or in decode, and no slot check";
        caveats.push(format!("Ollama's API has no token ids, so {lacks}: {}", of_ollama.join(", ")));
    }
    if plan.reference_arm.is_none() && !plan.candidates().is_empty() {
        caveats.push("without a reference, a candidate is measured by its distance from the baseline".to_owned());
    }
    caveats
}
