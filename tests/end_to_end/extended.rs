//! Huge tensors and long series, on a shared build with the faults of `faulty_extended.h`.

use crate::command::{Row, Run};
use crate::planted::faulty;

crate::tests![
    a_wrapped_read_fails_in_every_family,
    a_wrapped_write_fails_in_every_family,
    a_case_too_large_for_the_machine_is_inconclusive,
    a_result_that_does_not_repeat_is_inconclusive,
    drift_grows_as_the_cache_narrows,
    a_biased_rounding_fails,
    a_bias_that_no_single_step_shows_fails_by_its_drift,
];

/// The nightly cases pass 2^32 bytes, and these 2^23, which is still moved in parts.
const WRAP_BITS: &str = "23";

fn rows(fault: &str, ids: &[String], variable: (&str, &str), code: i32) -> Vec<Row> {
    let mut command = faulty(fault, &format!("--variant default -o {}", ids.join(",")));
    let rows = Run::of(command.env(variable.0, variable.1)).exits(code).rows();
    assert_eq!(rows.len(), ids.len());
    rows
}

#[track_caller]
fn expect(rows: &[Row], verdict: &str, message: &str) {
    for row in rows {
        let is_expected = row["verdict"] == verdict && row["known"].is_empty();
        assert!(is_expected && row["error_message"].contains(message), "{row:?}");
    }
}

fn expect_wrap_caught(fault: &str, cases: &[&str]) {
    let ids: Vec<String> = cases.iter().map(|case| format!("{case},past=8mib)")).collect();
    expect(&rows("none", &ids, ("WRAP_BITS", WRAP_BITS), 0), "pass", "");
    expect(&rows(fault, &ids, ("WRAP_BITS", WRAP_BITS), 1), "fail", " MiB in ");
}

fn a_wrapped_read_fails_in_every_family() {
    let cases = [
        "MUL_MAT(type_a=f16,m=67,n=3,k=512,grow=m",
        "MUL_MAT(type_a=f32,m=4,n=7,k=512,grow=n",
        "MUL_MAT_ID(type_a=f16,n_mats=7,n_used=2,m=32,n=3,grow=n_mats",
        "FLASH_ATTN_EXT(hsk=64,hsv=64,nh=3,kv=64,nb=1,type_K=f32,type_V=f32,kv_view=0,grow=nh",
        "FLASH_ATTN_EXT(hsk=16,hsv=16,nh=1,kv=1024,nb=7,type_K=f32,type_V=f32,grow=nb",
        "GET_ROWS(n=256,m=7,r=16,grow=m",
        "CPY(type_dst=f16,ne_src=[256,7,1,1],grow=ne_src[1]",
        "SILU(ne_a=[4099,1,1,1],grow=ne_a[0]",
        "RMS_NORM(ne=[256,7,1,1],grow=ne[1]",
        "SOFT_MAX(ne=[256,5,3,1],grow=ne[1]",
    ];
    expect_wrap_caught("wrap-read", &cases);
}

fn a_wrapped_write_fails_in_every_family() {
    let cases = [
        "MUL_MAT(m=512,n=7,k=32,grow=n",
        "MUL_MAT_ID(m=512,n=7,k=32,grow=n",
        "GET_ROWS(n=256,m=5,r=7,grow=r",
        "SET_ROWS(type_dst=f16,ne=[256,67,1,1],r=3,grow=ne[1]+r",
        "CPY(type_src=f16,ne_src=[256,7,1,1],grow=ne_src[1]",
        "ADD(ne=[256,1,1,1],nr=[1,7,1,1],grow=nr[1]",
        "RMS_NORM(ne=[256,7,1,1],inplace=1,grow=ne[1]",
    ];
    expect_wrap_caught("wrap-write", &cases);
}

fn expect_inconclusive(id: &str, message: &str) {
    let rows = rows("none", &[id.to_owned(), "ADD()".to_owned()], ("BIAS", "0"), 2);
    expect(&Vec::from_iter(rows.into_iter().filter(|row| row["op_name"] != "ADD")), "inconclusive", message);
}

fn a_case_too_large_for_the_machine_is_inconclusive() {
    expect_inconclusive("RMS_NORM(ne=[4096,7,1,1],grow=ne[1],past=2^39)", "it needs about");
}

fn a_result_that_does_not_repeat_is_inconclusive() {
    expect_inconclusive("SOFT_MAX(ne=[67,2,1,1],grow=ne[0],past=1mib)", "does not repeat");
    expect_inconclusive("NORM(ne=[67,2,1,1],grow=ne[0],past=1mib)", "does not repeat");
}

fn series(types: &[&str]) -> Vec<String> {
    types.iter().map(|ty| format!("GATED_DELTA_NET(head_count=2,write_back={ty},steps=1024)")).collect()
}

fn drift_grows_as_the_cache_narrows() {
    let rows = rows("none", &series(&["f32", "f16", "bf16", "q8_0"]), ("BIAS", "0"), 0);
    expect(&rows, "pass", "");
    let errors: Vec<f64> = rows.iter().map(|row| row["nmse"].parse().unwrap()).collect();
    assert!(errors.is_sorted() && errors[0] < 1e-10 && errors[1] > 1e-7, "{errors:?}");
    assert!(rows.iter().all(|row| row["drift"].contains("1024")), "{rows:?}");
}

fn a_biased_rounding_fails() {
    let ids = series(&["f16", "bf16", "q8_0"]);
    expect(&rows("biased-rounding", &ids, ("BIAS", "0"), 0), "pass", "");
    expect(&rows("biased-rounding", &ids, ("BIAS", "0.5"), 1), "fail", "drifted");
}

fn a_bias_that_no_single_step_shows_fails_by_its_drift() {
    let rows = rows("biased-rounding", &series(&["q8_0"]), ("BIAS", "0.05"), 1);
    expect(&rows, "fail", "");
    assert!(rows[0]["error_message"].starts_with("the state has drifted"), "{rows:?}");
}
