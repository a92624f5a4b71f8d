//! The arms of servers, as `compare` takes them.

use std::path::Path;

use super::plan::ServerArm;
use super::server::{Placement, ServerInfo};
use crate::cases::Setup;

/// It has the folder of the ggml that the server really loaded, and no variable of the server's own.
fn setup(arm: &ServerArm, loaded: Option<&ServerInfo>) -> Option<Setup> {
    let mut mapped = loaded.iter().flat_map(|loaded| &loaded.provenance.libraries);
    let base = mapped.find(|library| library.stem() == "ggml-base" && !arm.setup.libraries.contains(&library.path));
    let file = base.map(|library| library.path.as_path()).or(arm.setup.build.as_deref())?;
    let mut setup = Setup { build: file.parent().map(Path::to_owned), sha256: Default::default(), ..arm.setup.clone() };
    if let (Some(build), Some(backend)) = (&mut setup.build, setup.env.get("OLLAMA_LLM_LIBRARY")) {
        build.extend((!backend.starts_with("cpu")).then_some(backend));
    }
    // On a CPU, llama.cpp repacks the weights that it can.
    if loaded.is_some_and(|loaded| loaded.placement == Placement::Cpu) {
        (setup.device, setup.variant) = (Some("CPU".to_owned()), Some("repack".to_owned()));
    }
    setup.env.retain(|name, _| !name.starts_with("LLAMA_ARG_") && !name.starts_with("OLLAMA_"));
    Some(setup)
}

/// `None` for arms that differ only in the server's settings or in the model, since those have the same kernels.
pub fn differing(arms: [(&ServerArm, Option<&ServerInfo>); 2]) -> Option<[Setup; 2]> {
    let [ours, theirs] = arms.map(|(arm, loaded)| setup(arm, loaded));
    Some([ours?, theirs?]).filter(|[ours, theirs]| *ours != Setup { name: ours.name.clone(), ..theirs.clone() })
}
