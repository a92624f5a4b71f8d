//! A known finding excuses its own fault, on a build that has it, and nothing else.

use crate::command::{Run, run};
use crate::planted::{faulty, known_file};

crate::tests![
    a_message_excuses_no_other_crash,
    a_null_call_excuses_no_wild_pointer,
    a_copy_that_works_has_no_excuse,
    a_hang_excuses_no_crash,
    paths_excuse_no_dropped_term,
    a_defect_excuses_no_other_error,
    a_misread_source_excuses_only_what_depends_on_it,
    touching_some_memory_excuses_no_other,
    a_wrong_gradient_excuses_no_other,
    a_known_gradient_is_recognised_by_coarse_probes,
    a_crash_that_is_mended_halfway_fails,
    a_wrong_result_that_is_mended_halfway_fails,
    a_regression_of_a_fixed_fault_fails,
    a_masked_row_is_open_unless_the_profile_promises_zeros,
    findings_that_no_model_meets_are_only_counted,
];

/// On stock, `finding` explains the case. With the fault planted too, nothing does.
#[track_caller]
fn expect_unexcused(flags: &str, finding: &str, fault: &str) {
    assert_eq!(Run::of(&mut faulty("none", flags)).exits(0).column("known"), [finding]);
    let planted = Run::of(&mut faulty(fault, flags)).exits(1);
    assert_eq!(planted.column("known"), [""]);
    // The symptom must tell the two apart, not the example.
    assert!(!planted.out.contains("this is like"), "{}", planted.out);
}

fn a_message_excuses_no_other_crash() {
    for fault in ["abort", "segfault", "exit"] {
        expect_unexcused("-o SCALE(type=f16,ne=[7,1,1,1])", "cpu-scale-needs-f32", fault);
    }
}

fn a_null_call_excuses_no_wild_pointer() {
    expect_unexcused("-o MUL_MAT(type_a=q8_1,m=7)", "cpu-multiplies-activation-formats", "wild-pointer");
}

fn a_copy_that_works_has_no_excuse() {
    let copy = |to| format!("-o CPY(type_src=i16,type_dst={to},ne_src=[7,1,1,1])");
    assert_eq!(
        Run::of(&mut faulty("fatal-error", &copy("f32"))).exits(0).column("known"),
        ["cpu-copy-lacks-conversions"]
    );
    Run::of(&mut faulty("none", &copy("i16"))).exits(0);
    assert_eq!(Run::of(&mut faulty("fatal-error", &copy("i16"))).exits(1).column("known"), [""]);
}

/// Runs `case` under a finding of the user's.
fn under(example: &str, symptom: &str, fault: &str, case: &str) -> Run {
    let known = known_file("mine", example, symptom);
    Run::of(faulty(fault, &format!("-o {case}")).arg("--known").arg(known.path()))
}

fn a_hang_excuses_no_crash() {
    let case = "SQR(ne=[7,1,1,1])";
    assert_eq!(under(case, "hangs = true", "hang", case).exits(0).column("known"), ["mine"]);
    assert_eq!(under(case, "hangs = true", "abort", case).exits(1).column("known"), [""]);
}

fn paths_excuse_no_dropped_term() {
    expect_unexcused(
        "-o MUL_MAT(type_a=f16,k=4096,prec_src=f32)",
        "cpu-f16-products-ignore-f32-activations",
        "drop-term",
    );
}

fn a_defect_excuses_no_other_error() {
    expect_unexcused("-o EXPM1(amax=1e-4)", "cpu-expm1-cancels", "scale");
}

fn a_misread_source_excuses_only_what_depends_on_it() {
    let case = "-o SSM_CONV(ne_a=[9,128,3,1],ne_b=[4,128,1,1],view=rows,operand=b)";
    expect_unexcused(case, "cpu-ssm-conv-ignores-weight-stride", "scale");
}

fn touching_some_memory_excuses_no_other() {
    expect_unexcused("-o POOL_2D(view=batches)", "cpu-pool-2d-ignores-batch-stride", "change-input");
}

