//! Finds ggml's libraries in a build tree, an install prefix, a release archive or Ollama's folder.

use std::collections::HashSet;
use std::env::consts::DLL_EXTENSION;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::util::platform;

/// Where the base library may be, below the folder that the user names.
const PLACES: [&str; 13] = [
    "",
    "bin",
    "bin/Release",
    "lib",
    "lib64",
    "lib/ollama",
    "ollama",
    "src",
    "ggml/src",
    "build/bin",
    "build/bin/Release",
    "build/src",
    "build/lib/ollama",
];

/// These have no device of their own. `rpc` would reach for the network.
const NOT_BACKENDS: [&str; 2] = ["base", "rpc"];

/// Backends that compute on the host, whatever device type they give.
pub const HOST_BACKENDS: [&str; 3] = ["CPU", "BLAS", "ZenDNN"];

/// One backend of a build.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Libraries {
    pub base: PathBuf,
    pub plugin: PathBuf,
}

/// The `cpu-haswell` of `libggml-cpu-haswell.so.0`.
fn component(path: &Path) -> Option<&str> {
    let name = path.file_name()?.to_str()?;
    let (stem, extensions) = name.strip_prefix("lib").unwrap_or(name).strip_prefix("ggml-")?.split_once('.')?;
    // Plugins are `.so` files on macOS too.
    let is_library = |part: &str| part == DLL_EXTENSION || part == "so";
    let is_version = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let parts = || extensions.split('.');
    (parts().any(is_library) && parts().all(|part| is_library(part) || is_version(part))).then_some(stem)
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn subfolders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(folder).into_iter().filter(|path| path.is_dir())
}

fn base_below(folder: &Path) -> Option<PathBuf> {
    PLACES
        .iter()
        .flat_map(|place| entries(&folder.join(place)))
        .find(|path| component(path) == Some("base") && path.is_file())
}

impl Libraries {
    /// Every backend library of the build in `folder`.
    pub fn find(folder: &Path) -> Result<Vec<Self>> {
        let root = folder.canonicalize().with_context(|| format!("cannot open {}", folder.display()))?;
        ensure!(root.is_dir(), "{} is a file; --ggml takes the folder that holds ggml's libraries", folder.display());
        // An archive unpacks into a folder of its own.
        let bases: Vec<_> = base_below(&root)
            .map_or_else(|| subfolders(&root).filter_map(|sub| base_below(&sub)).collect(), |base| vec![base]);
        let base = match &bases[..] {
            [base] => base,
            [] => bail!(
                "no shared ggml-base library is in {}, nor in its {}. A static build cannot be loaded: configure it with -DBUILD_SHARED_LIBS=ON",
                folder.display(),
                PLACES[1..].join(", ")
            ),
            _ => bail!(
                "{} holds several builds; name one of: {}",
                folder.display(),
                bases.iter().filter_map(|base| base.parent()?.to_str()).collect::<Vec<_>>().join(", ")
            ),
        };

        let home = base.parent().context("a library lies in a folder")?;
        let mut folders = vec![home.to_owned()];
        if home.ends_with("lib") || home.ends_with("lib64") {
            folders.push(home.with_file_name("bin"));
        }
        folders.extend(subfolders(home));
        let mut seen = HashSet::new();
        let plugins = folders.iter().flat_map(|folder| entries(folder)).filter(|path| {
            component(path).is_some_and(|name| {
                !NOT_BACKENDS.contains(&name) && seen.insert((path.parent().map(Path::to_owned), name.to_owned()))
            })
        });
        let backends: Vec<_> = plugins.map(|plugin| Self { base: base.clone(), plugin }).collect();
        ensure!(
            !backends.is_empty(),
            "{} has ggml's base library, but no backend such as ggml-cpu or ggml-cuda",
            home.display()
        );
        Ok(backends)
    }

    /// `cpu` for all the CPU plugins, of which one is to be chosen.
    pub fn family(&self) -> &str {
        component(&self.plugin).and_then(|name| name.split('-').next()).unwrap_or_default()
    }

    /// Told from the library's name, since it may not load.
    pub fn is_for_gpu(&self) -> bool {
        !HOST_BACKENDS.iter().any(|backend| backend.eq_ignore_ascii_case(self.family()))
    }

    /// The `haswell` of a CPU plugin that is one of several.
    pub fn instruction_set(&self) -> Option<&str> {
        component(&self.plugin)?.strip_prefix("cpu-")
    }

    /// The function that starts a backend which was built for linking, not as a plugin.
    pub fn linked_entry_point(&self) -> String {
        let name = match self.family() {
            "vulkan" => "vk",
            "hip" | "musa" => "cuda",
            name => name,
        };
        format!("ggml_backend_{name}_reg")
    }

    /// Where the loader is to look for the libraries that these need.
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        [&self.plugin, &self.base].into_iter().filter_map(|path| path.parent())
    }

    pub fn contain(&self, text: &str) -> bool {
        [&self.base, &self.plugin].into_iter().any(|path| platform::file_contains(path, text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plugins(files: &[&str]) -> Result<Vec<String>> {
        let folder = tempfile::tempdir()?;
        let root = folder.path().canonicalize()?;
        for path in files.iter().map(|file| root.join(file)) {
            std::fs::create_dir_all(path.parent().unwrap())?;
            std::fs::write(path, "")?;
        }
        Ok(Libraries::find(&root)?
            .iter()
            .map(|found| found.plugin.strip_prefix(&root).unwrap().display().to_string())
            .collect())
    }

    #[test]
    fn ollama_keeps_gpu_plugins_in_subfolders() {
        let files =
            ["lib/ollama/libggml-base.so", "lib/ollama/libggml-cpu-x64.so", "lib/ollama/cuda_v12/libggml-cuda.so"];
        assert_eq!(plugins(&files).unwrap(), files[1..]);
    }

    #[test]
    fn a_prefix_keeps_plugins_in_bin_and_versions_count_once() {
        let files = [
            "lib/libggml-base.so.0",
            "lib/libggml-cpu.so",
            "lib/libggml-cpu.so.0.9",
            "lib/libggml-rpc.so",
            "bin/libggml-cuda.so",
        ];
        assert_eq!(plugins(&files).unwrap(), ["lib/libggml-cpu.so", "bin/libggml-cuda.so"]);
    }

    #[test]
    fn an_archive_may_have_one_folder_around_it_but_not_two_builds() {
        assert_eq!(
            plugins(&["b1/libggml-base.so", "b1/libggml-cpu.so", "b1/libggml-cuda.so.bak"]).unwrap(),
            ["b1/libggml-cpu.so"]
        );
        assert!(
            plugins(&["b1/libggml-base.so", "b2/libggml-base.so"]).unwrap_err().to_string().contains("several builds")
        );
        assert!(plugins(&["lib/libggml-base.a"]).unwrap_err().to_string().contains("BUILD_SHARED_LIBS"));
    }
}
