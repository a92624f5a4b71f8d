//! JSON over HTTP, to one server and nowhere else.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::runner;

/// A vocabulary of 260,000 tokens with its probabilities takes a tenth of this.
const MAX_BYTES: u64 = 256 << 20;
const QUOTED_CHARACTERS: usize = 300;
pub const POLL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Http {
    agent: ureq::Agent,
    base: String,
    pub timeout: Duration,
}

pub struct Reply {
    pub status: u16,
    body: Vec<u8>,
}

impl Reply {
    pub fn parse<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let start = || String::from_utf8_lossy(&self.body).chars().take(QUOTED_CHARACTERS).collect::<String>();
        ensure!(self.status == 200, "{path} answered HTTP {}: {}", self.status, start());
        serde_json::from_slice(&self.body).with_context(|| format!("{path} answered nonsense: {}", start()))
    }
}

impl Http {
    pub fn new(base: String, timeout: Duration) -> Self {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).max_redirects(0);
        // A server may close an idle connection just as a request goes out on it.
        let agent = config.max_idle_connections(0).timeout_global(Some(timeout)).build().new_agent();
        Self { agent, base, timeout }
    }

    /// A POST if there is a body. It waits in a thread, so that Ctrl-C need not.
    pub fn send(&self, path: &str, body: Option<&Value>) -> Result<Reply> {
        let (agent, url, body) = (self.agent.clone(), format!("{}{path}", self.base), body.map(Value::to_string));
        let exchange = move || -> Result<Reply, ureq::Error> {
            let response = match body {
                Some(body) => agent.post(url).content_type("application/json").send(body)?,
                None => agent.get(url).call()?,
            };
            let status = response.status().as_u16();
            Ok(Reply { status, body: response.into_body().into_with_config().limit(MAX_BYTES).read_to_vec()? })
        };
        let (sender, receiver) = channel();
        std::thread::spawn(move || sender.send(exchange()).is_ok());
        loop {
            ensure!(!runner::interrupted(), "interrupted");
            match receiver.recv_timeout(POLL) {
                Ok(Err(ureq::Error::Timeout(_))) => bail!("{path} gave no answer in {} s", self.timeout.as_secs()),
                Ok(reply) => return reply.map_err(|error| anyhow!("{path} gave no answer: {error}")),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => bail!("the request for {path} could not be made"),
            }
        }
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.send(path, None)?.parse(path)
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T> {
        self.send(path, Some(body))?.parse(path)
    }
}
