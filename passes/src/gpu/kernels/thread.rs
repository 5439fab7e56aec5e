//! The code of one thread: its index variables, conditions on them, and loops.
//!
//! Indices stay affine expressions of variables with known ranges for as long as possible. Interval arithmetic then
//! drops the bounds checks that cannot fail, and finds the indices that fit in 32 bits. With 4 blocks of 256 threads,
//! `256 * block + thread` is in `0..1024`. It needs no guard in an array of 1,024, and one in an array of 1,000.

use std::collections::HashMap;

use itertools::Itertools;
use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::{gpu, scf};
use ropt_ir::{AffineExpr, Atom, Builder, Interval, Number, Scalar, Value};

use super::KernelContext;
use super::evaluate::KnownElements;
use crate::graph::ValueTable;

/// Holds where none of its expressions is negative.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Guard(Vec<AffineExpr>);

impl Guard {
    pub fn never_holds(&self) -> bool {
        self.0.iter().any(|condition| condition.as_constant().is_some())
    }
}

/// A place in a kernel, with all values that are available there. Dimension `d` of an expression is variable `d`.
///
/// A nested region works on a copy, so that what it computes is forgotten when it ends.
#[derive(Clone)]
pub(super) struct Thread<'a, 'm> {
    pub context: &'a KernelContext<'a, 'm>,
    pub b: Builder<'m>,
    pub known: KnownElements<'m>,
    pub computed: ValueTable<'m>,
    /// The vectors that have been loaded, by buffer and first position.
    pub loads: HashMap<(Value<'m>, AffineExpr, Guard), Value<'m>>,
    variables: Vec<Value<'m>>,
    ranges: Vec<Interval>,
    /// The expressions that have been computed: in their narrowest type, and as an `index`.
    numbers: HashMap<AffineExpr, Value<'m>>,
    indices: HashMap<AffineExpr, Value<'m>>,
    tests: HashMap<Guard, Value<'m>>,
}

/// The narrowest integer type that holds the range.
fn narrowest_type(range: Interval) -> Scalar {
    if range.min >= i32::MIN.into() && range.max < i32::MAX.into() { Scalar::I32 } else { Scalar::I64 }
}

impl<'a, 'm> Thread<'a, 'm> {
    pub fn new(context: &'a KernelContext<'a, 'm>) -> Self {
        let (variables, ranges, numbers, indices, tests, loads) = Default::default();
        Self {
            context,
            b: Builder::at_end(context.op.body()),
            known: KnownElements::default(),
            computed: ValueTable::default(),
            variables,
            ranges,
            numbers,
            indices,
            tests,
            loads,
        }
    }

    fn variable(&mut self, value: Expr<'m>, range: Interval) -> AffineExpr {
        self.variables.push(value.resize(narrowest_type(range)).value());
        self.ranges.push(range);
        self.simplified(AffineExpr::dim(self.variables.len() - 1))
    }

    /// The index of this thread in its block, seen as an array of the given shape.
    pub fn position<const N: usize>(&mut self, shape: [i64; N]) -> [AffineExpr; N] {
        self.split(gpu::thread_id(self.b), &shape).try_into().expect("there is one for each dimension")
    }

    /// The index of this block in the grid, seen as an array of the given shape.
    pub fn block(&mut self, shape: &[i64]) -> Vec<AffineExpr> {
        self.split(gpu::block_id(self.b), shape)
    }

    fn split(&mut self, number: Expr<'m>, shape: &[i64]) -> Vec<AffineExpr> {
        let number = self.variable(number, Interval::below(shape.iter().product()));
        self.delinearized(&number, shape)
    }

    /// One variable for each dimension of an array, at a position that is inside it.
    pub fn delinearized(&mut self, position: &AffineExpr, shape: &[i64]) -> Vec<AffineExpr> {
        let name = |(at, &size): (AffineExpr, &i64)| {
            let value = self.number(&self.simplified(at));
            self.variable(value, Interval::below(size))
        };
        position.delinearize(shape).into_iter().zip(shape).map(name).collect()
    }

    /// Returns `min(at, count - 1)`, at which loads need no guard, and the guard `at < count` for stores.
    pub fn clamped(&mut self, at: AffineExpr, count: i64) -> (AffineExpr, Guard) {
        let guard = self.inside(&Guard::default(), std::slice::from_ref(&at), &[count]);
        let number = self.number(&at);
        (self.variable(if guard.0.is_empty() { number } else { number.min(count - 1) }, Interval::below(count)), guard)
    }

    pub fn simplified(&self, expr: AffineExpr) -> AffineExpr {
        expr.simplified(&self.ranges)
    }

    fn integer(&mut self, ty: Scalar, number: i64) -> Expr<'m> {
        Expr::new(self.b, self.computed.constant(self.b, Number::int(ty, number)))
    }

