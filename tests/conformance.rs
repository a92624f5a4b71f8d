//! The suite itself: `cargo test -- -o MUL_MAT_ID -p amax=100000`.

/// As in the command.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    ggml_conform::test_harness()
}
