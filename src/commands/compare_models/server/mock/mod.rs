//! The server of `--dry-run`: this program again, with the command lines, the APIs and the quirks of the real ones.
//!
//! The end-to-end tests include this module to build faulty servers, so it imports nothing of the crate.

mod model;

use std::convert::Infallible;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};

use model::Model;

/// Makes this program the mock server. It holds the name of the build that it stands for.
pub const VARIABLE: &str = "GGML_CONFORM_MOCK_SERVER";

pub struct MockServer {
    build: String,
    /// What is added to the logits: the name of each source of noise, and its size.
    pub noise: Vec<(String, f32)>,
    /// The tokens in the slot, and how many of them came in its first batch.
    slot: (Vec<u8>, usize),
    saved: (Vec<u8>, usize),
    /// Ollama's model, while it is loaded.
    loaded: Option<Value>,
}

struct Sample {
    token: u8,
    logprob: f32,
    top: Vec<(u8, f32)>,
}

/// `answer` gets each request's path and body, and gives `None` for an unknown path.
pub fn serve(mut answer: impl FnMut(&str, &Value) -> Option<Value>) -> Result<Infallible> {
    let port = setting(&["--port"], "OLLAMA_HOST").context("the mock server needs --port")?;
    let port: u16 = port.rsplit(':').next().unwrap_or_default().parse()?;
    let server = tiny_http::Server::http(("127.0.0.1", port)).map_err(|error| anyhow!("couldn't bind: {error}"))?;
    eprintln!("the mock server listens at {}", server.server_addr());
    loop {
        let mut request = server.recv()?;
        let body = serde_json::from_reader(request.as_reader()).unwrap_or(Value::Null);
        let answer = answer(request.url(), &body);
        let status = if answer.is_some() { 200 } else { 404 };
        request.respond(
            tiny_http::Response::from_string(answer.unwrap_or_default().to_string()).with_status_code(status),
        )?;
    }
}

pub fn setting(flags: &[&str], variable: &str) -> Option<String> {
    let arguments: Vec<String> = std::env::args().collect();
    let given = arguments.windows(2).rfind(|pair| flags.contains(&pair[0].as_str()));
    given.map(|pair| pair[1].clone()).or_else(|| std::env::var(variable).ok())
}

fn count(value: &Value) -> usize {
    value.as_u64().unwrap_or(0) as usize
}

fn bytes(value: &Value) -> Vec<u8> {
    let ids = || value.as_array().into_iter().flatten().map(|id| count(id) as u8).collect();
    value.as_str().map_or_else(ids, |text| text.as_bytes().to_vec())
}

impl MockServer {
    pub fn new(build: String) -> Self {
        let file = setting(&["--model"], "LLAMA_ARG_MODEL").unwrap_or_default();
        let noise = vec![("weights".to_owned(), 8.0), (format!("quantised {file}"), 0.3)];
        Self { build, noise, slot: Default::default(), saved: Default::default(), loaded: None }
    }

    fn model(&self, batch: Option<u64>) -> Model {
        let attention = setting(&["-fa", "--flash-attn"], "LLAMA_ARG_FLASH_ATTN");
        let attention = attention.or_else(|| setting(&[], "OLLAMA_FLASH_ATTENTION"));
        let batch = batch.or_else(|| setting(&["-ub", "--ubatch-size"], "LLAMA_ARG_UBATCH")?.parse().ok());
        let has_flash_attention = !matches!(attention.as_deref(), Some("off" | "0"));
        Model::new(self.noise.clone(), &self.build, has_flash_attention, batch.unwrap_or(512) as usize)
    }

    pub fn answer(&mut self, path: &str, body: &Value) -> Option<Value> {
        let is_ollama = std::env::args().any(|word| word == "serve");
        Some(match (is_ollama, path) {
            (false, "/health") | (true, "/api/version" | "/api/create") => json!({}),
            (false, "/completion") => self.complete(body),
            (false, "/tokenize") => {
                let piece = |id: u8| if id.is_ascii() { json!(char::from(id)) } else { json!([id]) };
                let tokens = bytes(&body["content"]).into_iter().map(|id| json!({"id": id, "piece": piece(id)}));
                json!({"tokens": Vec::from_iter(tokens)})
            }
            (false, "/detokenize") => json!({"content": String::from_utf8_lossy(&bytes(&body["tokens"]))}),
            (false, _) => {
                match path.strip_prefix("/slots/0?action=")? {
                    "save" => self.saved = self.slot.clone(),
                    "restore" => self.slot = self.saved.clone(),
                    _ => self.slot.0.clear(),
                }
                json!({})
            }
            (true, "/api/ps") => json!({"models": self.loaded.as_slice()}),
            (true, "/api/generate") => self.generate(body),
            (true, _) => return None,
        })
    }

