//! XLA's HLO text into linalg on tensors.

mod ast;
mod attributes;
mod literal;
mod lower;
mod opcodes;
mod parser;
mod source;

use ropt_dialects::status;
use ropt_ir::{Context, Module, Op, Result, Scalar};

/// Reads HLO text, as JAX prints it or XLA dumps it. `name` is the file name in locations.
///
/// The result has one function, `main`, whose arguments and results are the entry computation's with tuples flattened.
pub fn import_hlo(context: &Context, name: &str, text: &str) -> Result<Module> {
    let source = source::Source::new(name, text)?;
    let program = parser::parse(&source)?;
    let mut module = Module::new(context, &source.location(0));
    module.edit(|root| {
        lower::entry_function(root, &program)?;
        // HLO clamps or drops each index that depends on the inputs, and the lowering has made that explicit.
        let is_indexed =
            |op: &Op| op.dialect() == "tensor" && op.operands().iter().any(|at| at.ty() == Scalar::Index.into());
        if root.walk().iter().any(is_indexed) {
            status::promise_indices_in_range(root);
        }
        Ok(())
    })?;
    module.verify()?;
    Ok(module)
}
