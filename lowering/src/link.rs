//! Linking, through the system's C compiler for this machine and through LLVM's linker for others.

use std::process::Command;

use itertools::Itertools;
use ropt_ir::{Error, Result};

/// Debian's name, and everyone else's.
const LLD: [&str; 2] = ["ld.lld-22", "ld.lld"];

/// `uses_libgomp` is only for IR of format version 1.
pub(crate) fn shared_library(objects: &[&[u8]], uses_libgomp: bool) -> Result<Vec<u8>> {
    // Reading a library takes the linker milliseconds, and by default it would read some twice.
    let mut arguments = vec!["-shared", "-nodefaultlibs", "-Wl,-z,defs,--as-needed", "-lm", "-ldl", "-lpthread", "-lc"];
    if uses_libgomp {
        // libgomp's threads outlive a call, and would crash if closing the library unloaded their code.
        arguments.extend(["-l:libgomp.so.1", "-Wl,-z,nodelete"]);
    }
    link(&["cc"], objects, &arguments)
}

/// What AMD's loader takes.
pub(crate) fn code_object(object: &[u8]) -> Result<Vec<u8>> {
    link(&LLD, &[object], &["-shared", "--no-undefined"])
}

/// A program that needs no library, and starts at the symbol `entry`.
pub(crate) fn executable(object: &[u8], entry: &str) -> Result<Vec<u8>> {
    link(&LLD, &[object], &["-static", "-e", entry])
}

fn link(names: &[&str], objects: &[&[u8]], arguments: &[&str]) -> Result<Vec<u8>> {
    crate::uninterrupted(|| run_linker(names, objects, arguments))
}

fn run_linker(names: &[&str], objects: &[&[u8]], arguments: &[&str]) -> Result<Vec<u8>> {
    let failed = |error: std::io::Error| Error::new(format!("cannot link with '{}': {error}", names.join("' or '")));
    let directory = tempfile::tempdir().map_err(failed)?;
    let files = (0..objects.len()).map(|number| format!("kernel{number}.o")).collect_vec();
    for (file, object) in files.iter().zip(objects) {
        std::fs::write(directory.path().join(file), object).map_err(failed)?;
    }
    let run = |name: &&str| {
        Command::new(name).current_dir(&directory).args(&files).args(arguments).args(["-o", "linked"]).output()
    };
    let outcome = names.iter().map(run).find_or_last(Result::is_ok).expect("there is a name").map_err(failed)?;
    if !outcome.status.success() {
        return Err(Error::new("linking failed").with_note(String::from_utf8_lossy(&outcome.stderr).trim()));
    }
    std::fs::read(directory.path().join("linked")).map_err(failed)
}
