//! A server with its model and settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::difference::is_flag;
use crate::cases::Setup;
use crate::util::redact;

/// We set where the server listens and what it loads.
const RESERVED_FLAGS: [&str; 7] =
    ["--host", "--port", "-m", "--model", "--api-prefix", "--api-key", "--slot-save-path"];
const RESERVED_VARIABLES: [&str; 2] = ["OLLAMA_HOST", "OLLAMA_MODELS"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    LlamaServer,
    Ollama,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ServerArm {
    /// Once resolved, its `build` is the server's program.
    #[serde(rename(serialize = "setup", deserialize = "*"), alias = "setup")]
    pub setup: Setup,
    /// A program, the folder of its build, or a URL.
    #[serde(skip_serializing)]
    server: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api: Option<Api>,
    /// A file, or behind a URL the name that the server knows it by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    /// Ollama takes its settings with each request.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub options: BTreeMap<String, Value>,
}

/// The program that `path` names, that lies in the build at `path`, or that a bare name finds on PATH.
fn find_program(folder: &Path, path: &Path) -> Option<PathBuf> {
    let located = Setup::locate(folder, path);
    let inside = ["llama-server", "bin/llama-server", "build/bin/llama-server", "ollama", "bin/ollama"];
    let search_path = std::env::var_os("PATH").filter(|_| path.components().count() == 1);
    let places = [located.clone()].into_iter().chain(inside.map(|name| located.join(name)));
    let places = places.chain(search_path.iter().flat_map(std::env::split_paths).map(|entry| entry.join(path)));
    let with_suffix = |place: &Path| PathBuf::from(format!("{}{}", place.display(), std::env::consts::EXE_SUFFIX));
    places.flat_map(|place| [with_suffix(&place), place]).find(|file| file.is_file())
}

/// Without `..`, but with the file's own name even if it is a link: that may tell a program what to be.
pub fn normalise(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
    Ok(folder.zip(path.file_name()).map_or_else(|| path.clone(), |(folder, name)| folder.join(name)))
}

impl ServerArm {
    pub fn of_server(server: &str, device: Option<String>, args: &[String]) -> Self {
        let setup = Setup { device, ..Setup::default() };
        Self { setup, server: Some(server.to_owned()), args: args.to_vec(), ..Self::default() }
    }

    pub fn name(&self) -> &str {
        &self.setup.name
    }

    pub fn named(&self, name: impl Into<String>) -> Self {
        let mut arm = self.clone();
        arm.setup.name = name.into();
        arm
    }

    /// The folder that tells this server from others, as in `stock` of `stock/build/bin/llama-server`.
    /// It is never the user's name, and holds no password.
    pub fn default_name(&self) -> String {
        let program =
            self.setup.build.as_ref().map(|program| PathBuf::from(&*redact::paths(&program.to_string_lossy())));
        let folders = program.iter().flat_map(|program| program.ancestors().skip(1));
        let mut names = folders.filter_map(|folder| folder.file_name()?.to_str());
        let host =
            self.url.as_deref().and_then(|url| url.trim_start_matches("http://").rsplit('@').next()?.split('?').next());
        let is_distinctive = |name: &&str| !["bin", "build", "Release", "~", "$USER"].contains(name);
        host.or_else(|| names.find(is_distinctive)).unwrap_or("server").to_owned()
    }

    /// Checks what was typed, and finds the files from `folder`. A dry run needs none of them.
    pub fn resolve(&mut self, folder: &Path, model: Option<&Path>, is_dry: bool) -> Result<()> {
        let places = [self.server.is_some(), self.setup.build.is_some(), self.url.is_some()];
        ensure!(places.iter().filter(|is_given| **is_given).count() == 1, "it needs one of `server` and `url`");
        match self.server.take() {
            Some(url) if url.contains("://") => self.url = Some(url),
            Some(path) => self.setup.build = Some(path.into()),
            None => {}
        }
        self.model = self.model.take().or(model.map(Path::to_owned));
        if let Some(url) = &mut self.url {
            ensure!(
                url.starts_with("http://"),
                "its URL does not start with http://, the only scheme that is supported"
            );
            *url = url.trim_end_matches('/').trim_end_matches("/v1").to_owned();
            // `CPU` sets nothing there, and only says that no GPU is meant.
            let device = self.setup.device.clone().filter(|_| self.wants_cpu());
            let has_no_settings =
                self.args.is_empty() && self.setup == Setup { name: self.name().into(), device, ..Setup::default() };
            ensure!(
                has_no_settings,
                "a server behind a URL runs already, and takes no arguments, variables or libraries"
            );
            return Ok(());
        }

        let typed = self.setup.build.clone().expect("an arm without a URL has a program");
        if is_dry {
            (self.setup.libraries, self.setup.sha256) = Default::default();
        }
        self.setup.resolve(folder)?;
        match find_program(folder, &typed) {
            Some(program) => self.setup.build = Some(normalise(&program)?),
            None if is_dry => {}
            None => bail!("found no llama-server or ollama at {}", Setup::locate(folder, &typed).display()),
        }
        let program = self.setup.build.as_deref().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
        let api = *self.api.get_or_insert(if program.contains("ollama") { Api::Ollama } else { Api::LlamaServer });
        match &self.model {
            Some(model) => self.model = Some(normalise(&Setup::locate(folder, model))?),
            None => ensure!(is_dry, "it has no model: give --model, or `model` in the plan"),
        }
        self.validate(api)
    }

    fn validate(&mut self, api: Api) -> Result<()> {
        // People write "-fa off" as one word.
        let split = |word: &String| if is_flag(word) { shlex::split(word) } else { Some(vec![word.clone()]) };
        self.args =
            self.args.iter().map(split).collect::<Option<Vec<_>>>().context("`args` has an open quote")?.concat();
        let flags = self.args.iter().filter(|word| RESERVED_FLAGS.contains(&word.as_str()));
        if let Some(word) =
            flags.chain(self.setup.env.keys().filter(|name| RESERVED_VARIABLES.contains(&&***name))).next()
        {
            bail!("{word} is set by compare-models: name the model with `model`, or a running server with `url`");
        }
        if api == Api::Ollama {
            ensure!(self.args.is_empty(), "`ollama serve` takes no `args`: use `env` or `options`");
            ensure!(self.setup.device.is_none() || self.wants_cpu(), "Ollama takes no `device` but CPU: use `env`");
        } else {
            ensure!(self.options.is_empty(), "`options` are Ollama's; llama-server takes `args`");
        }
        Ok(())
    }

    pub fn asks_for_drafts(&self) -> bool {
        let is_draft_model = |word: &String| ["-md", "--model-draft", "--spec-draft-model"].contains(&word.as_str());
        self.args.iter().any(is_draft_model)
            || self.args.windows(2).any(|pair| pair[0] == "--spec-type" && pair[1] != "none")
    }

    /// Whether it asks for no GPU.
    pub fn wants_cpu(&self) -> bool {
        let has = |flags: &[&str], value: &str| {
            self.args.windows(2).any(|pair| flags.contains(&&*pair[0]) && pair[1] == value)
        };
        let sets = |variable: &str, value: &str| self.setup.env.get(variable).is_some_and(|own| own == value);
        self.setup.device.as_deref().is_some_and(|device| device.eq_ignore_ascii_case("cpu"))
            || has(&["-ngl", "--gpu-layers", "--n-gpu-layers"], "0")
            || has(&["-dev", "--device"], "none")
            || sets("LLAMA_ARG_N_GPU_LAYERS", "0")
            || sets("LLAMA_ARG_DEVICE", "none")
            || self.options.get("num_gpu") == Some(&0.into())
    }
}
