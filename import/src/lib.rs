//! Other compilers' programs into MLIR. It knows no target.

mod hlo;

pub use hlo::import_hlo;
