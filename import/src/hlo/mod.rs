//! XLA's HLO text into linalg on tensors.

mod ast;
mod attributes;
mod literal;
mod lower;
mod opcodes;
mod parser;
mod signature;

use ropt_ir::{Context, Module, Result};

use crate::source::Source;

/// Reads HLO text, as JAX prints it or XLA dumps it. `name` is the file name in locations.
///
/// The result has one function, `main`, whose arguments and results are the entry computation's with tuples flattened.
pub fn import_hlo(context: &Context, name: &str, text: &str) -> Result<Module> {
    let source = Source::new(name, text)?;
    let program = parser::parse(&source)?;
    let mut module = Module::new(context, &source.location(0));
    module.edit(|root| lower::entry_function(root, &program))?;
    module.verify()?;
    Ok(module)
}
