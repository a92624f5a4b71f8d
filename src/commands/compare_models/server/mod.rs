//! An arm's server: starting it on loopback or finding it at its URL, and asking it.

pub mod environment;
mod http;
mod launch;
mod llama;
mod mock;
mod ollama;
mod placement;
mod process;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

pub use llama::{Llama, Piece};
pub use placement::{Placement, is_host};

use super::answer::{Choice, Generation};
use super::plan::{Api, ServerArm};
use super::record::RunInputs;
use crate::backends::program::Preload;
use crate::ggml::provenance::Provenance;
use http::{Http, POLL};
use mock::MockServer;
use ollama::Ollama;
use process::Process;

/// How many of the likeliest tokens a probe asks for. Ollama gives no more.
const PROBE_TOP: usize = 20;
/// Another program can take a free port before the server does.
const PORT_TRIES: usize = 3;
/// A dying server drops its connections a moment before its exit status is available.
const EXIT_DELAY: Duration = Duration::from_millis(300);

/// Serves as a watchdog or as the mock server, if this process was started as one.
pub fn serve_if_helper() -> Option<ExitCode> {
    if let Ok(target) = std::env::var(process::WATCHDOG_VARIABLE) {
        return Some(process::watch(&target).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS));
    }
    let mut server = MockServer::new(std::env::var(mock::VARIABLE).ok()?);
    let Err(error) = mock::serve(|path, body| server.answer(path, body));
    eprintln!("{error:#}");
    Some(ExitCode::FAILURE)
}

/// What a running server loaded, and where.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerInfo {
    pub api: Api,
    pub placement: Placement,
    /// Why a GPU was expected.
    #[serde(rename = "sign_of_gpu")]
    pub gpu_hint: Option<String>,
    pub provenance: Provenance,
}

impl ServerInfo {
    /// Teacher forcing needs token ids, which Ollama neither takes nor gives.
    pub fn supports_teacher_forcing(&self) -> bool {
        self.api == Api::LlamaServer
    }
}

/// Why an arm has no more answers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// False if it did not start, or not with the libraries that the plan names.
    pub has_started: bool,
    pub reason: String,
    pub log: Vec<String>,
}

enum Client {
    Llama(Llama),
    Ollama(Ollama),
}

pub struct Server {
    client: Client,
    process: Option<Process>,
}

fn failure(mut process: Option<&mut Process>, error: &anyhow::Error, has_started: bool) -> Failure {
    let (start, mut reason) = (Instant::now(), format!("{error:#}"));
    while let Some(process) = process.as_mut().filter(|_| has_started && start.elapsed() < EXIT_DELAY) {
        if let Some(exit_description) = process.exit_description() {
            reason = format!("the server {exit_description}; {reason}");
            break;
        }
        std::thread::sleep(POLL);
    }
    Failure { has_started, reason, log: process.map(|process| process.log_end()).unwrap_or_default() }
}

/// llama-server refuses, then answers 503 while it loads, then 200.
fn await_ready(http: &Http, api: Api, mut process: Option<&mut Process>) -> Result<()> {
    let (start, path) = (Instant::now(), if api == Api::Ollama { "/api/version" } else { "/health" });
    loop {
        match http.send(path, None) {
            Ok(reply) if reply.status == 200 => return Ok(()),
            Ok(reply) if reply.status != 503 => return reply.parse(path),
            Err(error) if process.is_none() || crate::runner::interrupted() => return Err(error),
            _ => {}
        }
        if let Some(exit_description) = process.as_mut().and_then(|process| process.exit_description()) {
            bail!("the server {exit_description} before it was ready");
        }
        ensure!(start.elapsed() < http.timeout, "the server was not ready in {} s", http.timeout.as_secs());
        std::thread::sleep(POLL);
    }
}

impl Server {
    /// With a `preload`, an audit watches it.
    pub fn start(arm: &ServerArm, inputs: &RunInputs, preload: Option<&Preload>) -> Result<Self, Failure> {
        let mut process = None;
        let client = match arm.url.as_ref().filter(|_| !inputs.dry_run) {
            Some(url) => Self::connect(url, arm, inputs),
            None => Self::launch(arm, inputs, preload, &mut process),
        };
        match client {
            Ok(client) => Ok(Self { client, process }),
            Err(error) => Err(failure(process.as_mut(), &error, false)),
        }
    }

