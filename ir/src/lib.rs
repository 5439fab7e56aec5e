//! A safe layer over MLIR. It knows no dialect and no target.
//!
//! - A [`Context`] holds the dialects, and a [`Module`] owns one program.
//! - [`Op`], [`Block`] and [`Value`] are copyable handles that exist only inside [`Module::edit`]. An erased op is
//!   kept alive until the edit ends, so a handle never dangles.
//! - [`Type`], [`Attr`] and [`AffineExpr`] are plain Rust values, converted at the boundary. Nothing can name a type
//!   of a dialect that is not loaded.
//! - A [`Pass`] edits a module. A [`Pipeline`] mixes such passes with upstream's, by their names in a [`Registry`].

#![allow(unsafe_code, reason = "this crate is the boundary to MLIR's C API")]

mod affine;
mod attr;
mod builder;
mod context;
mod convert;
mod diagnostic;
mod dialect;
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
mod types;

pub use affine::{AffineExpr, AffineMap, Atom, Interval};
pub use attr::{Attr, Dense, Number};
pub use builder::{Builder, NewOp};
pub use context::Context;
pub use diagnostic::{Diagnostic, Error, Location, Result, Severity};
pub use dialect::{Dialect, OpDefinition};
pub use handles::{Block, Op, Value};
pub use module::{Module, PrintOptions};
pub use options::{OptionValue, Options};
pub use pass::{Configurable, NamedPipeline, Pass};
pub use pipeline::{Pipeline, Step};
pub use progress::{Progress, Task, Tasks};
pub use registry::{Registry, suggestion};
pub use rewrite::{Pattern, convert, erase_dead_ops, replace_each, rewrite_greedily};
pub use types::{Scalar, Type};
