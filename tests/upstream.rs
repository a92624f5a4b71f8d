//! What someone who comes from `test-backend-ops` uses: its files of cases, `--show-coverage` and `grad`.

#[path = "end_to_end/command.rs"]
mod command;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use command::{Run, command, run};
use libtest_mimic::Trial;

macro_rules! tests {
    ($($test:ident),* $(,)?) => { &[$((stringify!($test), $test as fn())),*] };
}

type Tests = &'static [(&'static str, fn())];

const ON_THE_BUNDLED_BUILD: Tests = tests![
    tables_logs_and_lists_give_the_same_cases,
    our_own_output_is_read_back,
    ids_of_other_versions_keep_their_meaning,
    what_is_not_understood_is_named_and_the_rest_runs,
    a_typo_in_a_list_or_a_file_without_cases_is_refused,
    every_op_and_type_of_the_bundled_ggml_has_a_case,
    coverage_names_the_gaps,
    exported_ops_pass_and_their_ids_repeat_them,
    exports_that_cannot_be_kept_are_named,
    gradients_pass_or_are_unsupported,
    gaps_and_overflow_raise_no_alarm_in_a_gradient,
    a_fault_of_the_backward_pass_is_known_to_grad_alone,
];

fn main() -> ExitCode {
    let Some(arguments) = ggml_conform::libtest_arguments() else { return ExitCode::SUCCESS };
    let groups: [(Tests, bool); 2] = [
        (ON_THE_BUNDLED_BUILD, cfg!(feature = "bundled")),
        (tests![a_planted_factor_in_a_gradient_fails], shared_build().is_some()),
    ];
    let trials = groups.into_iter().flat_map(|(tests, can_run)| {
        tests.iter().map(move |&(name, test)| {
            let run = move || {
                test();
                Ok(())
            };
            Trial::test(name, run).with_ignored_flag(!can_run)
        })
    });
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}

/// `flags` end in the one that takes the file.
fn run_on(flags: &str, contents: impl AsRef<[u8]>) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    Run::of(command(flags).arg(file.path()))
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no `{part}` in: {text}"));
}

const RELU: &str = "type=f16,ne_a=[8,2,2,2],v=0";
const SCALE: &str = "type=f32,ne=[3,2,1,1],scale=2.500000,bias=1.000000,inplace=0";

fn tables_logs_and_lists_give_the_same_cases() {
    let files = [
        format!("op_name,op_params,cuda_supported\nRELU,\"{RELU}\",1\nSCALE,\"{SCALE}\",0\n"),
        format!(
            "ggml_cuda_init: found 1 device\n\"backend_name\",\"op_name\",\"op_params\",\"test_mode\"\n\
             \"CUDA0\",\"RELU\",\"{RELU}\",\"test\"\n[SCALE] ERR = 0.5 > 0.1 \"CUDA0\",\"SCALE\",\"{SCALE}\",\"test\"\n"
        ),
        format!("\u{feff}Op Params;Op Name\r\n{RELU};RELU\r\n;\r\n{SCALE};SCALE\r\n"),
        format!("\"CUDA0\",\"RELU\",\"{RELU}\",\"support\"\n\"CUDA0\",\"SCALE\",\"{SCALE}\",\"support\"\n"),
        format!(
            "2026-01-02T03:04:05.678Z Backend 1/2: CUDA0\n2026-01-02T03:04:06.001Z   RELU({RELU}): \x1b[1;32mOK\x1b[0m\n\
             [SCALE] NMSE = 0.3 > 0.1 ^[[0mSCALE({SCALE}): FAIL\nggml.c:9: GGML_ASSERT(ne0==4) failed\n\
             Failing tests:\n  SCALE({SCALE})\n"
        ),
        format!("# From a bug report\n\"RELU({RELU})\"\n\nSCALE({SCALE})  # flaky\n"),
    ];
    for file in files {
        let run = run_on("--list --cases", &file).exits(0);
        assert_eq!((run.out, run.err), (format!("RELU({RELU})\nSCALE({SCALE})\n"), String::new()), "{file}");
    }
}

