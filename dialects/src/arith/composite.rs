//! The ops of `arith` and `math` that are not [`ScalarOp`]s, in terms of those that are.

use itertools::Itertools;
use ropt_ir::{Builder, Number, Op, Scalar};

use super::{Expr, ScalarOp, constant_number, total};

/// Replaces each such op under `root` that works on scalars or vectors, so that no later pass has to know it.
pub fn expand_composites(root: Op) {
    for op in root.walk().into_iter().filter(|op| matches!(op.dialect(), "arith" | "math")) {
        let operands = op.operands().into_iter().map(|value| Expr::new(Builder::before(op), value)).collect_vec();
        if operands.iter().all(|x| x.ty().element().is_some() && !x.ty().is_tensor())
            && let Some(results) = expansion(op.name(), &operands)
        {
            op.replace(&results.into_iter().map(Expr::value).collect_vec());
        }
    }
}

fn expansion<'m>(name: &str, operands: &[Expr<'m>]) -> Option<Vec<Expr<'m>>> {
    use ScalarOp::*;
    Some(vec![match (name, operands) {
        ("math.sincos", &[x]) => return Some(vec![x.unary(Sin), x.unary(Cos)]),
        ("math.isnan", &[x]) => x.is_nan(),
        ("math.isinf", &[x]) => x.abs().eq(f64::INFINITY),
        ("math.isfinite", &[x]) => x.abs().lt(f64::INFINITY),
        ("math.isnormal", &[x]) => {
            let infinity = Number::float(x.element(), f64::INFINITY).bits();
            x.abs().lt(f64::INFINITY) & (x.to_bits() & infinity as i64).ne(0)
        }
        ("math.clampf", &[x, least, greatest]) => x.min(greatest).max(least),
        ("math.fpowi", &[x, n]) => whole_power(x, n),
        ("math.ipowi", &[x, n]) => integer_power(x, n, true),
        ("math.cttz", &[x]) => (!x & (x - 1)).unary(CtPop),
        ("arith.ceildivui", &[x, y]) => {
            let quotient = total(DivUI, &[x, y], x.element());
            quotient.unless((quotient * y).ne(x) & y.ne(0), quotient + 1)
        }
        ("arith.ceildivsi" | "arith.floordivsi", &[x, y]) => {
            let quotient = total(DivSI, &[x, y], x.element());
            let (is_inexact, is_negative) = ((quotient * y).ne(x) & y.ne(0), (x ^ y).lt(0));
            match name {
                "arith.ceildivsi" => quotient.unless(is_inexact & !is_negative, quotient + 1),
                _ => quotient.unless(is_inexact & is_negative, quotient - 1),
            }
        }
        _ => return None,
    }])
}

/// A float to an integer power.
fn whole_power<'m>(x: Expr<'m>, n: Expr<'m>) -> Expr<'m> {
    if let Some(count @ 1..=3) = constant_number(n.value()).map(Number::signed) {
        return (1..count).fold(x, |product, _| product * x);
    }
    // `f32` would round a large exponent. The sign comes from the integer, which even `f64` may make even.
    let wide = x.resize(Scalar::F64).abs().binary(ScalarOp::Pow, n.cast(ScalarOp::SIToFP, Scalar::F64));
    let size = wide.resize(x.element());
    size.unless((n & 1).ne(0), size.binary(ScalarOp::CopySign, x))
}

/// An integer power, which wraps. A negative exponent gives 0 unless the base is ±1.
pub fn integer_power<'m>(base: Expr<'m>, exponent: Expr<'m>, is_signed: bool) -> Expr<'m> {
    let (mut power, mut square) = (base.constant(1), base);
    for bit in 0..i64::from(base.element().bits()) {
        power = power.unless(((exponent >> bit) & 1).ne(0), power * square);
        square = square * square;
    }
    if is_signed { power.unless(exponent.lt(0) & base.abs().ne(1), 0) } else { power }
}

/// The upper half of the product of two integers, which has twice their width.
pub fn high_product<'m>(x: Expr<'m>, y: Expr<'m>, is_signed: bool) -> Expr<'m> {
    let bits = x.element().bits();
    if let Some(wide) = Scalar::integer(2 * bits) {
        let [wide_x, wide_y] = [x, y].map(|x| if is_signed { x.resize(wide) } else { x.resize_unsigned(wide) });
        return ((wide_x * wide_y) >> i64::from(bits)).resize(x.element());
    }
    let halves = |word: Expr<'m>| (word >> 32, word & 0xFFFF_FFFF);
    let ((x_high, x_low), (y_high, y_low)) = (halves(x), halves(y));
    let (first_carry, middle) = halves(x_high * y_low + ((x_low * y_low) >> 32));
    let unsigned = x_high * y_high + first_carry + ((x_low * y_high + middle) >> 32);
    // Read without sign, a negative factor is 2^64 too large.
    let excess = |factor: Expr<'m>, other: Expr<'m>| factor.binary(ScalarOp::ShRSI, 63) & other;
    if is_signed { unsigned - excess(x, y) - excess(y, x) } else { unsigned }
}
