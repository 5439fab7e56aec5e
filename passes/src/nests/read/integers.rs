//! Integer arithmetic as affine expressions.
//!
//! Sums and multiples are right modulo 2^bits, so they need no proof. Whatever reads a sign or a magnitude, such as an
//! extension, a division or a comparison, first proves that its operand has not wrapped.

use ropt_dialects::arith::{self, ScalarOp};
use ropt_ir::{AffineExpr, AffineMap, Atom, Op, Type, Value};

use super::Reader;
use crate::nests::model::FIRST_PARAMETER;

/// A 64-bit integer counts as in range below 2^40, which keeps the model's own arithmetic clear of overflow.
pub(super) const MAX_BITS: u32 = 41;
const MAX_COEFFICIENT: i64 = 1 << 32;
/// The longest chain of ops that is followed.
pub(super) const MAX_CHAIN: usize = 200;
/// A mask that keeps this many low bits is taken for a zero extension, and not for a remainder.
const WIDE_MASK_BITS: u32 = 24;

pub(super) fn bits(value: Value) -> Option<u32> {
    if let Type::Scalar(ty) = value.ty() { (!ty.is_float()).then(|| ty.bits()) } else { None }
}

fn is_small(expr: &AffineExpr) -> bool {
    let is_small_term = |(atom, coefficient): &(Atom, i64)| match atom {
        _ if coefficient.abs() > MAX_COEFFICIENT => false,
        Atom::Dim(_) => true,
        Atom::FloorDiv(inner, divisor) | Atom::Mod(inner, divisor) => *divisor <= MAX_COEFFICIENT && is_small(inner),
    };
    expr.offset().abs() <= 1 << MAX_BITS && expr.terms().iter().all(is_small_term) && expr.divisions() < 8
}

/// `None` if the numbers would grow too large.
pub(super) fn times(expr: AffineExpr, factor: i64) -> Option<AffineExpr> {
    let mut numbers = expr.terms().iter().map(|(_, coefficient)| *coefficient).chain([expr.offset()]);
    let fits = |number: i64| number.checked_mul(factor).is_some_and(|product| product.unsigned_abs() <= 1 << MAX_BITS);
    (factor.unsigned_abs() <= 1 << MAX_BITS && numbers.all(fits)).then(|| expr.clone() * factor).filter(is_small)
}

/// A congruent expression, whose constant is as near to zero as it can be.
fn reduced(expr: AffineExpr, bits: u32) -> AffineExpr {
    expr.variable_part() + (expr.offset() << (64 - bits) >> (64 - bits))
}

pub(super) fn constant(value: Value) -> Option<i64> {
    arith::constant_number(value).map(|number| number.signed())
}

impl<'m> Reader<'m> {
    /// An expression that equals the value modulo 2^bits, wherever the scope runs.
    pub(super) fn wrapped(&mut self, value: Value<'m>, scope: usize) -> Option<AffineExpr> {
        self.wrapped_within(value, scope, MAX_CHAIN)
    }

    /// An expression that equals the value, read as signed or as unsigned.
    pub(super) fn exact(&mut self, value: Value<'m>, is_signed: bool, scope: usize) -> Option<AffineExpr> {
        self.exact_within(value, is_signed, scope, MAX_CHAIN)
    }

    fn exact_within(&mut self, value: Value<'m>, is_signed: bool, scope: usize, fuel: usize) -> Option<AffineExpr> {
        let (expr, bits) = (self.wrapped_within(value, scope, fuel)?, bits(value)?.min(MAX_BITS));
        if let Some(number) = expr.as_constant().filter(|_| !is_signed && bits < MAX_BITS) {
            return Some(number.rem_euclid(1 << bits).into());
        }
        // A parameter stands for its signed value.
        if is_signed && bits < MAX_BITS && self.parameters.contains(&value) {
            return Some(expr);
        }
        let (start, end) = if is_signed { (-1 << (bits - 1), 1 << (bits - 1)) } else { (0, 1 << bits) };
        self.prove_within(scope, &expr, start, end).then_some(expr)
    }

    pub(super) fn wrapped_within(&mut self, value: Value<'m>, scope: usize, fuel: usize) -> Option<AffineExpr> {
        let bits = bits(value)?;
        if let Some(number) = constant(value) {
            return (number.unsigned_abs() <= 1 << MAX_BITS).then(|| number.into());
        }
        if let Some(counter) = self.counters.get(&value) {
            return Some(counter.clone());
        }
        if let Some(known) = self.integers.get(&(value, scope)) {
            return known.clone();
        }
        let computed = value.producer().filter(|_| fuel > 0).and_then(|op| match op.name() {
            "scf.if" | "arith.select" if self.is_inside(value) => self.choice(value, scope, fuel - 1),
            _ => self.compute(op, scope, fuel - 1),
        });
        let expr = match computed.map(|expr| reduced(expr, bits)).filter(is_small) {
            None if !self.is_inside(value) => {
                Some(AffineExpr::dim(FIRST_PARAMETER + self.parameters.insert_full(value).0))
            }
            expr => expr,
        };
        self.integers.insert((value, scope), expr.clone());
        expr
    }

