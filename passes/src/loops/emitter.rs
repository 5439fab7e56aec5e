//! Affine loops over spans, with remainders of static size.

use std::cell::RefCell;

use itertools::Itertools;
use ropt_dialects::affine;
use ropt_ir::{AffineExpr, Builder, Type, Value};

use crate::schedule::Span;

/// A loop over tiles or blocks.
#[derive(Clone)]
pub(super) struct Counter {
    pub index: AffineExpr,
    pub count: i64,
}

/// The place of one register tile: where each loop is, and how many iterations of it the tile has.
#[derive(Clone)]
pub(super) struct Position {
    pub starts: Vec<AffineExpr>,
    pub counts: Vec<i64>,
}

impl Position {
    pub fn new(loops: usize) -> Self {
        Self { starts: vec![AffineExpr::default(); loops], counts: vec![1; loops] }
    }
}

/// The body of a loop: from a place to build, a position and the carried values, to the next carried values.
pub(super) type LoopBody<'a, 'm> = &'a dyn Fn(Builder<'m>, &Position, Vec<Value<'m>>) -> Vec<Value<'m>>;

/// One loop of a nest.
#[derive(Clone, Copy)]
pub(super) struct Loop {
    pub dim: usize,
    pub span: Span,
    pub step: i64,
}

/// The index variables of one function. Dimension `d` of an expression here stands for variable `d`.
#[derive(Default)]
pub(super) struct Emitter<'m> {
    variables: RefCell<Vec<Value<'m>>>,
    counters: RefCell<Vec<Counter>>,
}

impl<'m> Emitter<'m> {
    pub fn variable(&self, value: Value<'m>) -> AffineExpr {
        self.variables.borrow_mut().push(value);
        AffineExpr::dim(self.variables.borrow().len() - 1)
    }

    /// Adds a counter for spans to refer to, and returns its number.
    pub fn add_counter(&self, counter: Counter) -> usize {
        self.counters.borrow_mut().push(counter);
        self.counters.borrow().len() - 1
    }

    pub fn value(&self, b: Builder<'m>, expr: &AffineExpr) -> Value<'m> {
        affine::apply(b, expr, &self.variables.borrow())
    }

    pub fn load(&self, b: Builder<'m>, buffer: Value<'m>, at: &AffineExpr, ty: Type) -> Value<'m> {
        affine::load(b, buffer, at, ty, &self.variables.borrow())
    }

    pub fn store(&self, b: Builder<'m>, value: Value<'m>, buffer: Value<'m>, at: &AffineExpr) {
        affine::store(b, value, buffer, at, &self.variables.borrow());
    }

    fn counter(&self, span: Span) -> Counter {
        span.counter.map_or(Counter { index: 0.into(), count: 1 }, |counter| self.counters.borrow()[counter].clone())
    }

    /// Where a span would start were it not clamped.
    pub fn origin(&self, span: Span) -> AffineExpr {
        self.counter(span).index * span.stride + span.offset
    }

    /// A plain loop from the greatest of `lower` to the least of `upper`.
    pub fn for_loop(
        &self,
        b: Builder<'m>,
        [lower, upper]: [&[AffineExpr]; 2],
        step: i64,
        carried: &[Value<'m>],
        body: impl FnOnce(Builder<'m>, AffineExpr, Vec<Value<'m>>) -> Vec<Value<'m>>,
    ) -> Vec<Value<'m>> {
        let op = affine::for_loop(b, lower..upper, step, carried, &self.variables.borrow());
        let (b, arguments) = (Builder::at_end(op.body()), op.body().arguments());
        affine::yield_values(b, &body(b, self.variable(arguments[0]), arguments[1..].to_vec()));
        op.results()
    }

    /// Runs `branch(true)` if no condition is negative, and `branch(false)` otherwise.
    pub fn choose(
        &self,
        b: Builder<'m>,
        conditions: &[AffineExpr],
        results: &[Type],
        branch: impl Fn(Builder<'m>, bool) -> Vec<Value<'m>>,
    ) -> Vec<Value<'m>> {
        if conditions.iter().all(|condition| condition.as_constant().is_some()) {
            return branch(b, conditions.iter().all(|condition| condition.offset() >= 0));
        }
        let (op, blocks) = affine::if_else(b, conditions, results, &self.variables.borrow());
        for (block, holds) in blocks.into_iter().zip([true, false]) {
            affine::yield_values(Builder::at_end(block), &branch(Builder::at_end(block), holds));
        }
        op.results()
    }

    /// Nested loops, outermost first.
    pub fn nest(
        &self,
        b: Builder<'m>,
        loops: &[Loop],
        at: &Position,
        carried: Vec<Value<'m>>,
        body: LoopBody<'_, 'm>,
    ) -> Vec<Value<'m>> {
        let Some((outer, inner)) = loops.split_first() else { return body(b, at, carried) };
        self.steps(b, outer.span, outer.step, carried, &|b, start, count, carried| {
            let mut at = at.clone();
            (at.starts[outer.dim], at.counts[outer.dim]) = (start, count);
            self.nest(b, inner, &at, carried, body)
        })
    }

    /// Covers a span with whole steps, and then with one shorter step.
    ///
    /// The shorter step's size depends only on the counter. So it is a constant in each run of tiles, typically the
    /// first, the middle ones and the last, and each run gets code for just that size: no masks, and no scalar loop.
    fn steps(
        &self,
        b: Builder<'m>,
        span: Span,
        step: i64,
        mut carried: Vec<Value<'m>>,
        body: &dyn Fn(Builder<'m>, AffineExpr, i64, Vec<Value<'m>>) -> Vec<Value<'m>>,
    ) -> Vec<Value<'m>> {
        let (Counter { index, count }, origin) = (self.counter(span), self.origin(span));
        let extremes = [0, count - 1].map(|counter| span.stride * counter + span.offset);
        let (mut lower, mut upper) = (vec![origin.clone()], vec![origin.clone() + span.extent]);
        if extremes.iter().any(|&origin| origin < span.min) {
            lower.push(span.min.into());
        }
        if extremes.iter().any(|&origin| origin + span.extent > span.end) {
            upper.push(span.end.into());
        }
        let length = |counter: i64| (span.at(counter).1 - span.at(counter).0).max(0);

        if lower.len() + upper.len() == 2 && span.extent / step == 1 {
            carried = body(b, origin.clone(), step, carried);
        } else if (0..count).any(|counter| length(counter) >= step) {
            let last_starts = upper.into_iter().map(|end| end - (step - 1)).collect_vec();
            carried = self
                .for_loop(b, [&lower, &last_starts], step, &carried, |b, start, carried| body(b, start, step, carried));
        }
        if step == 1 {
            return carried;
        }

        let remainder =
            |&counter: &i64| (length(counter) % step, span.stride * counter + span.offset + span.extent > span.end);
        for ((rest, is_cut), mut run) in &(0..count).chunk_by(remainder) {
            let (Some(first), 1..) = (run.next(), rest) else { continue };
            let last = run.last().unwrap_or(first);
            let start = if is_cut { span.end.into() } else { origin.clone() + span.extent } - rest;
            let conditions =
                [(first > 0).then(|| index.clone() - first), (last < count - 1).then(|| index.clone() * -1 + last)];
            let types = carried.iter().map(|value| value.ty()).collect_vec();
            carried = self.choose(b, &conditions.into_iter().flatten().collect_vec(), &types, |b, is_in_run| {
                if is_in_run { body(b, start.clone(), rest, carried.clone()) } else { carried.clone() }
            });
        }
        carried
    }
}
