//! `--ggml`, on the shared libraries that `just ggml cpu` builds.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::command::{Run, command};

crate::tests![
    the_quick_suite_passes_on_a_shared_build,
    ollamas_layout_is_found_through_the_variable,
    a_gpu_that_does_not_load_is_an_error_when_asked_for,
];

pub fn shared() -> Option<PathBuf> {
    std::env::var_os("GGML_CONFORM_TEST_BUILD").map(PathBuf::from)
}

pub fn library(name: &str) -> PathBuf {
    shared().expect("GGML_CONFORM_TEST_BUILD names a build").join("bin").join(name).canonicalize().unwrap()
}

/// Ollama's layout, with a CUDA plugin that is no library.
fn ollama() -> TempDir {
    let prefix = tempfile::tempdir().unwrap();
    let folder = prefix.path().join("lib/ollama");
    fs::create_dir_all(folder.join("cuda_v12")).unwrap();
    symlink(library("libggml-base.so"), folder.join("libggml-base.so")).unwrap();
    symlink(library("libggml-cpu.so"), folder.join("libggml-cpu-x64.so")).unwrap();
    fs::write(folder.join("cuda_v12/libggml-cuda.so"), [0; 4096]).unwrap();
    prefix
}

fn on(build: &Path, flags: &str) -> Run {
    Run::of(command(flags).arg("--ggml").arg(build))
}

fn the_quick_suite_passes_on_a_shared_build() {
    let run = on(&shared().unwrap(), "--output csv").exits(0);
    let verdicts = run.column("verdict");
    assert!(run.err.contains("libggml-cpu.so"));
    assert!(verdicts.iter().filter(|verdict| *verdict == "pass").count() * 10 > verdicts.len() * 8);
}

fn ollamas_layout_is_found_through_the_variable() {
    let prefix = ollama();
    let run = Run::of(command("-o MUL_MAT(n=1)").env("GGML_CONFORM_DIR", prefix.path())).exits(0);
    assert!(run.out.contains("libggml-cpu-x64.so"));
    assert!(run.err.contains("warning") && run.err.contains("invalid ELF header"), "{}", run.err);
}

fn a_gpu_that_does_not_load_is_an_error_when_asked_for() {
    on(ollama().path(), "-b CUDA0").refuses(&["CUDA0", "libggml-cuda.so", "invalid ELF header"]);
}
