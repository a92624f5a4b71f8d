use std::env::var;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

const PRELOAD: &str = "src/backends/program/preload";
/// All that the reference and the judge are built from. See src/runner/pipeline/earlier_passes.rs.
const SOURCE: [&str; 3] = ["src", "references/codebooks", "Cargo.lock"];

fn main() {
    // `include_dir!` does not notice files that are added to an embedded folder.
    for path in ["cases", "references/profiles", "references/known"].into_iter().chain(SOURCE) {
        println!("cargo::rerun-if-changed={path}");
    }
    let mut hasher = DefaultHasher::new();
    SOURCE.iter().for_each(|path| hash_files(Path::new(path), &mut hasher));
    println!("cargo::rustc-env=SOURCE_HASH={:016x}", hasher.finish());

    let library = PathBuf::from(var("OUT_DIR").unwrap()).join("preload.so");
    if var("CARGO_CFG_TARGET_OS").unwrap() == "linux" && var("CARGO_CFG_TARGET_ENV").unwrap() == "gnu" {
        compile_preload(&library);
        // See src/backends/ggml/pipelines.rs.
        println!("cargo::rustc-link-arg=-Wl,--export-dynamic-symbol=vkGetInstanceProcAddr");
    } else {
        std::fs::write(library, []).unwrap();
    }
}

fn hash_files(path: &Path, hasher: &mut DefaultHasher) {
    let Ok(entries) = path.read_dir() else { return std::fs::read(path).ok().hash(hasher) };
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.iter().for_each(|path| hash_files(path, hasher));
}

/// The library that `audit` loads into a program.
fn compile_preload(library: &Path) {
    let mut rustc = Command::new(var("RUSTC").unwrap());
    rustc.args(["--edition=2024", "--crate-type=cdylib", "--crate-name=preload", "-Copt-level=2", "-Cstrip=symbols"]);
    rustc.args(["--target", &var("TARGET").unwrap(), "-o"]).arg(library).arg(Path::new(PRELOAD).join("lib.rs"));
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    assert!(rustc.status().unwrap().success(), "cannot compile {PRELOAD}");
}
