//! Rounding to whole numbers, the remainder, and the multiply-add. All are exact.

use ropt_dialects::arith::Expr;
use ropt_ir::Scalar;

use super::float::Float;
use super::lanes::while_any;

pub(super) fn round_even(x: Expr) -> Expr {
    let (size, whole) = (x.abs(), x.all_whole());
    size.lt(whole).select((size + whole - whole).with_sign_of(x), x)
}

pub(super) fn round(x: Expr) -> Expr {
    let (size, even) = (x.abs(), round_even(x.abs()));
    even.unless((size - even).eq(0.5), even + 1.0).with_sign_of(x)
}

pub(super) fn floor(x: Expr) -> Expr {
    let nearest = round_even(x);
    nearest.unless(nearest.gt(x), nearest - 1.0)
}

pub(super) fn ceil(x: Expr) -> Expr {
    -floor(-x)
}

pub(super) fn trunc(x: Expr) -> Expr {
    floor(x.abs()).with_sign_of(x)
}

/// Long division, one bit of the quotient at a time. Each subtraction is exact, since its operands are within a factor
/// of 2 (Sterbenz's lemma).
pub(super) fn remainder<'m>(x: Expr<'m>, y: Expr<'m>) -> Expr<'m> {
    let is_defined = x.abs().lt(f64::INFINITY) & y.abs().gt(0.0);
    let has_work = is_defined & x.abs().ge(y.abs());
    let (dividend, divisor) = (has_work.select(x.abs(), 0.0), has_work.select(y.abs(), 1.0));
    let can_double = |[step]: [Expr<'m>; 1]| (step + step).le(dividend);
    let [step] = while_any([divisor], can_double, |[step]| [step.unless(can_double([step]), step + step)]);
    let [_, rest] = while_any(
        [step, dividend],
        |[step, _]| step.ge(divisor),
        |[step, rest]| [step * 0.5, rest.unless(step.ge(divisor) & rest.ge(step), rest - step)],
    );
    is_defined.select(has_work.select(rest.with_sign_of(x), x), f64::NAN)
}

/// `x y + z` of three `f32` in `f64`, rounded to odd: rounding that to any narrower type equals rounding only once.
pub(super) fn odd_multiply_add(operands: [Expr; 3]) -> Expr {
    let [x, y, z] = operands.map(|operand| operand.resize(Scalar::F64));
    // The product is exact, and Knuth's two-sum gives the error of the sum.
    let product = x * y;
    let sum = product + z;
    let from_z = sum - product;
    let error = (product - (sum - from_z)) + (z - from_z);
    let towards_zero = sum.to_bits() - ((sum.to_bits() ^ error.to_bits()) >> 63);
    sum.unless(error.abs().gt(0.0), (towards_zero | 1).bitcast(Scalar::F64))
}
