//! The CUDA kernel set, the trace and the sanitizer. These need an NVIDIA GPU and the CUDA toolkit.

use std::path::PathBuf;

use crate::command::{Run, command, run};

crate::tests![the_kernel_set_keeps_f32_activations, the_trace_shows_replays, an_invalid_expert_gives_nan_within_bounds];

/// These also need what `just ggml cuda` builds.
pub const BUILD_TESTS: crate::Tests = &[
    ("gpu::attribution_names_the_compute_type", attribution_names_the_compute_type),
    ("gpu::stock_cuda_passes_every_call_of_a_case", stock_cuda_passes_every_call_of_a_case),
];

pub fn cuda_build() -> Option<PathBuf> {
    std::env::var_os("GGML_CONFORM_TEST_CUDA_BUILD").map(PathBuf::from)
}

pub fn is_present() -> bool {
    std::path::Path::new("/dev/nvidiactl").exists()
}

fn the_kernel_set_keeps_f32_activations() {
    let ops = "MUL_MAT_ID,MUL_MAT_ID_FUSION,MUL_MAT_VEC_FUSION";
    let params = "type_a=(f32|f16|bf16|q4_0|q5_0|q8_0|q4_K|q6_K),.*n_mats=4.*n_used=2.*amax=100000.*prec_src";
    let verdicts = run(&format!("-b kernels -o {ops} -p {params} --output csv")).exits(0).column("verdict");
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

fn attribution_names_the_compute_type() {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(cuda_build().unwrap().canonicalize().unwrap(), folder.path().join("build")).unwrap();
    std::fs::write(folder.path().join("plan.toml"), include_str!("../../cases/plans/cublas-compute-type.toml"))
        .unwrap();
    let run = Run::of(command("compare plan.toml --require identical --output csv").current_dir(&folder)).exits(1);
    run.says(&["GGML_CUDA_CUBLAS_COMPUTE_TYPE alone explains", "GGML_CUDA_NO_PINNED: changes nothing", " became "]);
    let rows = run.rows().into_iter().filter(|row| row["role"] == "candidate");
    let (differing, others): (Vec<_>, Vec<_>) = rows.partition(|row| !row["explained_by"].is_empty());
    assert!(!differing.is_empty() && differing.iter().all(|row| row["cublas"] == "1"), "{differing:?}");
    assert!(others.iter().any(|row| row["cublas"] == "0" && row["change"] == "identical"));
}

fn stock_cuda_passes_every_call_of_a_case() {
    let ops = "MUL_MAT,MUL_MAT_ID,MUL_MAT_VEC_FUSION,FLASH_ATTN_EXT,RMS_NORM_MUL_ADD,RMS_NORM_MUL_ROPE,TOPK_MOE";
    let mut command = command(&format!("-b CUDA0 -o {ops} --suite quick --variant default,dirty-pool --output csv"));
    let run = Run::of(command.arg("--ggml").arg(cuda_build().unwrap())).exits(0);
    // One column takes a vector kernel, and a batch another.
    assert!(run.column("batch_variance").iter().any(|variance| !["", "0"].contains(&variance.as_str())));
}
