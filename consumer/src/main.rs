// Messages are allocated on one thread and freed on another, which glibc's allocator does slowly.
#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // In milliseconds. By default, freed memory stays resident for seconds, and adds to the peak.
    #[cfg(target_os = "linux")]
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 10);
    bootbeacon::cli::main()
}
