//! Self-checks, which need no second arm.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::answer::Generation;
use super::plan::ModelPlan;
use super::server::{Llama, Server};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    /// Asking for probabilities does not change the tokens.
    Probabilities,
    /// A slot that is saved, erased and restored continues token for token.
    Slot,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CheckOutcome {
    Passed,
    Failed(String),
    Unavailable(String),
}

impl Check {
    pub fn name(self) -> &'static str {
        match self {
            Self::Probabilities => "probabilities",
            Self::Slot => "slot",
        }
    }

    /// `answer` is what the server gave for `prompt`, with probabilities.
    pub fn run(self, server: &Server, plan: &ModelPlan, prompt: &str, answer: &Generation) -> Result<CheckOutcome> {
        match (self, server.llama()) {
            (Self::Probabilities, llama) => {
                let plain = server.generate(prompt, plan.tokens, 0)?;
                // Without probabilities, Ollama gives only the text.
                let is_same =
                    if llama.is_some() { plain.fork_from(answer).is_none() } else { plain.text == answer.text };
                Ok(passed_if(is_same, "the tokens change when no probabilities are asked for".to_owned()))
            }
            (Self::Slot, Some(llama)) => restore_slot(llama, prompt, plan.tokens),
            (Self::Slot, None) => Ok(CheckOutcome::Unavailable("Ollama's API has no slots".to_owned())),
        }
    }
}

fn passed_if(holds: bool, failure: String) -> CheckOutcome {
    if holds { CheckOutcome::Passed } else { CheckOutcome::Failed(failure) }
}

fn restore_slot(llama: &Llama, prompt: &str, tokens: usize) -> Result<CheckOutcome> {
    let ids = llama.prompt_ids(prompt)?;
    let [saved @ .., _] = &ids[..] else { return Ok(CheckOutcome::Unavailable("the prompt has no tokens".to_owned())) };
    if saved.is_empty() {
        return Ok(CheckOutcome::Unavailable("the prompt has only one token".to_owned()));
    }
    llama.force(saved, None, 1, false)?;
    if !llama.slot("save")? {
        return Ok(CheckOutcome::Unavailable("the server was started without --slot-save-path".to_owned()));
    }
    let straight = llama.generate(ids.clone().into(), tokens, 0, true)?;
    llama.slot("erase")?;
    llama.slot("restore")?;
    let restored = llama.generate(ids.into(), tokens, 0, true)?;
    Ok(match restored.fork_from(&straight) {
        Some(position) => CheckOutcome::Failed(format!("a restored slot forks at token {}", position + 1)),
        None => passed_if(
            restored.prefill.tokens <= straight.prefill.tokens,
            format!("a restored slot evaluated {} tokens of its prompt again", restored.prefill.tokens),
        ),
    })
}
