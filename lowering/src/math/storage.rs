//! 16-bit floats that are only moved, as integers. LLVM would move them through `f32`, by calls to helpers.

use ropt_ir::{Attr, Dense, Number, Op, Result, Scalar, Type};

/// The ops of the arithmetic dialects that do not look at what they move.
const MOVES: [&str; 13] = [
    "arith.bitcast",
    "arith.constant",
    "arith.select",
    "vector.bitcast",
    "vector.broadcast",
    "vector.extract",
    "vector.from_elements",
    "vector.insert",
    "vector.load",
    "vector.shape_cast",
    "vector.shuffle",
    "vector.store",
    "vector.transpose",
];

/// Gives every value, buffer and constant of type `half` under `root` the type `i16`.
pub(super) fn store_as_integers(root: Op, half: Scalar) -> Result<()> {
    let mut changes = Vec::new();
    for op in root.walk() {
        let arguments = op.blocks().into_iter().flat_map(|block| block.arguments());
        let defined = op.results().into_iter().chain(arguments).filter(|value| value.element_type() == half.into());
        let (before, reads_halves) =
            (changes.len(), op.operands().iter().any(|value| value.element_type() == half.into()));
        changes.extend(defined);
        if (reads_halves || changes.len() > before)
            && matches!(op.dialect(), "arith" | "math" | "vector")
            && !MOVES.contains(&op.name())
        {
            return Err(op.error(format!("'{}' is not supported on {half}", op.name())));
        }
        if changes.len() > before || op.attr("sym_name").is_some() {
            for (name, attr) in op.attrs() {
                retyped_attr(&attr, half).into_iter().for_each(|attr| op.set_attr(&name, attr));
            }
        }
    }
    changes.into_iter().for_each(|value| value.set_type(retyped(&value.ty(), half)));
    Ok(())
}

fn retyped(ty: &Type, half: Scalar) -> Type {
    let all = |types: &[Type]| types.iter().map(|ty| retyped(ty, half)).collect();
    match ty {
        Type::Function(arguments, results) => Type::Function(all(arguments), all(results)),
        Type::Text(text) => Type::Text(text.replace(&format!("x{half}"), "xi16").replace(&format!("<{half}"), "<i16")),
        _ if ty.element() == Some(half) => ty.with_element(Scalar::I16),
        _ => ty.clone(),
    }
}

fn retyped_attr(attr: &Attr, half: Scalar) -> Option<Attr> {
    match attr {
        Attr::Number(number) if number.ty() == half => Some(Number::from_bits(Scalar::I16, number.bits()).into()),
        Attr::Dense(ty, dense) if dense.element() == half => {
            Some(Attr::Dense(retyped(ty, half), Dense::from_bytes(Scalar::I16, dense.bytes())))
        }
        Attr::Type(ty) => Some(retyped(ty, half)).filter(|new| new != ty).map(Attr::Type),
        _ => None,
    }
}
