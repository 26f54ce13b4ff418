// Messages are allocated on one thread and freed on another, which glibc's allocator does slowly.
#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    bootbeacon::cli::main()
}