    fn compute(&mut self, op: Op<'m>, scope: usize, fuel: usize) -> Option<AffineExpr> {
        use ScalarOp::*;
        if op.name() == "affine.apply" {
            return self.apply_within(&op.affine_attr("map")?, &op.operands(), scope, fuel)?.pop();
        }
        let kind = ScalarOp::of(op)?;
        // A constant goes to the right of an op that commutes.
        let operands = match (kind, &op.operands()[..]) {
            (MulI | AndI | OrI | XOrI, &[left, right]) if constant(left).is_some() => vec![right, left],
            (_, operands) => operands.to_vec(),
        };
        let (left, right) = (operands[0], operands.get(1).copied().and_then(constant));
        let power = || {
            right
                .filter(|amount| (0..i64::from(bits(left).unwrap_or(0).min(32))).contains(amount))
                .map(|amount| 1 << amount)
        };
        let divisor = || right.filter(|divisor| (1..=MAX_COEFFICIENT).contains(divisor));
        let mut wrapped = |position: usize| self.wrapped_within(operands[position], scope, fuel);
        match kind {
            AddI => Some(wrapped(0)? + wrapped(1)?),
            SubI => Some(wrapped(0)? - wrapped(1)?),
            MulI => right.and_then(|factor| times(wrapped(0)?, factor)),
            ShLI => power().and_then(|factor| times(wrapped(0)?, factor)),
            // Bits that are known to be zero are set by adding, and all bits are flipped by `-x - 1`.
            XOrI | OrI => {
                let mask =
                    right.filter(|&mask| mask.unsigned_abs() < 1 << WIDE_MASK_BITS && (kind == XOrI || mask >= 0))?;
                let (value, low) = (wrapped(0)?, mask.max(!mask));
                self.prove(scope, value.clone().modulo((low as u64 + 1).next_power_of_two() as i64) * -1)
                    .then_some(())?;
                Some(if mask < 0 { (value + low) * -1 - 1 } else { value + low })
            }
            TruncI => wrapped(0),
            IndexCast if bits(op.result()) <= bits(left) => wrapped(0),
            IndexCast | ExtSI | ExtUI => self.exact_within(left, kind != ExtUI, scope, fuel),
            ShRSI | ShRUI => {
                power().and_then(|by| Some(self.exact_within(left, kind == ShRSI, scope, fuel)?.floor_div(by)))
            }
            DivSI | DivUI | RemSI | RemUI => {
                let (divisor, dividend) =
                    (divisor()?, self.exact_within(left, matches!(kind, DivSI | RemSI), scope, fuel)?);
                // These round towards zero, and affine divisions round down.
                self.prove(scope, dividend.clone()).then_some(())?;
                Some(if matches!(kind, DivSI | DivUI) { dividend.floor_div(divisor) } else { dividend.modulo(divisor) })
            }
            AndI => {
                let mask = arith::constant_number(operands[1])?.bits();
                let (low, high) = (mask.trailing_zeros(), 64 - mask.leading_zeros());
                (mask != 0 && mask.count_ones() == high - low && low < WIDE_MASK_BITS).then_some(())?;
                let kept = match reduced(wrapped(0)?, high) {
                    expr if high == bits(left)? => expr,
                    expr if high < WIDE_MASK_BITS => expr.modulo(1 << high),
                    expr => self.prove_within(scope, &expr, 0, 1 << high.min(MAX_BITS)).then_some(expr)?,
                };
                Some(kept.floor_div(1 << low) * (1 << low))
            }
            _ => None,
        }
    }

    /// The results of an affine map.
    pub(super) fn apply(&mut self, map: &AffineMap, operands: &[Value<'m>], scope: usize) -> Option<Vec<AffineExpr>> {
        self.apply_within(map, operands, scope, MAX_CHAIN)
    }

    fn apply_within(
        &mut self,
        map: &AffineMap,
        operands: &[Value<'m>],
        scope: usize,
        fuel: usize,
    ) -> Option<Vec<AffineExpr>> {
        let operands = operands.get(..map.dims)?.iter().map(|&operand| self.exact_within(operand, true, scope, fuel));
        let operands: Vec<AffineExpr> = operands.collect::<Option<_>>()?;
        map.results.iter().map(|result| compose(result, &operands)).collect()
    }

    /// An expression that is zero just where two values are equal.
    pub(super) fn difference(&mut self, left: Value<'m>, right: Value<'m>, scope: usize) -> Option<AffineExpr> {
        let (difference, bits) = (self.wrapped(left, scope)? - self.wrapped(right, scope)?, bits(left)?);
        let (difference, period) = (reduced(difference, bits), 1 << bits.min(MAX_BITS));
        self.prove_within(scope, &difference, 1 - period, period).then_some(difference)
    }
}

/// [`AffineExpr::compose`], unless the numbers would grow too large.
pub(super) fn compose(expr: &AffineExpr, operands: &[AffineExpr]) -> Option<AffineExpr> {
    expr.terms().iter().try_fold(AffineExpr::from(expr.offset()), |sum, (atom, coefficient)| {
        let fits = |divisor: i64| (divisor < 1 << 30).then_some(divisor);
        let atom = match atom {
            Atom::Dim(dim) => operands[*dim].clone(),
            Atom::FloorDiv(inner, divisor) => compose(inner, operands)?.floor_div(fits(*divisor)?),
            Atom::Mod(inner, divisor) => compose(inner, operands)?.modulo(fits(*divisor)?),
        };
        Some(sum + times(atom, *coefficient)?).filter(is_small)
    })
}
