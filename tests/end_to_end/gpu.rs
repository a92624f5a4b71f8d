//! The CUDA kernel set, the trace and the sanitizer. These need an NVIDIA GPU and the CUDA toolkit.

use crate::command::run;

crate::tests![the_kernel_set_keeps_f32_activations, the_trace_shows_replays, an_invalid_expert_gives_nan_within_bounds];

pub fn is_present() -> bool {
    std::path::Path::new("/dev/nvidiactl").exists()
}

fn the_kernel_set_keeps_f32_activations() {
    let ops = "MUL_MAT_ID,MUL_MAT_ID_FUSION,MUL_MAT_VEC_FUSION";
    let verdicts = run(&format!("-b kernels -o {ops} -p n_mats=4.*n_used=2.*amax=100000.*prec_src --output csv"))
        .exits(0)
        .column("verdict");
    assert!(verdicts.len() >= 36 && verdicts.iter().all(|verdict| verdict == "pass"), "{verdicts:?}");
}

fn the_trace_shows_replays() {
    let cases = "MUL_MAT_ID(type_a=q8_0,n=1),MUL_MAT_ID(type_a=q8_0,n=32)";
    let run = run(&format!("-b kernels -o {cases} --variant graphs-on,graphs-off --trace --output csv")).exits(0);
    assert_eq!(run.column("graph_replay"), ["1", "0", "0", "0"]);
    assert_eq!(run.column("cublas"), ["0", "0", "1", "1"]);
    assert_eq!(run.column("variant_effect"), ["verified", "verified", "none", "none"]);
}

fn an_invalid_expert_gives_nan_within_bounds() {
    let cases = "MUL_MAT_ID(type_a=q4_K,n=1,bad_ids=1),MUL_MAT_ID(type_a=q4_K,n=7,bad_ids=1)";
    let run = run(&format!("-b kernels -o {cases} --variant graphs-on --sanitizer memcheck --output csv")).exits(0);
    assert_eq!(run.column("verdict"), ["pass", "pass"]);
}
