//! Vectors of `f32` on v68 and later, as integer vectors of their bits.
//!
//! HVX adds, subtracts and multiplies floats as IEEE 754 asks. It has nothing else that is exact, so comparisons,
//! conversions and division are written here in integer ops. The rest of the back end then sees only integers.

use itertools::Itertools;
use ropt_dialects::arith::ScalarOp::{self, *};
use ropt_dialects::arith::{self, Expr, FloatTest, IntTest};
use ropt_dialects::fixed::{AddFloatBits, MulFloatBits, SubFloatBits};
use ropt_dialects::vector;
use ropt_ir::Scalar::{F32, I1, I32};
use ropt_ir::{Builder, Configurable, Op, Pass, Result, Type, Value, erase_dead_ops, replace_each};

use crate::Machine;
use crate::math::ExpandMath;

pub(super) const FEATURE: &str = "hvx-ieee-fp";
const SIGN: i64 = 0x8000_0000;
const MAGNITUDE: i64 = 0x7FFF_FFFF;
const INFINITY: i64 = 0x7F80_0000;
const QUIET_NAN: i64 = 0x7FC0_0000;
const FRACTION_BITS: i64 = 23;
const BIAS: i64 = 127;

#[derive(Default)]
pub(crate) struct FloatsToBits;

impl Configurable for FloatsToBits {
    const NAME: &'static str = "ropt-hvx-floats";
    const SUMMARY: &'static str = "On v68 and later, rewrites vectors of `f32` as vectors of their bits.";
}

impl Pass for FloatsToBits {
    fn run(&self, root: Op) -> Result<()> {
        if Machine::of(root)?.has(FEATURE) {
            ExpandMath.run(root)?;
            replace_each(root, on_bits);
            erase_dead_ops(root);
        }
        Ok(())
    }
}

fn is_floats(value: Value) -> bool {
    matches!(value.ty(), Type::Vector(shape, F32) if shape.len() == 1)
}

/// A vector of floats as its bits, and any other value as it is.
fn bits<'m>(b: Builder<'m>, value: Value<'m>) -> Expr<'m> {
    let x = Expr::new(b, value);
    if !is_floats(value) {
        return x;
    }
    let scalar = value.produced_by("vector.broadcast").map(|op| op.operand(0)).filter(|it| it.ty().shape().is_empty());
    match (value.produced_by(Bitcast.name()), arith::constant_number(value), scalar) {
        (Some(cast), ..) => x.with(cast.operand(0)),
        (_, Some(number), _) => {
            x.with(arith::splat(b, &value.ty().with_element(I32), ropt_ir::Number::int(I32, number.bits() as i64)))
        }
        (.., Some(scalar)) => {
            x.with(vector::broadcast(b, x.with(scalar).to_bits().value(), value.ty().element_count()))
        }
        _ => x.to_bits(),
    }
}

fn on_bits<'m>(b: Builder<'m>, op: Op<'m>) -> Option<Value<'m>> {
    let result = op.results().into_iter().exactly_one().ok()?;
    let values = [op.operands(), vec![result]].concat();
    let is_held = |value: &Value| {
        is_floats(*value) || matches!(value.element_type(), Type::Scalar(ty) if !ty.is_float() && ty.bits() <= 32)
    };
    (values.iter().any(|&value| is_floats(value)) && values.iter().all(is_held)).then_some(())?;
    if op.name() == "vector.shuffle" {
        let ([x, y], mask) = ([0, 1].map(|side| bits(b, op.operand(side))), op.attr("mask")?.as_ints()?);
        return Some(x.with(vector::shuffle(b, x.value(), y.value(), &mask)).bitcast(F32).value());
    }
    let kind =
        ScalarOp::of(op).filter(|&kind| kind != Bitcast || op.operand(0).produced_by(Bitcast.name()).is_some())?;
    let x = op.operands().into_iter().map(|operand| bits(b, operand)).collect_vec();
    let found = match kind {
        Bitcast => x[0],
        Select => x[0].select(x[1], x[2]),
        AddF => add(x[0], x[1]),
        SubF => subtract(x[0], x[1]),
        MulF => x[0].with(MulFloatBits::build(b, x[0].value(), x[1].value(), x[0].ty())),
        DivF => divide(x[0], x[1]),
        NegF => x[0] ^ SIGN,
        AbsF => x[0] & MAGNITUDE,
        CopySign => x[0] & MAGNITUDE | x[1] & SIGN,
        CmpF(test) => compare(test, x[0], x[1]),
        MaximumF | MaxNumF => extreme(MaxSI, kind == MaxNumF, x[0], x[1]),
        MinimumF | MinNumF => extreme(MinSI, kind == MinNumF, x[0], x[1]),
        SIToFP | UIToFP => from_integer(x[0], kind == SIToFP),
        FPToSI | FPToUI if result.element() != I1 => to_integer(x[0]).resize(result.element()),
        _ => return None,
    };
    Some(found.bitcast(result.element()).value())
}

fn add<'m>(x: Expr<'m>, y: Expr<'m>) -> Expr<'m> {
    x.with(AddFloatBits::build(x.builder(), x.value(), y.value(), x.ty()))
}

fn subtract<'m>(x: Expr<'m>, y: Expr<'m>) -> Expr<'m> {
    x.with(SubFloatBits::build(x.builder(), x.value(), y.value(), x.ty()))
}

