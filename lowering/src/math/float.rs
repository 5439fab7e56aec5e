//! Helpers with which one formula serves both `f32` and `f64`.

use std::ops::Mul;

use ropt_dialects::arith::{Expr, IntoExpr, ScalarOp};
use ropt_ir::Scalar;

/// Constants for each precision.
pub(super) struct Table {
    pub single: &'static [f64],
    pub double: &'static [f64],
}

impl Table {
    /// The numbers for the type of `x`.
    pub fn of(&self, x: Expr) -> &'static [f64] {
        x.by_width(self.single, self.double)
    }

    /// The polynomial with these coefficients at `x`, by Horner's rule.
    pub fn at<'m>(&self, x: Expr<'m>) -> Expr<'m> {
        let (&highest, rest) = self.of(x).split_last().expect("there are coefficients");
        rest.iter().rev().fold(x.constant(highest), |sum, &coefficient| sum * x + coefficient)
    }

    /// `x + x³ P(x²)`, where `P` has these coefficients.
    pub fn odd_at<'m>(&self, x: Expr<'m>) -> Expr<'m> {
        let square = x * x;
        self.at(square) * square * x + x
    }
}

/// The layout of a float, and steps that several functions share. The layout methods also work on the float's bits as
/// an integer.
pub(super) trait Float<'m>: Copy {
    fn by_width<T>(self, single: T, double: T) -> T;
    fn with_sign_of(self, other: Self) -> Self;
    fn is_sign_negative(self) -> Self;
    /// The float that has these bits.
    fn to_float(self) -> Self;
    /// Like `min`, but cheaper, as it may give either zero. NaN stays NaN.
    fn at_most(self, limit: f64) -> Self;
    fn at_least(self, limit: f64) -> Self;

    fn mantissa_bits(self) -> i64 {
        self.by_width(23, 52)
    }

    fn bias(self) -> i64 {
        self.by_width(127, 1023)
    }

    /// The least power of two from which every float is a whole number.
    fn all_whole(self) -> f64 {
        (1i64 << self.mantissa_bits()) as f64
    }
}

impl<'m> Float<'m> for Expr<'m> {
    fn by_width<T>(self, single: T, double: T) -> T {
        if self.element().bits() == 32 { single } else { double }
    }

    fn with_sign_of(self, other: Self) -> Self {
        self.binary(ScalarOp::CopySign, other)
    }

    fn is_sign_negative(self) -> Self {
        self.to_bits().lt(0)
    }

    fn to_float(self) -> Self {
        self.bitcast(self.by_width(Scalar::F32, Scalar::F64))
    }

    fn at_most(self, limit: f64) -> Self {
        self.unless(self.gt(limit), limit)
    }

    fn at_least(self, limit: f64) -> Self {
        self.unless(self.lt(limit), limit)
    }
}

/// The whole number `n` nearest to a small `x`: as a float, and as an integer whose low bits are `n + offset`.
pub(super) fn nearest(x: Expr, offset: i64) -> (Expr, Expr) {
    let rounder = 1.5 * x.all_whole() + offset as f64;
    let sum = x + rounder;
    (sum - rounder, sum.to_bits())
}

/// `1.0 - x` and the like, with the number first.
pub(super) fn minus<'m>(number: impl IntoExpr<'m>, x: Expr<'m>) -> Expr<'m> {
    x.constant(number) - x
}

/// The upper half of the digits, so that the product of two such numbers is exact with or without an FMA.
pub(super) fn upper_half(x: Expr) -> Expr {
    (x.to_bits() & x.by_width(-1i64 << 12, -1 << 27)).to_float()
}

/// A number with one and a half times the precision of its type, as an unevaluated sum, like a double-double.
#[derive(Clone, Copy)]
pub(super) struct Wide<'m> {
    /// An [`upper_half`].
    pub high: Expr<'m>,
    pub low: Expr<'m>,
}

impl<'m> Wide<'m> {
    /// The sum of terms of decreasing size. Each must cancel exactly with the remainder that the terms before it leave.
    pub fn sum(terms: &[Expr<'m>]) -> Self {
        let high = upper_half(terms[1..].iter().fold(terms[0], |sum, &term| sum + term));
        Self { high, low: terms[1..].iter().fold(terms[0] - high, |sum, &term| sum + term) }
    }

    pub fn constant(like: Expr<'m>, parts: &Table) -> Self {
        Self { high: like.constant(parts.of(like)[0]), low: like.constant(parts.of(like)[1]) }
    }
}

impl<'m> Mul for Wide<'m> {
    /// The exact product of the high parts, and the rest.
    type Output = [Expr<'m>; 2];

    fn mul(self, other: Self) -> Self::Output {
        [self.high * other.high, self.low * (other.high + other.low) + self.high * other.low]
    }
}
