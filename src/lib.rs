//! ropt compiles tensor kernels to fast code, through MLIR.
//!
//! ```
//! use ropt::{Array, Compiler, Options};
//!
//! let compiler = Compiler::new()?;
//! let module = compiler.parse(
//!     "square.hlo",
//!     "ENTRY main {
//!        x = f32[3] parameter(0)
//!        ROOT y = f32[3] multiply(x, x)
//!      }",
//! )?;
//! let kernel = compiler.compile(module, &Options::default())?.load()?;
//! let outputs = kernel.run(&[Array::from_slice(&[3], &[1.0f32, 2.0, 3.0])?])?;
//! assert_eq!(outputs[0].as_slice::<f32>(), Some(&[1.0, 4.0, 9.0][..]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backends;
mod cache;
mod check;
mod compiled;
mod compiler;
mod description;
mod doctor;
mod excerpt;
mod explain;
mod files;
mod formats;
mod header;
mod opt;
mod pipelines;
mod separate;
pub mod testing;
mod tool;
mod tune;

/// What a [`Backend`] of your own is built from.
pub mod target {
    pub use ropt_lowering::{Emitter, Machine, allow_fma, by_register, call_intrinsic};
    pub use ropt_passes::{Capabilities, Target as Description, Weights};
}

pub use ropt_dialects as dialects;
pub use ropt_import::{builder, llvm};
pub use ropt_ir as ir;
pub use ropt_ir::{Error, Result};
pub use ropt_lowering::Output;
#[doc(hidden)]
pub use ropt_lowering::Piece;
#[doc(hidden)]
pub use ropt_lowering::uninterrupted;
pub use ropt_passes::{SizeOption, egraph, graph};
#[doc(hidden)]
pub use ropt_passes::{choose_function, take_stored_weights};
#[doc(hidden)]
pub use ropt_runtime::ParallelFor;
pub use ropt_runtime::{
    Array, Buffers, Description, Element, ElementType, Error as RunError, Executor, Kernel, Measurement, Mismatch,
    OpenSize, Parameter, Shape, Signature, Timing,
};
#[doc(hidden)]
pub use {
    ropt_import::{import_onnx, is_onnx},
    ropt_runtime::mapped,
};

pub use self::backends::{Backend, Target};
pub use self::cache::Cache;
pub use self::check::{Checker, Difference};
pub use self::compiled::Compiled;
pub use self::compiler::{Compiler, Options};
pub use self::doctor::Ability;
pub use self::explain::{Explanation, Floor, Roofline, dataflow_dot};
pub use self::files::{check_outputs, read_file, write_files};
#[doc(hidden)]
pub use self::files::{source_bytes, write_in_pieces};
pub use self::opt::{lsp_main, opt_main};
pub use self::pipelines::{Whole, registry, with_options};
#[doc(hidden)]
pub use self::tool::{arguments, on_deep_stack, set_arguments};
pub use self::tool::{print_message, run_tool};
pub use self::tune::{Tuning, TuningLimits};
