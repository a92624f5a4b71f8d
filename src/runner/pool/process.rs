//! A worker, as the supervisor sees it.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};

use super::log::Log;
use super::watchdog;
use crate::cases::Variant;
use crate::ggml::{Source, kernel_switches};
use crate::runner::protocol::link::{Link, WINDOW_BYTES, open_window};
use crate::runner::protocol::{Reply, Request, WORKER_VARIABLE};
use crate::util::platform;

/// Some backends compile their kernels as they start.
pub const START_TIMEOUT: Duration = Duration::from_secs(300);

/// Why a worker did not answer.
#[derive(Debug)]
pub enum NoReply {
    Crash(String),
    Timeout(String),
}

pub struct Worker {
    child: Child,
    link: Link<ChildStdout, ChildStdin>,
    log: Log,
}

impl Worker {
    /// `wrapper` is a program, with its arguments, that starts the worker.
    pub fn spawn(source: &Source, variant: &Variant, wrapper: &[OsString]) -> Result<Self> {
        let program = std::env::current_exe().context("cannot find this program's own file")?.into_os_string();
        let words: Vec<&OsString> = wrapper.iter().chain([&program]).collect();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).env(WORKER_VARIABLE, std::process::id().to_string());
        // ggml would start a debugger on every abort.
        command.env("GGML_NO_BACKTRACE", "1").env("RUST_BACKTRACE", "0");
        if !wrapper.is_empty() {
            command.env(kernel_switches::SANITIZED, "1");
        }
        if std::env::var_os("OMP_WAIT_POLICY").is_none() {
            // Idle backend threads must not spin on the cores that the reference needs.
            command.env("OMP_WAIT_POLICY", "passive");
        }
        if let Source::Libraries(libraries) = source {
            let inherited = std::env::var_os(platform::LIBRARY_PATH).filter(|path| !path.is_empty());
            let inherited = inherited.iter().flat_map(std::env::split_paths);
            let path = std::env::join_paths(libraries.folders().map(Into::into).chain(inherited));
            command.env(platform::LIBRARY_PATH, path.context("the loader cannot take the build's folder")?);
        }
        for name in &variant.unset {
            command.env_remove(name);
        }
        command.envs(&variant.env);
        variant.setup.apply_to_worker(&mut command)?;

        let (log, log_stream) = Log::new().context("cannot create a temporary file")?;
        platform::in_own_group(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log_stream));
        let mut child = command.spawn().with_context(|| format!("cannot start {}", words[0].display()))?;
        watchdog::watch(child.id(), log.clone());
        let (replies, requests) = child.stdout.take().zip(child.stdin.take()).context("the worker has no pipes")?;
        Ok(Self { child, link: Link::new(replies, requests), log })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Offers the worker shared memory. Where the system or the worker refuses, tensors go through the pipes.
    pub fn share_memory(&mut self, timeout: Duration) -> Result<(), NoReply> {
        let Ok((_open_meanwhile, path)) = platform::shared_file(WINDOW_BYTES as u64) else { return Ok(()) };
        if let Some(window) = open_window(&path)
            && let (Reply::Ready, _) = self.ask(&Request::Share(path), &[], 0, timeout)?
        {
            self.link.window = Some(window);
        }
        Ok(())
    }

    /// If there is no reply, the worker is gone.
    pub fn ask(
        &mut self,
        request: &Request,
        tensors: &[&[u8]],
        result_bytes: usize,
        timeout: Duration,
    ) -> Result<(Reply, Vec<u8>), NoReply> {
        watchdog::set_timeout(self.child.id(), Some(timeout));
        let mut exchange = || {
            self.log.clear()?;
            self.link.send(request, tensors)?;
            self.link.receive(result_bytes)
        };
        match exchange() {
            Ok((reply, mut tensors)) if !self.log.is_flooded() => {
                watchdog::set_timeout(self.child.id(), None);
                Ok((reply, tensors.pop().unwrap_or_default()))
            }
            failed => {
                let garbled = failed.is_err_and(|error| error.kind() == ErrorKind::InvalidData);
                Err(self.end(garbled, timeout))
            }
        }
    }

    fn end(&mut self, garbled: bool, timeout: Duration) -> NoReply {
        let timed_out = watchdog::kill(self.child.id());
        let status = self.child.wait();
        match status {
            _ if self.log.is_flooded() => NoReply::Crash(self.with_log("flooded its output")),
            _ if timed_out => NoReply::Timeout(self.with_log(&format!("no answer in {} s", timeout.as_secs_f64()))),
            Ok(status) if !garbled => NoReply::Crash(self.with_log(&describe(status))),
            _ => NoReply::Crash(self.with_log("sent a garbled answer")),
        }
    }

    /// `message`, and then what the worker printed during the last request.
    pub fn with_log(&self, message: &str) -> String {
        let printed = self.log.digest();
        if printed.is_empty() { message.to_owned() } else { format!("{message}: {printed}") }
    }

    /// Lets the worker end by itself, so that its wrapper can write a report.
    pub fn finish(&mut self, timeout: Duration) {
        if self.link.writer.take().is_some() {
            watchdog::set_timeout(self.child.id(), Some(timeout));
            // The pipe closes when the wrapper has ended too. An error says the same.
            let _ = std::io::copy(&mut self.link.reader, &mut std::io::sink());
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        watchdog::kill(self.child.id());
        let _ = self.child.wait();
    }
}

fn describe(status: ExitStatus) -> String {
    platform::crash_name(status).map_or_else(|| format!("ended with {status}"), str::to_owned)
}
