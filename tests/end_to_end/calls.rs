//! The calls that a case gets besides the judged one, each against the fault that it is there for.

use std::collections::HashSet;

use crate::command::{Run, run};
use crate::planted::{expect_caught, faulty, known_file};

crate::tests![
    a_stale_result_fails_without_a_variant,
    bits_that_vary_fail_unless_the_profile_says_why,
    a_large_case_gets_one_call_unless_the_variant_is_thorough,
    a_replay_must_follow_any_one_change,
    no_case_inherits_the_graph_of_another,
    a_priming_graph_that_crashes_is_not_the_cases_fault,
    a_known_hang_is_not_waited_for,
    a_case_that_may_stall_a_gpu_follows_no_other_shape,
    a_fault_known_after_another_shape_excuses_nothing_else,
    a_fault_known_after_another_type_excuses_nothing_else,
    the_gaps_of_a_view_hold_nan,
    a_fusion_must_survive_the_graph_allocator,
    batch_variance_is_measured_and_not_judged,
];

fn a_stale_result_fails_without_a_variant() {
    expect_caught("stale", "-o MUL_MAT()", "elements wrong");
    expect_caught("stale-replay", "-o MUL_MAT()", "a first call gives other bits than this one, which came after");
}

fn bits_that_vary_fail_unless_the_profile_says_why() {
    expect_caught("flicker", "-o MUL_MAT()", "its bits vary: its first and second call");
    expect_caught("flicker", "-o MUL_MAT() --variant threads-3", "its bits vary: two calls on its data differ in 1 of");

    let profile = tempfile::NamedTempFile::new().unwrap();
    let text = format!("{}\n[unrepeatable]\nMUL_MAT = 'atomics'", include_str!("../../references/profiles/cpu.toml"));
    std::fs::write(&profile, text).unwrap();
    Run::of(faulty("flicker", "-o MUL_MAT()").arg("--profile").arg(profile.path())).exits(0);
}

/// For each call, the address by which ggml-cuda would know its graph.
fn calls(flags: &str) -> Vec<String> {
    let log = tempfile::NamedTempFile::new().unwrap();
    Run::of(faulty("none", flags).env("CALL_LOG", log.path())).exits(0);
    std::fs::read_to_string(&log).unwrap().lines().map(str::to_owned).collect()
}

fn a_large_case_gets_one_call_unless_the_variant_is_thorough() {
    assert_eq!(calls("-o SQR()").len(), 5);
    assert_eq!(calls("-o MUL_MAT(m=2048,n=8)").len(), 1);
    expect_caught("flicker", "-o MUL_MAT(m=2048,n=8) --variant thorough", "its bits vary");
}

fn a_replay_must_follow_any_one_change() {
    // A case has one priming graph, so each of these faults shows in some.
    for (fault, id) in [
        ("stale-offset", "SQR(ne=[#,2,1,1],view=offset)"),
        ("stale-address", "SQR(ne=[#,2,1,1])"),
        ("stale-strides", "SQR(ne=[#,2,1,1],view=rows)"),
        ("stale-shape", "SUM_ROWS(ne=[#,1,1,1])"),
        ("stale-type", "CPY(type_src=f16,ne_src=[#,1,1,1])"),
        ("stale-params", "SCALE(ne=[#,1,1,1])"),
        ("stale-op", "ADD(ne=[#,1,1,1])"),
    ] {
        let cases: Vec<String> = (8..40).map(|size| id.replace('#', &size.to_string())).collect();
        let flags = format!("-o {}", cases.join(","));
        Run::of(&mut faulty("none", &flags)).exits(0);
        Run::of(&mut faulty(fault, &flags)).exits(1).says(&["a first call gives other bits"]);
    }
}

fn no_case_inherits_the_graph_of_another() {
    // Their first nodes lie at different depths in their contexts, and the fusion is loaded twice.
    let cases = (1..=30).flat_map(|size| ["ADD", "SQR", "RELU_SQR"].map(|op| format!("{op}(ne=[{size},1,1,1])")));
    let mut keys = calls(&format!("-j 1 -o {}", cases.collect::<Vec<_>>().join(",")));
    keys.dedup();
    assert_eq!((keys.len(), keys.iter().collect::<HashSet<_>>().len()), (120, 120));
}

fn a_priming_graph_that_crashes_is_not_the_cases_fault() {
    let cases: Vec<String> = (8..48).map(|m| format!("MUL_MAT(m={m},k=256)")).collect();
    Run::of(&mut faulty("abort-short", &format!("-o {}", cases.join(",")))).exits(0);
    assert_eq!(Run::of(&mut faulty("abort-short", "-o MUL_MAT(k=128)")).exits(1).column("verdict"), ["crash"]);
}

