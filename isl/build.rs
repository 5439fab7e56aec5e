//! Links the copy of isl that comes with LLVM's Polly.

use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-env-changed=MLIR_SYS_220_PREFIX");
    // This is how `mlir-sys` finds LLVM.
    let tools = std::env::var_os("MLIR_SYS_220_PREFIX").map(|prefix| PathBuf::from(prefix).join("bin"));
    let output = Command::new(tools.unwrap_or_default().join("llvm-config")).arg("--libdir").output()?;
    println!("cargo::rustc-link-search=native={}", String::from_utf8(output.stdout)?.trim());
    println!("cargo::rustc-link-lib=static=PollyISL");
    Ok(())
}
