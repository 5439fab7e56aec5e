//! OpenCL's built-in functions on numbers, which are overloaded by their mangled names.

use itertools::Itertools;
use ropt_dialects::arith::{Expr, FloatTest, IntTest, ScalarOp, total};
use ropt_dialects::vector;
use ropt_ir::{Scalar, Type};

use super::calls::function;
use super::instruction::{reinterpret, spread};
use crate::llvm::convention::demangle;

/// OpenCL's scalar types: the name, the letter in a mangled name, the type, and whether it is signed.
const TYPES: [(&str, char, Scalar, bool); 10] = [
    ("char", 'c', Scalar::I8, true),
    ("uchar", 'h', Scalar::I8, false),
    ("short", 's', Scalar::I16, true),
    ("ushort", 't', Scalar::I16, false),
    ("int", 'i', Scalar::I32, true),
    ("uint", 'j', Scalar::I32, false),
    ("long", 'l', Scalar::I64, true),
    ("ulong", 'm', Scalar::I64, false),
    ("float", 'f', Scalar::F32, true),
    ("double", 'd', Scalar::F64, true),
];

pub(super) fn call<'m>(symbol: &str, operands: &[Expr<'m>], result: &Type) -> Option<Expr<'m>> {
    let (name, mangled) = demangle(symbol)?;
    let (count, letters) = mangled.strip_prefix("Dv").and_then(|rest| rest.split_once('_')).unwrap_or(("1", mangled));
    let &(_, _, element, signed) = TYPES.iter().find(|(_, letter, ..)| letters.starts_with(*letter))?;
    let first = match count.parse().ok().filter(|count| (1..=16).contains(count))? {
        1 => Type::from(element),
        count => Type::Vector(vec![count], element),
    };
    // A calling convention may pass a short vector as one scalar of its size.
    let size = |ty: &Type| ty.element().map(|element| ty.element_count() * i64::from(element.bits()));
    let cast = |value: Expr<'m>, to: &Type| if size(&value.ty()) == size(to) { reinterpret(value, to) } else { value };
    let operands = operands.iter().map(|&operand| cast(operand, &first)).collect_vec();
    let widest = operands.iter().map(|operand| operand.ty()).max_by_key(Type::element_count)?;
    let operands = operands.into_iter().map(|operand| spread(operand, &widest)).collect_vec();
    (operands[0].element() == element).then_some(())?;
    let value = match name.strip_prefix("convert_") {
        Some(conversion) => convert(operands[0], signed, conversion)?,
        None => {
            let name = name.trim_start_matches("native_").trim_start_matches("half_").trim_start_matches("fast_");
            let special = || if element.is_float() { on_floats(name, &operands) } else { None };
            relational(name, &operands).or_else(special).or_else(|| function(name, &operands, signed))?
        }
    };
    Some(cast(value, result))
}

fn lanes(value: Expr) -> Vec<Expr> {
    match *value.ty().shape() {
        [count] => (0..count).map(|lane| value.with(vector::extract(value.builder(), value.value(), lane))).collect(),
        _ => vec![value],
    }
}

/// OpenCL's relational functions. True is 1 in a scalar, and has the highest bit set in a vector's lane.
fn relational<'m>(name: &str, operands: &[Expr<'m>]) -> Option<Expr<'m>> {
    let (x, is_vector) = (operands[0], !operands[0].ty().shape().is_empty());
    operands.iter().all(|operand| operand.element().bits() == x.element().bits()).then_some(())?;
    let is_negative = |value: Expr<'m>| value.to_bits().lt(0);
    let compare =
        |test, y: Expr<'m>| (x.element().is_float() && y.ty() == x.ty()).then(|| x.binary(ScalarOp::CmpF(test), y));
    let holds = match (name, operands) {
        ("select", &[_, y, c]) if y.ty() == x.ty() => {
            return Some(if is_vector { is_negative(c) } else { c.to_bits().ne(0) }.select(y, x));
        }
        ("bitselect", &[_, y, c]) => {
            return Some((x.to_bits() & !c.to_bits() | y.to_bits() & c.to_bits()).bitcast(x.element()));
        }
        ("any", [_]) => {
            return Some(lanes(is_negative(x)).into_iter().reduce(|a, b| a | b)?.resize_unsigned(Scalar::I32));
        }
        ("all", [_]) => {
            return Some(lanes(is_negative(x)).into_iter().reduce(|a, b| a & b)?.resize_unsigned(Scalar::I32));
        }
        ("signbit", [_]) => is_negative(x),
        ("isnan", [_]) => compare(FloatTest::Uno, x)?,
        ("isinf", [_]) if x.element().is_float() => x.abs().eq(f64::INFINITY),
        ("isfinite", [_]) if x.element().is_float() => x.abs().lt(f64::INFINITY),
        ("isequal", &[_, y]) => compare(FloatTest::Oeq, y)?,
        ("isnotequal", &[_, y]) => compare(FloatTest::Une, y)?,
        ("isless", &[_, y]) => compare(FloatTest::Olt, y)?,
        ("islessequal", &[_, y]) => compare(FloatTest::Ole, y)?,
        ("isgreater", &[_, y]) => compare(FloatTest::Ogt, y)?,
        ("isgreaterequal", &[_, y]) => compare(FloatTest::Oge, y)?,
        _ => return None,
    };
    Some(if is_vector { holds.resize(x.element().as_integer()) } else { holds.resize_unsigned(Scalar::I32) })
}

