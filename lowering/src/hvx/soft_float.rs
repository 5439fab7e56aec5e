//! IEEE 754 operations on `f32` and `f64` from integer arithmetic, correctly rounded, subnormals included.

use ropt_dialects::arith::{self, Expr, IntTest, ScalarOp, high_product, total};
use ropt_dialects::scf;
use ropt_ir::{Result, Scalar};

/// The stored bits of the significand, and the exponent's bias.
fn format(x: Expr) -> (i64, i64) {
    if x.element() == Scalar::F64 { (52, 1023) } else { (23, 127) }
}

/// The biased exponent, and the significand with its leading one in place even for a subnormal. Both are `i64`.
fn unpack(x: Expr) -> (Expr, Expr) {
    let (fraction, _) = format(x);
    let bits = x.abs().to_bits().resize(Scalar::I64);
    let exponent = (bits >> fraction).max(1);
    let significand = bits - ((exponent - 1) << fraction);
    let shift = (significand | 1).unary(ScalarOp::Ctlz) - (63 - fraction);
    (exponent - shift, significand << shift)
}

fn lowest_bit_if(condition: Expr) -> Expr {
    condition.resize_unsigned(Scalar::I64)
}

/// Rounds to the nearest positive float of `like`'s type. The significand has a guard bit and a sticky bit at its end.
fn pack<'m>(exponent: Expr<'m>, significand: Expr<'m>, like: Expr<'m>) -> Expr<'m> {
    let (fraction, bias) = format(like);
    let shift = (-exponent + 1).max(0).min(63);
    let kept = significand >> shift;
    let kept = kept | lowest_bit_if((kept << shift).ne(significand));
    // The leading one adds to the exponent, and so does a carry out of the rounding.
    let bits = ((exponent.max(1).min(2 * bias + 1) - 1) << fraction) + ((kept + 1 + ((kept >> 2) & 1)) >> 2);
    let bits = bits.binary(ScalarOp::MinUI, (2 * bias + 1) << fraction);
    bits.resize(like.element().as_integer()).bitcast(like.element())
}

fn is_infinite(x: Expr) -> Expr {
    x.abs().eq(f64::INFINITY)
}

/// `size` with the sign of `x * y`, or NaN if the operation is invalid or an operand is NaN.
fn signed<'m>(size: Expr<'m>, [x, y]: [Expr<'m>; 2], is_invalid: Expr<'m>) -> Expr<'m> {
    let sign = (x.to_bits() ^ y.to_bits()).bitcast(x.element());
    size.binary(ScalarOp::CopySign, sign).unless(is_invalid | x.is_nan() | y.is_nan(), f64::NAN)
}

/// For `f64` only.
pub(super) fn multiply<'m>(x: Expr<'m>, y: Expr<'m>) -> Expr<'m> {
    let ((x_exponent, a), (y_exponent, b)) = (unpack(x), unpack(y));
    // Shifted so that the high word of the product has its leading one at bit 54 or 55.
    let halves = |word: Expr<'m>| (word >> 32, word & 0xFFFF_FFFF);
    let ((a_high, a_low), (b_high, b_low)) = (halves(a << 8), halves(b << 6));
    let (carry, lowest) = halves(a_low * b_low);
    let (middle, lower) = halves(a_high * b_low + a_low * b_high + carry);
    let high = a_high * b_high + middle;
    let excess = high >> 55;
    let significand = high >> excess | lowest_bit_if((lowest | lower | (high & excess)).ne(0));
    let size = pack(x_exponent + y_exponent - format(x).1 + excess, significand, x);
    let (is_zero, is_infinite) = (x.eq(0.0) | y.eq(0.0), is_infinite(x) | is_infinite(y));
    signed(size.unless(is_zero, 0.0).unless(is_infinite, f64::INFINITY), [x, y], is_zero & is_infinite)
}

/// A 128-bit integer.
#[derive(Clone, Copy)]
struct Wide<'m> {
    high: Expr<'m>,
    low: Expr<'m>,
}

/// A shift by any amount. One of 64 or more, or below 0, gives 0.
fn shifted<'m>(op: ScalarOp, word: Expr<'m>, by: Expr<'m>) -> Expr<'m> {
    total(op, &[word, by], Scalar::I64)
}

impl<'m> Wide<'m> {
    /// Shifts right, and sets the lowest bit if any bit that is lost was set.
    fn shift_right_sticky(self, by: Expr<'m>) -> Self {
        use ScalarOp::{ShLI, ShRUI};
        let (Self { high, low }, by) = (self, by.max(0).min(127));
        let kept = Self {
            high: shifted(ShRUI, high, by),
            low: shifted(ShRUI, low, by) | shifted(ShLI, high, -by + 64) | shifted(ShRUI, high, by - 64),
        };
        let back = kept.shift_left(by);
        Self { low: kept.low | lowest_bit_if(back.high.ne(high) | back.low.ne(low)), ..kept }
    }

    fn shift_left(self, by: Expr<'m>) -> Self {
        use ScalarOp::{ShLI, ShRUI};
        let high = shifted(ShLI, self.high, by) | shifted(ShRUI, self.low, -by + 64) | shifted(ShLI, self.low, by - 64);
        Self { high, low: shifted(ShLI, self.low, by) }
    }

