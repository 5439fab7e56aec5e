//! What the ops on integers give for operands that are sizes.

use itertools::izip;
use ropt_ir::{Number, Op, Scalar, Size};

use super::at_least;
use crate::arith::{IntTest, ScalarOp};

/// An `i1` is 0 or 1, and any other integer is signed.
pub fn of_number(number: Number) -> Option<Size> {
    let size = Size(if number.ty() == Scalar::I1 { number.bits() as i64 } else { number.signed() });
    (!size.is_open()).then_some(size)
}

/// One element of the result of an elementwise op, without wrapping. `types` are those of the operands.
pub fn fold(op: Op, operands: &[Option<Size>], types: &[Scalar], result: Scalar) -> Option<Size> {
    let name = op.name().split_once('.')?.1;
    if name == "select" {
        return super::select(operands[0]?, operands[1], operands[2]);
    }
    let operands: Vec<Size> = operands.iter().copied().collect::<Option<_>>()?;
    let numbers = izip!(&operands, types).map(|(size, &ty)| Some(Number::int(ty, size.constant()?)));
    if let Some((kind, numbers)) = ScalarOp::of(op).zip(numbers.collect::<Option<Vec<_>>>()) {
        return of_number(kind.evaluate(&numbers, result)?);
    }
    let (a, b) = (*operands.first()?, *operands.last()?);
    let are_truth_values = [a, b].into_iter().all(|size| size.bounds().min >= 0 && size.bounds().max <= 1);
    if types[0] == Scalar::I1 || are_truth_values && matches!(name, "andi" | "ori" | "xori") {
        return match (name, test(op)) {
            ("andi", _) => Some(a.min(b)),
            ("ori", _) => Some(a.max(b)),
            ("xori", _) if b == Size(1) => Some(b - a),
            ("xori", _) | (_, Some(IntTest::Ne)) => Some(Size(1) - super::equal(a, b)?),
            (_, Some(IntTest::Eq)) => super::equal(a, b),
            ("extui" | "index_castui", _) => Some(a),
            _ => None,
        };
    }
    let are_natural = || [a, b].into_iter().all(|size| at_least(size, Size(0)) == Some(Size(1)));
    if let Some(test) = test(op) {
        use IntTest::*;
        let exceeds = |a: Size, b: Size| match at_least(b, a)? {
            Size(holds @ 0..) => Some(Size(1 - holds)),
            _ => at_least(a, b.checked_add(1)?),
        };
        return match test {
            Ult | Ule | Ugt | Uge if !are_natural() => None,
            Eq => super::equal(a, b),
            Ne => Some(Size(1) - super::equal(a, b)?),
            Slt | Ult => exceeds(b, a),
            Sle | Ule => at_least(b, a),
            Sgt | Ugt => exceeds(a, b),
            Sge | Uge => at_least(a, b),
        };
    }
    // These take constants of any magnitude, as in `min(n, INT64_MAX)`.
    match name {
        "maxui" | "maxu" | "minui" | "minu" | "extui" | "index_castui" | "castu" if !are_natural() => return None,
        "maxsi" | "maxs" | "maxui" | "maxu" => return super::select(at_least(a, b)?, Some(a), Some(b)),
        "minsi" | "mins" | "minui" | "minu" => return super::select(at_least(a, b)?, Some(b), Some(a)),
        "extsi" | "extui" | "index_cast" | "index_castui" | "casts" | "castu" => {
            return Some(a).filter(|_| result != Scalar::I1);
        }
        _ => {}
    }
    let (a, b) = (a.checked_add(0)?, b.checked_add(0)?);
    let divisor = Some(b).filter(|&b| Size(1).is_at_most(b));
    let power = || Some(Size(1 << b.constant().filter(|amount| (0..31.min(types[0].bits().into())).contains(amount))?));
    match name {
        "divui" | "divu" | "remui" | "remu" | "ceildivui" | "ceildivu" | "shrui" | "shru" if !are_natural() => None,
        "addi" | "add" => a.checked_add(b),
        "subi" | "sub" => a.checked_add(-b),
        "muli" | "mul" => a.checked_mul(b),
        "divsi" | "divs" | "divui" | "divu" => super::divide(a, b),
        "remsi" | "rems" | "remui" | "remu" => super::remainder(a, b),
        "floordivsi" | "floordivs" => Some(a.floor_div(divisor?)),
        "ceildivsi" | "ceildivs" | "ceildivui" | "ceildivu" => Some(a.ceil_div(divisor?)),
        "shli" | "shl" => a.checked_mul(power()?),
        "shrsi" | "shrs" | "shrui" | "shru" => Some(a.floor_div(power()?)),
        "absi" => Some(a.max(-a)),
        "trunci" if result != Scalar::I1 => Some(a),
        _ => None,
    }
}

fn test(op: Op) -> Option<IntTest> {
    if op.name() != "index.cmp" {
        return if let ScalarOp::CmpI(test) = ScalarOp::of(op)? { Some(test) } else { None };
    }
    let predicate = op.attr("pred")?.to_string();
    let mut tests = ScalarOp::all().filter_map(|op| if let ScalarOp::CmpI(test) = op { Some(test) } else { None });
    tests.find(|test| predicate.ends_with(&format!(" {test:?}>").to_lowercase()))
}
