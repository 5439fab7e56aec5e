//! Compiles the C code that is linked into a GPU kernel's library.

use std::path::{Path, PathBuf};

const SOURCES: &str = "src/gpu/runtime";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={SOURCES}");
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    for (name, source) in [("cuda", "driver.c"), ("hip", "driver.c"), ("simulator", "simulator.c")] {
        let mut build = cc::Build::new();
        build.file(Path::new(SOURCES).join(source)).define(&name.to_uppercase(), None).out_dir(out.join(name));
        let objects =
            build.pic(true).opt_level(2).debug(false).flag("-fvisibility=hidden").try_compile_intermediates()?;
        std::fs::copy(&objects[0], out.join(format!("{name}.o")))?;
    }
    Ok(())
}
