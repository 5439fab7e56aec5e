//! Compiles the C++ bridge to the parts of MLIR that have no C API.

use std::path::PathBuf;
use std::process::Command;

const SOURCES: [&str; 4] = ["dialect", "syntax", "pass", "tools"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=bridge\ncargo::rerun-if-env-changed=MLIR_SYS_220_PREFIX");
    // This is how `mlir-sys` finds the libraries that the bridge is linked with.
    let tools = std::env::var_os("MLIR_SYS_220_PREFIX").map(|prefix| PathBuf::from(prefix).join("bin"));
    let config = |flag: &str| -> Result<String, Box<dyn std::error::Error>> {
        let output = Command::new(tools.clone().unwrap_or_default().join("llvm-config")).arg(flag).output()?;
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    };
    println!("cargo::rustc-env=LLVM_TOOLS={}", config("--bindir")?);
    let mut build = cc::Build::new();
    build.cpp(true).opt_level(1).debug(false).warnings(false).include(config("--includedir")?);
    build.flags(
        config("--cxxflags")?.split_whitespace().filter(|flag| flag.starts_with("-D") || flag.starts_with("-f")),
    );
    // Some of MLIR's classes have more members where assertions are on.
    if config("--assertion-mode")? == "OFF" {
        build.define("NDEBUG", None);
    }
    build.std("c++17").files(SOURCES.map(|name| format!("bridge/{name}.cpp"))).try_compile("ropt_bridge")?;
    Ok(())
}