fn our_own_output_is_read_back() {
    let selection = "-b CPU -o RELU(ne_a=[8,2,1,1],amax=1e5),SCALE(type=f16)";
    let ids = run(&format!("{selection} --list")).out;
    for output in ["csv", "matrix", "console", "console --strict"] {
        let mut printed: Vec<String> = run_on("--list --cases", run(&format!("{selection} --output {output}")).out)
            .out
            .lines()
            .map(Into::into)
            .collect();
        printed.sort();
        assert_eq!(printed, ids.lines().collect::<Vec<_>>(), "{output}");
    }
}

fn ids_of_other_versions_keep_their_meaning() {
    let product = "MUL_MAT(type_a=f16,type_b=f32,m=4,n=2,k=64,bs=[1,1],nr=[1,1],per=[0,1,2,3]";
    let tail = "kv=256,nb=1,mask=1,max_bias=0.000000,logit_softcap=0.000000";
    let translations = [
        (format!("{product},v=1)"), "k_v=128,o=1"),
        (format!("{product},v=0,o=1)"), "k_v=0,o=1"),
        (format!("{product},k_v=0,o=1,src_overlap=0,m_v=0,pad=0)"), "src_overlap=0)"),
        (format!("FLASH_ATTN_EXT(hs=64,nh=2,nr=4,{tail},type_KV=q8_0)"), "hsk=64,hsv=64,nh=2,nr23=[4,1]"),
        (
            format!("FLASH_ATTN_EXT(hs=64,nh=2,{tail},type_KV=q8_0)"),
            "prec=def,type_K=q8_0,type_V=q8_0,permute=[0,1,2,3],kv_view=0",
        ),
        ("GET_ROWS(type=f16,n=32,m=5,r=4,b=7,v=1)".into(), "be1=7,be2=1,v=1"),
        (
            "CPY(type_src=f32,type_dst=f16,ne=[4,3,2,1],permute=[0,2,1,3])".into(),
            "ne_src=[4,3,2,1],permute_src=[0,2,1,3]",
        ),
        ("SET_ROWS(type=f16,ne=[8,5,1,1],nr23=[1,1],r=2,v=0)".into(), "type_src=f32,type_dst=f16,type_idx=i64"),
        ("MUL_MAT_ID(type_a=f16,type_b=f32,n_mats=4,n_used=2,b=0,m=8,n=1,k=32,o=4)".into(), "MUL_MAT_ID_FUSION("),
    ];
    for (old, meaning) in translations {
        assert_holds(&run_on("--list --cases", old).exits(0).out, &[meaning]);
    }
    run(&format!("--list -o {product},m_w=8)")).refuses(&["`m_w`"]);
}

fn what_is_not_understood_is_named_and_the_rest_runs() {
    let unknown: String = (0..500).map(|size| format!("WARP,\"type=f32,n={size}\"\n")).collect();
    let table =
        format!("op_name,op_params\n\nRELU,\"{RELU},twist=1\"\nRELU,\"{RELU}\"\nSCALE,type=f16,scale=3\n{unknown}");
    let run = run_on("-b CPU --variant default --output csv --cases", &table).exits(2);
    assert_eq!(run.column("op_params"), [RELU]);
    assert_holds(
        &run.err,
        &["502 of the 503 cases", "500 WARP: unknown op", "line 3: RELU(", "`twist`", "line 5: SCALE,"],
    );
    assert!(run.err.lines().count() < 30, "{}", run.err);
    assert_holds(&run_on("--list --verbose --cases", &table).err, &["line 505: WARP(type=f32,n=499)"]);

    let cut_short = run_on("--list --cases", format!("  RELU({RELU}): OK\n  SCALE(type=f32,ne=[3,2")).exits(0);
    assert_holds(&cut_short.err, &["line 2: SCALE(type=f32,ne=[3,2"]);
}

fn a_typo_in_a_list_or_a_file_without_cases_is_refused() {
    for typo in ["SCALE(typ=f32)", "SCAL(type=f32)", "SCALE(type=f32", "SCALE type=f32"] {
        run_on("--cases", format!("RELU({RELU})\n{typo}\n")).refuses(&["line 2", typo]);
    }
    for empty in ["", "op_name,op_params\n", "Backend 1/1: CPU\n  Skipping\n"] {
        run_on("--cases", empty).refuses(&["holds no case"]);
    }
    run_on("--cases", "  WARP(type=f32): OK\n").refuses(&["unknown op `WARP`"]);
}