/// The geometric and common functions that C and LLVM lack.
fn on_floats<'m>(name: &str, operands: &[Expr<'m>]) -> Option<Expr<'m>> {
    let x = operands[0];
    operands.iter().all(|operand| operand.ty() == x.ty()).then_some(())?;
    match (name, operands) {
        ("recip", [_]) => Some(x.constant(1.0) / x),
        ("sign", [_]) => Some(x.unless(x.is_nan(), 0.0).unless(x.gt(0.0), 1.0).unless(x.lt(0.0), -1.0)),
        ("length", [_]) => length(x),
        ("normalize", [_]) => normalize(x),
        ("divide", &[_, y]) => Some(x / y),
        ("step", &[_, y]) => Some(x.constant(1.0).unless(y.lt(x), 0.0)),
        ("dot", &[_, y]) => dot(x, y),
        ("distance", &[_, y]) => length(x - y),
        ("mix", &[_, y, share]) => Some(x + (y - x) * share),
        ("clamp", &[_, low, high]) => Some(x.binary(ScalarOp::MaxNumF, low).binary(ScalarOp::MinNumF, high)),
        _ => None,
    }
}

fn dot<'m>(x: Expr<'m>, y: Expr<'m>) -> Option<Expr<'m>> {
    lanes(x * y).into_iter().reduce(|sum, product| sum + product)
}

/// A vector times a power of two such that its squares neither overflow nor underflow, and that power's reciprocal.
fn rescaled(x: Expr) -> Option<(Expr, Expr)> {
    let (limit, shift) = if x.element() == Scalar::F32 { (50, 90) } else { (450, 700) };
    let largest = lanes(x.abs()).into_iter().reduce(|a, b| a.binary(ScalarOp::MaxNumF, b))?;
    let power = |shift: i32| {
        let if_large = largest.constant(1.0).unless(largest.gt(2f64.powi(limit)), 2f64.powi(-shift));
        if_large.unless(largest.lt(2f64.powi(-limit)), 2f64.powi(shift))
    };
    Some((x * spread(power(shift), &x.ty()), power(-shift)))
}

fn length(x: Expr) -> Option<Expr> {
    let (x, scale) = rescaled(x)?;
    Some(dot(x, x)?.unary(ScalarOp::Sqrt) * scale)
}

/// As OpenCL specifies, a zero vector stays as it is. If any element is infinite, those count as ±1 and all others as
/// 0.
fn normalize(x: Expr) -> Option<Expr> {
    let is_infinite = x.abs().eq(f64::INFINITY);
    let limit = (x * 0.0).unless(is_infinite, x.constant(1.0).binary(ScalarOp::CopySign, x));
    let any_is_infinite = lanes(is_infinite).into_iter().reduce(|a, b| a | b)?;
    let (x, _) = rescaled(x.unless(spread(any_is_infinite, &is_infinite.ty()), limit))?;
    let length = dot(x, x)?.unary(ScalarOp::Sqrt);
    Some(x / spread(length.unless(length.eq(0.0), 1.0), &x.ty()))
}

/// A conversion like `uchar4_sat_rte`.
fn convert<'m>(x: Expr<'m>, from_signed: bool, conversion: &str) -> Option<Expr<'m>> {
    use ScalarOp::*;
    let mut words = conversion.split('_').peekable();
    let name = words.next()?.trim_end_matches(|c: char| c.is_ascii_digit());
    let &(_, _, to, to_signed) = TYPES.iter().find(|(other, ..)| *other == name)?;
    let (saturates, rounding) = (words.next_if_eq(&"sat").is_some(), words.next());
    match (x.element().is_float(), to.is_float()) {
        (_, true) if rounding.is_some_and(|mode| mode != "rte") => None,
        (true, true) => Some(x.resize(to)),
        (false, true) => Some(x.cast(if from_signed { SIToFP } else { UIToFP }, to)),
        (true, false) => {
            let round = [("rte", RoundEven), ("rtp", Ceil), ("rtn", Floor)]
                .into_iter()
                .find(|(mode, _)| Some(*mode) == rounding);
            Some(total(if to_signed { FPToSI } else { FPToUI }, &[round.map_or(x, |(_, op)| x.unary(op))], to))
        }
        (false, false) => {
            let (mut x, width) = (x, |ty: Scalar, signed: bool| ty.bits() - u32::from(signed));
            let (from_width, to_width) = (width(x.element(), from_signed), width(to, to_signed));
            if saturates && from_signed && (!to_signed || to_width < from_width) {
                x = x.max(if to_signed { -1 << to_width } else { 0 });
            }
            if saturates && to_width < from_width {
                let greatest = x.constant(!(-1 << to_width));
                x = x.binary(CmpI(if from_signed { IntTest::Slt } else { IntTest::Ult }), greatest).select(x, greatest);
            }
            Some(if from_signed { x.resize(to) } else { x.resize_unsigned(to) })
        }
    }
}