fn is_nan(x: Expr) -> Expr {
    (x & MAGNITUDE).gt(INFINITY)
}

/// All ones in each lane whose sign is set.
fn signs(x: Expr) -> Expr {
    x.binary(ShRSI, 31)
}

fn negated_by<'m>(x: Expr<'m>, signs: Expr<'m>) -> Expr<'m> {
    (x ^ signs) - signs
}

fn compare<'m>(test: FloatTest, x: Expr<'m>, y: Expr<'m>) -> Expr<'m> {
    use FloatTest::*;
    let unordered = (x & MAGNITUDE).max(y & MAGNITUDE).gt(INFINITY);
    // As integers, these are in the floats' order, and both zeros are equal.
    let [left, right] = [x, y].map(|x| negated_by(x & MAGNITUDE, signs(x)));
    let holds = match test {
        Oeq | Ueq => left.eq(right),
        One | Une => left.ne(right),
        Ogt | Ugt => left.gt(right),
        Oge | Uge => left.ge(right),
        Olt | Ult => left.lt(right),
        Ole | Ule => left.le(right),
        Ord | True => left.eq(left),
        Uno | False => left.ne(left),
    };
    if test >= Ueq { holds | unordered } else { holds & !unordered }
}

/// The greater or the lesser, with -0 below +0. A NaN is the result unless `prefers_numbers`.
fn extreme<'m>(choose: ScalarOp, prefers_numbers: bool, x: Expr<'m>, y: Expr<'m>) -> Expr<'m> {
    // This puts floats into the order of integers, and back.
    let flipped = |x: Expr<'m>| x ^ (signs(x) >> 1);
    let chosen = flipped(flipped(x).binary(choose, flipped(y)));
    match prefers_numbers {
        true => chosen.unless(is_nan(x), y).unless(is_nan(y), x),
        false => chosen.unless((x & MAGNITUDE).max(y & MAGNITUDE).gt(INFINITY), QUIET_NAN),
    }
}

/// Each half of the integer goes into the fraction of a power of two, which is then subtracted. Only their sum rounds.
fn from_integer(x: Expr, is_signed: bool) -> Expr {
    let word = if is_signed { x.resize(I32) } else { x.resize_unsigned(I32) };
    let exactly = |half, power: i64, offset: i64| {
        let zero = word.constant((BIAS + FRACTION_BITS + power) << FRACTION_BITS | offset);
        subtract(zero + half, zero)
    };
    if x.element() != I32 {
        return exactly(word, 0, 1 << 22);
    }
    let high = word.binary(if is_signed { ShRSI } else { ShRUI }, 16);
    add(exactly(high, 16, 1 << 22), exactly(word & 0xFFFF, 0, 0))
}

/// Rounds towards zero. As in `arith`, a number beyond the integer's range gives no particular result.
fn to_integer(x: Expr) -> Expr {
    let power = ((x & MAGNITUDE) >> FRACTION_BITS) - BIAS;
    let magnitude = (x << 8 | SIGN) >> ((x.constant(31) - power) & 31);
    negated_by(magnitude.unless(power.lt(0), 0), signs(x))
}

/// The exponent of a magnitude, and its significand with a leading one at bit 23, even if it is subnormal.
fn normalized(magnitude: Expr) -> [Expr; 2] {
    let exponent = (magnitude >> FRACTION_BITS).max(1);
    let significand = magnitude - ((exponent - 1) << FRACTION_BITS);
    let shift = significand.unary(Ctlz) - (31 - FRACTION_BITS);
    [exponent - shift, significand << shift]
}

/// Long division, a bit at a time, rounded to the nearest.
fn divide<'m>(x: Expr<'m>, y: Expr<'m>) -> Expr<'m> {
    let [above, below] = [x & MAGNITUDE, y & MAGNITUDE];
    let ([exponent, mut rest], [less, divisor]) = (normalized(above), normalized(below));
    let is_small = rest.lt(divisor);
    let exponent = exponent - less + is_small.select(x.constant(BIAS - 1), BIAS);
    rest = rest.unless(is_small, rest + rest);
    // The quotient gets the significand's bits and one more. It is built inverted, from the signs of the differences.
    let mut inverted = x.constant(0);
    for _ in 0..FRACTION_BITS + 2 {
        let difference = rest - divisor;
        inverted = inverted + inverted - signs(difference);
        rest = rest.unless(difference.gt(-1), difference);
        rest = rest + rest;
    }
    let quotient = (inverted ^ ((1 << (FRACTION_BITS + 2)) - 1)) << 1 | rest.min(1);
    // A subnormal result loses more bits. The last bit says whether any that were lost are set.
    let shift = (x.constant(1) - exponent).max(0).min(31);
    let kept = quotient >> shift;
    let kept = kept | (quotient - (kept << shift)).min(1);
    let rounded = (kept + 1 + (kept >> 2 & 1)) >> 2;
    let finite = ((exponent.max(1).min(2 * BIAS + 1) - 1) << FRACTION_BITS) + rounded;
    let magnitude = finite
        .unless(finite.binary(CmpI(IntTest::Ugt), INFINITY) | above.eq(INFINITY) | below.eq(0), INFINITY)
        .unless(above.eq(0) | below.eq(INFINITY), 0);
    let is_invalid = above.max(below).gt(INFINITY) | above.max(below).eq(0) | above.min(below).eq(INFINITY);
    (magnitude | (x ^ y) & SIGN).unless(is_invalid, QUIET_NAN)
}