    /// The value of an expression, in the narrowest type that holds it.
    pub fn number(&mut self, expr: &AffineExpr) -> Expr<'m> {
        if let Some(&known) = self.numbers.get(expr) {
            return Expr::new(self.b, known);
        }
        let ty = narrowest_type(expr.bounds(&self.ranges));
        let number = match expr.terms() {
            [] => self.integer(ty, expr.offset()),
            _ if expr.offset() != 0 => self.number(&expr.variable_part()).resize(ty) + self.integer(ty, expr.offset()),
            [(Atom::Dim(variable), 1)] => Expr::new(self.b, self.variables[*variable]),
            [(Atom::FloorDiv(inner, divisor), 1)] => self.divided(inner, *divisor, ScalarOp::DivUI),
            [(Atom::Mod(inner, divisor), 1)] => self.divided(inner, *divisor, ScalarOp::RemUI),
            [(atom, factor)] => self.number(&atom.clone().into()).resize(ty) * self.integer(ty, *factor),
            [.., (atom, factor)] => {
                let last = AffineExpr::from(atom.clone()) * *factor;
                self.number(&(expr.clone() - last.clone())).resize(ty) + self.number(&last).resize(ty)
            }
        };
        let number = number.resize(ty);
        self.numbers.insert(expr.clone(), number.value());
        number
    }

    /// Unsigned division is the cheaper, so a dividend that may be negative is first raised by a multiple.
    fn divided(&mut self, dividend: &AffineExpr, divisor: i64, op: ScalarOp) -> Expr<'m> {
        let multiple = (-dividend.bounds(&self.ranges).min.div_euclid(divisor)).max(0);
        let raised = self.number(&(dividend.clone() + multiple * divisor));
        let result = if divisor > i32::MAX.into() { raised.resize(Scalar::I64) } else { raised }.binary(op, divisor);
        if op == ScalarOp::DivUI && multiple > 0 { result - multiple } else { result }
    }

    /// As an `index`. The constant is added last, where it can become part of an instruction's address.
    pub fn index(&mut self, expr: &AffineExpr) -> Expr<'m> {
        if let Some(&known) = self.indices.get(expr) {
            return Expr::new(self.b, known);
        }
        let index = match expr.offset() {
            0 if expr.bounds(&self.ranges).min < 0 => self.number(expr).resize(Scalar::Index),
            0 => self.number(expr).resize_unsigned(Scalar::Index),
            offset => self.index(&expr.variable_part()) + self.integer(Scalar::Index, offset),
        };
        self.indices.insert(expr.clone(), index.value());
        index
    }

    /// `guard` with more conditions. They are scaled down, so that the lanes of an aligned vector get equal guards.
    pub fn also(&self, guard: &Guard, conditions: impl IntoIterator<Item = AffineExpr>) -> Guard {
        let needed = conditions.into_iter().filter_map(|condition| {
            let condition = self.simplified(condition);
            match condition.bounds(&self.ranges) {
                bounds if bounds.min >= 0 => None,
                bounds if bounds.max < 0 => Some((-1).into()),
                _ => Some(condition.clone().floor_div(alignment(&condition))),
            }
        });
        Guard(guard.0.iter().cloned().chain(needed).sorted().dedup().collect())
    }

    /// `guard`, and that `index` is inside an array of the given shape.
    pub fn inside(&self, guard: &Guard, index: &[AffineExpr], shape: &[i64]) -> Guard {
        self.also(guard, index.iter().zip(shape).flat_map(|(at, size)| [at.clone(), at.clone() * -1 + (size - 1)]))
    }

    /// The value of a guard. `None` if it always holds.
    pub fn test(&mut self, guard: &Guard) -> Option<Expr<'m>> {
        if !self.tests.contains_key(guard) {
            let all = guard.0.iter().map(|condition| self.number(condition).ge(0)).reduce(|all, one| all & one)?;
            self.tests.insert(guard.clone(), all.value());
        }
        Some(Expr::new(self.b, self.tests[guard]))
    }

    /// `value` where the guard holds, and `otherwise` elsewhere.
    pub fn guarded(&mut self, guard: &Guard, value: Value<'m>, otherwise: Number) -> Value<'m> {
        let Some(holds) = self.test(guard) else { return value };
        holds.select(holds.with(value), holds.with(self.computed.constant(self.b, otherwise))).value()
    }

    /// A loop over `0..count` that carries values.
    pub fn repeat(
        &mut self,
        count: i64,
        carried: Vec<Value<'m>>,
        body: impl FnOnce(&mut Self, AffineExpr, Vec<Value<'m>>) -> Vec<Value<'m>>,
    ) -> Vec<Value<'m>> {
        if count == 0 {
            return carried;
        }
        let range = Interval::below(count);
        let [first, end] = [0, count].map(|bound| arith::constant(self.b, Number::int(narrowest_type(range), bound)));
        let results = scf::for_loop(self.b, first..end, &carried, |counter, carried| {
            let mut inner = Self { b: counter.builder(), ..self.clone() };
            let counter = inner.variable(counter, range);
            Ok(body(&mut inner, counter, carried.to_vec()))
        });
        results.expect("the body does not fail")
    }

    /// Builds `body` twice: for where the variables lie in narrower ranges, so that guards drop out, and for elsewhere.
    pub fn specialized(&mut self, narrower: &[(usize, Interval)], body: impl Fn(&mut Self)) {
        let conditions = |&(variable, range): &(usize, Interval)| {
            [AffineExpr::dim(variable) - range.min, AffineExpr::dim(variable) * -1 + range.max]
        };
        let guard = self.also(&Guard::default(), narrower.iter().flat_map(conditions));
        let Some(holds) = self.test(&guard) else { return body(self) };
        let done = scf::if_else(holds, &[], |b, holds| {
            let mut inner = Self { b, ..self.clone() };
            narrower.iter().filter(|_| holds).for_each(|&(variable, range)| inner.ranges[variable] = range);
            body(&mut inner);
            Ok(Vec::new())
        });
        done.expect("the body does not fail");
    }
}

/// The greatest power of two that divides all of an expression but its constant.
pub(super) fn alignment(expr: &AffineExpr) -> i64 {
    1 << expr.terms().iter().map(|(_, factor)| factor.trailing_zeros()).min().unwrap_or(30)
}
