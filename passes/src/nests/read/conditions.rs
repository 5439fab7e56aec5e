//! Comparisons as affine conditions, and the integers that are chosen by one.

use itertools::Itertools;
use ropt_dialects::arith::{IntTest, ScalarOp};
use ropt_ir::{AffineExpr, Value};
use ropt_isl::GaveUp;

use super::Reader;
use super::integers::{MAX_CHAIN, constant, times};
use super::scopes::Kind;
use crate::nests::condition::Condition;
use crate::nests::sets::{greatest, least};

impl<'m> Reader<'m> {
    /// The condition under which a value of type `i1` is true.
    pub(super) fn condition(&mut self, value: Value<'m>, scope: usize) -> Option<Condition> {
        self.condition_within(value, scope, &mut { MAX_CHAIN })
    }

    /// The fuel is shared by all operands, since conditions are not memoised.
    fn condition_within(&mut self, value: Value<'m>, scope: usize, fuel: &mut usize) -> Option<Condition> {
        *fuel = fuel.checked_sub(1)?;
        if let Some(number) = constant(value) {
            return Some(Condition::constant(number != 0));
        }
        if let Some(sides) = self.branch_results.get(&value).cloned() {
            let of_side = |(side, value)| self.condition_within(value, side, fuel)?.and(&self.side_condition(side));
            let cases: Vec<Condition> = sides.into_iter().map(of_side).collect::<Option<_>>()?;
            return self.simplified(&Condition::any(cases), scope).ok();
        }
        let op = value.producer()?;
        let mut operand = |position: usize| self.condition_within(op.operand(position), scope, fuel);
        match ScalarOp::of(op)? {
            ScalarOp::AndI => operand(0)?.and(&operand(1)?),
            ScalarOp::OrI => Some(Condition::any([operand(0)?, operand(1)?])),
            ScalarOp::XOrI if constant(op.operand(1)).is_some_and(|number| number != 0) => operand(0)?.not(),
            ScalarOp::Select => {
                let test = operand(0)?;
                Some(Condition::any([test.and(&operand(1)?)?, test.not()?.and(&operand(2)?)?]))
            }
            ScalarOp::CmpI(test) => self.comparison(test, op.operand(0), op.operand(1), scope),
            _ => None,
        }
    }

    pub(super) fn comparison(
        &mut self,
        test: IntTest,
        left: Value<'m>,
        right: Value<'m>,
        scope: usize,
    ) -> Option<Condition> {
        use IntTest::*;
        let is_signed = !matches!(test, Ult | Ule | Ugt | Uge);
        if let Some(difference) = matches!(test, Eq | Ne).then(|| self.difference(left, right, scope)).flatten() {
            let equal = Condition::zero([difference]);
            return if test == Eq { Some(equal) } else { equal.not() };
        }
        let (left, right) = (self.extremum(left, is_signed, scope)?, self.extremum(right, is_signed, scope)?);
        match test {
            Eq => left.is_below(&right, 0)?.and(&right.is_below(&left, 0)?),
            Ne => Some(Condition::any([left.is_below(&right, 1)?, right.is_below(&left, 1)?])),
            Slt | Ult | Sle | Ule => left.is_below(&right, matches!(test, Slt | Ult).into()),
            Sgt | Ugt | Sge | Uge => right.is_below(&left, matches!(test, Sgt | Ugt).into()),
        }
    }

    fn side_condition(&self, side: usize) -> Condition {
        if let Kind::If(condition) = &self.scopes[side].kind { condition.clone() } else { Condition::constant(true) }
    }

    /// The condition without the cases that cannot occur in a scope, and without the tests that cannot fail there.
    pub(super) fn simplified(&self, condition: &Condition, scope: usize) -> Result<Condition, GaveUp> {
        let mut cases = Vec::new();
        for case in &condition.cases {
            let mut needed = case.clone();
            if self.where_holds(scope, Condition::all(case.clone())).is_empty()? {
                continue;
            }
            for test in case {
                let others = needed.iter().filter(|other| *other != test).cloned().collect_vec();
                if self
                    .where_holds(scope, Condition::all(others.iter().cloned().chain([test.clone() * -1 - 1])))
                    .is_empty()?
                {
                    needed = others;
                }
            }
            cases.push(Condition::all(needed));
        }
        Ok(Condition::any(cases))
    }

    /// One expression for the result of a select or a branch. An unroller starts the loop for the rest at
    /// `n < 4 ? 0 : n / 4 * 4`, which is just `n / 4 * 4`.
    pub(super) fn choice(&mut self, value: Value<'m>, scope: usize, fuel: usize) -> Option<AffineExpr> {
        let (condition, yes, no) = match (self.branch_results.get(&value).cloned(), value.produced_by("arith.select")) {
            (Some(sides), _) => {
                let ((first, yes), (second, no)) = sides.into_iter().collect_tuple()?;
                (
                    self.side_condition(first),
                    self.wrapped_within(yes, first, fuel)?,
                    self.wrapped_within(no, second, fuel)?,
                )
            }
            (_, Some(op)) => {
                let [yes, no] = [1, 2].map(|position| self.wrapped_within(op.operand(position), scope, fuel));
                (self.condition_within(op.operand(0), scope, &mut { fuel })?, yes?, no?)
            }
            _ => return None,
        };
        let (space, difference) = (self.scopes[scope].space(), yes.clone() - no.clone());
        let holds = self.where_holds(scope, condition.clone());
        let agree = self.where_holds(scope, Condition::zero([difference.clone()]));
        if holds.is_subset(&agree).ok()? {
            return Some(no);
        }
        if self.scopes[scope].points.is_subset(&agree.union(&holds)).ok()? {
            return Some(yes);
        }
        // If a test is at least `-reach` and below `reach`, then `test / reach`, rounded down, is 0 if it holds and else -1.
        let test = self
            .simplified(&condition, scope)
            .ok()?
            .cases
            .into_iter()
            .exactly_one()
            .ok()?
            .into_iter()
            .exactly_one()
            .ok()?;
        let points = &self.scopes[scope].points;
        let reach = least(points, space, &test).ok()??.abs().max(greatest(points, space, &test).ok()?? + 1);
        Some(yes + times(test.floor_div(Some(reach).filter(|&reach| reach < 1 << 30)?), difference.as_constant()?)?)
    }
}
