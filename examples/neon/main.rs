//! A target that ropt does not have, added through its public interface: AArch64 with NEON, run under QEMU.
//!
//! `cargo run --release --example neon -- FILE` compiles a kernel, runs it, and compares it with the reference.

mod backend;
mod emulator;
mod select;

use std::process::ExitCode;

use ropt::{Compiler, Error, Options};

fn main() -> ExitCode {
    ropt::run_tool(|| {
        let path = std::env::args_os().nth(1).ok_or_else(|| Error::new("name an HLO or MLIR file"))?;
        let mut compiler = Compiler::new()?;
        compiler.add_backend(&backend::Neon)?;
        let mut options = Options::default();
        options.target = "neon".parse().map_err(Error::new)?;

        let module = compiler.read(path)?;
        let kernel = compiler.compile(module.clone(), &options)?.load()?;
        let reference = compiler.compile(module, &options.for_reference())?.load()?;
        let inputs = kernel.signature().random_inputs(0).map_err(Error::new)?;
        let [got, expected] = [kernel, reference].map(|kernel| kernel.run(&inputs).map_err(Error::new));
        for (got, expected) in got?.iter().zip(&expected?) {
            got.mismatch(expected).map_or(Ok(()), |mismatch| Err(Error::new(mismatch)))?;
            println!("{got:?} matches the reference");
        }
        Ok(())
    })
}
