//! The types of the `llvm` dialect. [`Type`] has no variants for them, so this is the one place that spells them out.

use itertools::Itertools;
use ropt_ir::{Scalar, Type};

/// `!llvm.ptr`
pub fn pointer() -> Type {
    Type::Text("!llvm.ptr".into())
}

/// `!llvm.array<4 x i8>`
pub fn array(length: i64, element: Scalar) -> Type {
    Type::Text(format!("!llvm.array<{length} x {element}>"))
}

/// `!llvm.struct<(i64, ptr)>`
pub fn structure(fields: &[Type]) -> Type {
    Type::Text(format!("!llvm.struct<({})>", fields.iter().join(", ")))
}

/// `!llvm.func<i32 (ptr, ptr)>`
pub fn function_type(parameters: &[Type], result: Option<Type>) -> Type {
    let result = result.map_or("void".into(), |ty| ty.to_string());
    Type::Text(format!("!llvm.func<{result} ({})>", parameters.iter().join(", ")))
}
