//! A program of the user's, with a library preloaded into it that stops at each graph and takes requests.

#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod call;
#[cfg_attr(not(target_os = "linux"), path = "no_process.rs")]
mod process;
mod snapshot;
mod tensor;
mod uploads;
mod wire;

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};

pub use call::{Call, Failed, Lost};
pub use process::{Listener, Program};
pub use snapshot::Snapshot;
pub use tensor::Pick;
use uploads::Uploads;
pub use wire::{BackendInfo, GraphInfo, Span, Tensor};
use wire::{Channel, Event, SOCKET_VARIABLE};

use crate::ggml::{Device, Libraries, Source};
use crate::numerics::precision::Environment;
use crate::util::platform;

/// What makes a process report its graphs to a [`Listener`].
#[derive(Clone)]
pub struct Preload {
    library: PathBuf,
    socket: PathBuf,
}

impl Preload {
    /// The command's own variables must be set already.
    pub fn apply(&self, command: &mut Command) -> Result<()> {
        platform::preload(command.env(SOCKET_VARIABLE, &self.socket), std::slice::from_ref(&self.library))
    }
}

/// How a program ended.
pub enum Ending {
    Exited(i32),
    /// By a signal that asks for that.
    Stopped,
    /// With the signal's name.
    Crashed(String),
}

/// One thread of the program, or of a process that it has started.
pub struct Connection {
    channel: Channel,
    uploads: Arc<Mutex<Uploads>>,
}

impl Connection {
    /// Waits until the thread is about to compute a graph. `None` once it has ended.
    pub fn next_call(&mut self) -> Result<Option<Call<'_>>> {
        loop {
            match self.channel.receive() {
                Ok(Event::Graph { process, graph }) => return Ok(Some(Call::new(self, process, graph))),
                Ok(Event::Upload { process, upload }) => {
                    self.uploads.lock().expect("no holder panics").keep(process, &upload, &mut self.channel)?;
                }
                Ok(Event::Lacks { symbol }) => {
                    bail!("the program's ggml lacks {symbol}; builds before mid 2025 are not supported")
                }
                Err(_) => return Ok(None),
            }
        }
    }
}

impl BackendInfo {
    pub fn device(&self) -> Device {
        let resolve = |path: &String| std::fs::canonicalize(path).unwrap_or_else(|_| path.into());
        let libraries = Libraries { base: resolve(&self.base_library), plugin: resolve(&self.backend_library) };
        let version = Some(self.version.clone()).filter(|version| !version.is_empty());
        Device {
            source: Source::Libraries(libraries),
            index: 0,
            name: self.name.clone(),
            backend: self.backend.clone(),
            description: self.description.clone(),
            is_gpu: self.is_gpu,
            capability: self.capability.map(|[major, minor]| major as f32 + minor as f32 / 10.0),
            peak_bandwidth: None,
            features: self.features.clone(),
            versions: version.map(|version| ("ggml".to_owned(), version)).into_iter().collect(),
            remote_names: None,
        }
    }

    pub fn switches(&self) -> Environment {
        let pairs = self.environment.iter().filter_map(|variable| variable.split_once('='));
        pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }
}
