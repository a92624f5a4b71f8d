//! `selftest`, on the bundled ggml.

use crate::command::run;

crate::tests![
    full_catches_every_planted_fault_and_quick_nine_in_ten,
    a_fault_that_no_case_shows_is_missed,
    a_case_that_fails_anyway_is_no_catch,
    the_printed_command_repeats_a_catch,
    unknown_faults_are_refused,
];

/// The faults that `suite` caught, and all that were planted.
fn score(out: &str, suite: &str) -> (usize, usize) {
    let line = out.lines().find_map(|line| line.strip_prefix(&format!("{suite} catches "))).unwrap();
    let words: Vec<&str> = line.split(' ').collect();
    (words[0].parse().unwrap(), words[2].parse().unwrap())
}

fn full_catches_every_planted_fault_and_quick_nine_in_ten() {
    let (planted, run) = (run("selftest --list").exits(0).out.lines().count(), run("selftest -b CPU").exits(0));
    assert!(planted >= 50 && run.err.is_empty(), "{}", run.err);
    assert_eq!(score(&run.out, "full"), (planted, planted));
    assert!(10 * score(&run.out, "quick").0 >= 9 * planted, "{}", run.out);
}

fn a_fault_that_no_case_shows_is_missed() {
    // These faults do rewrite the tensors of these cases, with the values that they had.
    let flags = "selftest position-16-bits,position-in-f16 -b CPU --variant default --suite quick -p n_ctx=512,";
    let run = run(flags).exits(1);
    assert_eq!((score(&run.out, "quick"), run.out.matches("MISSED").count()), ((0, 2), 2));
}

fn a_case_that_fails_anyway_is_no_catch() {
    let flags = "-b CPU --variant default --suite quick --strict -p type_a=bf16.*prec_src=f32";
    run(&format!("-o MUL_MAT {flags} --plant product-result-f16")).exits(1);
    assert_eq!(score(&run(&format!("selftest product-result-f16 {flags}")).exits(1).out, "quick"), (0, 1));
}

fn the_printed_command_repeats_a_catch() {
    let out = run("selftest one-term-of-4096 -b CPU --variant default -v").exits(0).out;
    let flags = out.lines().find_map(|line| line.strip_prefix("  repeat: ggml-conform ")).unwrap().replace('\'', "");
    run(&flags).exits(1);
    run(&flags.replace("--plant one-term-of-4096", "")).exits(0);
}

fn unknown_faults_are_refused() {
    run("selftest finite-masks").refuses(&["did you mean `finite-mask`"]);
    run("-b CPU -o ADD() --plant finite-masks").refuses(&["did you mean `finite-mask`"]);
    run("selftest masks -o ADD").refuses(&["no fault is selected"]);
    run("selftest offset-31-bits").refuses(&["--suite nightly"]);
}
