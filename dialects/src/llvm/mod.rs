//! Constants and calls in the `llvm` dialect.

mod control;
mod instructions;
mod symbols;
mod types;

use ropt_ir::{Attr, Builder, Number, Op, Type, Value};

// What ropt builds its host code with. It is not part of the stable interface.
#[doc(hidden)]
pub use self::{control::*, instructions::*, symbols::*, types::*};

/// A scalar constant.
pub fn constant(b: Builder<'_>, number: Number) -> Value<'_> {
    b.op("llvm.mlir.constant").attr("value", number).value(number.ty())
}

/// Calls a function by name.
pub fn call<'m>(b: Builder<'m>, callee: &str, arguments: &[Value<'m>], result: Option<Type>) -> Op<'m> {
    let op = b.op("llvm.call").operand_groups(&[arguments, &[]]).attr("callee", Attr::Symbol(callee.into()));
    op.attr("op_bundle_sizes", Attr::I32Array(Vec::new())).results(result).build()
}

/// The name that a call has for its function. It is empty if the call is indirect.
pub fn callee(call: Op) -> String {
    call.attr("callee").as_ref().and_then(Attr::as_str).unwrap_or_default().to_owned()
}
