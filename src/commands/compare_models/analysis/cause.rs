//! What an ablation showed, in words, and the comparison of ops that follows from it.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use super::pair::Pair;
use crate::cases::Setup;
use crate::commands::compare::differing_libraries;
use crate::commands::compare_models::ablation::{Ablation, Switch, why_not_ablated};
use crate::commands::compare_models::op_arms;
use crate::commands::compare_models::op_search::{self, OpSearch};
use crate::commands::compare_models::plan::ServerArm;
use crate::commands::compare_models::record::Record;
use crate::results::page::some_of;
use crate::util::redact;
use crate::util::text::{counted, shell_word};

#[derive(Serialize)]
pub struct Cause {
    pub arm: String,
    /// The feature without which both arms agree bit for bit.
    pub feature: Option<Switch>,
    pub findings: Vec<String>,
    /// Saves the capture that `command` reads.
    pub capture_command: Option<String>,
    pub command: Option<String>,
    /// The plan that the command reads, where flags cannot describe the arms.
    pub plan: Option<String>,
    /// Whether `--find-op` does what those commands do.
    #[serde(skip)]
    pub is_searchable: bool,
    /// What `--find-op` found. The record does not keep it.
    pub op_search: Option<OpSearch>,
}

const LISTED_LIBRARIES: usize = 12;
const PLAN_FILE: &str = "arms.toml";
const CAPTURE_FILE: &str = "run.capture";
const SHORT_PROMPT: &str = "The capital of France is";

/// The server's flags that shape the graph and that `llama-completion` takes too. Each has a value.
const GRAPH_FLAGS: [&str; 10] = [
    "-fa",
    "--flash-attn",
    "-ctk",
    "--cache-type-k",
    "-ctv",
    "--cache-type-v",
    "-b",
    "--batch-size",
    "-ub",
    "--ubatch-size",
];

fn describe(ablation: &Ablation) -> Vec<String> {
    let Ablation { attribution, inseparable, switches } = ablation;
    let mut findings = vec![attribution.conclusion()];
    let crossings = attribution.crossings.iter().filter(|_| attribution.crossings.len() > 1);
    findings
        .extend(crossings.map(|crossing| format!("{} {}", crossing.factor, attribution.describe(crossing, "prompts"))));
    findings
        .extend(inseparable.iter().map(|name| format!("{name} counts with the build: its versions cannot be swapped")));
    for tried in switches {
        let (setting, prompts) = (tried.switch.setting(), counted(attribution.items, "different prompt"));
        findings.push(match &tried.failure {
            Some(failure) => format!("{setting} could not be tried: {failure}"),
            None => format!("with {setting} in both arms, {} of {prompts} became bit-identical", tried.removes),
        });
    }
    findings.extend(ablation.cause().map(|switch| match switch {
        Switch::FlashAttention => "cause: flash attention".to_owned(),
        Switch::BatchSize => "cause: the kernels for batches, other than flash attention".to_owned(),
    }));
    findings
}

/// Audits the baseline's model, with the `llama-completion` beside its server, or else with any.
fn capture_command(baseline: &ServerArm, pair: &Pair) -> String {
    let word = |path: &Path| redact::quoted(&path.to_string_lossy());
    let beside = |name| baseline.setup.build.as_ref().map(|server| server.with_file_name(name));
    let program = beside("llama-completion").filter(|program| program.is_file());
    let program = word(program.as_deref().unwrap_or("llama-completion".as_ref()));
    let model = word(baseline.model.as_deref().unwrap_or("MODEL".as_ref()));
    // Each number takes at least one token.
    let prompt = match pair.threshold() {
        Some(tokens) => format!("\"$(seq -s ' ' {tokens})\""),
        None => shell_word(SHORT_PROMPT).to_string(),
    };
    let flags = baseline.args.windows(2).filter(|pair| GRAPH_FLAGS.contains(&pair[0].as_str()));
    let flags: String = flags.map(|pair| format!(" {} {}", pair[0], shell_word(&pair[1]))).collect();
    format!("ggml-conform audit --save {CAPTURE_FILE} -- {program} -m {model} -p {prompt} -n 4 -no-cnv{flags}")
}

impl Cause {
    pub fn of(record: &Record, candidate: &ServerArm, pair: &Pair) -> Option<Self> {
        let (baseline, ablation) = (record.plan().baseline(), record.ablation(candidate));
        if pair.is_identical() {
            return None;
        }
        let mut findings =
            Vec::from_iter(pair.threshold().map(|tokens| format!("only prompts of {tokens} tokens or more differ")));
        let agree = record.answers_of(baseline, candidate).iter().all(|(_, a, b)| a.agrees_where_given(b));
        if agree && pair.different().next().is_some() {
            findings.push("the answers differ only in which tokens come without probabilities".to_owned());
        }
        let loaded = [baseline, candidate].map(|arm| record.run(arm).loaded.as_ref().map(|loaded| &loaded.provenance));
        if let ([Some(ours), Some(theirs)], None) = (loaded, why_not_ablated(baseline, candidate)) {
            let libraries = Some(differing_libraries([ours, theirs])).filter(|libraries| !libraries.is_empty());
            findings.extend(
                libraries.map(|libraries| format!("the files differ in {}", some_of(libraries, LISTED_LIBRARIES))),
            );
        }
        match (ablation, why_not_ablated(baseline, candidate)) {
            (Some(ablation), _) => findings.extend(describe(ablation)),
            (None, Some(why_not_ablated)) => findings.push(format!("not ablated: {why_not_ablated}")),
            (None, None) if pair.different().next().is_none() => {
                findings.push("only the scored text differs".to_owned())
            }
            (None, None) => findings.push("not ablated".to_owned()),
        }
        let feature = ablation.and_then(Ablation::cause);
        let mut cause = Self {
            arm: candidate.name().to_owned(),
            feature,
            findings,
            capture_command: None,
            command: None,
            plan: None,
            is_searchable: op_search::obstacle(record, candidate).is_none(),
            op_search: None,
        };
        cause.add_compare_command(record, [baseline, candidate]);
        cause.capture_command = cause.command.is_some().then(|| capture_command(baseline, pair));
        Some(cause)
    }

    fn add_compare_command(&mut self, record: &Record, arms: [&ServerArm; 2]) -> Option<()> {
        let [ours, theirs] = op_arms::differing(arms.map(|arm| (arm, record.run(arm).loaded.as_ref())))?;
        let has_no_settings = |arm: &Setup| arm.env.is_empty() && arm.unset.is_empty() && arm.libraries.is_empty();
        let word = |path: &Path| redact::quoted(&path.to_string_lossy());
        let mut command = format!("ggml-conform compare --cases {CAPTURE_FILE}");
        if has_no_settings(&ours)
            && has_no_settings(&theirs)
            && (&ours.device, &ours.variant) == (&theirs.device, &theirs.variant)
        {
            command += &format!(" --ggml {} --ggml {}", word(ours.build.as_ref()?), word(theirs.build.as_ref()?));
            command.extend(ours.device.iter().map(|device| format!(" -b {}", shell_word(device))));
            command.extend(ours.variant.iter().map(|variant| format!(" --variant {variant}")));
        } else {
            self.plan = toml::to_string(&BTreeMap::from([("arm", [ours, theirs])])).ok();
            command += &format!(" {PLAN_FILE}");
        }
        self.command = Some(command);
        Some(())
    }
}
