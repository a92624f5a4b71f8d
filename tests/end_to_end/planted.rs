//! Faults planted in a real shared build, by `faulty_base.c`.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crate::builds::{library, shared};
use crate::command::{Run, command};

crate::tests![
    one_dropped_term_of_4096_fails,
    a_scale_of_128_over_127_fails,
    a_known_finding_does_not_hide_a_dropped_key,
    memory_that_is_not_the_ops_is_watched,
    a_dying_backend_costs_one_row,
    a_stale_replay_fails_under_graphs_on,
    graphs_on_and_off_must_agree_bit_for_bit,
    an_interrupt_keeps_the_rows_and_leaves_no_process,
    a_killed_supervisor_leaves_no_process,
];

/// Makes a library that stands in for `real`.
pub fn compile(source: &str, defines: &[String], real: &Path, library: &Path) {
    let mut compile = Command::new("cc");
    compile.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/end_to_end").join(source));
    compile.args(["-shared", "-fPIC", "-Wall", "-Werror", "-o"]).arg(library);
    compile.arg("-I").arg(shared().unwrap().join("include")).args(defines);
    compile.arg(real).arg(format!("-Wl,-rpath,{}", real.parent().unwrap().display())).args(["-ldl", "-lm"]);
    assert!(compile.status().unwrap().success());
}

pub static FAULTY_BUILD: LazyLock<PathBuf> = LazyLock::new(|| {
    // nextest runs each test in a process of its own, so the folder must be this process's alone.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap().keep();
    let real = library("libggml-base.so");
    compile("faulty_base.c", &[format!("-DREAL_BASE={real:?}")], &real, &folder.join("libggml-base.so"));
    std::os::unix::fs::symlink(library("libggml-cpu.so"), folder.join("libggml-cpu.so")).unwrap();
    folder
});

pub fn faulty(fault: &str, flags: &str) -> Command {
    let mut command = command(flags);
    if !flags.contains("--variant") {
        command.args(["--variant", "default"]);
    }
    command.args(["--output", "csv", "--ggml"]).arg(&*FAULTY_BUILD).env("FAULT", fault);
    command
}

/// A file for `--known`, whose one finding selects every case of its example's op on the CPU.
pub fn known_file(name: &str, example: &str, symptom: &str) -> tempfile::NamedTempFile {
    let (op, _) = example.split_once('(').unwrap();
    let entry = format!(
        "[[finding]]\nname = '{name}'\nbackend = 'CPU'\nsummary = 's'\ncause = 'c'\nseen_on = ['x']\n\
         example = '{example}'\ncases = [{{ ops = ['{op}'] }}]\n{symptom}"
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, entry).unwrap();
    file
}

/// Every case is fine without the fault, and fails with it for a reason that no finding excuses.
#[track_caller]
pub fn expect_caught(fault: &str, flags: &str, message: &str) {
    Run::of(&mut faulty("none", flags)).exits(0);
    for row in Run::of(&mut faulty(fault, flags)).exits(1).rows() {
        assert!(
            row["verdict"] == "fail" && row["known"].is_empty() && row["error_message"].contains(message),
            "{row:?}"
        );
    }
}

fn long_products(dist: &str, types: &[&str]) -> String {
    let ids =
        types.iter().flat_map(|ty| [1, 32].map(|n| format!("MUL_MAT(type_a={ty},m=64,n={n},k=4096,dist={dist})")));
    format!("-o {}", ids.collect::<Vec<_>>().join(","))
}

const WEIGHTS: &[&str] =
    &["f32", "f16", "bf16", "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_K", "q3_K", "q4_K", "q5_K", "q6_K"];

fn one_dropped_term_of_4096_fails() {
    expect_caught("drop-term", &long_products("probe", WEIGHTS), "");
    expect_caught("drop-term", &long_products("uniform", &["f32", "f16"]), "");
}

fn a_scale_of_128_over_127_fails() {
    expect_caught("scale", &long_products("probe", WEIGHTS), "scaled by 1.00787");
    expect_caught("scale", &long_products("uniform", &["f32", "f16", "bf16", "q4_0", "q8_0", "q6_K"]), "");
}

