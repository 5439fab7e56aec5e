//! Lifts shifts, clamps and absolute values, which need all bits of their operand and not just the low ones.
//!
//! An idiom is recognised only if the ranges show that the arithmetic that it was written in did not wrap.

use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::fixed::{
    AbsDiff, Average, Integer, RoundingAverage, RoundingShift, SaturatingAdd, SaturatingNarrow, SaturatingSub,
};
use ropt_ir::{Builder, Scalar, Value};

use super::lift::{Lifter, applied};
use super::sums::Sum;

/// `(x, c)` for `op(x, c)` or `op(c, x)` with a constant `c`, read as `of`.
fn with_constant(value: Value, op: ScalarOp, of: Integer) -> Option<(Value, i128)> {
    let (_, operands) = applied(value).filter(|(kind, _)| *kind == op)?;
    (0..2).find_map(|side| {
        Some((operands[1 - side], of.read(arith::Range::of(arith::constant_number(operands[side])?)).0))
    })
}

impl<'m> Lifter<'m> {
    /// Matches `value` as `a + sign * b + constant`, where `a` and `b` fit a type narrower than `own`. Returns them and
    /// that type.
    fn narrow_pair(
        &self,
        value: Value<'m>,
        own: Integer,
        sign: i64,
        constant: i64,
    ) -> Option<([Value<'m>; 2], Integer)> {
        let sum = Sum::of(value);
        let terms: Vec<_> = sum.terms.iter().map(|(&value, &weight)| (value, weight)).collect();
        let pair = match terms[..] {
            [(a, 1), (b, weight)] | [(b, weight), (a, 1)] if weight == sign && sum.constant == constant => [a, b],
            _ => return None,
        };
        let common = self.common(&pair, own.signed);
        // The sum needs one more bit, which any wider type has. The difference also needs that type to be signed.
        (sum.products.is_empty() && common.ty < own.ty && (sign == 1 || own.signed)).then_some((pair, common))
    }

    fn pair(&mut self, pair: [Value<'m>; 2], ty: Scalar) -> [Value<'m>; 2] {
        pair.map(|value| self.low(value, ty).value())
    }

    pub(super) fn shift_right(&mut self, b: Builder<'m>, x: &[Value<'m>], is_signed: bool, ty: Scalar) -> Expr<'m> {
        let amount = arith::constant_number(x[1]).expect("only constant shifts are rebuilt").signed();
        let (own, shape) = (Integer { ty: x[0].element(), signed: is_signed }, x[0].ty());
        for constant in (0..2).filter(|_| amount == 1) {
            if let Some((pair, of)) = self.narrow_pair(x[0], own, 1, constant) {
                let ([lhs, rhs], result) = (self.pair(pair, of.ty), shape.with_element(of.ty));
                let build = if constant == 0 { Average::build } else { RoundingAverage::build };
                return of.extend(Expr::new(b, build(b, lhs, rhs, of, result)), ty);
            }
        }
        let whole = self.common(&x[..1], is_signed);
        let (least, greatest) = own.read(self.ranges.of(x[0]));
        let holds =
            |to: &Integer| 2 * to.ty.bits() == whole.ty.bits() && to.holds((least >> amount, greatest >> amount));
        // A type of half the width that holds the result. One instruction then shifts, narrows and saturates.
        let halved = Integer::ALL.into_iter().find(holds).filter(|to| ty <= to.ty);
        let has_the_bits =
            |narrow: &Scalar| i64::from(narrow.bits()) >= amount + i64::from(ty.bits()) && *narrow < whole.ty;
        let enough = [Scalar::I8, Scalar::I16, Scalar::I32].into_iter().find(has_the_bits);
        if let Some((rest, half)) = with_constant(x[0], ScalarOp::AddI, own)
            && amount > 0
            && half == 1 << (amount - 1)
            && own.read(self.ranges.of(rest)).1 + half <= own.ends().1
            && let of = self.common(&[rest], is_signed)
            && of.ty.bits() <= 32
            && amount < of.ty.bits().into()
            && let narrow = halved.filter(|to| self.is_for_dsp && enough.is_none() && of.ty == whole.ty && amount <= to.ty.bits().into())
            // Otherwise it is just as cheap to add the constant with the rest of the sum.
            && (of.ty < whole.ty || self.is_clamped(x[0]) || narrow.is_some())
        {
            let rounded = RoundingShift::build(b, self.low(rest, of.ty).value(), of, amount, shape.with_element(of.ty));
            return match narrow.filter(|to| of.signed || !to.signed) {
                Some(to) => {
                    to.extend(Expr::new(b, SaturatingNarrow::build(b, rounded, of, to, shape.with_element(to.ty))), ty)
                }
                None => of.extend(Expr::new(b, rounded), ty),
            };
        }
        match enough {
            Some(narrow) => (self.operand(b, x[0], narrow) >> amount).resize(ty),
            None if !whole.signed && amount >= whole.ty.bits().into() => self.operand(b, x[0], ty).constant(0),
            None => {
                let shifted = self
                    .operand(b, x[0], whole.ty)
                    .binary(whole.shift_right(), amount.min(i64::from(whole.ty.bits()) - 1));
                match halved.filter(|to| whole.signed && to.ty == Scalar::I8 && amount < 8) {
                    Some(to) => {
                        shifted.with(SaturatingNarrow::build(b, shifted.value(), whole, to, shape.with_element(ty)))
                    }
                    None => whole.extend(shifted, ty),
                }
            }
        }
    }

