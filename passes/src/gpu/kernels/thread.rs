//! The code of one thread: its index variables, conditions on them, and loops.
//!
//! Indices stay affine expressions of variables with known ranges for as long as possible. Interval arithmetic then
//! drops the bounds checks that cannot fail, and finds the indices that fit in 32 bits. With 4 blocks of 256 threads,
//! `256 * block + thread` is in `0..1024`. It needs no guard in an array of 1,024, and one in an array of 1,000.
//!
//! Against an open size, intervals prove too little. So each variable also has the size that it stays below, and a
//! check is dropped if the [extremes](AffineExpr::extremes) of its expression allow that.

use std::collections::HashMap;

use itertools::Itertools;
use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::{gpu, scf};
use ropt_ir::{AffineExpr, Atom, Builder, Interval, Number, Scalar, Size, SizeSymbol, Value};

use super::KernelContext;
use super::evaluate::KnownElements;
use crate::gpu::grid::max_blocks;
use crate::gpu::reads::without_idle_divisions;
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
    /// The size that each variable stays below.
    ends: Vec<i64>,
    /// Open sizes that are positive wherever this place is reached.
    pub positive: Vec<i64>,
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
            ends: Vec::new(),
            // A kernel with an empty result has no blocks.
            positive: context.graph[context.kernel.root()].shape.clone(),
            numbers,
            indices,
            tests,
            loads,
        }
    }

    /// A variable whose value is in `0..end`.
    pub fn variable(&mut self, value: Expr<'m>, end: i64) -> AffineExpr {
        let range = Interval::below(end);
        self.variables.push(value.resize(narrowest_type(range)).value());
        self.ranges.push(range);
        self.ends.push(end);
        self.simplified(AffineExpr::dim(self.variables.len() - 1))
    }

    /// The index of this thread in its block, seen as an array of the given shape.
    pub fn position<const N: usize>(&mut self, shape: [i64; N]) -> [AffineExpr; N] {
        self.split(gpu::thread_id(self.b), &shape).try_into().expect("there is one for each dimension")
    }

    /// The index of this block in the grid, seen as an array of the given shape.
    pub fn block(&mut self, shape: &[i64]) -> Vec<AffineExpr> {
        let may_be_split = Size::product(shape).bounds().max > max_blocks(self.context.op);
        let (own, first) = (gpu::block_id(self.b), self.context.first_block.filter(|_| may_be_split));
        self.split(first.map_or(own, |first| own + own.with(first)), shape)
    }

    fn split(&mut self, number: Expr<'m>, shape: &[i64]) -> Vec<AffineExpr> {
        let number = self.variable(number, Size::product(shape).0);
        self.delinearized(&number, shape)
    }

    /// One variable for each dimension of an array, at a position that is inside it.
    pub fn delinearized(&mut self, position: &AffineExpr, shape: &[i64]) -> Vec<AffineExpr> {
        let name = |(at, &size): (AffineExpr, &i64)| {
            let value = self.number(&self.simplified(at));
            self.variable(value, size)
        };
        position.delinearize(shape).into_iter().zip(shape).map(name).collect()
    }

    /// Returns `min(at, count - 1)`, at which loads need no guard, and the guard `at < count` for stores.
    pub fn clamped(&mut self, at: AffineExpr, count: i64) -> (AffineExpr, Guard) {
        let guard = self.inside(&Guard::default(), std::slice::from_ref(&at), &[count]);
        let number = self.number(&at);
        let clamped = match Size(count).constant() {
            _ if guard.0.is_empty() => number,
            Some(count) => number.min(count - 1),
            None => {
                let [number, last] = self.in_one_type([&at, &(Size(count) - 1).into()]);
                number.min(last)
            }
        };
        (self.variable(clamped, count), guard)
    }

    pub fn simplified(&self, expr: AffineExpr) -> AffineExpr {
        without_idle_divisions(expr.simplified(&self.ranges), &self.ends)
    }

    /// Whether an array of this shape is known to have an element.
    pub fn is_never_empty(&self, shape: &[i64]) -> bool {
        shape.iter().all(|&size| self.positive.iter().chain(&[1]).any(|&least| Size(least).is_at_most(size)))
    }

    /// The value of a size, as an `index`.
    pub fn size(&self, size: impl Into<Size>) -> Expr<'m> {
        Expr::new(self.b, self.context.sizes.borrow_mut().value(size.into()))
    }

    /// A coefficient or an offset, cut to the given type.
    fn size_as(&mut self, ty: Scalar, size: i64) -> Expr<'m> {
        if Size(size).is_open() { self.size(size).resize(ty) } else { self.integer(ty, size) }
    }

    fn in_one_type(&mut self, exprs: [&AffineExpr; 2]) -> [Expr<'m>; 2] {
        let numbers = exprs.map(|expr| self.number(expr));
        let is_narrow = numbers.iter().all(|number| number.element() == Scalar::I32);
        numbers.map(|number| number.resize(if is_narrow { Scalar::I32 } else { Scalar::I64 }))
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
        let invariant = expr.invariant_part();
        let number = match expr.terms() {
            [] => self.size_as(ty, invariant.0),
            _ if expr.offset() != 0 => self.number(&expr.variable_part()).resize(ty) + self.integer(ty, expr.offset()),
            _ if invariant.is_open() => {
                self.number(&(expr.clone() - invariant)).resize(ty) + self.size_as(ty, invariant.0)
            }
            [(Atom::Dim(variable), 1)] => Expr::new(self.b, self.variables[*variable]),
            [(Atom::FloorDiv(inner, divisor), 1)] => self.divided(inner, *divisor, ScalarOp::DivUI),
            [(Atom::Mod(inner, divisor), 1)] => self.divided(inner, *divisor, ScalarOp::RemUI),
            [(atom, factor)] => self.number(&atom.clone().into()).resize(ty) * self.size_as(ty, *factor),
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
        let least = dividend.bounds(&self.ranges).min;
        if Size(divisor).is_open() || least < -SizeSymbol::LIMIT {
            return self.divided_by_size(dividend, Size(divisor), op);
        }
        let multiple = (-least.div_euclid(divisor)).max(0);
        let raised = self.number(&(dividend.clone() + multiple * divisor));
        let result = if divisor > i32::MAX.into() { raised.resize(Scalar::I64) } else { raised }.binary(op, divisor);
        if op == ScalarOp::DivUI && multiple > 0 { result - multiple } else { result }
    }

    /// An open divisor may be 0 under a guard that fails. The result is then unused, but the division must be defined.
    fn divided_by_size(&mut self, dividend: &AffineExpr, divisor: Size, op: ScalarOp) -> Expr<'m> {
        let positive = if self.is_never_empty(&[divisor.0]) { divisor } else { divisor.max(1) };
        let [number, by] = self.in_one_type([dividend, &positive.into()]);
        if self.is_never_negative(dividend) {
            return number.binary(op, by);
        }
        // For a negative number, the quotient of its complement is the complement of its quotient.
        let sign = number.binary(ScalarOp::ShRSI, number.element().bytes() * 8 - 1);
        let quotient = (number ^ sign).binary(ScalarOp::DivUI, by) ^ sign;
        if op == ScalarOp::DivUI { quotient } else { number - quotient * by }
    }

    fn is_never_negative(&self, expr: &AffineExpr) -> bool {
        expr.bounds(&self.ranges).min >= 0
            || (expr.is_open() && expr.extremes(&self.ends).is_some_and(|[least, _]| Size(0).is_at_most(least)))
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
                _ if self.is_never_negative(&condition) => None,
                bounds if bounds.max < 0 => Some((-1).into()),
                _ => Some(condition.clone().floor_div(alignment(&condition))),
            }
        });
        Guard(guard.0.iter().cloned().chain(needed).sorted().dedup().collect())
    }

    /// `guard`, and that `index` is inside an array of the given shape.
    pub fn inside(&self, guard: &Guard, index: &[AffineExpr], shape: &[i64]) -> Guard {
        self.also(guard, index.iter().zip(shape).flat_map(|(at, &size)| [at.clone(), at.clone() * -1 + size - 1]))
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
        count: Size,
        carried: Vec<Value<'m>>,
        body: impl FnOnce(&mut Self, AffineExpr, Vec<Value<'m>>) -> Vec<Value<'m>>,
    ) -> Vec<Value<'m>> {
        if count.is_at_most(0) {
            return carried;
        }
        let ty = narrowest_type(Interval::below(count.0));
        let [first, end] = [Size(0), count].map(|bound| match bound.constant() {
            Some(bound) => arith::constant(self.b, Number::int(ty, bound)),
            None => self.size(bound).resize(ty).value(),
        });
        let results = scf::for_loop(self.b, first..end, &carried, |counter, carried| {
            let mut inner = Self { b: counter.builder(), ..self.clone() };
            let counter = inner.variable(counter, count.0);
            Ok(body(&mut inner, counter, carried.to_vec()))
        });
        results.expect("the body does not fail")
    }

    /// Builds `body` twice: for where the variables lie in narrower ranges, so that guards drop out, and for elsewhere.
    /// A range is given by its least and its greatest value.
    pub fn specialized(&mut self, narrower: &[(usize, (i64, Size))], body: impl Fn(&mut Self)) {
        let conditions = |&(variable, (min, max)): &(usize, (i64, Size))| {
            [AffineExpr::dim(variable) - min, AffineExpr::dim(variable) * -1 + max]
        };
        let guard = self.also(&Guard::default(), narrower.iter().flat_map(conditions));
        let Some(holds) = self.test(&guard) else { return body(self) };
        let done = scf::if_else(holds, &[], |b, holds| {
            let mut inner = Self { b, ..self.clone() };
            for &(variable, (min, max)) in narrower.iter().filter(|_| holds) {
                inner.ranges[variable] = Interval { min, max: max.bounds().max };
                inner.ends[variable] = (max + 1).0;
            }
            body(&mut inner);
            Ok(Vec::new())
        });
        done.expect("the body does not fail");
    }
}

/// The greatest power of two that divides all of an expression but its constant.
pub(super) fn alignment(expr: &AffineExpr) -> i64 {
    let open_part = Some(expr.variable_part().invariant_part()).filter(|size| size.is_open());
    let sizes = expr.terms().iter().map(|&(_, factor)| Size(factor)).chain(open_part);
    1 << sizes.map(|size| size.known_divisor().trailing_zeros()).min().unwrap_or(30)
}