fn a_wrong_gradient_excuses_no_other() {
    let case = "grad -o ROPE(ne_a=[256,3,4,2],n_dims=96,n_offs=32,amax=1e-6)";
    expect_unexcused(case, "grad-rope-forgets-offset", "scale");
}

/// At so late a position, CUDA's limits are too wide for any probe to confirm a gradient.
fn a_known_gradient_is_recognised_by_coarse_probes() {
    let profile = concat!(env!("CARGO_MANIFEST_DIR"), "/references/profiles/cuda.toml");
    let under = |fault, offset| {
        let case = format!("grad -o ROPE(ne_a=[128,3,4,1],n_dims=64,n_ctx=1048576,n_offs={offset})");
        Run::of(faulty(fault, &case).args(["--profile", profile, "--partial"]))
    };
    assert_eq!(under("none", 0).exits(0).column("verdict"), ["inconclusive"]);
    assert_eq!(under("none", 32).exits(0).column("known"), ["grad-rope-forgets-offset"]);
    assert_eq!(under("skip", 32).exits(1).column("known"), [""]);
}

/// The planted abort strikes only rows of 7.
fn a_crash_that_is_mended_halfway_fails() {
    let with_example = |example| under(example, "message = 'planted abort'", "abort", "SQR(ne=[7,2,1,1])");
    assert_eq!(with_example("SQR(ne=[7,1,1,1])").exits(0).column("known"), ["mine"]);
    let mended = with_example("SQR(ne=[8,1,1,1])").exits(1);
    assert!(mended.out.contains("this is like mine, whose example does not show that fault"), "{}", mended.out);
}

/// The planted fault strikes only single columns.
fn a_wrong_result_that_is_mended_halfway_fails() {
    let with_example = |example, more| {
        under(example, &format!("defect = 'misreads-view'\n{more}"), "halve-single", "MUL_MAT(m=8,n=1)")
    };
    assert_eq!(with_example("MUL_MAT(n=1)", "").exits(0).column("known"), ["mine"]);
    assert!(with_example("MUL_MAT(n=2)", "").exits(1).out.contains("this is like mine"));
    with_example("MUL_MAT(n=2)", "other_examples = ['MUL_MAT(n=1)']").exits(0);
    // The CPU backend declines this one.
    with_example("MUL_MAT(type_a=q4_0,type_b=f16,n=1)", "").exits(1);
}

fn a_regression_of_a_fixed_fault_fails() {
    let case = "SQR(ne=[7,1,1,1])";
    let with = |key: &str| under(case, &format!("message = 'planted abort'\n{key}"), "abort", case);
    assert!(with("fixed_in = '99.0.0'").exits(0).out.contains("planted abort; fixed in ggml 99.0.0"));
    with("fixed_in = '0.10.0'").exits(1);
    with("introduced_after = '0.10.0'").exits(0);
    with("introduced_after = '99.0.0'").exits(1);
}

fn a_masked_row_is_open_unless_the_profile_promises_zeros() {
    let case =
        "-b CPU --variant default -o FLASH_ATTN_EXT(hsk=64,hsv=64,nh=2,kv=113,nb=5,prec=def,blind=1) --output csv";
    let open = format!("--profile {}/references/profiles/generic.toml", env!("CARGO_MANIFEST_DIR"));
    run(&format!("{case} --plant blind-query-nan")).exits(1);
    assert_eq!(run(&format!("{case} --plant blind-query-nan {open}")).exits(0).column("verdict"), ["pass"]);
}

fn findings_that_no_model_meets_are_only_counted() {
    let cases = "SCALE(type=f16),ROLL(type=f16),MUL_MAT(type_a=bf16,k=4096,prec_src=f32)";
    let out = run(&format!("-b CPU --variant default -o {cases}")).exits(0).out;
    let lines: Vec<&str> = out.lines().skip_while(|line| !line.starts_with("Known faults")).skip(1).take(3).collect();
    assert!(lines[0].starts_with("  cpu-ignores-f32-activations (1 case)"), "{out}");
    assert_eq!(
        lines[1..],
        ["  2 faults that no model is known to meet (2 cases), 1 of them fixed in a later ggml", ""]
    );
}
