//! The command that starts an arm's server.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::{environment, mock, ollama};
use crate::commands::compare::Require;
use crate::commands::compare_models::plan::{Api, ServerArm};
use crate::commands::compare_models::record::RunInputs;

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen on loopback")?.local_addr()?.port())
}

/// Our defaults are variables: an arm's own variables and arguments override them, and older builds ignore those
/// that they lack.
pub fn command(arm: &ServerArm, api: Api, inputs: &RunInputs, port: u16, folder: &Path) -> Result<Command> {
    let plan = &inputs.plan;
    let mut command = if inputs.dry_run {
        let mut command = Command::new(std::env::current_exe()?);
        // The mock server lets builds differ in their low bits, unless the plan is one that forbids it.
        let build = arm.setup.build.as_deref().filter(|_| plan.rule.require != Require::Identical);
        command.env(mock::VARIABLE, build.unwrap_or(Path::new("any")));
        command
    } else {
        Command::new(arm.setup.build.as_ref().context("the arm has no server")?)
    };
    for name in environment::withheld() {
        command.env_remove(name);
    }
    // ggml would start a debugger on an abort.
    command.env("GGML_NO_BACKTRACE", "1");
    match api {
        Api::LlamaServer => {
            command.args(&arm.args).env("LLAMA_ARG_CTX_SIZE", plan.context.to_string());
            // Neither other slots nor a cache in host memory may hold a prompt.
            command.env("LLAMA_ARG_N_PARALLEL", "1").env("LLAMA_ARG_CACHE_RAM", "0");
            // Current builds log where the model went only at this level. The variable was renamed after build 9222.
            command.env("LLAMA_ARG_LOG_VERBOSITY", "4").env("LLAMA_LOG_VERBOSITY", "4");
            // The user's `llama.cpp/config.ini` can set all that the withheld variables can.
            command.env(if cfg!(windows) { "APPDATA" } else { "XDG_CONFIG_HOME" }, folder);
            command.envs(plan.threads.map(|threads| ("LLAMA_ARG_THREADS", threads.to_string())));
            if let Some(device) = &arm.setup.device {
                command.args(["--device", if device.eq_ignore_ascii_case("cpu") { "none" } else { device }]);
            }
            command.arg("--model").arg(arm.model.clone().unwrap_or_default());
            command.arg("--slot-save-path").arg(folder.join(""));
            command.args(["--host", "127.0.0.1", "--port", &port.to_string()]);
        }
        Api::Ollama => {
            // It writes a key into its home, which must not be the user's.
            command.arg("serve").env("HOME", folder).env("USERPROFILE", folder);
            command.env("OLLAMA_NO_CLOUD", "1").env("OLLAMA_NUM_PARALLEL", "1");
        }
    }
    arm.setup.apply(&mut command)?;
    if api == Api::Ollama {
        command.env("OLLAMA_HOST", format!("127.0.0.1:{port}")).env("OLLAMA_MODELS", ollama::store_in(folder));
    }
    Ok(command)
}
