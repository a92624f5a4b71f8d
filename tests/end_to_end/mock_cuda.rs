//! What the runner does only on CUDA, shown on a build that `mock_cuda.c` makes of the CPU backend.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::LazyLock;

use crate::builds::library;
use crate::command::{Run, command};
use crate::stand_in::compile;

crate::tests![
    a_variant_ends_early_only_where_the_same_kernels_were_seen,
    a_first_call_that_is_wrong_fails_although_the_later_ones_are_right,
    a_variant_with_the_same_environment_and_calls_makes_none,
    batch_variance_is_measured_only_where_all_calls_are_made,
    no_tracer_slows_what_is_timed,
    a_worker_outlives_only_a_short_overrun_or_a_missing_write,
    no_priming_graph_is_one_that_ggml_refuses,
    a_result_is_read_where_the_backend_moved_it,
];

static BUILD: LazyLock<PathBuf> = LazyLock::new(|| {
    let build = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap().keep();
    compile("mock_cuda.c", &build.join("libcupti.so"), &["-DCUPTI".into(), "-Wl,-soname,libcupti.so".into()]);
    let real = library("libggml-base.so");
    let flags = [
        format!("-DREAL_BASE={real:?}"),
        format!("-Wl,--no-as-needed,-rpath,{}", real.parent().unwrap().display()),
        real.display().to_string(),
        "-ldl".to_owned(),
    ];
    compile("mock_cuda.c", &build.join("libggml-base.so"), &flags);
    std::os::unix::fs::symlink(library("libggml-cpu.so"), build.join("libggml-cpu.so")).unwrap();
    build
});

const SMALL: &str = "[8,2,1,1]";
const LARGE: &str = "[1024,256,1,1]";

fn workers(calls: Vec<(String, String)>) -> usize {
    calls.into_iter().map(|call| call.0).collect::<BTreeSet<_>>().len()
}

/// The run, and the process and the kernel of each call.
fn calls(flags: &str, variables: &[(&str, &str)]) -> (Run, Vec<(String, String)>) {
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut command = command(&format!("{flags} -j 1 --output csv"));
    let run = Run::of(command.arg("--ggml").arg(&*BUILD).env("CALLS", log.path()).envs(variables.iter().copied()));
    let lines = std::fs::read_to_string(log).unwrap();
    (run, lines.lines().map(|line| line.split_once(' ').map(|(a, b)| (a.into(), b.into())).unwrap()).collect())
}

fn a_variant_ends_early_only_where_the_same_kernels_were_seen() {
    let counts = |ne, variables| {
        let (run, calls) = calls(&format!("-o SQR(ne={ne}) --variant default,cublas-f32,fusion-off"), variables);
        assert_eq!(run.exits(0).column("verdict"), ["pass"; 3]);
        ["fused", "cublas", "unfused"].map(|kernel| calls.iter().filter(|call| call.1 == kernel).count())
    };
    assert_eq!(counts(SMALL, &[]), [5, 1, 6]);
    assert_eq!(counts(SMALL, &[("SILENT", "1")]), [5, 5, 5]);
    assert_eq!(counts(LARGE, &[]), [2, 1, 3]);
}

fn a_first_call_that_is_wrong_fails_although_the_later_ones_are_right() {
    for ne in [SMALL, LARGE] {
        let (run, _) = calls(&format!("-o SQR(ne={ne}) --variant default,cublas-f32"), &[("WRONG_ONCE", "1")]);
        assert_eq!(run.exits(1).column("verdict"), ["pass", "fail"]);
    }
}

fn a_variant_with_the_same_environment_and_calls_makes_none() {
    let counts = |ne, variables| {
        let (run, calls) = calls(&format!("-o SQR(ne={ne}) --variant default,graphs-on"), variables);
        assert_eq!(run.exits(0).column("verdict"), ["pass"; 2]);
        (calls.len(), workers(calls))
    };
    assert_eq!(counts(SMALL, &[]), (5, 1));
    assert_eq!(counts(LARGE, &[]), (2 + 3, 1));
    assert_eq!(counts(SMALL, &[("GGML_CUDA_DISABLE_GRAPHS", "1")]), (5 + 5, 2));
}

fn batch_variance_is_measured_only_where_all_calls_are_made() {
    let is_measured = |variables, status| {
        let (run, _) = calls("-o SOFT_MAX(ne=[8,2,1,1]) --variant default,cublas-f32,fusion-off", variables);
        run.exits(status).column("batch_variance").iter().map(|figure| !figure.is_empty()).collect::<Vec<_>>()
    };
    assert_eq!(is_measured(&[], 0), [true, false, true]);
    assert_eq!(is_measured(&[("OVERRUN", "0")], 1), [false; 3]);
}

fn no_tracer_slows_what_is_timed() {
    let loads_cupti = |mode| {
        let (run, _) = calls(&format!("{mode} -o SQR(ne=[8,2,1,1]) --variant default,cublas-f32"), &[]);
        run.exits(0).out.contains("libcupti")
    };
    assert_eq!(["test", "perf"].map(loads_cupti), [true, false]);
}

fn a_worker_outlives_only_a_short_overrun_or_a_missing_write() {
    let workers = |fault| {
        let (run, calls) = calls("-o SQR(ne=[8,2,1,1]),SQR(ne=[9,2,1,1]) --variant default", &[fault]);
        assert_eq!(run.exits(1).column("verdict"), ["fail"; 2]);
        workers(calls)
    };
    assert_eq!([("OVERRUN", "0"), ("IDLE", "1"), ("OVERRUN", "500")].map(workers), [1, 1, 2]);
}

fn no_priming_graph_is_one_that_ggml_refuses() {
    let ids: Vec<_> = (2..60).map(|size| format!("SOFT_MAX(ne=[{size},1,1,1],mask=1,m_prec=f16)")).collect();
    let (run, calls) = calls(&format!("-o {} --variant default", ids.join(",")), &[]);
    run.exits(0);
    assert_eq!(workers(calls), 1);
}

fn a_result_is_read_where_the_backend_moved_it() {
    let (run, _) = calls("-o ADD_ADD(ne=[67,5,3,2]) --variant default", &[("MOVES_RESULT", "1")]);
    assert_eq!(run.exits(0).column("verdict"), ["pass"]);
}
