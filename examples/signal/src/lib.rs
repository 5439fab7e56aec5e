//! A compiler for audio filters: a dialect, rules that simplify it, and a lowering to linalg. ropt does the rest.
//!
//! ```
//! let echo = r#"func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> {
//!     %late = "signal.delay"(%x) {samples = 2} : (tensor<4xi32>) -> tensor<4xi32>
//!     %both = "signal.mix"(%x, %late) : (tensor<4xi32>, tensor<4xi32>) -> tensor<4xi32>
//!     return %both : tensor<4xi32>
//! }"#;
//! let mut output = [0; 4];
//! signal::compile("echo.mlir", echo)?.call(&[&[1, 2, 30, 40]], &mut [&mut output])?;
//! assert_eq!(output, [1, 2, 31, 42]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod dialect;
mod lower;
mod simplify;

use ropt::ir::Registry;
use ropt::{Compiler, Kernel, Options, Result};

/// ropt's passes and dialects, and ours.
pub fn registry() -> Registry {
    let mut registry = ropt::registry();
    registry.dialect(&dialect::DIALECT).pass::<simplify::Simplify>().pass::<lower::ToLinalg>();
    registry
}

/// Compiles a filter for this machine.
pub fn compile(name: &str, source: &str) -> Result<Kernel> {
    let compiler = Compiler::with_registry(registry())?;
    let mut module = compiler.parse(name, source)?;
    compiler.pipeline("signal-simplify, signal-to-linalg")?.run(&mut module)?;
    compiler.compile(module, &Options::default())?.load()
}