    fn negated_if(self, condition: Expr<'m>) -> Self {
        let high = !self.high + lowest_bit_if(self.low.eq(0));
        Self { high: self.high.unless(condition, high), low: self.low.unless(condition, -self.low) }
    }

    fn plus(self, other: Self) -> Self {
        let low = self.low + other.low;
        Self { high: self.high + other.high + lowest_bit_if(low.binary(ScalarOp::CmpI(IntTest::Ult), self.low)), low }
    }
}

/// `x y + z` with one rounding, for `f64` only.
pub(super) fn multiply_add<'m>(x: Expr<'m>, y: Expr<'m>, z: Expr<'m>) -> Expr<'m> {
    let ([(x_exponent, a), (y_exponent, b), (z_exponent, c)], (_, bias)) = ([x, y, z].map(unpack), format(x));
    // In both terms, bit 124 has the weight of the exponent. That leaves room for a carry and a sign.
    let product = Wide { high: high_product(a << 10, b << 10, false), low: (a * b) << 20 };
    let (addend, product_exponent) = (Wide { high: c << 8, low: c.constant(0) }, x_exponent + y_exponent - bias);
    let exponent = product_exponent.max(z_exponent);
    let product = product.shift_right_sticky(exponent - product_exponent).negated_if((x.to_bits() ^ y.to_bits()).lt(0));
    let sum = product.plus(addend.shift_right_sticky(exponent - z_exponent).negated_if(z.to_bits().lt(0)));
    let size = sum.negated_if(sum.high.lt(0));
    let zeros = size.high.unary(ScalarOp::Ctlz).unless(size.high.eq(0), size.low.unary(ScalarOp::Ctlz) + 64);
    let significand = size.shift_left(zeros).shift_right_sticky(zeros.constant(128 - 55)).low;
    let rounded = pack(exponent + 3 - zeros, significand, x).binary(ScalarOp::CopySign, sum.high.bitcast(Scalar::F64));

    let is_finite = |value: Expr<'m>| value.abs().lt(f64::INFINITY);
    let (is_ordinary, plain) = (is_finite(x) & is_finite(y) & x.ne(0.0) & y.ne(0.0), multiply(x, y));
    let ordinary = rounded.unless(zeros.eq(128), 0.0).unless(z.eq(0.0), plain).unless(!is_finite(z), z);
    is_ordinary.select(ordinary, plain + z)
}

/// Restoring digit recurrence: finds a result's bits from the top. A bit is set if `trial(result so far, bit)` can be
/// subtracted from the remainder.
fn digits<'m>(fraction: i64, rest: Expr<'m>, trial: impl Fn(Expr<'m>, Expr<'m>) -> Expr<'m>) -> Result<Expr<'m>> {
    let b = rest.builder();
    let start = [rest.constant(0), rest, rest.constant(4 << fraction)].map(Expr::value);
    let end = scf::for_loop(b, arith::index(b, 0)..arith::index(b, fraction + 3), &start, |step, state| {
        let [result, rest, bit] = [0, 1, 2].map(|at| step.with(state[at]));
        let left = rest - trial(result, bit);
        let next = [result.unless(left.ge(0), result + bit), rest.unless(left.ge(0), left) << 1, bit >> 1];
        Ok(next.map(Expr::value).to_vec())
    })?;
    Ok(rest.with(end[0]) | lowest_bit_if(rest.with(end[1]).ne(0)))
}

pub(super) fn divide<'m>(x: Expr<'m>, y: Expr<'m>) -> Result<Expr<'m>> {
    let ((x_exponent, a), (y_exponent, b), (fraction, bias)) = (unpack(x), unpack(y), format(x));
    let lack = lowest_bit_if(a.lt(b));
    let size = pack(x_exponent - y_exponent + bias - lack, digits(fraction, a << lack, |_, _| b)?, x);
    let (is_zero, is_infinite) = (x.eq(0.0) | is_infinite(y), is_infinite(x) | y.eq(0.0));
    Ok(signed(size.unless(is_zero, 0.0).unless(is_infinite, f64::INFINITY), [x, y], is_zero & is_infinite))
}

pub(super) fn square_root(x: Expr) -> Result<Expr> {
    let ((exponent, significand), (fraction, bias)) = (unpack(x), format(x));
    let root = digits(fraction, significand << (((exponent + bias) & 1) + 2), |root, bit| root + root + bit)?;
    let root = pack((exponent + bias) >> 1, root, x);
    Ok(root.unless(x.eq(0.0) | x.eq(f64::INFINITY) | x.is_nan(), x).unless(x.lt(0.0), f64::NAN))
}

/// A maximum or a minimum. Of two equal floats, such as 0 and -0, the AND of the bits is the greater, and their OR the
/// lesser.
pub(super) fn extreme<'m>(op: ScalarOp, x: Expr<'m>, y: Expr<'m>) -> Expr<'m> {
    let (wins, tie) = match op {
        ScalarOp::MaximumF | ScalarOp::MaxNumF => (x.gt(y), x.to_bits() & y.to_bits()),
        _ => (x.lt(y), x.to_bits() | y.to_bits()),
    };
    let because_of_nan = if matches!(op, ScalarOp::MaximumF | ScalarOp::MinimumF) { x.is_nan() } else { y.is_nan() };
    (wins | because_of_nan).select(x, y).unless(x.eq(y), tie.bitcast(x.element()))
}