fn every_op_and_type_of_the_bundled_ggml_has_a_case() {
    let report = run("--show-coverage").exits(0).out;
    assert!(report.lines().count() == 4 && !report.contains("no case"), "{report}");
}

fn coverage_names_the_gaps() {
    let report = run_on("--show-coverage --cases", "SWIGLU(type=f16)\nSCALE()\n").exits(0).out;
    assert_holds(&report, &["ops: 1 of ", "unary ops: 0 of ", "GLU ops: 1 of ", "types: 2 of ", " MUL_MAT,", " q4_K,"]);
    assert!([" SCALE,", " SWIGLU,", "VIEW", "CUSTOM", " f16"].iter().all(|name| !report.contains(name)), "{report}");
}

/// In the numbering of the bundled ggml: a product of permuted tensors, a transposing copy into another shape, SILU,
/// experts chosen by a view, attention with a scale of 1, ROPE with sections, and a store into a cache.
const EXPORTED: &str = "\
29 0 256 5 4 1 1 10 2 1 64 256 2 1 2 256 128 65536 0 64 5 4 1 4 1024 256 5120 kq-0
35 0 12 2 1 1 0 1 0 4 6 1 1 24 4 96 96 cache_v (view)
91 0 32 2 1 1 1 10 1 0 32 2 1 1 0 0 0 0 -
30 0 8 2 5 1 0 3 2 64 8 8 1 18 36 288 2304 0 64 1 5 1 4 256 256 1280 26 2 5 1 1 4 32 160 160 ffn_moe_up-0
74 0 64 4 5 1 1 1065353216 4 0 64 5 4 1 4 1024 256 5120 1 64 256 2 1 2 256 128 65536 \
1 64 256 2 1 2 256 128 65536 1 256 64 1 1 0 0 0 0 -
48 0 64 2 3 1 15 0 64 40 0 0 1176256512 1065353216 0 1065353216 1107296256 1065353216 11 11 10 0 \
2 0 64 2 3 1 4 256 1024 3072 26 12 1 1 1 0 0 0 0 Qcur-0
42 1 32 64 1 1 0 3 0 32 5 1 1 0 0 0 0 27 5 1 1 1 0 0 0 0 1 32 64 1 1 0 0 0 0 -
";

fn exported_ops_pass_and_their_ids_repeat_them() {
    let rows = run_on("-b CPU --variant default --output csv --test-file", EXPORTED).exits(0).rows();
    let ops: Vec<&str> = rows.iter().map(|row| row["op_name"].as_str()).collect();
    assert_eq!(ops, ["MUL_MAT", "CONT", "SILU", "MUL_MAT_ID", "FLASH_ATTN_EXT", "ROPE", "SET_ROWS"]);
    assert_eq!(
        rows[1]["op_params"],
        "name=cache_v,type=f32,ne=[12,2,1,1],op_params=[],sources=f32[4,6,1,1]nb[24,4,96,96]"
    );
    for mut row in rows {
        let command = format!("-b CPU --variant default --output csv -o {}({})", row["op_name"], row["op_params"]);
        let mut again = run(&command).exits(0).rows().remove(0);
        // This column describes the whole run.
        row.remove("run").and(again.remove("run")).unwrap();
        assert_eq!((row["verdict"].as_str(), &again), ("pass", &row));
    }
}

fn exports_that_cannot_be_kept_are_named() {
    let lines = [
        ("9999 0 8 1 1 1 0 0 -", "the build has no op 9999"),
        ("25 999 8 1 1 1 0 0 -", "the build has no type 999"),
        ("25 0 8 1 1 1 0 1 0 8 1", "the line ends before a size"),
        ("25 0 8 2 1 1 0 1 0 8 2 1 1 4 16 64 64 -", "make its elements overlap"),
        ("25 0 8 2 1 1 6 0 0 0 0 0 7 1 0 8 2 1 1 0 0 0 0 -", "op_params[5] is 7"),
        ("25 0 8 3 1 1 0 1 0 8 2 1 1 0 0 0 0 -", "its result is f32[8, 3, 1, 1]"),
    ];
    let file = EXPORTED.to_owned() + &lines.map(|(line, _)| line).join("\n");
    let partly_run = run_on("-b CPU --variant default --test-file", &file).exits(2);
    assert_holds(&partly_run.out, &["could not be understood, first at line 8", "incomplete: 7 passed"]);
    let run = run_on("--list --test-file", file).exits(0);
    assert_eq!(run.out.lines().count(), 7);
    assert_holds(&run.err, &["6 of the 13 cases", "line 8: 9999"]);
    assert_holds(&run.err, &lines.map(|(_, reason)| reason));
    run_on("--test-file", format!("RELU({RELU})")).refuses(&["--cases"]);
}

