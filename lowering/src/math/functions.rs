//! `exp`, `log` and `tanh` in `f32`, without branches or tables, so that they work on vectors on any target.
//!
//! Each is within 4 ulp whether or not multiplies and adds fuse. The coefficients are minimax fits for relative error.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use ropt_dialects::arith::{Expr, ScalarOp};
use ropt_ir::{Configurable, Op, Pass, Result, Scalar, replace_each};

/// `(exp(r) - 1 - r) / r²` for `|r| ≤ ln(2) / 2`.
const EXP: [f64; 5] = [0.49999997, 0.16666543, 0.0416672, 0.00836658, 0.0013882509];
/// `(log(1 + f) - f) / f²` for `1 + f` from `√½` to `√2`.
const LOG: [f64; 8] =
    [-0.4999999, 0.3333395, -0.25001755, 0.19962072, -0.16570507, 0.14917974, -0.1430753, 0.087348506];

/// The first 9 bits of `ln(2)`, whose product with any exponent is exact, and the rest.
const LN_2_HIGH: f64 = 355.0 / 512.0;
const LN_2_LOW: f64 = LN_2 - LN_2_HIGH;
/// Adding this rounds to an integer, and leaves that in the low bits.
const ROUNDER: f64 = (3 << 22) as f64;
const MANTISSA_BITS: i64 = 23;
const BIAS: i64 = 127;

#[derive(Default)]
pub(crate) struct ExpandMath;

impl Configurable for ExpandMath {
    const NAME: &'static str = "ropt-expand-math";
    const SUMMARY: &'static str =
        "Expands `exp`, `log` and `tanh` in `f32` into plain arithmetic that works on vectors.";
}

impl Pass for ExpandMath {
    fn run(&self, root: Op) -> Result<()> {
        replace_each(root, |b, op| {
            let function = match ScalarOp::of(op)? {
                ScalarOp::Exp => exp,
                ScalarOp::Log => log,
                ScalarOp::Tanh => tanh,
                _ => return None,
            };
            let ty = op.result().ty();
            (ty.element() == Some(Scalar::F32) && !ty.is_tensor())
                .then(|| function(Expr::new(b, op.operand(0))).value())
        });
        Ok(())
    }
}

fn polynomial<'m>(x: Expr<'m>, coefficients: &[f64]) -> Expr<'m> {
    let (&highest, rest) = coefficients.split_last().expect("there are coefficients");
    rest.iter().rev().fold(x.constant(highest), |sum, &coefficient| sum * x + coefficient)
}

/// With `x = n ln(2) + r`: bits whose lowest nine are `n + bias`, and `r`.
fn reduce(x: Expr, bias: i64) -> (Expr, Expr) {
    let rounded = x * LOG2_E + (ROUNDER + bias as f64);
    let n = rounded - (ROUNDER + bias as f64);
    (rounded.to_bits(), n * -LN_2_LOW + (n * -LN_2_HIGH + x))
}

fn exp(x: Expr) -> Expr {
    // Beyond these, the result is 0 or infinite. The compares let NaN through.
    let x = x.unless(x.lt(-104.0), -104.0);
    let (exponent, r) = reduce(x.unless(x.gt(89.0), 89.0), 2 * BIAS);
    // 2^n comes as two factors, each in range, so that the last multiply overflows or underflows as it should.
    let half = (exponent >> 1) << MANTISSA_BITS;
    let other_half = (exponent << MANTISSA_BITS) - half;
    polynomial(r, &[&[1.0, 1.0], &EXP[..]].concat()) * half.bitcast(Scalar::F32) * other_half.bitcast(Scalar::F32)
}

/// As `e / (e + 2)` with `e = exp(2|x|) - 1`, which keeps its digits near 0.
fn tanh(x: Expr) -> Expr {
    let size = x.abs();
    let (exponent, r) = reduce(size.unless(size.gt(10.0), 10.0) * 2.0, BIAS);
    let power = (exponent << MANTISSA_BITS).bitcast(Scalar::F32);
    let e = (polynomial(r, &EXP) * (r * r) + r) * power + (power - 1.0);
    (e / (e + 2.0)).binary(ScalarOp::CopySign, x)
}

fn log(x: Expr) -> Expr {
    let is_subnormal = x.lt(f64::from(f32::MIN_POSITIVE));
    let bits = x.unless(is_subnormal, x * f64::from(1 << MANTISSA_BITS)).to_bits();
    // x = 2^n (1 + f), with 1 + f from √½ to √2.
    let n = (bits - i64::from((FRAC_1_SQRT_2 as f32).to_bits())).binary(ScalarOp::ShRSI, MANTISSA_BITS);
    let f = (bits - (n << MANTISSA_BITS)).bitcast(Scalar::F32) - 1.0;
    let n = n.unless(is_subnormal, n - MANTISSA_BITS).cast(ScalarOp::SIToFP, Scalar::F32);
    let finite = n * LN_2_HIGH + (polynomial(f, &LOG) * (f * f) + n * LN_2_LOW + f);
    x.lt(f64::INFINITY).select(finite, x).unless(x.lt(0.0), f64::NAN).unless(x.eq(0.0), f64::NEG_INFINITY)
}
