//! `ropt`: import, compile, run and time a kernel.

/// It takes the place of `malloc` for LLVM too, which makes compiling a tenth quicker.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    ropt_tools::main()
}
