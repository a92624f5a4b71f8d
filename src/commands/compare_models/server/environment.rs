//! Which of our own variables a server inherits.
//!
//! Each flag of a server is also a variable, and a user's shell may hold those of another server: its log file, its
//! API keys, a model to download. New ones come with every release, so the safe ones are listed and not the others.

use crate::numerics::precision::Environment;

/// The starts of the names that the servers read. `AIP_` moves llama-server's port and routes.
const SERVER_PREFIXES: [&str; 5] = ["LLAMA_", "OLLAMA_", "MTMD_", "AIP_", "HF_TOKEN"];

/// These only choose where and how a model is computed.
const INHERITED: [&str; 22] = [
    "LLAMA_ARG_BATCH",
    "LLAMA_ARG_CACHE_TYPE_K",
    "LLAMA_ARG_CACHE_TYPE_V",
    "LLAMA_ARG_CPU_MOE",
    "LLAMA_ARG_DEVICE",
    "LLAMA_ARG_FIT",
    "LLAMA_ARG_FLASH_ATTN",
    "LLAMA_ARG_KV_OFFLOAD",
    "LLAMA_ARG_MAIN_GPU",
    "LLAMA_ARG_N_CPU_MOE",
    "LLAMA_ARG_N_GPU_LAYERS",
    "LLAMA_ARG_OVERRIDE_TENSOR",
    "LLAMA_ARG_REPACK",
    "LLAMA_ARG_SPLIT_MODE",
    "LLAMA_ARG_TENSOR_SPLIT",
    "LLAMA_ARG_THREADS",
    "LLAMA_ARG_UBATCH",
    "OLLAMA_FLASH_ATTENTION",
    "OLLAMA_KV_CACHE_TYPE",
    "OLLAMA_LIBRARY_PATH",
    "OLLAMA_LLM_LIBRARY",
    "OLLAMA_VULKAN",
];

/// Windows ignores the letter case of names.
fn variables() -> impl Iterator<Item = (String, String)> {
    let name = |name: String| if cfg!(windows) { name.to_uppercase() } else { name };
    std::env::vars_os()
        .filter_map(move |(key, value)| Some((name(key.into_string().ok()?), value.to_string_lossy().into())))
}

/// The names of the variables that are set here, and that no server gets.
pub fn withheld() -> Vec<String> {
    let is_for_servers = |name: &str| SERVER_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    variables()
        .map(|(name, _)| name)
        .filter(|name| is_for_servers(name) && !INHERITED.contains(&name.as_str()))
        .collect()
}

/// The variables that servers get from here, and that can change their answers.
pub fn inherited() -> Environment {
    let is_switch = |name: &str| name.starts_with("GGML_") && !name.starts_with("GGML_CONFORM");
    variables().filter(|(name, _)| is_switch(name) || INHERITED.contains(&name.as_str())).collect()
}
