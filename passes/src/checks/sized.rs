//! Accesses that need no check at run time, because their indices follow from loops and open sizes.

use ropt_dialects::linalg::Structured;
use ropt_dialects::size;
use ropt_ir::{AffineExpr, Op, Scalar, Size, Type, Value};

use super::accesses::{Extent, Operand};

const MAX_DEPTH: usize = 8;

/// Whether what `op` touches of a tensor's dimension is known to lie inside it.
pub(super) fn is_known_inside(op: Op, extent: &Extent, size: i64) -> bool {
    let Extent::Run { start, count, stride } = *extent else { return false };
    if op.name().ends_with("_slice") {
        let is_size = |operand: Operand| match operand {
            Operand::Fixed(_) => true,
            Operand::Value(value) => size::of_value(value).is_some(),
        };
        // `ropt-specialize` has made a requirement of such a slice, unless a size of the op is unknown.
        let is_inferred = |value: &Value| !value.ty().is_tensor() || matches!(value.ty(), Type::Tensor(..));
        let has_requirement = op.operands().iter().chain(&op.results()).all(is_inferred) && !op.results().is_empty();
        let is_open = op.operands().iter().any(|it| it.ty().is_open() || it.produced_by("ropt.size").is_some());
        return has_requirement && is_open && [start, count, stride].into_iter().all(is_size);
    }
    let (Operand::Value(start), Operand::Fixed(1)) = (start, count) else { return false };
    let loops = op.parent().and_then(Structured::of).map(|structured| structured.loops).unwrap_or_default();
    (Size(size).is_open() || Size::any_open(&loops))
        && affine(start, op, MAX_DEPTH).is_some_and(|index| {
            index.used_dims().last().is_none_or(|&last| last < loops.len()) && index.stays_below(size, &loops)
        })
}

/// A 64-bit integer as a function of the loops of the linalg op that holds `user`.
fn affine(value: Value, user: Op, depth: usize) -> Option<AffineExpr> {
    let op = value.producer().filter(|_| matches!(value.ty(), Type::Scalar(Scalar::Index | Scalar::I64)))?;
    let operand = |position: usize| affine(op.operand(position), user, depth.checked_sub(1)?);
    match op.name() {
        "ropt.size" => size::of_value(value).map(AffineExpr::from),
        "arith.constant" => op.attr("value")?.as_int().and_then(Size::checked).map(AffineExpr::from),
        "linalg.index" if op.parent() == user.parent() => Some(AffineExpr::dim(op.attr("dim")?.as_int()? as usize)),
        "arith.index_cast" => operand(0),
        "arith.addi" => Some(operand(0)? + operand(1)?),
        "arith.subi" => Some(operand(0)? - operand(1)?),
        _ => None,
    }
}