    fn connect(url: &str, arm: &ServerArm, inputs: &RunInputs) -> Result<Client> {
        let http = Http::new(url.to_owned(), Duration::from_secs(inputs.plan.timeout_seconds.into()));
        let api = match arm.api {
            Some(api) => api,
            None if http.send("/health", None).context(url.to_owned())?.status == 404 => Api::Ollama,
            None => Api::LlamaServer,
        };
        await_ready(&http, api, None).context(url.to_owned())?;
        if api == Api::LlamaServer {
            return Llama::new(http).map(Client::Llama);
        }
        let model = arm.model.as_ref().context("Ollama needs the name of one of its models: give it as the model")?;
        Ok(Client::Ollama(Ollama::new(http, model.display().to_string(), arm, &inputs.plan)))
    }

    /// `started` gets the process, whose log a failure needs.
    fn launch(
        arm: &ServerArm,
        inputs: &RunInputs,
        preload: Option<&Preload>,
        started: &mut Option<Process>,
    ) -> Result<Client> {
        let (api, mut tries) = (arm.api.unwrap_or(Api::LlamaServer), 1..PORT_TRIES);
        let (http, process) = loop {
            let (port, folder) = (launch::free_port()?, tempfile::Builder::new().prefix("ggml-conform-").tempdir()?);
            let mut command = launch::command(arm, api, inputs, port, folder.path())?;
            preload.iter().try_for_each(|preload| preload.apply(&mut command))?;
            let process = started.insert(Process::spawn(command, folder)?);
            let http =
                Http::new(format!("http://127.0.0.1:{port}"), Duration::from_secs(inputs.plan.timeout_seconds.into()));
            let is_port_taken = |line: &String| line.contains("couldn't bind") || line.contains("already in use");
            match await_ready(&http, api, Some(process)) {
                Err(_) if process.log_end().iter().any(is_port_taken) && tries.next().is_some() => {}
                ready => break ready.map(|()| (http, &*process))?,
            }
        };
        if api == Api::LlamaServer {
            return Llama::new(http).map(Client::Llama);
        }
        let ollama = Ollama::new(http, ollama::OWN_MODEL.to_owned(), arm, &inputs.plan);
        if let Some((file, sha256)) = arm.model.as_ref().and_then(|file| inputs.models.get_key_value(file)) {
            ollama.import(&ollama::store_in(process.folder()), file, sha256)?;
        }
        Ok(Client::Ollama(ollama))
    }

    pub fn fail(mut self, error: &anyhow::Error, has_started: bool) -> Failure {
        failure(self.process.as_mut(), error, has_started)
    }

    pub fn llama(&self) -> Option<&Llama> {
        if let Client::Llama(llama) = &self.client { Some(llama) } else { None }
    }

    /// What it has mapped by now. Servers load some libraries only when a batch needs them.
    pub fn mapped(&self) -> Result<Provenance> {
        self.process.as_ref().map_or_else(|| Ok(Provenance::default()), Process::mapped)
    }

    pub fn describe(&self, arm: &ServerArm, provenance: Provenance) -> Result<ServerInfo> {
        let (api, placement) = match (&self.client, &self.process) {
            (Client::Ollama(ollama), _) => (Api::Ollama, ollama.placement()?),
            (_, Some(_)) if arm.wants_cpu() => (Api::LlamaServer, Placement::Cpu),
            (_, Some(process)) => (Api::LlamaServer, Placement::of_log(&process.log_start())),
            (_, None) => (Api::LlamaServer, Placement::Unknown),
        };
        Ok(ServerInfo { api, placement, gpu_hint: placement::gpu_hint(arm), provenance })
    }

    /// Greedy, and from an empty cache.
    pub fn generate(&self, prompt: &str, tokens: usize, top: usize) -> Result<Generation> {
        match &self.client {
            Client::Llama(llama) => llama.generate(prompt.into(), tokens, top, false),
            Client::Ollama(ollama) => ollama.generate(prompt, tokens, top),
        }
    }

    /// The likeliest tokens after the first `position` of another run's `answer`.
    pub fn probe(&self, prompt: &str, answer: &Generation, position: usize) -> Result<Vec<Choice>> {
        let text = format!("{prompt}{}", answer.text_before(position));
        let Some(llama) = self.llama() else {
            return Ok(self
                .generate(&text, 1, PROBE_TOP)?
                .steps
                .first()
                .map_or_else(Vec::new, |step| step.top().to_vec()));
        };
        let ids = match answer.steps[..position].iter().map(|step| step.token.id).collect::<Option<Vec<_>>>() {
            Some(generated) => [llama.prompt_ids(prompt)?, generated].concat(),
            None => llama.prompt_ids(&text)?,
        };
        Ok(llama.force(&ids, None, PROBE_TOP, false)?.top)
    }
}
