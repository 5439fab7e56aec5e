//! From an object file to a shared library, through the system's C compiler.

use std::process::Command;

use ropt_ir::{Error, Result};

/// `uses_threads` says whether the object calls libgomp.
pub(crate) fn shared_library(object: &[u8], uses_threads: bool) -> Result<Vec<u8>> {
    let failed = |error: std::io::Error| Error::new(format!("cannot link a shared library with 'cc': {error}"));
    let directory = tempfile::tempdir().map_err(failed)?;
    std::fs::write(directory.path().join("kernel.o"), object).map_err(failed)?;
    let mut command = Command::new("cc");
    command.current_dir(&directory).args([
        "-shared",
        "-nostartfiles",
        "-o",
        "kernel.so",
        "kernel.o",
        "-Wl,-z,defs,--as-needed",
        "-lm",
    ]);
    if uses_threads {
        // libgomp's threads outlive a call, and would crash if closing the library unloaded their code.
        command.args(["-l:libgomp.so.1", "-Wl,-z,nodelete"]);
    }
    let outcome = command.output().map_err(failed)?;
    if !outcome.status.success() {
        return Err(Error::new("linking failed").with_note(String::from_utf8_lossy(&outcome.stderr).trim()));
    }
    std::fs::read(directory.path().join("kernel.so")).map_err(failed)
}
