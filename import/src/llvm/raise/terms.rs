//! Arithmetic on terms, which keeps integers affine for as long as it can.

use ropt_dialects::arith::{IntTest, ScalarOp};
use ropt_ir::{AffineExpr, Interval, Number, Scalar};

use super::statements::{Program, Term, TermId};

/// No coefficient grows beyond this, so that none of [`AffineExpr`]'s arithmetic overflows.
const MAX_MAGNITUDE: u64 = 1 << 31;

fn is_small(expr: &AffineExpr) -> bool {
    let coefficients = expr.terms().iter().map(|(_, coefficient)| *coefficient).chain([expr.offset()]);
    coefficients.map(i64::unsigned_abs).all(|magnitude| magnitude < MAX_MAGNITUDE)
}

impl Program {
    pub fn number(&self, id: TermId) -> Option<Number> {
        if let Term::Number(number) = self.terms[id] { Some(number) } else { None }
    }

    pub fn index(&mut self, expr: AffineExpr, ty: Scalar) -> TermId {
        self.add(expr.as_constant().map_or(Term::Index(expr, ty), |constant| Term::Number(Number::int(ty, constant))))
    }

    /// An expression that equals the term when it is wrapped to the term's type.
    pub fn wrapped(&self, id: TermId) -> Option<(AffineExpr, Scalar)> {
        let (expr, ty) = match &self.terms[id] {
            Term::Number(number) if !number.ty().is_float() && number.ty() != Scalar::I1 => {
                (number.signed().into(), number.ty())
            }
            Term::Index(expr, ty) => (expr.clone(), *ty),
            _ => return None,
        };
        is_small(&expr).then_some((expr, ty))
    }

    /// An expression that equals the term read as a signed or an unsigned number.
    pub fn exact(&self, id: TermId, signed: bool) -> Option<AffineExpr> {
        let (expr, ty) = self.wrapped(id)?;
        let (Interval { min, max }, bits) = (expr.bounds(&self.ranges()), ty.bits().min(62));
        let start = if signed { -1 << (bits - 1) } else { 0 };
        let turns = if ty.bits() < 64 { min.saturating_sub(start) >> bits } else { 0 };
        (min.saturating_sub(turns << bits) >= start && max.saturating_sub(turns << bits) < start + (1 << bits))
            .then(|| expr - (turns << bits))
    }

    pub fn op(&mut self, op: ScalarOp, ty: Scalar, operands: &[TermId]) -> TermId {
        let numbers: Option<Vec<Number>> = operands.iter().map(|&id| self.number(id)).collect();
        if let Some(number) = numbers.and_then(|numbers| op.evaluate(&numbers, ty)) {
            return self.add(Term::Number(number));
        }
        if let Some(expr) = self.affine(op, operands).filter(|expr| is_small(expr) && ty != Scalar::I1) {
            return self.index(expr, ty);
        }
        match (op, operands) {
            (ScalarOp::Select, &[condition, yes, no]) => self.select(condition, yes, no, ty),
            (ScalarOp::CmpI(test), &[left, right]) => {
                let known = self.decide(test, left, right).map(|holds| Term::Number(Number::int(ty, holds.into())));
                self.add(known.unwrap_or(Term::Op(op, ty, operands.to_vec())))
            }
            _ => self.add(Term::Op(op, ty, operands.to_vec())),
        }
    }

    pub fn not(&mut self, condition: TermId) -> TermId {
        let truth = self.add(Term::Number(Number::int(Scalar::I1, 1)));
        match &self.terms[condition] {
            Term::Op(ScalarOp::XOrI, _, operands) if operands[1] == truth => operands[0],
            _ => self.op(ScalarOp::XOrI, Scalar::I1, &[condition, truth]),
        }
    }

    fn select(&mut self, condition: TermId, yes: TermId, no: TermId, ty: Scalar) -> TermId {
        if let Some(known) = self.number(condition).map(|number| number.bits() == 1).or((yes == no).then_some(true)) {
            return if known { yes } else { no };
        }
        // `c ? a + x : a` is `a + (c ? x : -0)`, which is a plain reduction if `a` is an accumulator.
        for (changed, kept) in [(yes, no), (no, yes)] {
            let Term::Op(op, _, operands) = self.terms[changed].clone() else { continue };
            let is_read = matches!(self.terms[kept], Term::Read(_));
            if let Some((identity, side)) = op.identity(ty).zip(operands.iter().position(|&id| id == kept && is_read)) {
                let (other, identity) = (operands[1 - side], self.add(Term::Number(identity)));
                let sides = if changed == yes { [other, identity] } else { [identity, other] };
                let term = self.add(Term::Op(ScalarOp::Select, ty, vec![condition, sides[0], sides[1]]));
                return self.add(Term::Op(op, ty, vec![kept, term]));
            }
        }
        self.add(Term::Op(ScalarOp::Select, ty, vec![condition, yes, no]))
    }

    /// The difference of the two sides of a comparison.
    pub fn difference(&self, test: IntTest, left: TermId, right: TermId) -> Option<AffineExpr> {
        let read = |signed| Some(self.exact(left, signed)? - self.exact(right, signed)?);
        match test {
            IntTest::Eq | IntTest::Ne => read(true).or_else(|| read(false)),
            _ => read(test < IntTest::Ult),
        }
    }

    fn decide(&self, test: IntTest, left: TermId, right: TermId) -> Option<bool> {
        let Interval { min, max } = self.difference(test, left, right)?.bounds(&self.ranges());
        let [low, middle, high] = [min, 0.clamp(min, max), max].map(|value| test.holds(value.cmp(&0), value.cmp(&0)));
        (low == middle && middle == high).then_some(low)
    }

    fn affine(&self, op: ScalarOp, operands: &[TermId]) -> Option<AffineExpr> {
        use ScalarOp::*;
        let (first, (left, ty)) = (operands[0], self.wrapped(operands[0])?);
        let right = || Some(self.wrapped(*operands.get(1)?)?.0);
        let power = || {
            right()?
                .as_constant()
                .filter(|&shift| (0..31.min(ty.bits().into())).contains(&shift))
                .map(|shift| 1 << shift)
        };
        let divisor = || right()?.as_constant().filter(|&divisor| divisor > 0);
        let natural = || self.exact(first, true).filter(|expr| expr.bounds(&self.ranges()).min >= 0);
        let expr = match op {
            AddI => left + right()?,
            SubI => left - right()?,
            MulI => match left.as_constant() {
                Some(factor) => right()? * factor,
                None => left * right()?.as_constant()?,
            },
            ShLI => left * power()?,
            XOrI if right()?.as_constant() == Some(-1) => left * -1 - 1,
            TruncI => left,
            ExtSI | IndexCast => self.exact(first, true)?,
            ExtUI => self.exact(first, false)?,
            ShRSI => self.exact(first, true)?.floor_div(power()?),
            ShRUI => self.exact(first, false)?.floor_div(power()?),
            DivSI | DivUI => natural()?.floor_div(divisor()?),
            RemSI | RemUI => natural()?.modulo(divisor()?),
            AndI => left.modulo(divisor().map(|mask| mask + 1).filter(|size| size.count_ones() == 1)?),
            _ => return None,
        };
        Some(if expr.is_linear() { expr } else { expr.simplified(&self.ranges()) }).filter(AffineExpr::is_linear)
    }
}
