//! The suite itself: `cargo test -- -o MUL_MAT_ID -p amax=100000`.

fn main() -> std::process::ExitCode {
    ggml_conform::test_harness()
}
