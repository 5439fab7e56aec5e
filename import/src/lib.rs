//! Imports other compilers' programs into MLIR. It knows no target.

pub mod builder;
mod hlo;
pub mod llvm;

pub use hlo::import_hlo;
