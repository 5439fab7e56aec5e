//! Defined results for the ops that MLIR leaves undefined for some operands.

use ropt_ir::{Attr, Number, Op, Scalar};

use super::{Expr, IntTest, ScalarOp, constant_number};

/// Marks an op whose operands are already kept in range, so that it is not guarded twice.
const GUARDED: &str = "ropt.guarded";

impl ScalarOp {
    /// Whether this is a division or a remainder of integers.
    pub fn divides(self) -> bool {
        matches!(self, Self::DivSI | Self::RemSI | Self::DivUI | Self::RemUI)
    }
}

/// Whether `op` may be undefined for the operands that it gets.
pub fn is_partial(op: Op) -> bool {
    use ScalarOp::*;
    let Some(kind) = ScalarOp::of(op) else { return false };
    let right = || constant_number(op.operand(1));
    let may_be_undefined = match kind {
        _ if kind.divides() => right().is_none_or(|divisor| matches!(divisor.signed(), 0 | -1)),
        ShLI | ShRSI | ShRUI => right().is_none_or(|amount| amount.bits() >= amount.ty().bits().into()),
        FPToSI | FPToUI => op.operand(0).ty().element().is_some(),
        _ => false,
    };
    may_be_undefined && op.result().ty().element().is_some() && op.attr(GUARDED).is_none()
}

/// Builds `op` with a result of type `to`, defined for all operands as HLO defines it.
///
/// `x / 0` is all ones and `x % 0` is `x`; the least integer divided by -1 is itself; a shift by the width or more
/// shifts every bit out; a float beyond an integer's range gives the nearest end, and NaN gives 0.
pub fn total<'m>(op: ScalarOp, operands: &[Expr<'m>], to: Scalar) -> Expr<'m> {
    use ScalarOp::*;
    let x = operands[0];
    let least = Number::from_bits(to, 1 << (to.bits() - 1));
    match op {
        _ if op.divides() => {
            let y = operands[1];
            let by_zero = y.eq(0);
            // Dividing by 1 instead gives the wanted quotient and remainder of the overflowing case.
            let traps = if matches!(op, DivSI | RemSI) { by_zero | (x.eq(least) & y.eq(-1)) } else { by_zero };
            let result = guarded(x.binary(op, y.unless(traps, 1)));
            if matches!(op, DivSI | DivUI) { result.unless(by_zero, -1) } else { result.unless(by_zero, x) }
        }
        ShLI | ShRSI | ShRUI => {
            let (amount, last) = (operands[1], i64::from(to.bits()) - 1);
            let result = guarded(x.binary(op, amount.binary(MinUI, last)));
            if op == ShRSI { result } else { result.unless(amount.binary(CmpI(IntTest::Ugt), last), 0) }
        }
        FPToSI | FPToUI => {
            let x = if x.element().is_half() { x.resize(Scalar::F32) } else { x };
            let signed = op == FPToSI;
            let end = 2f64.powi((to.bits() - u32::from(signed)) as i32);
            let (start, greatest) = if signed { (-end, least.bits() - 1) } else { (0.0, u64::MAX) };
            let inside = x.ge(start) & x.lt(end);
            let result = guarded(inside.select(x, 0.0).cast(op, to)).unless(x.ge(end), Number::from_bits(to, greatest));
            if signed { result.unless(x.lt(start), least) } else { result }
        }
        _ => {
            let values: Vec<_> = operands.iter().map(|operand| operand.value()).collect();
            x.with(op.build(x.builder(), &values, x.ty().with_element(to)))
        }
    }
}

fn guarded(result: Expr) -> Expr {
    if let Some(op) = result.value().producer() {
        op.set_attr(GUARDED, Attr::Unit);
    }
    result
}
