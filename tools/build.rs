//! Links the commands so that they start quickly. Relocating LLVM would take a sixth of a small kernel's compile time.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }
    // A fixed address leaves only the references to libstdc++, of which there are 19,000.
    println!("cargo::rustc-link-arg-bins=-no-pie");
    // The linker takes a library from the first folder that has it, so this makes libstdc++ static. Not every
    // distribution installs that form of it.
    let archive = String::from_utf8(Command::new("c++").arg("-print-file-name=libstdc++.a").output()?.stdout)?;
    if Path::new(archive.trim()).is_absolute() {
        let folder = PathBuf::from(std::env::var("OUT_DIR")?);
        std::fs::copy(archive.trim(), folder.join("libstdc++.a"))?;
        println!("cargo::rustc-link-search=native={}", folder.display());
    }
    Ok(())
}
