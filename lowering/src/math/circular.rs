//! The trigonometric functions and their inverses.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, PI};

use itertools::Itertools;
use ropt_dialects::arith::{Expr, ScalarOp};
use ropt_ir::Scalar;

use super::constants::{ASIN, ATAN, COS, HALF_PI, SIN, TAN, TWO_OVER_PI, WIDE_HALF_PI};
use super::float::{Float, Wide, minus, nearest, upper_half};
use super::lanes::with_rare_lanes;

const WORD: i64 = 0xFFFF_FFFF;

/// Cody and Waite's range reduction. With `|x| = n π/2 + r`, returns an integer whose two lowest bits are those of `n`,
/// and `r`.
fn reduce(x: Expr) -> [Expr; 2] {
    let size = x.abs();
    let (n, quadrant) = nearest(size * FRAC_2_PI, 0);
    let &[ref leading @ .., middle, last] = HALF_PI.of(x) else { unreachable!("π / 2 has several parts") };
    let exact = leading.iter().fold(size, |r, &part| n * -part + r);
    let rounded = n * -middle + exact;
    let r = rounded + (n * -last + (n * -middle + (exact - rounded)));
    // The products are exact only for a small `n`, and too few digits remain if nearly all of them cancel. Such lanes
    // take the slow path.
    let (longest, least) = x.by_width((2f64.powi(16), 2f64.powi(-27)), (2f64.powi(26), 2f64.powi(-52)));
    with_rare_lanes([quadrant, r], n.ge(longest) | r.abs().lt(n * least), size, reduce_exactly)
}

/// Payne and Hanek's range reduction, in integers. It multiplies `x` by only those bits of `2 / π` that neither give a
/// multiple of 4 nor are too small to matter. `x` is positive, and at least ½ unless the result is not used.
fn reduce_exactly(x: Expr) -> [Expr; 2] {
    let (bits, digits) = (x.to_bits().resize(Scalar::I64), x.mantissa_bits());
    let mantissa = bits & ((1i64 << digits) - 1) | 1i64 << digits;
    let factors = [mantissa & WORD, mantissa >> 32];
    let window = bits_of_two_over_pi((bits >> digits) + (62 - x.bias() - digits), x.bias(), x.by_width(4, 6));

    // The product's words, from the lowest up. The highest starts with the two bits before the binary point.
    let mut product = vec![bits.constant(0); window.len()];
    for (shift, &factor) in factors[..x.by_width(1, 2)].iter().enumerate() {
        let mut carry = bits.constant(0);
        for (place, &word) in product[shift..].iter_mut().zip(window.iter().rev()) {
            let sum = factor * word + *place + carry;
            (*place, carry) = (sum & WORD, sum >> 32);
        }
    }
    let (first, second, third, fourth) = product.into_iter().rev().next_tuple().expect("there are four words");
    let (high, low) = (first << 32 | second, third << 32 | fourth);
    // Read as signed, each part is the distance to the nearest multiple of the unit of the part before it.
    let quadrant = (high + (1i64 << 61)) >> 62;
    let (high, float) = (high - (quadrant << 62) + (low >> 63), |n| Expr::cast(n, ScalarOp::SIToFP, x.element()));
    let leading = upper_half(float(high));
    let rest = float(low) * 2f64.powi(-64) + float(high - leading.cast(ScalarOp::FPToSI, Scalar::I64));
    let [large, small] = Wide { high: leading, low: rest } * Wide::constant(x, &WIDE_HALF_PI);
    let r = (large + small) * 2f64.powi(-62);
    [quadrant.resize(x.element().as_integer()), x.lt(f64::INFINITY).select(r, f64::NAN)]
}

