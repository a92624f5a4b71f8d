//! The rows of the page's tables. A cell is empty where its figure does not apply.

use crate::commands::compare_models::analysis::{ArmSummary, Estimate, Pair};
use crate::commands::compare_models::answer::Token;
use crate::commands::compare_models::checks::CheckOutcome;
use crate::commands::compare_models::scoring::Phase;

pub const ARM_HEADER: [&str; 11] = [
    "arm",
    "ran on",
    "tokens",
    "NaN",
    "no probabilities",
    "drafts accepted",
    "prefill t/s",
    "decode t/s",
    "self-checks",
    "tasks",
    "failed",
];
pub const PAIR_HEADER: [&str; 9] =
    ["pair", "identical", "from prefill", "in decode only", "forks", "largest gap", "p99 |dlogprob|", "max", "scores"];
pub const PROMPT_HEADER: [&str; 9] =
    ["prompt", "tokens", "differs from", "fork at", "first chose", "second chose", "gap", "reference takes", "by"];
pub const QUALITY_HEADER: [&str; 7] =
    ["arm", "phase", "positions", "KLD", "KLD change", "perplexity", "perplexity change"];

fn figure(value: Option<f64>, decimals: usize) -> String {
    value.map(|value| format!("{value:.decimals$}")).unwrap_or_default()
}

fn unless_zero(count: usize) -> String {
    if count == 0 { String::new() } else { count.to_string() }
}

pub fn arm(arm: &ArmSummary) -> Vec<String> {
    let checks = arm.checks.iter().filter_map(|(check, outcome)| match outcome {
        CheckOutcome::Passed => Some(format!("{} ok", check.name())),
        CheckOutcome::Failed(_) => Some(format!("{} FAILED", check.name())),
        CheckOutcome::Unavailable(_) => None,
    });
    let unlisted = match (arm.without_probabilities, arm.inside_characters) {
        (missing, 0) => unless_zero(missing),
        (missing, inside) => format!("{missing} (+{inside} in characters)"),
    };
    vec![
        arm.name.to_owned(),
        arm.loaded.map_or("", |loaded| loaded.placement.name()).to_owned(),
        arm.tokens.to_string(),
        unless_zero(arm.nan),
        unlisted,
        arm.drafts.map(|[drafted, accepted]| format!("{accepted} of {drafted}")).unwrap_or_default(),
        figure(arm.prefill_tokens_a_second, 1),
        figure(arm.decode_tokens_a_second, 1),
        checks.collect::<Vec<_>>().join(", "),
        if arm.tasks == 0 { String::new() } else { format!("{} of {}", arm.tasks - arm.failed_tasks.len(), arm.tasks) },
        arm.failed_tasks.join(", "),
    ]
}

pub fn pair(pair: &Pair) -> Vec<String> {
    let from = |phase| pair.prompts.iter().filter(|prompt| prompt.differs_from == phase).count();
    let scores = match (pair.batches, pair.different_batches) {
        (0, _) => "",
        (_, 0) => "identical",
        _ => "differ",
    };
    vec![
        pair.arms.join(", "),
        format!("{} of {}", from(None), pair.prompts.len()),
        from(Some(Phase::Prefill)).to_string(),
        from(Some(Phase::Decode)).to_string(),
        pair.forks().count().to_string(),
        figure(pair.forks().filter_map(|(_, fork)| fork.gap).reduce(f64::max), 3),
        figure(pair.p99, 3),
        figure(pair.max, 3),
        scores.to_owned(),
    ]
}

fn spelled(token: &Option<Token>) -> String {
    match token {
        Some(token @ Token { id: Some(id), .. }) if token.is_broken() || token.text.is_empty() => format!("token {id}"),
        Some(token) => format!("{:?}", token.text),
        None => "the end".to_owned(),
    }
}

pub fn prompts(pair: &Pair) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for prompt in &pair.prompts {
        let phase = prompt.differs_from.map_or("identical", Phase::name);
        let mut row = vec![prompt.name.clone(), prompt.prompt_tokens.to_string(), phase.to_owned()];
        if let Some(fork) = &prompt.fork {
            row.push((fork.position + 1).to_string());
            row.extend(fork.tokens.iter().map(spelled));
            row.push(figure(fork.gap, 3));
            row.extend(fork.reference.iter().flat_map(|(side, lead)| [side.clone(), format!("{lead:.3}")]));
        }
        row.resize(PROMPT_HEADER.len(), String::new());
        rows.push(row);
    }
    rows
}

/// Only a candidate has a change.
pub fn quality(arm: &ArmSummary, is_candidate: bool) -> Vec<Vec<String>> {
    let percent = |change: Estimate| {
        let [mean, low, high] = [change.mean, change.low(), change.high()].map(|nats| 100.0 * nats.exp_m1());
        format!("{mean:+.2} % ({low:+.2} to {high:+.2})")
    };
    let mut rows = Vec::new();
    for quality in &arm.quality {
        let (kld, change, surprisal) = (quality.kld, quality.kld_change, quality.surprisal);
        let of_candidate = |text: String| if is_candidate { text } else { String::new() };
        rows.push(vec![
            arm.name.to_owned(),
            quality.phase.name().to_owned(),
            quality.positions.to_string(),
            format!("{:.4} ± {:.4}", kld.mean, kld.half_width),
            of_candidate(format!("{:+.4} ± {:.4}", change.mean, change.half_width)),
            format!("{:.2} ({:.2} to {:.2})", surprisal.mean.exp(), surprisal.low().exp(), surprisal.high().exp()),
            of_candidate(percent(quality.surprisal_change)),
        ]);
    }
    rows
}
