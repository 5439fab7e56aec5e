//! The exponentials, and the hyperbolic and error functions that are made from them.

use std::f64::consts::{self, LOG2_E};

use ropt_dialects::arith::Expr;

use super::constants::{ERF, EXP, LN_2, LOG2_ERFC, SCALED_ERFC, SINH};
use super::float::{Float, Wide, minus, nearest};

/// Cody and Waite's range reduction. With `x = n ln(2) + r`, returns an integer whose low bits are `n + offset`, and
/// `r`.
fn reduce(x: Expr, offset: i64) -> (Expr, Expr) {
    let (n, exponent) = nearest(x * LOG2_E, offset);
    (exponent, LN_2.of(x).iter().fold(x, |r, &part| n * -part + r))
}

fn small_exp(r: Expr) -> Expr {
    (EXP.at(r) * r + 1.0) * r + 1.0
}

fn small_expm1(r: Expr) -> Expr {
    EXP.at(r) * (r * r) + r
}

/// `2^n`, given `n + bias`.
fn power_of_two(exponent: Expr) -> Expr {
    (exponent << exponent.mantissa_bits()).to_float()
}

/// `x 2^n`, given `n + 2 bias`. Both factors are in range, so the last multiply overflows or underflows as it should.
fn scale<'m>(x: Expr<'m>, exponent: Expr<'m>) -> Expr<'m> {
    let half = exponent >> 1;
    x * power_of_two(half) * power_of_two(exponent - half)
}

/// An exponent `n`, with a margin, for which `2^n` overflows and `2^-n` rounds to 0.
fn out_of_range(x: Expr) -> f64 {
    (x.bias() + x.mantissa_bits() + 8) as f64
}

pub(super) fn exp(x: Expr) -> Expr {
    let limit = out_of_range(x) * consts::LN_2;
    let (exponent, r) = reduce(x.at_least(-limit).at_most(limit), 2 * x.bias());
    scale(small_exp(r), exponent)
}

pub(super) fn exp2(x: Expr) -> Expr {
    let x = x.at_least(-out_of_range(x)).at_most(out_of_range(x));
    let (n, exponent) = nearest(x, 2 * x.bias());
    scale(small_exp((x - n) * consts::LN_2), exponent)
}

/// `2^(large + small)`, without rounding the sum.
pub(super) fn exp2_of_sum<'m>([large, small]: [Expr<'m>; 2]) -> Expr<'m> {
    let (sum, limit) = (large + small, out_of_range(large));
    let (n, exponent) = nearest(sum.at_least(-limit).at_most(limit), 2 * sum.bias());
    let fraction = (large - n + small).unless(sum.abs().gt(limit), 0.0);
    scale(small_expm1(fraction * consts::LN_2) + 1.0, exponent)
}

pub(super) fn expm1(x: Expr) -> Expr {
    let (least, greatest) = (-(x.mantissa_bits() + 4) as f64, x.bias() as f64 + 1.25);
    // Half of the result is computed first, since `2^n` itself may overflow where the result does not.
    let (exponent, r) = reduce(x.at_least(least * consts::LN_2).at_most(greatest * consts::LN_2), x.bias() - 1);
    let power = power_of_two(exponent);
    let half = small_expm1(r) * power + (power - 0.5);
    (half + half).unless(x.abs().lt(0.25 / x.all_whole()), x)
}

/// As `e / (e + 2)` with `e = exp(2|x|) - 1`, which keeps its digits near 0.
pub(super) fn tanh(x: Expr) -> Expr {
    let (exponent, r) = reduce(x.abs().at_most(x.by_width(10.0, 20.0)) * 2.0, x.bias());
    let power = power_of_two(exponent);
    let e = small_expm1(r) * power + (power - 1.0);
    (e / (e + 2.0)).with_sign_of(x)
}

/// `exp(|x|) / 2` and `exp(-|x|) / 2`.
fn half_exps(x: Expr) -> (Expr, Expr) {
    let (exponent, r) = reduce(x.abs().at_most(out_of_range(x) * consts::LN_2), 2 * x.bias() - 1);
    let rising = scale(small_exp(r), exponent);
    (rising, x.constant(0.25) / rising)
}

pub(super) fn cosh(x: Expr) -> Expr {
    let (rising, falling) = half_exps(x);
    rising + falling
}

pub(super) fn sinh(x: Expr) -> Expr {
    let (rising, falling) = half_exps(x);
    x.abs().lt(1.0).select(SINH.odd_at(x), rising - falling).with_sign_of(x)
}

fn small_erf(x: Expr) -> Expr {
    ERF.at(x * x) * x + x
}

pub(super) fn erf(x: Expr) -> Expr {
    let size = x.abs().at_most(x.by_width(4.0, 6.0));
    let log2_erfc = LOG2_ERFC.at(size - 1.0);
    let (n, exponent) = nearest(log2_erfc, x.bias());
    let large = minus(1.0, small_exp((log2_erfc - n) * consts::LN_2) * power_of_two(exponent));
    size.lt(1.0).select(small_erf(size), large).with_sign_of(x)
}

pub(super) fn erfc(x: Expr) -> Expr {
    let size = x.abs().at_most(x.by_width(10.5, 27.5));
    // Rounding `x²` would cause an error of about `x²` ulps, so it is kept in two parts.
    let [square, rest] = Wide::sum(&[size]) * Wide::sum(&[size]);
    let (n, exponent) = nearest((square + rest) * -LOG2_E, 2 * x.bias());
    let r = LN_2.of(x).iter().fold(-square, |r, &part| n * -part + r) - rest;
    let divisor = size * 2.0 + 1.0;
    let factor = SCALED_ERFC.at((size - 4.0) / (size + 4.0)) / divisor;
    // This makes up for the rounding of the divisor, whose reciprocal is about 0.8 of the factor.
    let correction = (divisor - 1.0 - size * 2.0) * factor * 0.8;
    let tail = scale(small_expm1(r + correction) * factor + factor, exponent);
    size.lt(0.5).select(minus(1.0, small_erf(x)), tail.unless(x.lt(0.0), minus(2.0, tail)))
}
