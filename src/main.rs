/// It keeps freed memory for the next case. The system's allocator hands large blocks back, and pays for each page again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    ggml_conform::main()
}
