//! The margins by which a candidate is judged, and how much text is scored.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::commands::compare::Require;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    pub require: Require,
    /// The most by which KLD may grow, in nats a token.
    pub kld: f64,
    /// The share by which perplexity may grow.
    pub perplexity: f64,
    /// The widest gap at a fork that rounding may explain, in nats.
    pub fork_gap: f64,
    /// The highest p99 of |dlogprob|, where no KLD against a reference can tell which arm moved.
    pub dlogprob: f64,
    /// How many tasks that the baseline passes a candidate may fail.
    pub task_failures: usize,
    pub allow_missing_probabilities: bool,
}

impl Default for Rule {
    fn default() -> Self {
        Self {
            require: Require::default(),
            kld: 0.02,
            perplexity: 0.05,
            fork_gap: 1.0,
            dlogprob: 0.5,
            task_failures: 1,
            allow_missing_probabilities: false,
        }
    }
}

impl Rule {
    pub fn validate(&self) -> Result<()> {
        let margins = [
            ("kld", self.kld),
            ("perplexity", self.perplexity),
            ("fork_gap", self.fork_gap),
            ("dlogprob", self.dlogprob),
        ];
        for (name, margin) in margins {
            ensure!(margin.is_finite() && margin >= 0.0, "the rule's `{name}` must be a number of 0 or more");
        }
        ensure!(self.perplexity < 1.0, "the rule's `perplexity` is a share: write 0.05 for 5 %");
        Ok(())
    }
}

/// Teacher forcing. The text is cut into batches, whose means give the intervals.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scoring {
    #[serde(skip_serializing)]
    pub file: Option<PathBuf>,
    pub text: String,
    pub batches: usize,
    /// The positions of each batch that are scored at the end of a fresh prompt.
    pub prefill: usize,
    /// The positions of each batch that are scored token by token.
    pub decode: usize,
    /// The tokens before a batch's first position.
    pub context: usize,
    pub top: usize,
}

impl Default for Scoring {
    fn default() -> Self {
        Self { file: None, text: String::new(), batches: 16, prefill: 6, decode: 16, context: 96, top: 1000 }
    }
}

impl Scoring {
    pub fn validate(&self) -> Result<()> {
        ensure!(self.batches == 0 || self.batches >= 4, "an interval needs 4 `batches` or more; 0 turns scoring off");
        ensure!(
            self.batches == 0 || self.prefill.max(self.decode) > 0,
            "scoring needs `prefill` or `decode` positions"
        );
        ensure!(self.context >= 2, "scoring needs a `context` of 2 tokens or more");
        ensure!(self.top >= 10, "scoring needs a `top` of 10 or more");
        let sizes = [self.batches, self.prefill, self.decode, self.context, self.top];
        ensure!(sizes.iter().all(|size| *size <= 1 << 20), "no figure of `scoring` may exceed {}", 1 << 20);
        Ok(())
    }
}
