// Tensors come and go by the megabyte. The system allocator would fault each one's pages in anew.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    gr00t_bench::cli::main()
}
