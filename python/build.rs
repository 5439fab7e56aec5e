//! Compiles one more copy of the kernels' thread pool, for all kernels of a process to share.

const RUNTIME: &str = "../lowering/src/cpu/runtime";

fn main() -> Result<(), cc::Error> {
    println!("cargo::rerun-if-changed={RUNTIME}");
    cc::Build::new().file(format!("{RUNTIME}/pool.c")).opt_level(2).flag("-fvisibility=hidden").try_compile("ropt_pool")
}
