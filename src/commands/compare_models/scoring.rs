//! Teacher forcing: what an arm predicts at positions of a given text, in prefill and in decode.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::answer::Logprob;
use super::plan::Scoring;
use super::server::{Llama, Piece};
use super::session::BadPlan;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    Prefill,
    Decode,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Prefill => "prefill",
            Self::Decode => "decode",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Position {
    /// Of the token that the text has here.
    pub logprob: Logprob,
    /// The likeliest tokens, in falling order.
    pub ids: Vec<u32>,
    pub logprobs: Vec<Logprob>,
    /// False if the server evaluated other tokens than the phase means, as models with a recurrent state may.
    pub is_in_phase: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    /// A hash of its tokens. Only batches of the same tokens can be paired.
    pub tokens: String,
    pub prefill: Vec<Position>,
    pub decode: Vec<Position>,
}

impl Position {
    pub fn has_nan(&self) -> bool {
        self.logprobs.iter().chain([&self.logprob]).any(Option::is_none)
    }
}

impl Batch {
    pub fn positions(&self, phase: Phase) -> &[Position] {
        match phase {
            Phase::Prefill => &self.prefill,
            Phase::Decode => &self.decode,
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Position> {
        self.prefill.iter().chain(&self.decode)
    }

    pub fn is_identical(&self, other: &Self) -> bool {
        let values = |batch| Self::all(batch).map(|position| (position.logprob, &position.logprobs));
        self.tokens == other.tokens && values(self).eq(values(other))
    }
}

/// Batches are spread evenly over the text, and each starts from an empty cache.
pub fn score(llama: &Llama, scoring: &Scoring, index: usize) -> Result<Batch> {
    let (opening, text) = (llama.prompt_ids("")?, llama.pieces(&scoring.text, false)?);
    let needed = scoring.context + scoring.batches * scoring.prefill.max(scoring.decode);
    ensure!(
        text.len() >= needed,
        BadPlan(format!(
            "the text has {} tokens, and scoring needs {needed}: give a longer text, or score less",
            text.len()
        ))
    );
    let stride = (text.len() - scoring.context) / scoring.batches;
    let window: &[Piece] = &text[index * stride..][..scoring.context + scoring.prefill.max(scoring.decode)];
    let ids =
        |count: usize| Vec::from_iter(opening.iter().copied().chain(window[..count].iter().map(|piece| piece.id)));
    let position = |offset: usize, phase: Phase| -> Result<Position> {
        let (before, about) = (ids(scoring.context + offset), &window[scoring.context + offset]);
        let forced = llama.force(&before, Some(about), scoring.top, phase == Phase::Decode)?;
        let (ids, logprobs) = forced.top.iter().filter_map(|choice| Some((choice.token.id?, choice.logprob))).unzip();
        let is_in_phase = forced.evaluated == if phase == Phase::Decode { 1 } else { before.len() };
        Ok(Position { logprob: forced.logprob, ids, logprobs, is_in_phase })
    };

    let prefill = (0..scoring.prefill).map(|offset| position(offset, Phase::Prefill)).collect::<Result<_>>()?;
    if scoring.decode > 0 {
        llama.force(&ids(scoring.context - 1), None, 1, false)?;
    }
    let decode = (0..scoring.decode).map(|offset| position(offset, Phase::Decode)).collect::<Result<_>>()?;
    let bytes: Vec<u8> = ids(window.len()).into_iter().flat_map(u32::to_le_bytes).collect();
    Ok(Batch { tokens: format!("{:016x}", xxh3_64(&bytes)), prefill, decode })
}
