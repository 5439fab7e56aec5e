//! Affine conditions, in disjunctive normal form.

use itertools::{Itertools, iproduct};
use ropt_dialects::affine;
use ropt_dialects::arith::Expr;
use ropt_ir::{AffineExpr, Builder, Number, Scalar, Value};

/// A conjunction of conditions multiplies their cases, so their number needs a limit.
const MAX_CASES: usize = 32;

/// Holds if, in one of its cases, no expression is negative.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Condition {
    pub cases: Vec<Vec<AffineExpr>>,
}

impl Condition {
    /// No expression is negative.
    pub fn all(exprs: impl IntoIterator<Item = AffineExpr>) -> Self {
        let undecided = exprs.into_iter().filter(|expr| expr.as_constant().is_none_or(|constant| constant < 0));
        let case = undecided.unique().collect_vec();
        Self { cases: Vec::from_iter(case.iter().all(|expr| expr.as_constant().is_none()).then_some(case)) }
    }

    pub fn constant(holds: bool) -> Self {
        Self { cases: Vec::from_iter(holds.then(Vec::new)) }
    }

    /// Each expression is zero.
    pub fn zero(exprs: impl IntoIterator<Item = AffineExpr>) -> Self {
        Self::all(exprs.into_iter().flat_map(|expr| [expr.clone(), expr * -1]))
    }

    /// The counter at `depth` is at least each of `lower`, and below each of `upper`.
    pub fn between(depth: usize, lower: &[AffineExpr], upper: &[AffineExpr]) -> Self {
        let above = lower.iter().map(|bound| AffineExpr::dim(depth) - bound.clone());
        Self::all(above.chain(upper.iter().map(|bound| bound.clone() - AffineExpr::dim(depth) - 1)))
    }

    /// Any of the conditions holds.
    pub fn any(conditions: impl IntoIterator<Item = Self>) -> Self {
        let cases = conditions.into_iter().flat_map(|condition| condition.cases).unique().collect_vec();
        if cases.iter().any(Vec::is_empty) { Self::constant(true) } else { Self { cases } }
    }

    /// `None` if that takes too many cases.
    pub fn and(&self, other: &Self) -> Option<Self> {
        let both =
            iproduct!(&self.cases, &other.cases).map(|(own, other)| Self::all([own.clone(), other.clone()].concat()));
        (self.cases.len() * other.cases.len() <= MAX_CASES).then(|| Self::any(both))
    }

    /// `None` if that takes too many cases.
    pub fn not(&self) -> Option<Self> {
        let fails = |case: &Vec<AffineExpr>| Self::any(case.iter().map(|expr| Self::all([expr.clone() * -1 - 1])));
        self.cases.iter().try_fold(Self::constant(true), |all, case| all.and(&fails(case)))
    }

    pub fn exprs(&self) -> impl Iterator<Item = &AffineExpr> {
        self.cases.iter().flatten()
    }

    pub fn build<'m>(&self, b: Builder<'m>, variables: &[Value<'m>]) -> Expr<'m> {
        let flag = |holds: bool| Expr::number(b, Number::int(Scalar::I1, holds.into()));
        let test = |expr: &AffineExpr| Expr::new(b, affine::apply(b, expr, variables)).ge(0);
        let case = |exprs: &Vec<AffineExpr>| exprs.iter().map(test).reduce(|all, next| all & next);
        let cases = self.cases.iter().map(|exprs| case(exprs).unwrap_or_else(|| flag(true)));
        cases.reduce(|any, next| any | next).unwrap_or_else(|| flag(false))
    }
}
