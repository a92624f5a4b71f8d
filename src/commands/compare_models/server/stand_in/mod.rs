//! The server of `--dry-run`: this program again, with the command lines, the APIs and the quirks of the real ones.

mod model;

use std::convert::Infallible;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

use crate::util::text;
use model::Model;

/// Makes this program the stand-in. It holds one of [`BEHAVIOURS`].
pub const VARIABLE: &str = "GGML_CONFORM_STAND_IN";
pub const BUILD_VARIABLE: &str = "GGML_CONFORM_STAND_IN_BUILD";
const BEHAVIOURS: [&str; 10] =
    ["sound", "damaged", "flaky", "nan", "drafts", "forgets", "observed", "dies", "hangs", "babbles"];
/// Those that fail do so after so many answers.
const GOOD_ANSWERS: usize = 1;

struct StandIn {
    behaviour: String,
    arguments: Vec<String>,
    answers: usize,
    /// The tokens in the slot, and how many of them came in its first batch.
    slot: (Vec<u8>, usize),
    saved: (Vec<u8>, usize),
    is_loaded: bool,
}

struct Said {
    token: u8,
    logprob: f32,
    top: Vec<(u8, f32)>,
}

pub fn serve(behaviour: &str) -> Result<Infallible> {
    ensure!(BEHAVIOURS.contains(&behaviour), text::unknown("behaviour of the stand-in", behaviour, BEHAVIOURS));
    let (behaviour, arguments, slot) = (behaviour.to_owned(), std::env::args().collect(), (Vec::new(), 0));
    let mut stand_in = StandIn { behaviour, arguments, answers: 0, saved: slot.clone(), slot, is_loaded: false };
    let port = stand_in.setting(&["--port"], "OLLAMA_HOST").context("the stand-in needs --port")?;
    let port: u16 = port.rsplit(':').next().unwrap_or_default().parse()?;
    let server = tiny_http::Server::http(("127.0.0.1", port)).map_err(|error| anyhow!("couldn't bind: {error}"))?;
    eprintln!("stand-in {} listens at {}\nCPU model buffer size = 0", std::process::id(), server.server_addr());
    loop {
        let mut request = server.recv()?;
        let body = serde_json::from_reader(request.as_reader()).unwrap_or(Value::Null);
        let answer = stand_in.answer(request.url(), &body);
        let status = if answer.is_some() { 200 } else { 404 };
        request.respond(
            tiny_http::Response::from_string(answer.unwrap_or_default().to_string()).with_status_code(status),
        )?;
    }
}

fn count(value: &Value) -> usize {
    value.as_u64().unwrap_or(0) as usize
}

fn bytes(value: &Value) -> Vec<u8> {
    let ids = || value.as_array().into_iter().flatten().map(|id| count(id) as u8).collect();
    value.as_str().map_or_else(ids, |text| text.as_bytes().to_vec())
}

impl StandIn {
    fn setting(&self, flags: &[&str], variable: &str) -> Option<String> {
        let given = self.arguments.windows(2).rfind(|pair| flags.contains(&pair[0].as_str()));
        given.map(|pair| pair[1].clone()).or_else(|| std::env::var(variable).ok())
    }

    fn model(&self, batch: Option<u64>) -> Model {
        let attention = self.setting(&["-fa", "--flash-attn"], "LLAMA_ARG_FLASH_ATTN");
        let attention = attention.or_else(|| self.setting(&[], "OLLAMA_FLASH_ATTENTION"));
        let batch = batch.or_else(|| self.setting(&["-ub", "--ubatch-size"], "LLAMA_ARG_UBATCH")?.parse().ok());
        let file = self.setting(&["--model"], "LLAMA_ARG_MODEL").unwrap_or_default();
        let file = if self.behaviour == "flaky" { std::process::id().to_string() } else { file };
        let build = std::env::var(BUILD_VARIABLE).unwrap_or_default();
        let has_flash_attention = !matches!(attention.as_deref(), Some("off" | "0"));
        Model::new(&file, &build, has_flash_attention, batch.unwrap_or(512) as usize, self.behaviour == "damaged")
    }