fn a_known_hang_is_not_waited_for() {
    let known = known_file("stuck", "MUL_MAT(m=7)", "threads_above = 'm'\nhangs = true");
    let flags = "-o MUL_MAT(m=7) --variant threads-7,threads-8 --timeout 2";
    let run = Run::of(faulty("hang", flags).arg("--known").arg(known.path())).exits(1);
    assert_eq!(run.column("known"), ["", "stuck"]);
    assert_eq!(run.column("error_message"), ["no answer in 2 s", "no answer in 1 s"]);
}

fn a_case_that_may_stall_a_gpu_follows_no_other_shape() {
    let example = "MUL_MAT(type_a=bf16,m=1,n=32,k=128,amax=8)";
    let run = |symptom| {
        // A graph that may crash primes no other, so the entry selects this shape alone.
        let known = known_file("trap", example, symptom);
        let entry = std::fs::read_to_string(known.path()).unwrap().replace("] }]", "], n = 32, k = 128 }]");
        std::fs::write(known.path(), entry).unwrap();
        Run::of(faulty("stale-shape", &format!("-o {example}")).arg("--known").arg(known.path()))
    };
    run("message = 'trap'").exits(1);
    run("message = 'trap'\nstalls_gpu = true").exits(0);
    run("hangs = true\nstalls_gpu = true").exits(0);
    run("defect = 'misreads-view'\nstalls_gpu = true").exits(2).says(&["`stalls_gpu` needs a `message` or `hangs`"]);
}

fn a_fault_known_after_another_shape_excuses_nothing_else() {
    let example = "MUL_MAT(type_a=bf16,m=1,n=32,k=128,amax=8)";
    let known =
        known_file("stale-grid", example, r"after_other_shape = 'it left \d+ elements of the result unwritten'");
    let run =
        |fault, flags: &str| Run::of(faulty(fault, &format!("-o {example} {flags}")).arg("--known").arg(known.path()));
    let explained = run("stale-grid", "").exits(0);
    assert_eq!([explained.column("verdict"), explained.column("known")], [["fail"], ["stale-grid"]]);
    explained.says(&["unwritten, but only after MUL_MAT("]);
    run("stale-grid", "--strict").exits(1);
    for fault in ["short-grid", "stale-grid-and-value", "stale-shape"] {
        assert_eq!(run(fault, "").exits(1).column("known"), [""], "{fault}");
    }

    // Only some seeds give the example a priming graph of another shape, and the others prove nothing.
    let shows = |seed: u64| run("stale-grid", &format!("--seed {seed}")).column("verdict") == ["fail"];
    let counts = |seed: u64| run("none", &format!("--seed {seed}")).column("example_of") == ["stale-grid"];
    assert!((0..8).all(|seed| shows(seed) == counts(seed)) && !(0..8).all(shows));
}

fn a_fault_known_after_another_type_excuses_nothing_else() {
    let known = known_file("stale-type", "GET_ROWS(type=f16,n=768,m=9,r=1)", "after_other_type = true");
    let cases: Vec<String> = (8..40).map(|n| format!("GET_ROWS(type=f16,n={n},m=1,r=1)")).collect();
    let run = |fault| Run::of(faulty(fault, &format!("-o {}", cases.join(","))).arg("--known").arg(known.path()));
    run("stale-type").exits(0).says(&["it gave another result, but only after GET_ROWS(type=bf16"]);
    assert!(run("none").exits(0).column("known").iter().all(String::is_empty));
    run("stale-replay").exits(1);
}

fn the_gaps_of_a_view_hold_nan() {
    expect_caught("zero-times-gap", "-o MUL_MAT(k=256,k_v=288)", "");
}

fn a_fusion_must_survive_the_graph_allocator() {
    expect_caught("alias", "-o RMS_NORM_MUL_ADD(),MUL_MAT_VEC_FUSION(type=q8_0)", "placed by ggml's graph allocator");
}

fn batch_variance_is_measured_and_not_judged() {
    let variance = |run: Run| run.exits(0).column("batch_variance");
    let cases = "-o MUL_MAT(n=8,dist=probe),MUL_MAT(n=1),SQR()";
    assert_eq!(variance(run(&format!("-b CPU {cases} --variant default --output csv"))), ["0", "", ""]);
    let halved = variance(Run::of(&mut faulty("halve-single", "-o MUL_MAT(n=8,dist=probe)")));
    assert_eq!(halved, ["2.50e-1"]);
}
