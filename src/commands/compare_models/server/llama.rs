//! The API of llama-server.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::http::Http;
use crate::commands::compare_models::answer::{
    BROKEN, Choice, Generation, Logprob, Probabilities, Step, Timing, Token,
};

/// More than any logit can lead by.
const FORCING_BIAS: f32 = 10_000.0;
/// More than any vocabulary has. The server cuts it down.
const WHOLE_VOCABULARY: usize = 1 << 20;
const NOT_IMPLEMENTED: u16 = 501;

pub struct Llama {
    http: Http,
    /// A token that is a whole character. The server fails on an answer that is not.
    ascii_token: u32,
}

/// A token of a text.
#[derive(Clone, Deserialize)]
pub struct Piece {
    pub id: u32,
    /// Text if it is valid UTF-8, and bytes otherwise.
    piece: Value,
}

/// The distribution after some tokens.
pub struct ForcedToken {
    pub top: Vec<Choice>,
    /// Of the token that was asked about.
    pub logprob: Logprob,
    /// The tokens that were not taken from the cache.
    pub evaluated: usize,
}

#[derive(Deserialize)]
struct Completion {
    content: String,
    tokens: Vec<u32>,
    #[serde(default)]
    completion_probabilities: Vec<Entry>,
    stop_type: String,
    truncated: bool,
    timings: Timings,
}

#[derive(Deserialize)]
struct Timings {
    prompt_n: usize,
    prompt_ms: f64,
    predicted_ms: f64,
    draft_n: Option<usize>,
    draft_n_accepted: Option<usize>,
}

#[derive(Deserialize)]
struct Entry {
    id: u32,
    /// With those of the tokens before it that ended inside a character.
    bytes: Vec<u8>,
    logprob: Logprob,
    #[serde(default)]
    top_logprobs: Vec<Entry>,
}

impl Entry {
    fn token(&self) -> Token {
        Token { id: Some(self.id), text: String::from_utf8_lossy(&self.bytes).into_owned() }
    }

    fn top(&self) -> Vec<Choice> {
        self.top_logprobs.iter().map(|entry| Choice { token: entry.token(), logprob: entry.logprob }).collect()
    }

    /// The entry with this token's bytes alone.
    fn own(&self) -> &Self {
        self.top_logprobs.iter().find(|entry| entry.id == self.id).unwrap_or(self)
    }
}

/// Gives each token its entry, by id. The tokens after the last entry are left as `Missing`.
fn align(tokens: &[u32], entries: &[Entry]) -> Result<Vec<Step>> {
    let unlisted =
        |&id: &u32, probabilities| Step { token: Token { id: Some(id), text: BROKEN.into() }, probabilities };
    let (mut rest, mut steps) = (tokens, Vec::new());
    for entry in entries {
        let own = entry.own();
        let earlier_bytes = entry.bytes.len().saturating_sub(own.bytes.len());
        let found = rest.iter().skip(earlier_bytes.min(1)).position(|id| *id == entry.id);
        let mut at =
            earlier_bytes.min(1) + found.context("it gave probabilities for tokens that it did not generate")?;
        // A character such as E3 80 80 ends in the same token twice.
        while at < earlier_bytes && rest.get(at + 1) == Some(&entry.id) && own.token().is_broken() {
            at += 1;
        }
        let is_character = !entry.bytes.is_ascii() && at < entry.bytes.len();
        let probabilities = if is_character { Probabilities::InsideCharacter } else { Probabilities::Missing };
        steps.extend(rest[..at].iter().map(|id| unlisted(id, probabilities.clone())));
        // A token that was drafted has an entry, but only a made-up probability of 1.
        let given = Probabilities::Given { logprob: entry.logprob, top: entry.top() };
        steps.push(Step {
            token: own.token(),
            probabilities: if entry.top_logprobs.is_empty() { Probabilities::Missing } else { given },
        });
        rest = &rest[at + 1..];
    }
    steps.extend(rest.iter().map(|id| unlisted(id, Probabilities::Missing)));
    Ok(steps)
}

impl Llama {
    pub fn new(http: Http) -> Result<Self> {
        let mut llama = Self { http, ascii_token: 0 };
        llama.ascii_token = llama.pieces("a", false)?.last().context("it has no token for `a`")?.id;
        Ok(llama)
    }

    /// A prompt gets the model's opening token, and may spell out special ones.
    pub fn pieces(&self, text: &str, is_prompt: bool) -> Result<Vec<Piece>> {
        #[derive(Deserialize)]
        struct Tokens {
            tokens: Vec<Piece>,
        }
        let body = json!({"content": text, "add_special": is_prompt, "parse_special": is_prompt, "with_pieces": true});
        Ok(self.http.post::<Tokens>("/tokenize", &body)?.tokens)
    }

