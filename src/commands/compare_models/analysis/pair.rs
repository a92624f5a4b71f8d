//! How the answers of two arms differ.

use serde::Serialize;

use super::statistics::quantile;
use crate::commands::compare_models::answer::{Choice, Generation, Step, Token, nats};
use crate::commands::compare_models::plan::ServerArm;
use crate::commands::compare_models::record::{ForkSite, Record};
use crate::commands::compare_models::scoring::Phase;

#[derive(Serialize)]
pub struct Pair {
    pub arms: [String; 2],
    /// Those that both answered.
    pub prompts: Vec<PromptComparison>,
    /// Of the chosen tokens' |dlogprob|, before forks.
    pub p99: Option<f64>,
    pub max: Option<f64>,
    /// How many scored batches both have, and how many of them differ in any bit.
    pub batches: usize,
    pub different_batches: usize,
}

#[derive(Serialize)]
pub struct PromptComparison {
    pub name: String,
    pub prompt_tokens: usize,
    /// `None` if they are bit-identical.
    pub differs_from: Option<Phase>,
    pub fork: Option<Fork>,
}

#[derive(Serialize)]
pub struct Fork {
    /// From 0.
    pub position: usize,
    /// `None` for an answer that ended.
    pub tokens: [Option<Token>; 2],
    /// By how many nats an arm preferred its own token to the other's: the larger of the two.
    pub gap: Option<f64>,
    /// The arm whose token the reference finds likelier, and by how many nats.
    pub reference: Option<(String, f64)>,
}

/// By how much `top` prefers `ours` to `theirs`. A token that is not listed is no likelier than the last that is.
fn lead(top: &[Choice], ours: Option<&Token>, theirs: Option<&Token>) -> Option<f64> {
    // The token that ends an answer has no text.
    let is = |choice: &&Choice, token: Option<&Token>| {
        token.map_or(choice.token.text.is_empty(), |token| token.is(&choice.token))
    };
    let [ours, theirs] = [ours, theirs].map(|token| top.iter().find(|choice| is(choice, token)));
    ours.or(theirs)?;
    Some(nats(ours.or(top.last())?.logprob)? - nats(theirs.or(top.last())?.logprob)?)
}

/// How sure a greedy step was of its token, against `other`.
fn own_lead(step: &Step, other: Option<&Token>) -> Option<f64> {
    // Without ids, parts of characters cannot be looked up. The runner-up is the nearest that the other can be.
    let is_ambiguous = |token: &Token| token.is_broken() && step.token.id.zip(token.id).is_none();
    let alternatives = step.top().get(1..)?;
    let alternative = match other {
        Some(other) if !is_ambiguous(other) => {
            alternatives.iter().find(|choice| other.is(&choice.token)).or(alternatives.last())
        }
        _ => alternatives.first(),
    };
    Some(step.logprob()? - nats(alternative?.logprob)?)
}

impl Fork {
    fn of(record: &Record, arms: [&ServerArm; 2], prompt: &str, answers: [&Generation; 2]) -> Option<Self> {
        let position = answers[0].fork_from(answers[1])?;
        let steps = answers.map(|answer| answer.steps.get(position));
        let [ours, theirs] = steps.map(|step| step.map(|step| &step.token));
        let site = ForkSite { arm: arms[0].name().to_owned(), prompt: prompt.to_owned(), position };
        let probed = |arm: &ServerArm| lead(record.run(arm).probes.get(&site)?, ours, theirs);
        let leads = steps.into_iter().zip([theirs, ours]).filter_map(|(step, other)| own_lead(step?, other));
        let side = |lead: f64| (arms[usize::from(lead < 0.0)].name().to_owned(), lead.abs());
        Some(Self {
            position,
            tokens: [ours.cloned(), theirs.cloned()],
            gap: leads.reduce(f64::max).or_else(|| probed(arms[1]).map(f64::abs)),
            reference: record.plan().reference_arm.as_ref().and_then(probed).filter(|lead| *lead != 0.0).map(side),
        })
    }
}

impl Pair {
    pub fn of(record: &Record, a: &ServerArm, b: &ServerArm) -> Self {
        let (mut prompts, mut changes) = (Vec::new(), Vec::new());
        for (prompt, ours, theirs) in record.answers_of(a, b) {
            let fork = Fork::of(record, [a, b], &prompt.name, [ours, theirs]);
            let shared =
                ours.steps.iter().zip(&theirs.steps).take(fork.as_ref().map_or(usize::MAX, |fork| fork.position));
            changes.extend(shared.filter_map(|(a, b)| Some((a.logprob()? - b.logprob()?).abs())));
            // Where the first tokens have no probabilities, nothing shows that prefill agreed.
            let first_seen = ours.steps.iter().position(|step| !step.top().is_empty()).unwrap_or(0);
            let phase = |position| if position <= first_seen { Phase::Prefill } else { Phase::Decode };
            let differs_from = ours.first_difference(theirs).map(phase);
            prompts.push(PromptComparison {
                name: prompt.name.clone(),
                prompt_tokens: ours.prefill.tokens,
                differs_from,
                fork,
            });
        }
        let batches = record.run(a).batches.values().zip(record.run(b).batches.values());
        Self {
            arms: [a, b].map(|arm| arm.name().to_owned()),
            prompts,
            p99: quantile(&mut changes, 0.99),
            max: quantile(&mut changes, 1.0),
            batches: batches.len(),
            different_batches: batches.filter(|(a, b)| !a.is_identical(b)).count(),
        }
    }

    pub fn different(&self) -> impl Iterator<Item = &PromptComparison> {
        self.prompts.iter().filter(|prompt| prompt.differs_from.is_some())
    }

    pub fn is_identical(&self) -> bool {
        self.different().next().is_none() && self.different_batches == 0
    }

    pub fn forks(&self) -> impl Iterator<Item = (&PromptComparison, &Fork)> {
        self.prompts.iter().filter_map(|prompt| Some((prompt, prompt.fork.as_ref()?)))
    }

    /// The length of the shortest prompt that differs, if all that are identical are shorter.
    pub fn threshold(&self) -> Option<usize> {
        let same = self.prompts.iter().filter(|prompt| prompt.differs_from.is_none());
        let longest_same = same.map(|prompt| prompt.prompt_tokens).max()?;
        self.different().map(|prompt| prompt.prompt_tokens).min().filter(|shortest| *shortest > longest_same)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::compare_models::answer::Probabilities;

    #[test]
    fn a_lead_is_bounded_by_the_last_token_listed() {
        let token = |id| Token { id: Some(id), text: "t".to_owned() };
        let top =
            [(1, -0.5), (2, -1.0), (3, -4.0)].map(|(id, logprob)| Choice { token: token(id), logprob: Some(logprob) });
        let led = |ours, theirs| lead(&top, Some(&token(ours)), Some(&token(theirs)));
        assert_eq!([led(1, 2), led(2, 1), led(9, 2), led(8, 9)], [Some(0.5), Some(-0.5), Some(-3.0), None]);
        let step =
            Step { token: token(1), probabilities: Probabilities::Given { logprob: Some(-0.5), top: top.to_vec() } };
        let own = [Some(token(2)), Some(token(9)), None].map(|other| own_lead(&step, other.as_ref()));
        assert_eq!(own, [Some(0.5), Some(3.5), Some(0.5)]);
    }
}
