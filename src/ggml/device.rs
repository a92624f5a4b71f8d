//! A device, and where its backend's code comes from.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Libraries;
use crate::util::platform;

/// Among a device's features, this makes it keep weights in its extra buffers.
pub const REPACKED: &str = "repacked";

/// The environment variables that [`Source::Kernels`] reads.
pub mod kernel_switches {
    pub const COMPUTE_TYPE: &str = "GGML_CUDA_CUBLAS_COMPUTE_TYPE";
    pub const DISABLE_GRAPHS: &str = "GGML_CUDA_DISABLE_GRAPHS";
    /// A folder whose `.cu` files replace the embedded ones.
    pub const KERNEL_FOLDER: &str = "GGML_CONFORM_KERNELS";
    /// Set in workers that run under Compute Sanitizer, from which guards would hide an overrun.
    pub const SANITIZED: &str = "GGML_CONFORM_SANITIZED";

    pub const ALL: [&str; 4] = [COMPUTE_TYPE, DISABLE_GRAPHS, KERNEL_FOLDER, SANITIZED];
}

/// Where a backend's code comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Source {
    /// ggml's CPU backend, linked into this program.
    Bundled,
    Libraries(Libraries),
    /// Our own CUDA kernel set.
    Kernels,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Device {
    pub source: Source,
    /// Its position among the source's devices.
    pub index: usize,
    /// What `-b` takes, such as `CUDA0`.
    pub name: String,
    /// What chooses the profile, such as `CUDA`.
    pub backend: String,
    pub description: String,
    pub is_gpu: bool,
    /// NVIDIA's compute capability.
    pub capability: Option<f32>,
    /// Bytes a second that its memory can deliver.
    pub peak_bandwidth: Option<f64>,
    /// The compile-time features that are on, those of a Vulkan device, and perhaps [`REPACKED`].
    pub features: Vec<String>,
    /// Libraries and drivers, each with its version.
    pub versions: Vec<(String, String)>,
    /// Set if its workers are remote: the identifiers in its libraries, which cannot be read from here.
    #[serde(skip)]
    pub remote_names: Option<Arc<[String]>>,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bundled => f.write_str("the bundled ggml"),
            Self::Libraries(libraries) => libraries.plugin.display().fmt(f),
            Self::Kernels => f.write_str("the CUDA kernel set"),
        }
    }
}

impl Device {
    pub fn is_remote(&self) -> bool {
        self.remote_names.is_some()
    }

    pub fn is_cuda(&self) -> bool {
        self.backend == "CUDA" || self.source == Source::Kernels
    }

    pub fn is_vulkan(&self) -> bool {
        self.backend == "Vulkan"
    }

    /// HIP and MUSA builds compile the source of ggml-cuda under names of their own.
    pub fn is_port_of_cuda(&self) -> bool {
        ["ROCm", "MUSA"].contains(&self.backend.as_str())
    }

    /// Whether the backend's code holds `name`, an environment variable or a function that ggml has today.
    pub fn mentions(&self, name: &str) -> bool {
        match &self.source {
            Source::Kernels => kernel_switches::ALL.contains(&name),
            Source::Libraries(libraries) => match &self.remote_names {
                // A linker may keep one string as the end of another.
                Some(names) => names.iter().any(|known| known.ends_with(name)),
                None => libraries.contain(&format!("{name}\0")),
            },
            Source::Bundled if name.starts_with("ggml_") => true,
            // This program holds those names too, and a NUL may happen to follow one.
            Source::Bundled if kernel_switches::ALL.contains(&name) => false,
            Source::Bundled => {
                std::env::current_exe().is_ok_and(|path| platform::file_contains(&path, &format!("{name}\0")))
            }
        }
    }
}
