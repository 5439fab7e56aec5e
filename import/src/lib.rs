//! Imports other compilers' programs into MLIR. It knows no target.

pub mod builder;
mod hlo;
pub mod llvm;
mod onnx;
mod ops;
mod signature;
mod source;
mod stablehlo;

pub use hlo::import_hlo;
#[doc(hidden)]
pub use hlo::import_hlo_with_sizes;
#[doc(hidden)]
pub use onnx::{import_onnx, is_onnx};
pub use stablehlo::import_stablehlo;
#[doc(hidden)]
pub use stablehlo::is_stablehlo;
