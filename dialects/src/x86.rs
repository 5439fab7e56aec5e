//! The `ropt_x86` dialect: x86 vector instructions that LLVM does not find by itself.

use ropt_ir::{Op, Scalar, Type};

use crate::arith::{Expr, ScalarOp};
use crate::dialect;
use crate::fixed::packed_dot;

dialect! {
    /// x86 vector instructions. Each op works on one register of 128, 256 or 512 bits.
    pub static DIALECT = "ropt_x86";

    /// `maxps`, `maxpd`: `lhs > rhs ? lhs : rhs`. So `rhs` wins if either is NaN or both are zeros.
    op Max = "max"(lhs, rhs)
    pure: true,
    verify: |op| one_register(op.op(), &[Scalar::F32, Scalar::F64]),
    expand: |b, op| {
        let (lhs, rhs) = (Expr::new(b, op.lhs()), Expr::new(b, op.rhs()));
        lhs.gt(rhs).select(lhs, rhs).value()
    };

    /// `minps`, `minpd`: `lhs < rhs ? lhs : rhs`. So `rhs` wins if either is NaN or both are zeros.
    op Min = "min"(lhs, rhs)
    pure: true,
    verify: |op| one_register(op.op(), &[Scalar::F32, Scalar::F64]),
    expand: |b, op| {
        let (lhs, rhs) = (Expr::new(b, op.lhs()), Expr::new(b, op.rhs()));
        lhs.lt(rhs).select(lhs, rhs).value()
    };

    /// `pmaddwd`: `fixed.packed_s16_s16` on one register.
    op MultiplyAddPairs = "pmaddwd"(lhs, rhs)
    pure: true,
    verify: |op| one_register(op.op(), &[Scalar::I32]),
    expand: |b, op| packed_dot(ScalarOp::PackedHalves, [op.lhs(), op.rhs()].map(|x| Expr::new(b, x))).value();

    /// `vpdpbusd`: `sum` plus `fixed.packed_u8_s8`, on one register.
    op DotBytes = "vpdpbusd"(sum, lhs, rhs)
    pure: true,
    verify: |op| one_register(op.op(), &[Scalar::I32]),
    expand: |b, op| {
        let products = packed_dot(ScalarOp::PackedMixedBytes, [op.lhs(), op.rhs()].map(|x| Expr::new(b, x)));
        (Expr::new(b, op.sum()) + products).value()
    };
}

/// The width of the register that a value of this type fills exactly, if there is one.
pub fn register_bits(ty: &Type) -> Option<i64> {
    let Type::Vector(shape, element) = ty else { return None };
    let bits = ty.element_count() * i64::from(element.bits());
    (shape.len() == 1 && matches!(bits, 128 | 256 | 512)).then_some(bits)
}

fn one_register(op: Op, elements: &[Scalar]) -> Result<(), String> {
    let ty = op.result().ty();
    if op.operands().iter().any(|operand| operand.ty() != ty) {
        return Err("needs operands of its result's type".into());
    }
    if register_bits(&ty).is_none() || !ty.element().is_some_and(|element| elements.contains(&element)) {
        let elements = itertools::join(elements, " or ");
        return Err(format!("needs a vector of {elements} with 128, 256 or 512 bits, not {ty}"));
    }
    Ok(())
}
