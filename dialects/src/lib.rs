//! Typed builders and views for the upstream ops that ropt uses, and ropt's own dialects. It knows no pass.

pub mod affine;
pub mod arith;
mod declare;
pub mod fixed;
pub mod func;
pub mod gpu;
pub mod hvx;
pub mod linalg;
pub mod llvm;
pub mod memref;
pub mod ropt;
pub mod scf;
#[doc(hidden)]
pub mod shapes;
#[doc(hidden)]
pub mod size;
#[doc(hidden)]
pub mod status;
pub mod tensor;
pub mod vector;
pub mod x86;

#[doc(hidden)]
pub use ropt_ir as __ir;
#[doc(inline)]
pub use ropt_ir::AttrValue;
#[doc(hidden)]
pub use ropt_macros::declare_dialect as __declare_dialect;
