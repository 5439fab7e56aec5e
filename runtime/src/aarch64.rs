//! Shared libraries for AArch64 on another architecture. Each call is a process under QEMU, which loads the library.

use std::ffi::OsString;
use std::fs::File;

use crate::emulator::{self, path_of, unnamed_file};
use crate::{Buffers, Error, Executor, Kernel, Result, Signature};

/// Where Debian's `libc6-arm64-cross` has the C library. QEMU's own variable `QEMU_LD_PREFIX` names another place.
const LIBRARIES: &str = "/usr/aarch64-linux-gnu";

struct Emulated {
    runner: File,
    library: File,
    symbol: String,
}

impl Kernel {
    /// A kernel from a library for AArch64, and the program that calls such a library.
    #[doc(hidden)]
    pub fn emulate_aarch64(runner: &[u8], library: &[u8], symbol: &str, signature: Signature) -> Result<Self> {
        let (runner, library) = (unnamed_file(runner)?, unnamed_file(library)?);
        Ok(Self::new(Emulated { runner, library, symbol: symbol.into() }, signature))
    }
}

impl Executor for Emulated {
    fn execute(&self, buffers: Buffers) -> Result<()> {
        let number = |count: usize| (count as u64).to_le_bytes();
        let mut input = [buffers.inputs.len(), buffers.outputs.len()].map(number).concat();
        for (position, bytes) in buffers.inputs.iter().enumerate() {
            let dims = buffers.input_shapes.get(position).map_or(&[][..], Vec::as_slice);
            let parts = [&number(dims.len()), bytemuck::cast_slice(dims), &number(bytes.len()), *bytes];
            parts.iter().for_each(|part| input.extend_from_slice(part));
        }
        input.extend(buffers.outputs.iter().flat_map(|bytes| number(bytes.len())));

        let prefix = std::env::var_os("QEMU_LD_PREFIX").unwrap_or(LIBRARIES.into());
        let arguments: [OsString; 5] =
            ["-L".into(), prefix, path_of(&self.runner)?, path_of(&self.library)?, (&self.symbol).into()];
        let length = size_of::<i32>() + buffers.outputs.iter().map(|bytes| bytes.len()).sum::<usize>();
        let output = emulator::run("aarch64", &arguments, &input, length)?;
        let (status, mut rest) = output.split_first_chunk().expect("the length is checked");
        let status = i32::from_le_bytes(*status);
        if status != 0 {
            return Err(Error::from_status(status));
        }
        for bytes in buffers.outputs {
            bytes.copy_from_slice(rest.split_off(..bytes.len()).expect("the length is checked"));
        }
        Ok(())
    }

    fn measure(&self, _: Buffers) -> Option<Result<crate::Measurement>> {
        Some(Err(Error::Device("code for AArch64 runs here only under QEMU, whose times say nothing".into())))
    }
}