    pub fn prompt_ids(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.pieces(text, true)?.iter().map(|piece| piece.id).collect())
    }

    /// Sampling is spelt out, so that no default of the server or the model makes it other than greedy.
    fn complete(
        &self,
        prompt: Value,
        tokens: usize,
        top: usize,
        cache: bool,
        force: Option<u32>,
    ) -> Result<Completion> {
        let body = json!({
            "prompt": prompt, "n_predict": tokens, "n_probs": top, "cache_prompt": cache, "id_slot": 0,
            "return_tokens": true, "stream": false, "post_sampling_probs": false,
            "temperature": 0, "seed": 0, "repeat_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0,
            "dry_multiplier": 0, "xtc_probability": 0, "mirostat": 0, "typical_p": 1, "dynatemp_range": 0,
            "logit_bias": Vec::from_iter(force.map(|id| (id, FORCING_BIAS))),
        });
        let completion: Completion = self.http.post("/completion", &body)?;
        ensure!(!completion.truncated, "the prompt and its answer do not fit: raise the plan's `context`");
        let count = completion.tokens.len();
        let is_whole = count == tokens || ((1..tokens).contains(&count) && completion.stop_type == "eos");
        ensure!(is_whole, "it gave {count} tokens for {tokens}, and stopped at `{}`", completion.stop_type);
        Ok(completion)
    }

    /// `prompt` is a text or ids.
    pub fn generate(&self, prompt: Value, tokens: usize, top: usize, cache: bool) -> Result<Generation> {
        let completion = self.complete(prompt, tokens, top, cache, None)?;
        let mut steps = align(&completion.tokens, &completion.completion_probabilities)?;
        let is_unlisted =
            |step: &&mut Step| matches!(step.probabilities, Probabilities::Missing) && step.token.is_broken();
        let mut last: Vec<&mut Step> = steps.iter_mut().rev().take_while(is_unlisted).collect();
        if top > 0 && !last.is_empty() {
            let ids: Vec<_> = last.iter().rev().map(|step| step.token.id).collect();
            let spelled: Value = self.http.post("/detokenize", &json!({"tokens": ids}))?;
            if spelled["content"].as_str().is_some_and(|text| text.ends_with(BROKEN)) {
                last.iter_mut().for_each(|step| step.probabilities = Probabilities::InsideCharacter);
            }
        }
        let Timings { prompt_n, prompt_ms, predicted_ms, draft_n, draft_n_accepted } = completion.timings;
        let drafts = draft_n.zip(draft_n_accepted).map(Into::into);
        // The first token comes with the prompt.
        let decode = Timing { tokens: steps.len() - 1, seconds: predicted_ms / 1e3 };
        let prefill = Timing { tokens: prompt_n, seconds: prompt_ms / 1e3 };
        Ok(Generation { text: completion.content, steps, prefill, decode, drafts })
    }

    /// The `top` likeliest tokens after `ids`, and the probability of `about`. Probabilities are taken before the bias.
    pub fn force(&self, ids: &[u32], about: Option<&Piece>, top: usize, cache: bool) -> Result<ForcedToken> {
        let (forced, asked) = match about {
            Some(piece) if piece.piece.is_string() => (piece.id, top),
            Some(_) => (self.ascii_token, WHOLE_VOCABULARY),
            None => (self.ascii_token, top),
        };
        let completion = self.complete(ids.into(), 1, asked, cache, Some(forced))?;
        let entry = completion.completion_probabilities.first().filter(|entry| !entry.top_logprobs.is_empty());
        let entry = entry.context("it gave no probabilities for a forced token")?;
        let id = about.map_or(forced, |piece| piece.id);
        let listed = entry.top_logprobs.iter().find(|listed| listed.id == id).map(|listed| listed.logprob);
        let least = entry.top_logprobs.last().and_then(|last| last.logprob);
        let has_probability = listed.is_some() || least.is_none() || (entry.id == id && entry.logprob <= least);
        ensure!(has_probability, "it did not give the probability of the forced token");
        let top = entry.top().into_iter().take(top).collect();
        Ok(ForcedToken { top, logprob: listed.unwrap_or(entry.logprob), evaluated: completion.timings.prompt_n })
    }

    /// `save`, `erase` or `restore`. False if the server was started without a folder for slots.
    pub fn slot(&self, action: &str) -> Result<bool> {
        let path = format!("/slots/0?action={action}");
        let reply = self.http.send(&path, Some(&json!({"filename": "ggml-conform.slot"})))?;
        if reply.status == NOT_IMPLEMENTED { Ok(false) } else { reply.parse::<Value>(&path).map(|_| true) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An entry's id, its bytes, and its token's own bytes.
    type Listed<'a> = (u32, &'a [u8], Option<&'a [u8]>);

    /// A letter for each token's probabilities.
    fn aligned(tokens: &[u32], entries: &[Listed]) -> Result<String> {
        let leaf =
            |id, bytes: &[u8]| Entry { id, bytes: bytes.to_vec(), logprob: Some(-1.0), top_logprobs: Vec::new() };
        let entry = |&(id, bytes, own): &Listed| Entry {
            top_logprobs: own.map(|own| leaf(id, own)).into_iter().collect(),
            ..leaf(id, bytes)
        };
        let letter = |step: &Step| match step.probabilities {
            Probabilities::Given { .. } => 'g',
            Probabilities::InsideCharacter => 'i',
            Probabilities::Missing => 'm',
        };
        Ok(align(tokens, &entries.iter().map(entry).collect::<Vec<_>>())?.iter().map(letter).collect())
    }

    #[test]
    fn entries_go_to_their_tokens_and_only_characters_excuse_a_gap() {
        let (a, b) = ((1, &b"a"[..], Some(&b"a"[..])), (2, &b"b"[..], Some(&b"b"[..])));
        assert_eq!(aligned(&[1, 8, 9, 2], &[a, (9, "秋".as_bytes(), Some(&[139])), b]).unwrap(), "gigg");
        assert_eq!(aligned(&[7, 9, 9, 1], &[(9, &[0xe3, 0x80, 0x80], Some(&[0x80])), a]).unwrap(), "iigg");
        assert_eq!(aligned(&[1, 5, 2, 6], &[a, b]).unwrap(), "gmgm");
        assert_eq!(aligned(&[1, 2], &[a, (2, b"b", None)]).unwrap(), "gm");
        assert!(aligned(&[1], &[b]).is_err());
    }
}
