/// It keeps freed memory for the next case. The system's allocator hands large blocks back, and pays for each page again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How long freed memory is kept. Large cases come further apart than the allocator's own second.
const KEPT_MILLISECONDS: std::ffi::c_long = 10_000;

fn main() -> std::process::ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, KEPT_MILLISECONDS);
    ggml_conform::main()
}