    /// Continues what is in the slot.
    fn sample(&self, model: &Model, tokens: usize, top: usize, forced: Option<u8>) -> Vec<Sample> {
        let mut context = self.slot.0.clone();
        let next = |_| {
            let mut all = model.next(&context, self.slot.1);
            let (token, logprob) = *all.iter().find(|entry| Some(entry.0) == forced).unwrap_or(&all[0]);
            context.push(token);
            all.truncate(top);
            Sample { token, logprob, top: all }
        };
        (0..tokens).map(next).collect()
    }

    fn complete(&mut self, body: &Value) -> Value {
        let (start, prompt, top) = (Instant::now(), bytes(&body["prompt"]), count(&body["n_probs"]));
        let shared = self.slot.0.iter().zip(&prompt).take_while(|(a, b)| a == b).count();
        let cached = if body["cache_prompt"] == true { shared.min(prompt.len().saturating_sub(1)) } else { 0 };
        let evaluated = prompt.len() - cached;
        self.slot = (prompt, if cached == 0 { evaluated } else { self.slot.1 });
        let forced = body["logit_bias"].get(0).map(|pair| count(&pair[0]) as u8);
        let samples = self.sample(&self.model(None), count(&body["n_predict"]), top, forced);

        let (mut entries, mut pending) = (Vec::new(), Vec::new());
        for Sample { token, logprob, top } in samples.iter().filter(|_| top > 0) {
            pending.push(*token);
            if *token != 0xc3 {
                let top = Vec::from_iter(
                    top.iter().map(|(id, logprob)| json!({"id": id, "bytes": [id], "logprob": logprob})),
                );
                let bytes = std::mem::take(&mut pending);
                entries.push(json!({"id": token, "bytes": bytes, "logprob": logprob, "top_logprobs": top}));
            }
        }
        let (tokens, time) =
            (Vec::from_iter(samples.iter().map(|sample| sample.token)), start.elapsed().as_secs_f64() * 1e3);
        let mut answer = json!({
            "content": String::from_utf8_lossy(&tokens), "tokens": tokens, "stop_type": "limit", "truncated": false,
            "timings": {"prompt_n": evaluated, "prompt_ms": time, "predicted_ms": time},
        });
        answer["completion_probabilities"] = entries.into();
        answer
    }

    fn generate(&mut self, body: &Value) -> Value {
        let (start, prompt, top) = (Instant::now(), bytes(&body["prompt"]), count(&body["top_logprobs"]));
        let (options, length) = (&body["options"], prompt.len());
        self.loaded = (length > 0).then(|| json!({"name": body["model"], "size": 1, "size_vram": 0}));
        self.slot = (prompt, length);
        let samples =
            self.sample(&self.model(options["num_batch"].as_u64()), count(&options["num_predict"]), top, None);
        let spelled = |token: u8| String::from_utf8_lossy(&[token]).into_owned();
        let entry = |sample: &Sample| {
            let top = sample.top.iter().map(|&(token, logprob)| json!({"token": spelled(token), "logprob": logprob}));
            json!({"token": spelled(sample.token), "logprob": sample.logprob, "top_logprobs": Vec::from_iter(top)})
        };
        let (tokens, time) =
            (Vec::from_iter(samples.iter().map(|sample| sample.token)), start.elapsed().as_secs_f64() * 1e9);
        json!({
            "response": String::from_utf8_lossy(&tokens), "done_reason": "length",
            "logprobs": Vec::from_iter(samples.iter().filter(|_| top > 0).map(entry)),
            "prompt_eval_count": length, "prompt_eval_duration": time, "eval_count": samples.len(), "eval_duration": time,
        })
    }
}
