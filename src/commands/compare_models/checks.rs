//! What an arm can be asked about itself, with no other arm to compare.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::answer::Generation;
use super::plan::Plan;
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
pub enum Outcome {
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
    pub fn run(self, server: &Server, plan: &Plan, prompt: &str, answer: &Generation) -> Result<Outcome> {
        match (self, server.llama()) {
            (Self::Probabilities, llama) => {
                let plain = server.generate(prompt, plan.tokens, 0)?;
                // Without probabilities, Ollama gives only the text.
                let is_same =
                    if llama.is_some() { plain.fork_from(answer).is_none() } else { plain.text == answer.text };
                Ok(passed_if(is_same, "the tokens change when no probabilities are asked for".to_owned()))
            }
            (Self::Slot, Some(llama)) => restore_slot(llama, prompt, plan.tokens),
            (Self::Slot, None) => Ok(Outcome::Unavailable("Ollama's API has no slots".to_owned())),
        }
    }
}

fn passed_if(holds: bool, failure: String) -> Outcome {
    if holds { Outcome::Passed } else { Outcome::Failed(failure) }
}

fn restore_slot(llama: &Llama, prompt: &str, tokens: usize) -> Result<Outcome> {
    let ids = llama.prompt_ids(prompt)?;
    let [saved @ .., _] = &ids[..] else { return Ok(Outcome::Unavailable("the prompt has no tokens".to_owned())) };
    if saved.is_empty() {
        return Ok(Outcome::Unavailable("the prompt has only one token".to_owned()));
    }
    llama.force(saved, None, 1, false)?;
    if !llama.slot("save")? {
        return Ok(Outcome::Unavailable("the server was started without --slot-save-path".to_owned()));
    }
    let straight = llama.generate(ids.clone().into(), tokens, 0, true)?;
    llama.slot("erase")?;
    llama.slot("restore")?;
    let restored = llama.generate(ids.into(), tokens, 0, true)?;
    Ok(match restored.fork_from(&straight) {
        Some(position) => Outcome::Failed(format!("a restored slot forks at token {}", position + 1)),
        None => passed_if(
            restored.prefill.tokens <= straight.prefill.tokens,
            format!("a restored slot evaluated {} tokens of its prompt again", restored.prefill.tokens),
        ),
    })
}
