//! The `ropt_x86` dialect: x86 vector instructions that LLVM does not find by itself.

use ropt_ir::{Op, Scalar, Type};

use crate::arith::Expr;
use crate::dialect;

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

    /// `pmaddwd`: `ropt.pair_dot` on one register.
    op MultiplyAddPairs = "pmaddwd"(lhs, rhs)
    pure: true,
    verify: |op| one_register(op.op(), &[Scalar::I32]),
    expand: |b, op| crate::ropt::pair_dot(Expr::new(b, op.lhs()), Expr::new(b, op.rhs())).value();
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
