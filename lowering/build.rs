//! Compiles the C code that is linked into kernels: the thread pool, and the GPUs' drivers and simulator.
//! It also brings in lld, which does the linking.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

const GPU: &str = "src/gpu/runtime";
const CPU: &str = "src/cpu/runtime";
const LINK: &str = "src/link";
const AARCH64: &str = "src/aarch64";
const LLD: &str = "src/llvm/lld.cpp";

/// What to make, from which folder and file, and with which flags.
const PRODUCTS: [(&str, &str, &str, &[&str]); 6] = [
    ("start.o", LINK, "start.c", &[]),
    ("cuda.o", GPU, "driver.c", &[]),
    ("hip.o", GPU, "driver.c", &["-DHIP"]),
    ("simulator.o", GPU, "simulator.c", &[]),
    ("pool.o", CPU, "pool.c", &[]),
    ("pool.s", CPU, "pool.c", &["-DLOCAL", "-S", "-fno-ident"]),
];

/// The same for AArch64, which LLVM's own clang compiles on any machine.
const CROSS_PRODUCTS: [(&str, &str, &str, &[&str]); 4] = [
    ("start.o", LINK, "start.c", &[]),
    ("pool.o", CPU, "pool.c", &[]),
    ("pool.s", CPU, "pool.c", &["-DLOCAL", "-S", "-fno-ident", "-fno-addrsig"]),
    ("runner.o", AARCH64, "runner.c", &["-fvisibility=default"]),
];
const CROSS_FLAGS: &str = "--target=aarch64-linux-gnu -ffreestanding -nostdlibinc -mno-outline-atomics -fPIC -fvisibility=hidden -O2 -Wall -c";

/// One of the programs of the LLVM that `mlir-sys` finds.
fn tool(name: &str) -> Command {
    let folder = std::env::var_os("MLIR_SYS_220_PREFIX").map(|prefix| PathBuf::from(prefix).join("bin"));
    Command::new(folder.unwrap_or_default().join(name))
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={GPU}\ncargo::rerun-if-changed={CPU}");
    println!("cargo::rerun-if-changed={LINK}/start.c\ncargo::rerun-if-changed={LLD}");
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    for (product, folder, source, flags) in PRODUCTS {
        let mut build = cc::Build::new();
        build.file(format!("{folder}/{source}")).out_dir(out.join(product.replace('.', "_")));
        // The code goes into users' kernels, so flags that are meant for ropt itself must not reach it.
        build.pic(true).opt_level(2).debug(false).inherit_rustflags(false).flags(["-fvisibility=hidden", "-fno-lto"]);
        std::fs::copy(&build.flags(flags).try_compile_intermediates()?[0], out.join(product))?;
    }
    println!("cargo::rerun-if-changed={AARCH64}/runner.c");
    for (product, folder, source, flags) in CROSS_PRODUCTS {
        let mut clang = tool("clang");
        clang.args(CROSS_FLAGS.split(' ')).args(flags).arg(format!("{folder}/{source}"));
        if !clang.arg("-o").arg(out.join(format!("aarch64_{product}"))).status().is_ok_and(|status| status.success()) {
            return Err(format!("cannot compile {source} for AArch64; is LLVM's clang installed?").into());
        }
    }
    add_lld(&out)
}

fn add_lld(out: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=MLIR_SYS_220_PREFIX");
    let config = |flag: &str| -> Result<String, Box<dyn Error>> {
        Ok(String::from_utf8(tool("llvm-config").arg(flag).output()?.stdout)?.trim().to_owned())
    };
    let mut build = cc::Build::new();
    build.cpp(true).std("c++17").warnings(false).include(config("--includedir")?).file(LLD);
    build.flags(config("--cxxflags")?.split_whitespace().filter(|flag| flag.starts_with("-f")));
    build.try_compile("ropt_lld")?;
    // lld would reset every global option of LLVM and MLIR, among them ropt's own and the flags of `ropt-opt`.
    let keep_options = "--redefine-sym=_ZN4llvm2cl25ResetAllOptionOccurrencesEv=ropt_lld_keep_options";
    for name in ["lldELF", "lldCommon"] {
        let (from, to) = (PathBuf::from(config("--libdir")?).join(format!("lib{name}.a")), format!("libropt_{name}.a"));
        if !tool("llvm-objcopy").arg(keep_options).arg(&from).arg(out.join(to)).status()?.success() {
            return Err(format!("cannot copy {}; are lld's libraries installed?", from.display()).into());
        }
        println!("cargo::rustc-link-lib=static=ropt_{name}");
    }
    Ok(())
}
