fn main() -> std::process::ExitCode {
    gr00t_bench::cli::main()
}
