use std::env::var;
use std::path::{Path, PathBuf};
use std::process::Command;

const PRELOAD: &str = "src/backends/program/preload";

fn main() {
    // `include_dir!` does not notice files that are added to an embedded folder.
    for path in ["cases", "references/profiles", "references/known", PRELOAD, "src/backends/program/wire.rs"] {
        println!("cargo::rerun-if-changed={path}");
    }
    let library = PathBuf::from(var("OUT_DIR").unwrap()).join("preload.so");
    if var("CARGO_CFG_TARGET_OS").unwrap() == "linux" && var("CARGO_CFG_TARGET_ENV").unwrap() == "gnu" {
        compile_preload(&library);
        // See src/backends/ggml/pipelines.rs.
        println!("cargo::rustc-link-arg=-Wl,--export-dynamic-symbol=vkGetInstanceProcAddr");
    } else {
        std::fs::write(library, []).unwrap();
    }
}

/// The library that `audit` loads into a program.
fn compile_preload(library: &Path) {
    let mut rustc = Command::new(var("RUSTC").unwrap());
    rustc.args(["--edition=2024", "--crate-type=cdylib", "--crate-name=preload", "-Copt-level=2", "-Cstrip=symbols"]);
    rustc.args(["--target", &var("TARGET").unwrap(), "-o"]).arg(library).arg(Path::new(PRELOAD).join("lib.rs"));
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    assert!(rustc.status().unwrap().success(), "cannot compile {PRELOAD}");
}
