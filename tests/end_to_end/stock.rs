//! The faults that the bundled ggml has, and their verdicts.

use crate::command::run;

crate::tests![
    an_f16_block_sum_is_range,
    ignoring_f32_activations_is_a_known_failure,
    summing_attention_in_f16_is_a_known_failure,
    scaling_f16_is_a_known_crash,
    the_norm_is_stable,
];

#[track_caller]
fn expect(case: &str, verdict: &str, known: &str) {
    let row = &run(&format!("-b CPU -o {case} --output csv")).exits(0).rows()[0];
    assert_eq!([&row["verdict"], &row["known"]], [verdict, known], "{case}");
    run(&format!("-b CPU -o {case} --strict")).exits((verdict != "pass").into());
}

fn an_f16_block_sum_is_range() {
    expect("MUL_MAT(type_a=q4_1,m=16,n=1,k=256,amax=2100,dist=burst)", "range", "");
    expect("MUL_MAT(type_a=q4_1,m=16,n=1,k=256,amax=2000,dist=burst)", "pass", "");
}

fn ignoring_f32_activations_is_a_known_failure() {
    for weights in ["f16", "bf16", "q8_0", "q4_K"] {
        let case = format!("MUL_MAT_ID(type_a={weights},n_mats=4,n_used=2,amax=1e5,prec_acc=f32,prec_src=f32)");
        let finding = if weights == "f16" { "cpu-f16-products-ignore" } else { "cpu-ignores" };
        expect(&case, "fail", &format!("{finding}-f32-activations"));
    }
}

fn summing_attention_in_f16_is_a_known_failure() {
    expect("FLASH_ATTN_EXT(nh=1,kv=4096,nb=2,mask=0,dist=constant)", "fail", "cpu-attention-sums-in-f16");
    expect("FLASH_ATTN_EXT(nh=1,kv=256,nb=2,mask=0,amax=1000,dist=constant)", "fail", "cpu-attention-sums-in-f16");
    expect("FLASH_ATTN_EXT(nh=1,kv=4096,nb=64,mask=0,dist=constant)", "pass", "");
}

fn scaling_f16_is_a_known_crash() {
    expect("SCALE(type=f16)", "crash", "cpu-scale-needs-f32");
}

fn the_norm_is_stable() {
    expect("NORM(ne=[4096,3,1,1],amax=10000,dist=offset)", "pass", "");
}
