//! `--ggml`, on the shared libraries that `just ggml cpu` builds.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::command::{Run, command};
use crate::planted::known_file;

crate::tests![
    the_quick_suite_passes_on_a_shared_build,
    ollamas_layout_is_found_through_the_variable,
    a_gpu_that_does_not_load_is_an_error_when_asked_for,
    a_cpu_in_the_place_of_a_gpu_is_a_gap,
    an_empty_path_or_name_is_refused,
    a_run_records_its_switches_and_its_rules,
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
    let run = Run::of(command("-b CPU -o MUL_MAT(n=1)").env("GGML_CONFORM_DIR", prefix.path())).exits(0);
    assert!(run.out.contains("libggml-cpu-x64.so"));
}

fn a_gpu_that_does_not_load_is_an_error_when_asked_for() {
    on(ollama().path(), "-b CUDA0").refuses(&["CUDA0", "libggml-cuda.so", "invalid ELF header"]);
}

/// The first value of that key, at any depth of a run's JSON.
fn member(run: &Run, key: &str) -> Value {
    fn find<'a>(value: &'a Value, key: &str) -> Option<&'a Value> {
        let inner = value.as_object().into_iter().flat_map(|object| object.values());
        value
            .get(key)
            .or_else(|| inner.chain(value.as_array().into_iter().flatten()).find_map(|inner| find(inner, key)))
    }
    find(&serde_json::from_str::<Value>(&run.out).expect(&run.err)["run"], key).expect(key).clone()
}

fn a_cpu_in_the_place_of_a_gpu_is_a_gap() {
    let (prefix, gap) =
        (ollama(), "no GPU is tested, since ggml-cuda cannot be used; `-b CPU` asks for the CPU in its place");
    let run = on(prefix.path(), "-o SQR() --output json").exits(2);
    assert_eq!(member(&run, "gaps"), json!([gap]));
    run.says(&["warning", "invalid ELF header"]);
    assert_eq!(member(&on(prefix.path(), "-b CPU -o SQR() --output json").exits(0), "gaps"), json!([]));
    for flags in ["explain SQR()", "selftest -o MUL_MAT", "compare -o SQR() --variant default,threads-1"] {
        on(prefix.path(), flags).refuses(&[gap]);
    }
}

fn an_empty_path_or_name_is_refused() {
    let cases = ["test", "support", "perf", "grad", "compare", "fuzz --count 1", "selftest", "explain"];
    for start in cases.map(|name| format!("{name} -o ADD()")).into_iter().chain(["inspect".to_owned()]) {
        for flag in ["--ggml", "-b", "--variant", "--variant-file", "--profile", "--known", "--plant"] {
            Run::of(command(&start).args([flag, ""])).refuses(&[flag]);
        }
        Run::of(command(&start).env("GGML_CONFORM_DIR", "")).refuses(&["GGML_CONFORM_DIR is empty"]);
    }
    for flag in ["--cases", "--model", "--test-file", "--output-file", "--baseline", "-o"] {
        Run::of(command("").args([flag, ""])).refuses(&[flag]);
    }
    if cfg!(feature = "bundled") {
        on(&shared().unwrap(), "compare -o ADD() -b CPU --ggml bundled").exits(0).says(&["the bundled ggml"]);
    }
}

fn a_run_records_its_switches_and_its_rules() {
    let run = |flags: &str| {
        let mut command = command(&format!("-o ADD() --variant default --output json {flags}"));
        Run::of(command.env("GGML_CPU_DISABLE_FUSION", "1").env("GGML_CONFORM_DIR", shared().unwrap())).exits(0)
    };
    let plain = run("");
    assert_eq!(member(&plain, "inherited"), json!({ "GGML_CPU_DISABLE_FUSION": "1" }));
    assert_eq!(member(&plain, "rules_digest"), member(&run("--seed 1"), "rules_digest"));

    let profile = include_str!("../../references/profiles/cpu.toml");
    let finding = |message| fs::read_to_string(known_file("mine", "ADD()", message)).unwrap();
    let variant = |repeats| format!("[[variant]]\nname = 'default'\nrepeats = {repeats}");
    for (flag, texts) in [
        ("--profile", [profile.to_owned(), profile.replace("exp_ulps = ", "exp_ulps = 1")]),
        ("--known", [finding("message = 'a'"), finding("message = 'b'")]),
        ("--variant-file", [variant(1), variant(2)]),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let [before, after] = texts.map(|text| {
            fs::write(&file, text).unwrap();
            member(&run(&format!("{flag} {}", file.path().display())), "rules_digest")
        });
        assert_ne!(before, after, "{flag}");
    }
}
