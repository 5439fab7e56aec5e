//! StableHLO and CHLO text into linalg on tensors.
//!
//! The MLIR that ropt links has neither dialect, so this has its own parser for their generic and custom syntax.

mod ast;
mod attributes;
mod literal;
mod lower;
mod opcodes;
mod parser;
mod signature;
mod syntax;
mod tokens;

use memchr::memmem;
use ropt_ir::{Context, Module, Result};

use crate::source::Source;

/// Reads StableHLO text, as JAX prints it for `lower` or `jax.export`. `name` is the file name in locations.
///
/// The result has one function: `main`, or else the only public one, with calls inlined and tuples flattened. Each dynamic
/// dimension becomes an [open size](ropt_ir::Size).
pub fn import_stablehlo(context: &Context, name: &str, text: &str) -> Result<Module> {
    let source = Source::new(name, text)?;
    let program = parser::parse(&source)?;
    let entry = program.entry().map_err(|error| error.or_at(&source.location(0)))?;
    let located = |error: ropt_ir::Error| error.or_at(&entry.location);
    let (signature, constraints) = signature::of(&program, entry).map_err(located)?;
    let imported = signature.import(context, &source.location(0), constraints, |root, signature, constraints| {
        lower::entry_function(root, &program, entry, signature, constraints)
    });
    imported.map_err(located)
}

/// Whether MLIR text is StableHLO.
pub fn is_stablehlo(text: &[u8]) -> bool {
    let starts_op = |at: usize| {
        let line = text[at.saturating_sub(256)..at].rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        let results = line.strip_suffix(b"\"").unwrap_or(line).trim_ascii_end().strip_suffix(b"=");
        let last = results.and_then(|results| results.trim_ascii_end().rsplit(|byte| b" \t,{".contains(byte)).next());
        last.is_some_and(|name| name.starts_with(b"%")) && memmem::find(line, b"//").is_none()
    };
    let has = |word: &str| memmem::find(text, word.as_bytes()).is_some();
    // A function that only returns its arguments has no such op.
    let is_trivial =
        || has("mhlo.num_partitions") && !["linalg.", "arith.", "tensor.", "tosa.", "memref."].into_iter().any(has);
    ["stablehlo.", "chlo."].iter().any(|dialect| memmem::find_iter(text, dialect).any(starts_op)) || is_trivial()
}