/// `count` words from bit `start` of [`TWO_OVER_PI`], chosen by selects, since not every target has constant memory.
fn bits_of_two_over_pi(start: Expr, max_start: i64, count: usize) -> Vec<Expr> {
    let mut words = TWO_OVER_PI.iter().map(|&word| start.constant(i64::from(word))).collect_vec();
    for stride in (0..=((max_start + 62) / 32).ilog2()).rev().map(|power| 1usize << power) {
        let skips = (start & (32 * stride as i64)).ne(0);
        let moved = |at: usize| words.get(at + stride).map_or(words[at], |&later| skips.select(later, words[at]));
        words = (0..(count + stride).min(words.len())).map(moved).collect();
    }
    let dropped = minus(32, start & 31);
    words.into_iter().tuple_windows().map(|(word, next)| (word << 32 | next) >> dropped & WORD).collect()
}

/// `x`, negated where the highest bit of the integer `sign` is set.
fn flipped<'m>(x: Expr<'m>, sign: Expr<'m>) -> Expr<'m> {
    (x.to_bits() ^ sign & -1i64 << (x.element().bits() - 1)).to_float()
}

/// `sin(quadrant π/2 + r)`
fn sine<'m>(quadrant: Expr<'m>, r: Expr<'m>) -> Expr<'m> {
    let square = r * r;
    let unsigned = (quadrant & 1).eq(0).select(SIN.odd_at(r), COS.at(square) * square + 1.0);
    flipped(unsigned, quadrant << i64::from(r.element().bits() - 2))
}

pub(super) fn sin(x: Expr) -> Expr {
    let [quadrant, r] = reduce(x);
    flipped(sine(quadrant, r), x.to_bits())
}

pub(super) fn cos(x: Expr) -> Expr {
    let [quadrant, r] = reduce(x);
    sine(quadrant + 1, r)
}

pub(super) fn tan(x: Expr) -> Expr {
    let [quadrant, r] = reduce(x);
    let tangent = TAN.odd_at(r);
    flipped((quadrant & 1).eq(0).select(tangent, x.constant(-1.0) / tangent), x.to_bits())
}

/// Returns whether `|x| > ½`, and an angle: `acos(|x|)` if it is, and `asin(|x|)` if not.
fn arc(x: Expr) -> (Expr, Expr) {
    let (size, is_large) = (x.abs(), x.abs().gt(0.5));
    let square = is_large.select(minus(0.5, size * 0.5), x * x);
    let sine = is_large.select(square.unary(ScalarOp::Sqrt), size);
    let angle = ASIN.at(square) * square * sine + sine;
    (is_large, angle.unless(is_large, angle + angle))
}

pub(super) fn asin(x: Expr) -> Expr {
    let (is_large, angle) = arc(x);
    angle.unless(is_large, minus(FRAC_PI_2, angle)).with_sign_of(x)
}

pub(super) fn acos(x: Expr) -> Expr {
    let (is_large, angle) = arc(x);
    is_large.select(angle.unless(x.lt(0.0), minus(PI, angle)), minus(FRAC_PI_2, angle.with_sign_of(x)))
}

pub(super) fn atan(x: Expr) -> Expr {
    let (size, is_steep) = (x.abs(), x.abs().gt(1.0));
    let angle = ATAN.odd_at(size.unless(is_steep, x.constant(1.0) / size));
    angle.unless(is_steep, minus(FRAC_PI_2, angle)).with_sign_of(x)
}

pub(super) fn atan2<'m>(y: Expr<'m>, x: Expr<'m>) -> Expr<'m> {
    let (rise, run) = (y.abs(), x.abs());
    let is_steep = rise.gt(run);
    let slope = is_steep.select(run, rise) / is_steep.select(rise, run);
    // Two infinities lie on the diagonal, and two zeros on the axis.
    let angle = ATAN.odd_at(slope.unless(rise.eq(run), x.constant(1.0).unless(run.eq(0.0), 0.0)));
    let angle = angle.unless(is_steep, minus(FRAC_PI_2, angle));
    angle.unless(x.is_sign_negative(), minus(PI, angle)).with_sign_of(y)
}
