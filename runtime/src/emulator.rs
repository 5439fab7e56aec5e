//! Starting QEMU's user-mode emulators on files that have no name, so that nothing is left behind if this process is killed.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use crate::{Error, Result};

/// An executable file with these contents.
pub(crate) fn unnamed_file(contents: &[u8]) -> Result<File> {
    let mut file = tempfile::tempfile()?;
    file.set_permissions(PermissionsExt::from_mode(0o700))?;
    file.write_all(contents)?;
    file.rewind()?;
    Ok(file)
}

/// The folder in which another process finds this one's open files.
fn descriptors() -> Result<PathBuf> {
    Ok(std::fs::canonicalize("/proc/self/fd")?)
}

pub(crate) fn path_of(file: &File) -> Result<OsString> {
    Ok(descriptors()?.join(file.as_raw_fd().to_string()).into())
}

/// Runs `qemu-ARCHITECTURE`, or what the variable `QEMU_ARCHITECTURE` names. Returns its output, which must have this length.
pub(crate) fn run(architecture: &str, arguments: &[OsString], input: &[u8], output_bytes: usize) -> Result<Vec<u8>> {
    let variable = format!("QEMU_{}", architecture.to_uppercase());
    let emulator = std::env::var_os(variable).unwrap_or(format!("qemu-{architecture}").into());
    let mut command = Command::new(&emulator);
    // QEMU would leave a core file of a program that crashes in its working directory, but nothing can be made here.
    command.args(arguments).current_dir(descriptors()?).stdin(unnamed_file(input)?);
    let outcome = command.output().map_err(|error| {
        Error::Load(format!("cannot start '{}', which Debian's qemu-user has: {error}", emulator.display()))
    })?;
    if !outcome.status.success() || outcome.stdout.len() != output_bytes {
        let said = String::from_utf8_lossy(&outcome.stderr);
        return Err(Error::Fault(format!("failed under QEMU ({}) {}", outcome.status, said.trim())));
    }
    Ok(outcome.stdout)
}
