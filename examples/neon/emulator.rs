//! Running a kernel: as a program under QEMU that reads its inputs and writes its outputs.

use std::io::{self, Read, Seek, Write};
use std::process::Command;

use ropt::{Buffers, Compiled, Error, Executor, Output, Result, RunError, Shape};
use tempfile::TempDir;

/// The folder that holds the program.
pub struct Emulator(TempDir);

impl Emulator {
    pub fn link(compiled: &mut Compiled) -> Result<Self> {
        let object = compiled.emit(Output::Object)?;
        let sizes = |shapes: &[Shape]| -> String {
            shapes.iter().map(|shape| format!("{},", shape.bytes().unwrap_or(usize::MAX))).collect()
        };
        let link = || {
            let folder = tempfile::tempdir()?;
            std::fs::write(folder.path().join("kernel.o"), &object)?;
            std::fs::write(folder.path().join("start.c"), include_str!("start.c"))?;
            run(Command::new("clang-22")
                .current_dir(&folder)
                .args(["--target=aarch64-linux-gnu", "-fuse-ld=lld", "-static", "-nostdlib", "-ffreestanding"])
                .arg(format!("-DKERNEL={}", compiled.symbol()))
                .arg(format!("-DINPUT_BYTES={}", sizes(&compiled.signature().inputs)))
                .arg(format!("-DOUTPUT_BYTES={}", sizes(&compiled.signature().outputs)))
                .args(["-O1", "start.c", "kernel.o", "-o", "program"]))?;
            Ok(Self(folder))
        };
        link().map_err(|error: io::Error| Error::new(error))
    }
}

impl Executor for Emulator {
    fn execute(&self, buffers: Buffers) -> Result<(), RunError> {
        let mut inputs = tempfile::tempfile()?;
        buffers.inputs.iter().try_for_each(|bytes| inputs.write_all(bytes))?;
        inputs.rewind()?;
        let results = run(Command::new("qemu-aarch64").arg(self.0.path().join("program")).stdin(inputs))?;
        let mut rest = &results[..];
        Ok(buffers.outputs.iter_mut().try_for_each(|bytes| rest.read_exact(bytes))?)
    }
}

/// What a command prints, or why it failed.
fn run(command: &mut Command) -> io::Result<Vec<u8>> {
    let name = command.get_program().display().to_string();
    match command.output() {
        Ok(output) if output.status.success() => Ok(output.stdout),
        Ok(output) => {
            Err(io::Error::other(format!("{name}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr))))
        }
        Err(error) => Err(io::Error::other(format!("cannot start {name}: {error}"))),
    }
}
