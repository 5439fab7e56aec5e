//! Functions that MLIR's `math` dialect lacks.

use std::f64::consts::PI;

use ropt_dialects::arith::{Expr, ScalarOp};
use ropt_ir::Scalar;

/// The inverse of `erf`: Winitzki's approximation, which has three digits, and then steps of Halley's method.
pub(super) fn erf_inv(argument: Expr) -> Expr {
    const A: f64 = 0.147;
    let x = if argument.element().is_half() { argument.resize(Scalar::F32) } else { argument };
    let (size, one) = (x.abs(), x.constant(1));
    let logarithm = (-size).unary(ScalarOp::Log1p) + size.unary(ScalarOp::Log1p);
    let (middle, excess) = (logarithm * 0.5 + 2.0 / (PI * A), logarithm.abs() / A);
    let mut y = (excess / ((middle * middle + excess).unary(ScalarOp::Sqrt) + middle)).unary(ScalarOp::Sqrt);
    for _ in 0..if x.element() == Scalar::F64 { 3 } else { 2 } {
        // Near 1, only the complement keeps its digits.
        let error = size.lt(0.5).select(y.unary(ScalarOp::Erf) - size, one - size - y.unary(ScalarOp::Erfc));
        let step = error * (y * y).unary(ScalarOp::Exp) * (PI.sqrt() / 2.0);
        y = y - step / (y * step + 1);
    }
    y.unless(size.eq(1), f64::INFINITY).binary(ScalarOp::CopySign, x).resize(argument.element())
}

/// The float next to `x` in the direction of `y`.
pub(super) fn next_after<'m>(x: Expr<'m>, y: Expr<'m>) -> Expr<'m> {
    let (bits, sign) = (x.to_bits(), -1i64 << (x.element().bits() - 1));
    let grows = x.lt(y).eq(x.gt(0));
    let next = grows.select(bits + 1, bits - 1).unless(x.eq(0), (y.to_bits() & sign) | 1);
    next.bitcast(x.element()).unless(x.eq(y), y).unless(x.is_nan() | y.is_nan(), f64::NAN)
}
