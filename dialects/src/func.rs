//! The `func` dialect.

use std::collections::HashMap;

use ropt_ir::{Attr, Builder, Op, Scalar, Type, Value};

/// The attribute of an argument or result that gives its element type outside MLIR, such as `u8` or `pred`.
pub const OUTSIDE_TYPE: &str = "ropt.type";
/// On a declaration: the target of the custom call that the user must supply this function for.
#[doc(hidden)]
pub const CUSTOM_CALL: &str = "ropt.custom_call";
/// On a function's last arguments: the value of a weight that the program brings with it, so that no caller passes it.
#[doc(hidden)]
pub const STORED: &str = "ropt.value";

/// A function with an empty body.
pub fn function<'m>(b: Builder<'m>, name: &str, arguments: &[Type], results: &[Type]) -> Op<'m> {
    let ty = Type::Function(arguments.to_vec(), results.to_vec());
    let op = b.op("func.func").attr("sym_name", name).attr("function_type", ty).regions(1).build();
    op.add_block(0, arguments);
    op
}

/// Records the [outside types](OUTSIDE_TYPE) of the arguments and of the results, where MLIR's own do not imply them.
pub fn set_outside_types(function: Op, names: [Vec<String>; 2]) {
    for (attribute, names) in ["arg_attrs", "res_attrs"].into_iter().zip(names) {
        let entry = |name: &String| Attr::dict(outside_type(name).map(|name| (OUTSIDE_TYPE, name)));
        if names.iter().any(|name| outside_type(name).is_some()) {
            function.set_attr(attribute, Attr::from_iter(names.iter().map(entry)));
        }
    }
}

/// The value of [`OUTSIDE_TYPE`] for a type's name, unless MLIR's own type implies it.
#[doc(hidden)]
pub fn outside_type(name: &str) -> Option<Attr> {
    let is_implied = name.is_empty() || Scalar::from_name(&name.replacen('s', "i", 1)).is_some();
    (name.starts_with('u') || !is_implied).then(|| Attr::String(name.to_owned()))
}

/// Declares an external function, unless the module that `b` adds to has a symbol of that name.
pub fn declare(b: Builder, name: &str, ty: Type) {
    if lookup(b.block().parent(), name).is_none() {
        declare_new(b, name, ty);
    }
}

/// [`declare`] without the scan of the module, for a caller that knows that the name is free.
#[doc(hidden)]
pub fn declare_new(b: Builder, name: &str, ty: Type) {
    make_private(b.op("func.func").attr("sym_name", name).attr("function_type", ty).regions(1).build());
}

/// The name of a function or another symbol.
pub fn name(symbol: Op) -> String {
    symbol.attr("sym_name").as_ref().and_then(Attr::as_str).unwrap_or_default().to_owned()
}

/// The symbol with the given name in a module. This scans the module.
pub fn lookup<'m>(module: Op<'m>, symbol: &str) -> Option<Op<'m>> {
    std::iter::successors(module.body().first_op(), |op| op.next()).find(|op| name(*op) == symbol)
}

/// A module's symbols by name, for a pass that would otherwise [`lookup`] one for each op.
#[doc(hidden)]
pub fn symbol_table(module: Op<'_>) -> HashMap<String, Op<'_>> {
    module.body().ops().into_iter().map(|op| (name(op), op)).collect()
}

/// A function's argument and result types.
pub fn signature(function: Op) -> (Vec<Type>, Vec<Type>) {
    match function.attr("function_type") {
        Some(Attr::Type(Type::Function(arguments, results))) => (arguments, results),
        _ => Default::default(),
    }
}

/// Whether a symbol can be seen from outside its module.
pub fn is_public(symbol: Op) -> bool {
    symbol.attr("sym_visibility").is_none_or(|visibility| visibility.as_str() == Some("public"))
}

/// Hides a symbol from outside its module.
pub fn make_private(symbol: Op) {
    symbol.set_attr("sym_visibility", "private");
}

/// Calls a function by name.
pub fn call<'m>(b: Builder<'m>, callee: &str, arguments: &[Value<'m>], results: &[Type]) -> Vec<Value<'m>> {
    let op = b.op("func.call").operands(arguments).attr("callee", Attr::Symbol(callee.to_owned()));
    op.results(results.to_vec()).build().results()
}

/// Ends a function's body.
pub fn return_values<'m>(b: Builder<'m>, values: &[Value<'m>]) {
    b.op("func.return").operands(values).build();
}