    /// Whether a minimum or a maximum uses the shift of `value`.
    fn is_clamped(&self, value: Value<'m>) -> bool {
        use ScalarOp::*;
        let mut users = value.users().into_iter().flat_map(|shift| shift.results()).flat_map(Value::users);
        users.any(|user| matches!(ScalarOp::of(user), Some(MinSI | MinUI | MaxSI | MaxUI)))
    }

    pub(super) fn magnitude(&mut self, b: Builder<'m>, x: Value<'m>, ty: Scalar) -> Expr<'m> {
        let (own, whole) = (Integer::signed(x.element()), self.common(&[x], true));
        let size = match self.narrow_pair(x, own, -1, 0) {
            Some((pair, of)) => {
                let [lhs, rhs] = self.pair(pair, of.ty);
                Expr::new(b, AbsDiff::build(b, lhs, rhs, of, x.ty().with_element(of.ty)))
            }
            None if whole.signed => self.operand(b, x, whole.ty).abs(),
            None => self.operand(b, x, whole.ty),
        };
        size.resize_unsigned(ty)
    }

    pub(super) fn extreme(
        &mut self,
        b: Builder<'m>,
        kind: ScalarOp,
        value: Value<'m>,
        x: &[Value<'m>],
        ty: Scalar,
    ) -> Expr<'m> {
        use ScalarOp::*;
        let own = Integer { ty: value.element(), signed: matches!(kind, MinSI | MaxSI) };
        if let Some((input, to)) = self.saturation(value, own) {
            return to.extend(self.saturated(b, input, own, to), ty);
        }
        let of = self.common(x, own.signed);
        let kind = [[MaxUI, MaxSI], [MinUI, MinSI]][usize::from(matches!(kind, MinSI | MinUI))][usize::from(of.signed)];
        of.extend(self.operand(b, x[0], of.ty).binary(kind, self.low(x[1], of.ty)), ty)
    }

    /// Matches `value` as a clamp to the range of a narrower type, and returns the clamped input and that type. A bound
    /// may be missing if the input's range already meets it.
    fn saturation(&self, value: Value<'m>, own: Integer) -> Option<(Value<'m>, Integer)> {
        use ScalarOp::*;
        let [min, max] = if own.signed { [MinSI, MaxSI] } else { [MinUI, MaxUI] };
        let (mut input, mut lower, mut upper) = (value, None, None);
        for _ in 0..2 {
            if let Some((rest, bound)) = with_constant(input, min, own).filter(|_| upper.is_none()) {
                (input, upper) = (rest, Some(bound));
            } else if let Some((rest, bound)) = with_constant(input, max, own).filter(|_| lower.is_none()) {
                (input, lower) = (rest, Some(bound));
            }
        }
        let (least, greatest) = own.read(self.ranges.of(input));
        let is_bounded_so = |to: &Integer| {
            lower.map_or(least >= to.ends().0, |lower| lower == to.ends().0)
                && upper.map_or(greatest <= to.ends().1, |upper| upper == to.ends().1)
        };
        let from = self.common(&[input], own.signed).ty;
        let mut narrower =
            Integer::ALL.into_iter().filter(|to| (self.narrowest_lane..from).contains(&to.ty) && from.bits() <= 32);
        Some((input, narrower.find(is_bounded_so).filter(|_| input != value)?))
    }

    fn saturated(&mut self, b: Builder<'m>, input: Value<'m>, own: Integer, to: Integer) -> Expr<'m> {
        let result = input.ty().with_element(to.ty);
        for sign in [1, -1] {
            if let Some((pair, _)) = self.narrow_pair(input, own, sign, 0).filter(|(_, of)| *of == to) {
                let [lhs, rhs] = self.pair(pair, to.ty);
                let build = if sign == 1 { SaturatingAdd::build } else { SaturatingSub::build };
                return Expr::new(b, build(b, lhs, rhs, to, result));
            }
        }
        let from = self.common(&[input], own.signed);
        Expr::new(b, SaturatingNarrow::build(b, self.low(input, from.ty).value(), from, to, result))
    }
}
