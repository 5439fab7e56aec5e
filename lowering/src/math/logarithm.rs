//! The logarithms, and the powers and inverse hyperbolic functions that are made from them.

use std::f64::consts::{self, FRAC_1_SQRT_2, LOG2_E};

use ropt_dialects::arith::{Expr, ScalarOp};
use ropt_ir::{Number, Scalar};

use super::constants::{ATANH, LN_2, LOG, LOG10_2, TO_LOG2};
use super::exponential::{exp2, exp2_of_sum};
use super::float::{Float, Wide, minus, upper_half};
use super::rounding::round_even;

/// The integer `n` for which a normal `x / 2^n` is from `√½` to `√2`.
fn exponent(x: Expr) -> Expr {
    let start = Number::float(x.element(), FRAC_1_SQRT_2).bits() as i64;
    (x.to_bits() - start).binary(ScalarOp::ShRSI, x.mantissa_bits())
}

/// `x / 2^n`, where both are normal or `n` is 0.
fn unscaled<'m>(x: Expr<'m>, n: Expr<'m>) -> Expr<'m> {
    (x.to_bits() - (n << x.mantissa_bits())).to_float()
}

/// Converts an exponent through `i32`, since few processors can convert vectors of 64-bit integers.
fn as_float<'m>(n: Expr<'m>, like: Expr<'m>) -> Expr<'m> {
    n.resize(Scalar::I32).cast(ScalarOp::SIToFP, like.element())
}

/// `n` and `f` in `x = 2^n (1 + f)`, for a positive, finite `x`.
fn split(x: Expr) -> (Expr, Expr) {
    let is_subnormal = x.lt(x.by_width(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE));
    let normal = x.unless(is_subnormal, x * x.all_whole());
    let n = exponent(normal);
    (as_float(n.unless(is_subnormal, n - x.mantissa_bits()), x), unscaled(normal, n) - 1.0)
}

/// `n ln(2) + log(1 + f)`
fn join<'m>(n: Expr<'m>, f: Expr<'m>) -> Expr<'m> {
    n * LN_2.of(f)[0] + (LOG.at(f) * (f * f) + n * LN_2.of(f)[1] + f)
}

/// Adds the special cases to a logarithm of `x`, given its value where `x` is positive and finite.
fn with_special_cases<'m>(x: Expr<'m>, finite: Expr<'m>) -> Expr<'m> {
    x.lt(f64::INFINITY).select(finite, x).unless(x.lt(0.0), f64::NAN).unless(x.eq(0.0), f64::NEG_INFINITY)
}

pub(super) fn log(x: Expr) -> Expr {
    let (n, f) = split(x);
    with_special_cases(x, join(n, f))
}

pub(super) fn log2(x: Expr) -> Expr {
    let (n, f) = split(x);
    with_special_cases(x, (LOG.at(f) * (f * f) + f) * LOG2_E + n)
}

/// With extra digits, so that a power of ten gives a whole number.
pub(super) fn log10(x: Expr) -> Expr {
    let [large, small] = wide_log2(x) * Wide::constant(x, &LOG10_2);
    with_special_cases(x, large + small)
}

pub(super) fn log1p(x: Expr) -> Expr {
    // The rounded sum only chooses the exponent. `f` comes from `x` itself.
    let sum = x + 1.0;
    let n = exponent(sum);
    let f = unscaled(x, n) + (unscaled(x.constant(1.0), n.min(x.bias())) - 1.0);
    with_special_cases(sum, join(as_float(n, x), f).with_sign_of(x))
}

/// By `log(1 + f) = 2 atanh(s) = ⅔ s (3 + s² + …)` with `s = f / (2 + f)`.
fn wide_log2(x: Expr) -> Wide {
    let (n, f) = split(x);
    let reciprocal = x.constant(1.0) / (f + 2.0);
    let (rough, parts) = (f * reciprocal, Wide::sum(&[f]));
    let high = upper_half(rough);
    let s = Wide { high, low: (f - high * 2.0 - high * parts.high - high * parts.low) * reciprocal };
    let square = rough * rough;
    let rest = ATANH.at(square) * (square * square) + s.low * (rough + high);
    let series = Wide::sum(&(s * Wide::sum(&[x.constant(3.0), high * high, rest])));
    let [large, small] = series * Wide::constant(x, &TO_LOG2);
    Wide::sum(&[n, large, small])
}

pub(super) fn pow<'m>(x: Expr<'m>, y: Expr<'m>) -> Expr<'m> {
    // From this exponent on, any base but ±1 overflows or underflows. The limit is even, as all larger floats are.
    let (size, limit) = (x.abs(), x.all_whole() * 4096.0);
    let bounded = y.at_least(-limit).at_most(limit);
    let finite = exp2_of_sum(wide_log2(size) * Wide::sum(&[bounded]));
    let extreme = x.constant(f64::INFINITY).unless(size.eq(0.0) ^ y.lt(0.0), 0.0);
    let is_extreme = size.eq(0.0) | size.eq(f64::INFINITY);
    let magnitude = is_extreme.select(extreme, finite);

    let is_fraction = |y: Expr<'m>| round_even(y.abs()).ne(y.abs());
    let (y_is_fraction, is_not_even) = (is_fraction(bounded), is_fraction(bounded * 0.5));
    let signed = magnitude.unless(is_not_even & !y_is_fraction, magnitude.with_sign_of(x));
    let is_undefined = x.lt(0.0) & y_is_fraction & !is_extreme | x.is_nan() | y.is_nan();
    signed.unless(is_undefined, f64::NAN).unless(x.eq(1.0) | y.eq(0.0), 1.0)
}

pub(super) fn cbrt(x: Expr) -> Expr {
    let size = x.abs();
    let guess = exp2(log2(size) * (1.0 / 3.0));
    // One step of Newton's method.
    let root = (size / (guess * guess) - guess) * (1.0 / 3.0) + guess;
    (size.gt(0.0) & size.lt(f64::INFINITY)).select(root.with_sign_of(x), x)
}

/// The last step of `asinh` and `acosh`: `log1p(near)`, or `log(2x)` if the square of `x` might overflow.
fn inverse_hyperbolic<'m>(x: Expr<'m>, near: Expr<'m>) -> Expr<'m> {
    let is_huge = x.gt(x.all_whole());
    let result = log1p(is_huge.select(x, near));
    result.unless(is_huge, result + consts::LN_2)
}

pub(super) fn asinh(x: Expr) -> Expr {
    let (size, square) = (x.abs(), x * x);
    inverse_hyperbolic(size, square / ((square + 1.0).unary(ScalarOp::Sqrt) + 1.0) + size).with_sign_of(x)
}

pub(super) fn acosh(x: Expr) -> Expr {
    let excess = x - 1.0;
    inverse_hyperbolic(x, (excess * excess + (excess + excess)).unary(ScalarOp::Sqrt) + excess)
        .unless(x.lt(1.0), f64::NAN)
}

pub(super) fn atanh(x: Expr) -> Expr {
    let size = x.abs();
    let twice = size + size;
    (log1p(twice * size / minus(1.0, size) + twice) * 0.5).with_sign_of(x).unless(size.gt(1.0), f64::NAN)
}
