//! Where a server computes. Both servers fall back to the CPU without complaint.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::commands::compare_models::plan::ServerArm;
use crate::util::platform;

const GPU_BACKENDS: [&str; 8] = ["cuda", "hip", "metal", "vulkan", "sycl", "musa", "cann", "opencl"];
/// The starts of the names of buffers in which the CPU computes. Any other is a device's, a custom backend's too.
const HOST_BUFFERS: [&str; 3] = ["CPU", "AMX", "BLAS"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Placement {
    Gpu,
    /// Some layers are on the CPU.
    Split,
    Cpu,
    #[default]
    Unknown,
}

/// Whether the CPU computes for the device or the buffer of this name.
pub fn is_host(name: &str) -> bool {
    HOST_BUFFERS.iter().any(|host| name.starts_with(host)) || name.ends_with("_Host")
}

impl Placement {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gpu => "GPU",
            Self::Split => "GPU and CPU",
            Self::Cpu => "CPU",
            Self::Unknown => "unknown",
        }
    }

    /// From the buffers that llama-server allocated for its model, as its log lists them.
    pub fn of_log(log: &str) -> Self {
        static LINE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"offloaded (\d+)/(\d+) layers|(\S+) model buffer size = +([\d.]+)").expect("it is valid")
        });
        let (mut is_split, mut buffers) = (false, Vec::new());
        for line in LINE.captures_iter(log) {
            match line.get(3) {
                // The trial loads of `--fit` come first, and allocate nothing.
                Some(name) => buffers.extend((line[4].parse() != Ok(0.0)).then_some(name.as_str())),
                None if buffers.is_empty() => is_split = line[1] != line[2],
                // A draft model follows.
                None => break,
            }
        }
        match () {
            () if buffers.is_empty() => Self::Unknown,
            () if buffers.iter().copied().all(is_host) => Self::Cpu,
            () if is_split => Self::Split,
            () => Self::Gpu,
        }
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Why the arm seems meant for a GPU, if it does.
pub fn gpu_hint(arm: &ServerArm) -> Option<String> {
    let program = arm.setup.build.as_deref().filter(|_| !arm.wants_cpu())?;
    if let Some(device) = &arm.setup.device {
        return Some(format!("it asks for {device}"));
    }
    if let Some(library) = arm.setup.env.get("OLLAMA_LLM_LIBRARY").filter(|library| !library.starts_with("cpu")) {
        return Some(format!("OLLAMA_LLM_LIBRARY is {library}"));
    }
    let home = program.canonicalize().ok()?.parent()?.to_owned();
    let folders = [home.join("../lib"), home.join("../lib/ollama")];
    let subfolders = entries(&folders[1]).flat_map(|folder| entries(&folder));
    let files = entries(&home).chain(folders.iter().flat_map(|folder| entries(folder))).chain(subfolders);
    let backend = |file: PathBuf| {
        let name = platform::library_stem(&file)?.strip_prefix("ggml-")?;
        GPU_BACKENDS.contains(&name).then(|| format!("its build has ggml-{name}"))
    };
    files.chain(arm.setup.libraries.iter().cloned()).find_map(backend)
}

#[cfg(test)]
mod tests {
    use super::Placement;

    fn load(layers: &str, buffers: &[(&str, f32)]) -> String {
        let line =
            |(name, size): &(&str, f32)| format!("load_tensors: {name:>12} model buffer size = {size:8.2} MiB\n");
        let offloaded = (!layers.is_empty()).then(|| format!("load_tensors: offloaded {layers} layers to GPU\n"));
        offloaded.into_iter().chain(buffers.iter().map(line)).collect()
    }

    #[test]
    fn the_buffers_of_the_real_load_give_the_placement() {
        let (both, trial) = ([("CPU_Mapped", 28.7), ("CUDA0", 98.9)], load("31/31", &[("CUDA0", 0.0)]));
        for (log, placement) in [
            (load("31/31", &both), Placement::Gpu),
            (load("31/31", &[("Mine0", 98.9)]), Placement::Gpu),
            (trial.clone() + &load("3/31", &both), Placement::Split),
            (trial.clone() + &load("0/31", &[("CUDA_Host", 98.9)]), Placement::Cpu),
            (load("31/31", &both) + &load("0/9", &both[..1]), Placement::Gpu),
            (load("31/31", &[("CPU_Mapped", 98.9), ("CPU_REPACK", 9.0), ("AMX", 9.0)]), Placement::Cpu),
            (load("", &both[..1]), Placement::Cpu),
            // A device that is merely present says nothing about the model.
            ("I device_info:\nI   - Vulkan0 : Radeon\nI   - CPU     : AMD".into(), Placement::Unknown),
            (trial, Placement::Unknown),
        ] {
            assert_eq!(Placement::of_log(&log), placement, "{log}");
        }
    }
}
