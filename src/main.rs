fn main() -> std::process::ExitCode {
    ggml_conform::main()
}