const DIFFERENTIABLE: &str = "MUL_MAT(m=5,n=3,k=32),RMS_NORM(),SOFT_MAX(mask=1),SILU(),EXP(),ABS(),ROPE()";

fn gradients_pass_or_are_unsupported() {
    let run =
        run(&format!("grad -b CPU --output csv -o {DIFFERENTIABLE},GELU(),SCALE(inplace=1),RELU(type=f16)")).exits(0);
    assert_eq!(run.column("verdict"), [["pass"; 7].as_slice(), &["unsupported"; 3]].concat());
    assert_eq!(run.column("test_mode"), ["grad"; 10]);
    assert_holds(&run.column("error_message")[7], &["cannot differentiate", "GELU"]);
}

fn gaps_and_overflow_raise_no_alarm_in_a_gradient() {
    let cases = "EXP(ne_a=[1,1,11,1],amax=1e7),GRAPH(nodes=[a=f32[66,16,view=rows],b=f32[66,3],c=mul_mat[a,b]]),\
                 GRAPH(nodes=[a=f32[64,4,3,2],b=i32[3],c=rope[a,b,n_dims=32,n_offs=16]])";
    let run = run(&format!("grad -b CPU --output csv -o {cases}")).exits(0);
    assert_eq!(run.column("verdict"), ["pass", "pass", "fail"]);
    assert_eq!(run.column("known"), ["", "", "grad-rope-forgets-offset"]);
}

fn a_fault_of_the_backward_pass_is_known_to_grad_alone() {
    let case = "-b CPU -o ROPE(ne_a=[256,3,4,2],n_dims=96,n_offs=32,amax=1e-6)";
    assert_eq!(run(&format!("grad {case} --output csv")).exits(0).column("known"), ["grad-rope-forgets-offset"]);
    assert_holds(
        &run(&format!("grad {case} --strict")).exits(1).out,
        &["gradient by input `a`", "repeat: ggml-conform grad "],
    );
    assert!(!run(case).exits(0).out.contains("grad-"));
}

fn shared_build() -> Option<PathBuf> {
    std::env::var_os("GGML_CONFORM_TEST_BUILD").map(PathBuf::from)
}

/// Puts the shared build, behind the base library of `end_to_end/faulty_base.c`, into `folder`.
fn plant_faults(folder: &Path) {
    let build = shared_build().unwrap().canonicalize().unwrap();
    let real = build.join("bin/libggml-base.so").canonicalize().unwrap();
    let mut compile = Command::new("cc");
    compile.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/end_to_end/faulty_base.c"));
    compile.args(["-shared", "-fPIC", "-o"]).arg(folder.join("libggml-base.so"));
    compile.arg("-I").arg(build.join("include")).arg(format!("-DREAL_BASE={real:?}"));
    compile.arg(&real).arg(format!("-Wl,-rpath,{}", build.join("bin").display())).args(["-ldl", "-lm"]);
    assert!(compile.status().unwrap().success());
    std::os::unix::fs::symlink(build.join("bin/libggml-cpu.so"), folder.join("libggml-cpu.so")).unwrap();
}

/// The fault scales the last node of a graph, which is here a gradient, by 128/127.
fn a_planted_factor_in_a_gradient_fails() {
    let folder = tempfile::tempdir().unwrap();
    plant_faults(folder.path());
    for (fault, code, verdict) in [("none", 0, "pass"), ("scale", 1, "fail")] {
        let mut grad =
            command(&format!("grad -b CPU --output csv -o {DIFFERENTIABLE},ROPE(n_dims=64,n_offs=32) --ggml"));
        let run = Run::of(grad.arg(folder.path()).env("FAULT", fault)).exits(code);
        assert_eq!(run.column("verdict")[..7], [verdict; 7]);
        assert_eq!(run.column("known")[7].is_empty(), verdict == "fail");
    }
}