fn a_known_finding_does_not_hide_a_dropped_key() {
    let attention = "-o FLASH_ATTN_EXT(hsk=64,hsv=64,nh=1,nb=2,kv_view=0";
    expect_caught("drop-key", &format!("{attention},kv=32768,dist=probe)"), "");
    // Without the planted fault, the finding is what excuses this case.
    let excused = format!("{attention},kv=256,causal=1)");
    assert_eq!(Run::of(&mut faulty("none", &excused)).column("known"), ["cpu-attention-sums-in-f16"]);
    expect_caught("drop-key", &excused, "");
}

fn memory_that_is_not_the_ops_is_watched() {
    expect_caught("overrun", "-o MUL_MAT(m=5,n=3)", "4 bytes after the result of MUL_MAT");
    expect_caught("change-input", "-o MUL_MAT(m=5,n=3)", "input `a`");
    expect_caught("skip", "-o MUL_MAT(m=5,n=3)", "15 elements of the result unwritten");
}

const AROUND_A_FATAL_CASE: &str = "-j 1 -o MUL_MAT(m=6),MUL_MAT(m=7),MUL_MAT(m=8)";

fn a_dying_backend_costs_one_row() {
    let faults = [
        ("abort", "crash", "planted abort", 120),
        ("segfault", "crash", "segmentation fault", 120),
        ("exit", "crash", "exit status: 0", 120),
        ("flood", "crash", "flooded its output: planted flood", 120),
        ("hang", "timeout", "no answer in 3 s", 3),
    ];
    for (fault, verdict, message, seconds) in faults {
        let run = Run::of(&mut faulty(fault, &format!("{AROUND_A_FATAL_CASE} --timeout {seconds}"))).exits(1);
        assert_eq!(run.column("verdict"), ["pass", verdict, "pass"], "{fault}");
        assert!(run.column("error_message")[1].contains(message) && run.out.len() < 16_384, "{}", run.out);
    }
}

fn a_stale_replay_fails_under_graphs_on() {
    // A large case has no warm-up calls but under that variant.
    let run = Run::of(&mut faulty("stale", "-o MUL_MAT(m=2048) --variant default,graphs-on")).exits(1);
    assert_eq!(run.column("verdict"), ["pass", "fail"]);
}

fn graphs_on_and_off_must_agree_bit_for_bit() {
    let flags = "-o MUL_MAT() --variant graphs-on,graphs-off";
    Run::of(&mut faulty("none", flags)).exits(0);
    let run = Run::of(&mut faulty("vary", flags)).exits(1);
    assert_eq!(run.column("error_message"), ["its bits differ from those under graphs-off", ""]);
}

pub fn wait_until<T>(what: &str, check: impl Fn() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(Instant::now() < deadline, "{what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Sends `signal` to the supervisor while a backend hangs, and checks that the worker ends.
fn signal_while_hanging(signal: &str) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut command = faulty("hang", AROUND_A_FATAL_CASE);
    let mut child = command.env("PID_FILE", file.path()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut stdout, mut out) = (BufReader::new(child.stdout.take().unwrap()), String::new());
    for _head_and_first_row in 0..2 {
        stdout.read_line(&mut out).unwrap();
    }
    let worker: u32 = wait_until("no backend hangs", || std::fs::read_to_string(file.path()).ok()?.trim().parse().ok());
    assert!(Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap().success());
    stdout.read_to_string(&mut out).unwrap();
    let run = Run::from(child.wait_with_output().unwrap());
    // A process that has ended has no program, even before anyone waits for it.
    wait_until("the worker lives on", || (!Path::new(&format!("/proc/{worker}/exe")).exists()).then_some(()));
    Run { out, ..run }
}

fn an_interrupt_keeps_the_rows_and_leaves_no_process() {
    let run = signal_while_hanging("INT").exits(130);
    assert_eq!(run.column("verdict"), ["pass"]);
    assert!(run.err.contains("interrupted"));
}

fn a_killed_supervisor_leaves_no_process() {
    assert_eq!(signal_while_hanging("KILL").column("verdict"), ["pass"]);
}
