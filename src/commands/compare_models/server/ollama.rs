//! The API of Ollama.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Placement;
use super::http::{Http, POLL};
use crate::commands::compare_models::answer::{
    BROKEN, Choice, Generation, Logprob, Probabilities, Step, Timing, Token,
};
use crate::commands::compare_models::plan::{ModelPlan, ServerArm};

/// What a model is called in the store of a server that we start.
pub const OWN_MODEL: &str = "ggml-conform";

pub struct Ollama {
    http: Http,
    model: String,
    options: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
struct Answer {
    response: String,
    done_reason: String,
    #[serde(default)]
    logprobs: Vec<Entry>,
    #[serde(default)]
    prompt_eval_count: usize,
    #[serde(default)]
    prompt_eval_duration: f64,
    #[serde(default)]
    eval_count: usize,
    #[serde(default)]
    eval_duration: f64,
}

#[derive(Deserialize)]
struct Entry {
    token: String,
    logprob: Logprob,
    #[serde(default)]
    top_logprobs: Vec<Entry>,
}

#[derive(Deserialize)]
struct LoadedModel {
    name: String,
    size: u64,
    size_vram: u64,
}

impl Entry {
    fn choice(&self) -> Choice {
        Choice { token: Token { id: None, text: self.token.clone() }, logprob: self.logprob }
    }

    fn step(&self) -> Step {
        let (Choice { token, logprob }, top) =
            (self.choice(), Vec::from_iter(self.top_logprobs.iter().map(Self::choice)));
        Step {
            token,
            probabilities: if top.is_empty() { Probabilities::Missing } else { Probabilities::Given { logprob, top } },
        }
    }
}

fn link(original: &Path, place: &Path) -> std::io::Result<()> {
    std::fs::hard_link(original, place).or_else(|_| {
        #[cfg(unix)]
        return std::os::unix::fs::symlink(original, place);
        #[cfg(not(unix))]
        std::fs::copy(original, place).map(drop)
    })
}

pub fn store_in(folder: &Path) -> PathBuf {
    folder.join("models")
}

impl Ollama {
    pub fn new(http: Http, model: String, arm: &ServerArm, plan: &ModelPlan) -> Self {
        // Temperature 0 is not greedy while a penalty is on.
        let greedy = [("temperature", 0), ("repeat_penalty", 1), ("presence_penalty", 0), ("frequency_penalty", 0)];
        let settings = greedy.into_iter().chain([("seed", 0), ("num_ctx", plan.context)]);
        let settings = settings.chain(plan.threads.map(|threads| ("num_thread", threads)));
        let settings = settings.chain(arm.wants_cpu().then_some(("num_gpu", 0)));
        let options = settings.map(|(name, value)| (name.to_owned(), value.into())).chain(arm.options.clone());
        Self { http, model, options: options.collect() }
    }

    /// Enters a GGUF file in the server's store, by a link and not a copy.
    pub fn import(&self, store: &Path, file: &Path, sha256: &str) -> Result<()> {
        let (blobs, file) = (store.join("blobs"), file.canonicalize()?);
        std::fs::create_dir_all(&blobs)?;
        link(&file, &blobs.join(format!("sha256-{sha256}"))).context("cannot put the model into Ollama's store")?;
        let modified = file.metadata()?.modified()?;
        let body = json!({"model": self.model, "files": {"model.gguf": format!("sha256:{sha256}")}, "stream": false});
        let created = self.http.post::<Value>("/api/create", &body);
        // Ollama touches the file through the link. If we lack the permission to undo that, so did Ollama to do it.
        let _ = File::open(&file).and_then(|file| file.set_modified(modified));
        created.map(drop)
    }

    fn loaded(&self) -> Result<Option<LoadedModel>> {
        #[derive(Deserialize)]
        struct List {
            models: Vec<LoadedModel>,
        }
        let is_ours = |loaded: &LoadedModel| [&self.model, &format!("{}:latest", self.model)].contains(&&loaded.name);
        Ok(self.http.get::<List>("/api/ps")?.models.into_iter().find(is_ours))
    }

    pub fn placement(&self) -> Result<Placement> {
        Ok(match self.loaded()? {
            None => Placement::Unknown,
            Some(LoadedModel { size_vram: 0, .. }) => Placement::Cpu,
            Some(LoadedModel { size, size_vram, .. }) if size_vram < size => Placement::Split,
            Some(_) => Placement::Gpu,
        })
    }

    /// The prompt cache moves log-probabilities, and only unloading the model empties it.
    fn unload(&self) -> Result<()> {
        let start = Instant::now();
        self.http.post::<Value>("/api/generate", &json!({"model": self.model, "keep_alive": 0, "stream": false}))?;
        while self.loaded()?.is_some() {
            ensure!(start.elapsed() < self.http.timeout, "it did not unload the model");
            std::thread::sleep(POLL);
        }
        Ok(())
    }

    pub fn generate(&self, prompt: &str, tokens: usize, top: usize) -> Result<Generation> {
        self.unload()?;
        let mut body = json!({
            "model": self.model, "prompt": prompt, "raw": true, "stream": false, "truncate": false, "shift": false,
            "logprobs": top > 0, "top_logprobs": top, "options": self.options, "keep_alive": "5m",
        });
        body["options"]["num_predict"] = tokens.into();
        let answer: Answer = self.http.post("/api/generate", &body)?;
        let is_whole = answer.done_reason == "stop" || (answer.done_reason == "length" && answer.eval_count >= tokens);
        ensure!(is_whole, "it gave {} tokens for {tokens}, and stopped at `{}`", answer.eval_count, answer.done_reason);

        let mut steps: Vec<Step> = answer.logprobs.iter().map(Entry::step).collect();
        // Broken tokens are spelt with more characters than they hold, never with fewer.
        let listed: usize = steps.iter().map(|step| step.token.text.chars().count()).sum();
        if listed < answer.response.trim_end_matches(BROKEN).chars().count() {
            let missing =
                Step { token: Token { id: None, text: BROKEN.into() }, probabilities: Probabilities::Missing };
            steps.resize(answer.eval_count.min(tokens).max(steps.len() + 1), missing);
        }
        Ok(Generation {
            text: answer.response,
            drafts: None,
            steps,
            prefill: Timing { tokens: answer.prompt_eval_count, seconds: answer.prompt_eval_duration / 1e9 },
            decode: Timing { tokens: answer.eval_count, seconds: answer.eval_duration / 1e9 },
        })
    }
}
