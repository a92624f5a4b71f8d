//! Captures as cases, and failures that are cut down into them.

use std::path::Path;

use tempfile::TempDir;

use crate::builds::shared;
use crate::command::{Run, command};
use crate::cpu_variants::BUILD as FAULTY_PLUGINS;
use crate::planted::FAULTY_BUILD;

crate::tests![
    a_capture_runs_under_every_command_and_format,
    nodes_are_selected_by_op_by_pattern_and_by_id,
    shards_and_baselines_take_a_capture,
    a_bad_capture_is_refused_with_its_cause,
    a_saved_failure_is_small_and_passes_without_the_fault,
];

pub const BUILD_TESTS: crate::Tests = &[
    ("captures::compare_names_the_first_node_that_differs", compare_names_the_first_node_that_differs),
    ("captures::saved_weights_are_still_repacked", saved_weights_are_still_repacked),
    ("captures::a_crash_is_cut_down_too", a_crash_is_cut_down_too),
];

const ONE_ARM: &str = "--variant default --output csv";

/// A folder to run in, with `run.capture`: MUL_MAT, GET_ROWS, a fused RMS_NORM, SOFT_MAX and ADD.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/version-1.capture");
        std::fs::copy(fixture, folder.0.path().join("run.capture")).unwrap();
        folder
    }

    fn run(&self, flags: &str) -> Run {
        self.run_with("none", flags)
    }

    fn run_with(&self, fault: &str, flags: &str) -> Run {
        Run::of(command(flags).current_dir(self.0.path()).env("FAULT", fault).env("PLUGIN_FAULT", fault))
    }

    /// Runs a command that a report printed.
    fn repeat(&self, fault: &str, line: &str) -> Run {
        self.run_with(fault, &shlex::split(line).unwrap()[1..].join(" "))
    }

    /// Saves the case as `small.capture`, checks that the printed command fails, and gives the file's one id.
    fn cut_down(&self, fault: &str, flags: &str) -> String {
        let out = self.run_with(fault, &format!("explain --save small.capture {flags}")).exits(1).out;
        assert!(out.contains("cut down as far as it still fails") && out.contains("weights and activations"), "{out}");
        self.repeat(fault, out.rsplit_once("repeat: ").unwrap().1).exits(1);
        self.run("--cases small.capture --variant default,repack").exits(0);
        self.run("--cases small.capture --list").exits(0).out
    }
}

fn a_capture_runs_under_every_command_and_format() {
    let folder = Folder::new();
    let rows = folder.run("--cases run.capture --output csv").exits(0).rows();
    assert!(rows.len() >= 5 * 5 && rows.iter().all(|row| row["verdict"] == "pass"), "{rows:?}");
    for mode in ["support", "perf -o MUL_MAT"] {
        assert_eq!(
            folder.run(&format!("{mode} --cases run.capture {ONE_ARM}")).exits(0).column("op_name")[0],
            "MUL_MAT"
        );
    }
    for format in ["console", "json", "junit", "sql", "markdown", "html"] {
        let flags = format!("--cases run.capture --variant default --plant odd-block-dropped --output {format}");
        assert!(folder.run(&flags).exits(1).out.contains("name=ffn_out-11_view"), "{format}");
    }
    let explained = folder.run("explain --cases run.capture -o GET_ROWS(node=1) --variant default").exits(0).out;
    assert!(explained.contains("When it was saved, CPU gave the same bits."), "{explained}");
    folder.run("fuzz --cases run.capture").refuses(&["cannot use a capture"]);
}

fn nodes_are_selected_by_op_by_pattern_and_by_id() {
    let folder = Folder::new();
    let listed = |flags: &str| folder.run(&format!("--cases run.capture --list {flags}")).exits(0).out;
    let all = listed("");
    let all: Vec<_> = all.lines().collect();
    assert_eq!(listed("-o soft_max,RMS_NORM").lines().collect::<Vec<_>>(), all[2..4]);
    assert_eq!(listed("-p src0=q8_0").trim(), all[0]);
    assert_eq!(listed(&format!("-o {}", all[2])).trim(), all[2]);
    assert_eq!(listed("-o ADD(node=4)").trim(), all[4]);
    folder.run("--cases run.capture -o ADD(node=3)").refuses(&["run.capture has no `ADD(node=3)`"]);
    folder.run(&format!("-o {}", all[0])).refuses(&["name that file with --cases"]);

    let failed = folder.run("--cases run.capture --plant odd-block-dropped --variant default").exits(1).out;
    let line = failed.lines().find_map(|line| line.trim().strip_prefix("repeat: ")).unwrap();
    assert_eq!(folder.repeat("none", &format!("{line} --output csv")).exits(1).column("verdict"), ["fail"]);
}

