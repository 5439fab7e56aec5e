//! Compiles the C code that is linked into kernels: the thread pool, and the GPUs' drivers and simulator.

use std::path::PathBuf;

const GPU: &str = "src/gpu/runtime";
const CPU: &str = "src/cpu/runtime";

/// What to make, from which folder and file, and with which flags.
const PRODUCTS: [(&str, &str, &str, &[&str]); 5] = [
    ("cuda.o", GPU, "driver.c", &[]),
    ("hip.o", GPU, "driver.c", &["-DHIP"]),
    ("simulator.o", GPU, "simulator.c", &[]),
    ("pool.o", CPU, "pool.c", &[]),
    ("pool.s", CPU, "pool.c", &["-DLOCAL", "-S", "-fno-ident"]),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={GPU}\ncargo::rerun-if-changed={CPU}");
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    for (product, folder, source, flags) in PRODUCTS {
        let mut build = cc::Build::new();
        build.file(format!("{folder}/{source}")).out_dir(out.join(product.replace('.', "_")));
        // The code goes into users' kernels, so flags that are meant for ropt itself must not reach it.
        build.pic(true).opt_level(2).debug(false).inherit_rustflags(false).flags(["-fvisibility=hidden", "-fno-lto"]);
        std::fs::copy(&build.flags(flags).try_compile_intermediates()?[0], out.join(product))?;
    }
    Ok(())
}
