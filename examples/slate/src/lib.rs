//! Slate, a small array language: a parser, a dialect, and passes down to linalg. ropt does the rest.
//!
//! ```
//! let source = "fn square(x) { x * x }
//!               fn main(x: [3]) { square(x) + 1 }";
//! let mut output = [0f32; 3];
//! let kernel = slate::compile("square.slate", source, &ropt::Options::default())?.load()?;
//! kernel.call(&[&[1f32, 2.0, 3.0]], &mut [&mut output])?;
//! assert_eq!(output, [2.0, 5.0, 10.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod dialect;
mod lexer;
mod lower;
mod parser;
mod shapes;
mod simplify;

use ropt::ir::Registry;
use ropt::{Compiled, Compiler, Options, Result};

pub use self::parser::parse;
pub use self::simplify::rewriter;

/// Leaves one function, in which every shape is known. All but one of these passes are upstream's.
pub const SPECIALIZE: &str = "inline, symbol-dce, slate.func(slate-infer-shapes, canonicalize, cse)";

/// Leaves no `slate` op.
pub const LOWER: &str = "slate-simplify, slate-to-linalg";

/// ropt's passes and dialects, and ours.
pub fn registry() -> Registry {
    let mut registry = ropt::registry();
    registry.dialect(&dialect::DIALECT);
    registry.pass::<shapes::InferShapes>().pass::<simplify::Simplify>().pass::<lower::ToLinalg>();
    registry
}

/// Compiles a program's function `main`.
pub fn compile(name: &str, source: &str, options: &Options) -> Result<Compiled> {
    let compiler = Compiler::with_registry(registry())?;
    let mut module = parse(compiler.context(), name, source)?;
    compiler.pipeline(&format!("{SPECIALIZE}, {LOWER}"))?.run(&mut module)?;
    compiler.compile(module, options)
}