fn shards_and_baselines_take_a_capture() {
    let folder = Folder::new();
    for shard in [1, 2] {
        folder.run(&format!("--cases run.capture {ONE_ARM} --shard {shard}/2 --output-file {shard}.csv")).exits(0);
    }
    folder.run("report 1.csv 2.csv --output-file all.csv").exits(0);
    let again = format!("--cases run.capture {ONE_ARM} --baseline all.csv");
    assert_eq!(folder.run(&again).exits(0).rows().len(), 5);
    folder.run(&format!("{again} --plant odd-block-dropped")).exits(1);
    folder.run("compare --results all.csv --cases run.capture --require identical").exits(0);
    folder.run("compare --results all.csv").refuses(&["name that file with --cases"]);
    folder.run("--cases run.capture --output-file run.capture").refuses(&["would replace the input"]);
    folder.run("explain --cases run.capture -o ADD(node=4) --save run.capture").refuses(&["would replace the input"]);
}

fn a_bad_capture_is_refused_with_its_cause() {
    let folder = Folder::new();
    let mut bytes = std::fs::read(folder.0.path().join("run.capture")).unwrap();
    std::fs::write(folder.0.path().join("renamed.txt"), &bytes[..bytes.len() - 1]).unwrap();
    folder.run("--cases renamed.txt").refuses(&["renamed.txt", "cut short"]);
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(folder.0.path().join("run.capture"), bytes).unwrap();
    folder.run("--cases run.capture").refuses(&["do not match their hash"]);
    folder.run("--cases missing.capture").refuses(&["missing.capture"]);
}

fn a_saved_failure_is_small_and_passes_without_the_fault() {
    let faults = [
        ("odd-block-dropped", "MUL_MAT(type_a=q8_0,m=40,n=9,k=96)", "result=f32[1],src0=q8_0[32],src1=f32[32]"),
        ("weight-row-stride", "MUL_MAT(type_a=q4_0,m=9,n=3,k=64,k_v=128)", "src0=q4_0[32,2],src1=f32[32]"),
        ("fused-weight-is-one-row", "RMS_NORM_MUL_ADD(ne=[16,5,4,3])", "RMS_NORM+MUL+ADD,result=f32[1,1,1,2]"),
    ];
    for (fault, case, smallest) in faults {
        let id = Folder::new().cut_down("none", &format!("{case} --plant {fault} --variant default"));
        assert!(id.contains(smallest), "{id}");
    }
}

fn compare_names_the_first_node_that_differs() {
    let (folder, builds) =
        (Folder::new(), [&shared().unwrap(), &*FAULTY_BUILD].map(|build| build.display().to_string()));
    let flags = format!("compare --cases run.capture --ggml {} --ggml {}", builds[0], builds[1]);
    assert!(!folder.run(&flags).exits(0).out.contains("first node"));
    let out = folder.run_with("scale", &flags).exits(1).out;
    assert!(out.contains("first node that differs: MUL_MAT(node=0,name=ffn_out-11_view,layer=11"), "{out}");
    folder.repeat("scale", out.lines().find_map(|line| line.trim().strip_prefix("repeat: ")).unwrap()).exits(1);
}

fn saved_weights_are_still_repacked() {
    let flags = format!("MUL_MAT(type_a=q4_0,m=64,n=5) --variant isa-old-repack --ggml {}", FAULTY_PLUGINS.display());
    let id = Folder::new().cut_down("repacked", &flags);
    assert!(id.contains("src0=q4_0[32,8]") || id.contains("src0=q4_0[32,4]"), "{id}");
}

fn a_crash_is_cut_down_too() {
    let flags = format!("MUL_MAT(m=7,n=4,k=8) --variant isa-old --ggml {}", FAULTY_PLUGINS.display());
    let id = Folder::new().cut_down("abort", &flags);
    assert!(id.contains("result=f32[7],src0=f32[1,7],src1=f32[1]"), "{id}");
}
