//! AArch64 with NEON. LLVM finds all of its instructions but the dot products.

mod select;
mod target;

use ropt_ir::{Registry, Result};

pub(crate) use self::target::{check_processor, is_used, needs_check};

/// Adds the AArch64 passes.
pub fn register(registry: &mut Registry) {
    registry.pass::<target::SetTarget>().pass::<select::Select>();
}

/// A program for Linux on AArch64 that loads a kernel's library and calls it once. `runner.c` says how it is used.
#[doc(hidden)]
pub fn runner() -> Result<Vec<u8>> {
    crate::link::cross::executable(include_bytes!(concat!(env!("OUT_DIR"), "/aarch64_runner.o")))
}
