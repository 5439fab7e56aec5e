//! The logarithm of the gamma function, and its derivative, the digamma function.
//!
//! Stirling's series is accurate to the last digit of `f64` from 10 upwards. A smaller `z` is moved there by
//! Γ(z) = Γ(z + 10) / P(z), where P(z) = z (z + 1) … (z + 9). A negative `x` is first reflected by
//! Γ(x) Γ(1 − x) = π / sin(πx).
//!
//! Every type computes in `f64`, since the terms cancel near the functions' zeros.

use std::f64::consts::{PI, TAU};

use ropt_dialects::arith::{Expr, ScalarOp};
use ropt_ir::Scalar;

const SHIFT: i64 = 10;
/// The Bernoulli numbers B₂, B₄, … B₁₄.
const BERNOULLI: [f64; 7] = [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0, 7.0 / 6.0];

/// log |Γ(x)|.
pub(super) fn lgamma(argument: Expr) -> Expr {
    let x = argument.resize(Scalar::F64);
    let Shifted { large, product, .. } = Shifted::new(x);
    let stirling = (large - 0.5) * (log(large) - 1) + (TAU.ln() - 1.0) / 2.0 + series(large, |n| n * (n - 1.0)) * large;
    let positive = stirling - log(product);
    let fraction = fraction(x);
    let reflected = -log((fraction.abs() * PI).unary(ScalarOp::Sin)) + PI.ln() - positive;
    // At a huge negative integer, the reflection would subtract two infinities.
    let result = positive.unless(x.lt(0), reflected.unless(fraction.eq(0), f64::INFINITY));
    result.unless(x.abs().eq(f64::INFINITY), f64::INFINITY).unless(x.eq(1) | x.eq(2), 0).resize(argument.element())
}

/// Γ′(x) / Γ(x), which is NaN at the negative integers.
pub(super) fn digamma(argument: Expr) -> Expr {
    let x = argument.resize(Scalar::F64);
    let Shifted { large, product, derivative } = Shifted::new(x);
    let positive = log(large) - x.constant(0.5) / large - series(large, |n| n) - derivative / product;
    let fraction = fraction(x);
    let reflected = positive - x.constant(PI) / (fraction * PI).unary(ScalarOp::Tan);
    positive.unless(x.lt(0), reflected.unless(fraction.eq(0), f64::NAN)).resize(argument.element())
}

/// An argument moved to where the series holds, with P and P′. If it was there already, they are 1 and 0.
struct Shifted<'m> {
    large: Expr<'m>,
    product: Expr<'m>,
    derivative: Expr<'m>,
}

impl<'m> Shifted<'m> {
    fn new(x: Expr<'m>) -> Self {
        let z = x.unless(x.lt(0), -x + 1);
        let (product, derivative) = (1..SHIFT).fold((z, z.constant(1)), |(product, derivative), step| {
            let factor = z + step;
            (product * factor, derivative * factor + product)
        });
        let is_small = z.lt(SHIFT);
        Self {
            large: z.unless(is_small, z + SHIFT),
            product: is_small.select(product, 1),
            derivative: is_small.select(derivative, 0),
        }
    }
}

/// The sum of Bₙ / (divisor(n) zⁿ) over n = 2, 4, … 14.
fn series(z: Expr, divisor: fn(f64) -> f64) -> Expr {
    let inverse_square = z.constant(1) / (z * z);
    BERNOULLI.iter().enumerate().rev().fold(z.constant(0), |sum, (position, number)| {
        (sum + number / divisor(2.0 * (position + 1) as f64)) * inverse_square
    })
}

/// `x` minus the nearest integer. This is exact, so π times it keeps the digits that πx would lose.
fn fraction(x: Expr) -> Expr {
    x - x.unary(ScalarOp::RoundEven)
}

fn log(x: Expr) -> Expr {
    x.unary(ScalarOp::Log)
}
