//! Where a server computes. Both servers fall back to the CPU without complaint.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::commands::compare_models::plan::Arm;
use crate::util::platform;

const GPU_BACKENDS: [&str; 8] = ["cuda", "hip", "metal", "vulkan", "sycl", "musa", "cann", "opencl"];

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

impl Placement {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gpu => "GPU",
            Self::Split => "GPU and CPU",
            Self::Cpu => "CPU",
            Self::Unknown => "unknown",
        }
    }

    /// From llama-server's log. Newer builds only list their devices, and take every GPU among them.
    pub fn of_log(log: &str) -> Self {
        static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
            [
                r"offloaded (\d+)/(\d+) layers to GPU",
                r"(?:using device | - )(?:CUDA|ROCm|Vulkan|Metal|MTL|SYCL|MUSA|CANN|GPUOpenCL)\d*\s*[:(]",
                r"device_info:|model buffer size",
            ]
            .map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
        });
        let [layers, gpu, any_device] = &*PATTERNS;
        match layers.captures(log).map(|found| found.extract().1) {
            _ if !gpu.is_match(log) && any_device.is_match(log) => Self::Cpu,
            Some(["0", _]) => Self::Cpu,
            Some([offloaded, all]) if offloaded != all => Self::Split,
            _ if gpu.is_match(log) => Self::Gpu,
            _ => Self::Unknown,
        }
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Why the arm seems meant for a GPU, if it does.
pub fn sign_of_gpu(arm: &Arm) -> Option<String> {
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

    #[test]
    fn logs_of_old_and_new_builds_tell_the_placement() {
        let used = "using device CUDA0 (NVIDIA H200) - 1 MiB free\nCPU_Mapped model buffer size = 1\n";
        for (log, placement) in [
            (format!("{used}offloaded 31/31 layers to GPU"), Placement::Gpu),
            (format!("{used}offloaded 3/31 layers to GPU"), Placement::Split),
            (format!("{used}offloaded 0/31 layers to GPU"), Placement::Cpu),
            ("offloaded 31/31 layers to GPU\nCPU_Mapped model buffer size = 1".into(), Placement::Cpu),
            ("I device_info:\nI   - BLAS    : MKL (0 MiB)\nI   - CPU     : AMD".into(), Placement::Cpu),
            ("I device_info:\nI   - Vulkan0 : Radeon\nI   - CPU     : AMD".into(), Placement::Gpu),
            (String::new(), Placement::Unknown),
        ] {
            assert_eq!(Placement::of_log(&log), placement, "{log}");
        }
    }
}
