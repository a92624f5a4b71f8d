//! What a server generated, in one form for both APIs.

use serde::{Deserialize, Serialize};

/// Stands for the bytes of a character that a token holds only part of.
pub const BROKEN: char = char::REPLACEMENT_CHARACTER;

/// The log of the least f32. Servers send -3.4e38 for a probability that underflowed.
const LEAST_LOGPROB: f64 = -103.3;

/// The server's exact f32. `None` is NaN, for which JSON has no number.
pub type Logprob = Option<f32>;

pub fn nats(logprob: Logprob) -> Option<f64> {
    logprob.map(|value| f64::from(value).max(LEAST_LOGPROB))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    /// Ollama gives no ids.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<u32>,
    pub text: String,
}

impl Token {
    pub fn is_broken(&self) -> bool {
        self.text.contains(BROKEN)
    }

    /// Whether it is certainly the same token.
    pub fn is(&self, other: &Self) -> bool {
        self.id.zip(other.id).map_or_else(|| self.text == other.text && !self.is_broken(), |(a, b)| a == b)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Choice {
    #[serde(flatten)]
    pub token: Token,
    pub logprob: Logprob,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Probabilities {
    /// The token's own, and the likeliest tokens in falling order.
    Given {
        logprob: Logprob,
        top: Vec<Choice>,
    },
    /// The token ends inside a character, and llama-server reports nothing for such tokens.
    InsideCharacter,
    Missing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    #[serde(flatten)]
    pub token: Token,
    #[serde(rename = "odds")]
    pub probabilities: Probabilities,
}

impl Step {
    pub fn top(&self) -> &[Choice] {
        if let Probabilities::Given { top, .. } = &self.probabilities { top } else { &[] }
    }

    pub fn logprob(&self) -> Option<f64> {
        if let Probabilities::Given { logprob, .. } = self.probabilities { nats(logprob) } else { None }
    }

    /// Values alone are compared, since the order of tokens that tie depends on the sort.
    fn values(&self) -> impl Iterator<Item = Option<u32>> {
        let own = if let Probabilities::Given { logprob, .. } = self.probabilities { Some(logprob) } else { None };
        own.into_iter().chain(self.top().iter().map(|choice| choice.logprob)).map(|value| value.map(f32::to_bits))
    }

    pub fn has_nan(&self) -> bool {
        self.values().any(|value| value.is_none())
    }

    pub fn has_same_probabilities(&self, other: &Self) -> bool {
        self.values().eq(other.values())
    }
}

/// A count of tokens, and the time that the server says they took.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Timing {
    pub tokens: usize,
    pub seconds: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Generation {
    pub text: String,
    pub steps: Vec<Step>,
    pub prefill: Timing,
    pub decode: Timing,
    /// With speculative decoding: how many tokens were drafted, and how many of those were accepted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drafts: Option<[usize; 2]>,
}

impl Generation {
    /// Each token's text. A token that holds part of a character gets all that its run of such tokens spells.
    fn spellings(&self) -> Vec<&str> {
        let (mut rest, mut spellings) = (self.text.as_str(), Vec::new());
        let mut runs = self.steps.chunk_by(|a, b| a.token.is_broken() && b.token.is_broken()).peekable();
        while let Some(run) = runs.next() {
            let mut spelled = run[0].token.text.as_str();
            if run[0].token.is_broken() {
                let next = runs.peek().map(|next| next[0].token.text.as_str()).filter(|next| !next.is_empty());
                let start = rest.char_indices().skip_while(|(_, character)| character.is_ascii()).nth(1);
                let end = start.zip(next).and_then(|((start, _), next)| Some(start + rest[start..].find(next)?));
                spelled = &rest[..end.unwrap_or(rest.len())];
            }
            rest = rest.strip_prefix(spelled).unwrap_or(rest);
            spellings.extend(run.iter().map(|_| spelled.trim_end_matches(BROKEN)));
        }
        spellings
    }

    /// The first position at which the two chose different tokens, or at which only one went on.
    pub fn fork_from(&self, other: &Self) -> Option<usize> {
        let ids = |generation: &Self| generation.steps.iter().map(|step| step.token.id).collect::<Option<Vec<_>>>();
        let shorter = self.steps.len().min(other.steps.len());
        if let (Some(ours), Some(theirs)) = (ids(self), ids(other)) {
            let unlike = ours.iter().zip(&theirs).position(|(a, b)| a != b);
            return unlike.or((ours.len() != theirs.len()).then_some(shorter));
        }
        // Ollama lists neither the token that ends the text, nor an unfinished character at the end.
        let unlike = self.spellings().iter().zip(other.spellings()).position(|(a, b)| *a != b);
        unlike.or((self.text.trim_end_matches(BROKEN) != other.text.trim_end_matches(BROKEN)).then_some(shorter))
    }

    /// The first position at which any bit differs.
    pub fn first_difference(&self, other: &Self) -> Option<usize> {
        let unlike = self.steps.iter().zip(&other.steps).position(|(a, b)| !a.has_same_probabilities(b));
        unlike.into_iter().chain(self.fork_from(other)).min()
    }

    /// Whether the tokens are the same, and so are the probabilities of those for which both have any.
    pub fn agrees_where_given(&self, other: &Self) -> bool {
        let agree = |(a, b): (&Step, &Step)| a.top().is_empty() || b.top().is_empty() || a.has_same_probabilities(b);
        self.fork_from(other).is_none() && self.steps.iter().zip(&other.steps).all(agree)
    }

    /// The first `tokens` of it, as a run that was asked for no more would have them.
    pub fn cut(&self, tokens: usize) -> Self {
        let steps = &self.steps[..tokens.min(self.steps.len())];
        // The tokens of a character that the cut may split cannot be compared without their ids.
        let is_ambiguous = |step: &&Step| step.token.id.is_none() && step.token.is_broken();
        let steps = &steps[..steps.len() - steps.iter().rev().take_while(is_ambiguous).count()];
        Self { text: self.text_before(steps.len()), steps: steps.to_vec(), ..Self::default() }
    }

    /// The text of the first `position` tokens, without an unfinished character.
    pub fn text_before(&self, position: usize) -> String {
        let is_last_of_run = |at: usize| {
            !self.steps[at].token.is_broken() || self.steps.get(at + 1).is_none_or(|next| !next.token.is_broken())
        };
        let spellings = self.spellings().into_iter().enumerate().take(position);
        spellings.filter(|(at, _)| is_last_of_run(*at)).map(|(_, spelled)| spelled).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As Ollama gives it: `?` is a broken token.
    fn without_ids(text: &str, tokens: &[&str]) -> Generation {
        let step = |text: &&str| Step {
            token: Token { id: None, text: text.replace('?', "\u{fffd}") },
            probabilities: Probabilities::Given { logprob: Some(-1.0), top: Vec::new() },
        };
        Generation { text: text.to_owned(), steps: tokens.iter().map(step).collect(), ..Generation::default() }
    }

    #[test]
    fn a_fork_inside_a_character_is_found_without_ids() {
        let tokens = ["、", "??", "?", "、", "x"];
        let (autumn, winter) = (without_ids("、秋、x", &tokens), without_ids("、冬、x", &tokens));
        assert_eq!(autumn.fork_from(&winter), Some(1));
        assert_eq!(autumn.fork_from(&autumn), None);
        assert_eq!((autumn.text_before(2), autumn.text_before(4)), ("、".to_owned(), "、秋、".to_owned()));
        assert_eq!(autumn.cut(2).steps.len(), 1);
    }

    #[test]
    fn stopping_early_is_a_fork_but_an_unlisted_last_token_is_not() {
        let stopped = without_ids("ab", &["a", "b"]);
        assert_eq!(stopped.fork_from(&without_ids("abc", &["a", "b", "c"])), Some(2));
        assert_eq!(stopped.fork_from(&without_ids("ab", &["a", "b", ""])), None);
    }
}
