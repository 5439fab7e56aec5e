//! A safe layer over MLIR. It knows no dialect and no target.
//!
//! - A [`Context`] holds the dialects, and a [`Module`] owns one program.
//! - [`Op`], [`Block`] and [`Value`] are copyable handles that exist only inside [`Module::edit`]. An erased op is
//!   kept alive until the edit ends, so a handle never dangles.
//! - [`Type`], [`Attr`] and [`AffineExpr`] are plain Rust values, converted at the boundary. Nothing can name a type
//!   of a dialect that is not loaded.
//! - A [`Dialect`] is declared in Rust, and MLIR calls back into it through a thin bridge of C++.
//! - A [`Pass`] edits a module. A [`Pipeline`] mixes such passes with upstream's, by their names in a [`Registry`].

#![allow(unsafe_code, reason = "this crate is the boundary to MLIR's C API")]

mod affine;
mod analysis;
mod attr;
mod bridge;
mod builder;
mod context;
mod conversion;
mod convert;
mod crash;
mod diagnostic;
mod dialect;
#[doc(hidden)]
pub mod driver;
mod ffi;
mod handles;
mod module;
mod nesting;
mod options;
mod pass;
mod pipeline;
mod progress;
mod registry;
mod rewrite;
mod size;
mod text;
mod types;

pub use affine::{AffineExpr, AffineMap, Atom, Interval};
pub use analysis::{Analysis, Id};
pub use attr::{Attr, Dense, Number};
pub use builder::{Builder, NewOp};
pub use context::Context;
pub use conversion::{ConversionTarget, TypeConverter};
pub use crash::report_crashes;
pub use diagnostic::{Diagnostic, Error, Location, Result, Severity};
pub use dialect::{
    Arity, AttrKind, AttrSyntax, AttrValue, Dialect, Effect, Elements, Folded, Inputs, OpDefinition,
    ParametricDefinition, Symbol, Trait,
};
pub use handles::{Block, Op, Region, Value};
pub use module::{Module, PrintOptions};
pub use options::{OptionValue, Options};
pub use pass::{Configurable, NamedPipeline, Pass};
pub use pipeline::{Pipeline, Step};
pub use progress::{Progress, Task, Tasks};
pub use registry::{Registry, suggestion};
pub use rewrite::{Pattern, convert, erase_dead_ops, replace_each, rewrite_greedily};
#[doc(hidden)]
pub use size::Factor;
pub use size::{Size, SizeSymbol};
pub use types::{Scalar, Type};