    fn answer(&mut self, path: &str, body: &Value) -> Option<Value> {
        let is_ollama = self.arguments.iter().any(|word| word == "serve");
        if body.get("prompt").is_some() {
            self.answers += 1;
            match self.behaviour.as_str() {
                _ if self.answers <= GOOD_ANSWERS => {}
                "dies" => {
                    eprintln!("the stand-in dies, as it was told to");
                    std::process::exit(3);
                }
                "hangs" => loop {
                    std::thread::park();
                },
                "babbles" => return Some(json!({"content": 7})),
                _ => {}
            }
        }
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
                    "restore" if self.behaviour != "forgets" => self.slot = self.saved.clone(),
                    _ => self.slot.0.clear(),
                }
                json!({})
            }
            (true, "/api/ps") => {
                let loaded = json!({"name": super::ollama::OWN_MODEL, "size": 1, "size_vram": 0});
                json!({"models": Vec::from_iter(self.is_loaded.then_some(loaded))})
            }
            (true, "/api/generate") => self.generate(body),
            (true, _) => return None,
        })
    }

    /// Continues what is in the slot.
    fn say(&mut self, model: &Model, tokens: usize, top: usize, forced: Option<u8>) -> Vec<Said> {
        let rank = usize::from(self.behaviour == "observed" && top == 0);
        let mut context = self.slot.0.clone();
        let said = |_| {
            let mut all = model.next(&context, self.slot.1);
            all.iter_mut().filter(|_| self.behaviour == "nan").for_each(|entry| entry.1 = f32::NAN);
            let (token, logprob) = *all.iter().find(|entry| Some(entry.0) == forced).unwrap_or(&all[rank]);
            context.push(token);
            all.truncate(top);
            Said { token, logprob, top: all }
        };
        (0..tokens).map(said).collect()
    }

    fn complete(&mut self, body: &Value) -> Value {
        let (start, prompt, top) = (Instant::now(), bytes(&body["prompt"]), count(&body["n_probs"]));
        let shared = self.slot.0.iter().zip(&prompt).take_while(|(a, b)| a == b).count();
        let cached = if body["cache_prompt"] == true { shared.min(prompt.len().saturating_sub(1)) } else { 0 };
        let evaluated = prompt.len() - cached;
        self.slot = (prompt, if cached == 0 { evaluated } else { self.slot.1 });
        let forced = body["logit_bias"].get(0).map(|pair| count(&pair[0]) as u8);
        let said = self.say(&self.model(None), count(&body["n_predict"]), top, forced);

        let (mut entries, mut pending) = (Vec::new(), Vec::new());
        for (index, Said { token, logprob, top }) in said.iter().enumerate().filter(|_| top > 0) {
            pending.push(*token);
            if *token != 0xc3 {
                let top = top.iter().filter(|_| self.behaviour != "drafts" || index % 2 == 0);
                let top = Vec::from_iter(top.map(|(id, logprob)| json!({"id": id, "bytes": [id], "logprob": logprob})));
                let bytes = std::mem::take(&mut pending);
                entries.push(json!({"id": token, "bytes": bytes, "logprob": logprob, "top_logprobs": top}));
            }
        }
        let (tokens, time) = (Vec::from_iter(said.iter().map(|said| said.token)), start.elapsed().as_secs_f64() * 1e3);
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
        (self.is_loaded, self.slot) = (length > 0, (prompt, length));
        let said = self.say(&self.model(options["num_batch"].as_u64()), count(&options["num_predict"]), top, None);
        let spelt = |token: u8| String::from_utf8_lossy(&[token]).into_owned();
        let entry = |said: &Said| {
            let top = said.top.iter().map(|&(token, logprob)| json!({"token": spelt(token), "logprob": logprob}));
            json!({"token": spelt(said.token), "logprob": said.logprob, "top_logprobs": Vec::from_iter(top)})
        };
        let (tokens, time) = (Vec::from_iter(said.iter().map(|said| said.token)), start.elapsed().as_secs_f64() * 1e9);
        json!({
            "response": String::from_utf8_lossy(&tokens), "done_reason": "length",
            "logprobs": Vec::from_iter(said.iter().filter(|_| top > 0).map(entry)),
            "prompt_eval_count": length, "prompt_eval_duration": time, "eval_count": said.len(), "eval_duration": time,
        })
    }
}
