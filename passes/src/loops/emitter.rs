//! Affine loops over spans.

use std::cell::RefCell;

use ropt_dialects::affine;
use ropt_ir::{AffineExpr, Builder, Type, Value};

use super::variables::Variables;
use crate::schedule::Span;

/// A loop over tiles or blocks.
#[derive(Clone)]
pub(super) struct Counter {
    pub index: AffineExpr,
    pub count: i64,
}

/// The iterations of one loop that a register tile has.
#[derive(Clone)]
pub(super) struct Step {
    pub start: AffineExpr,
    pub count: i64,
    /// The start of the whole step that this one is a part of. A packed operand has a panel for each whole step.
    pub panel_start: AffineExpr,
    /// In a [clamped](super::remainders) step, where each row or vector really starts. Otherwise empty.
    pub units: Vec<AffineExpr>,
    /// Whether a clamped vector may start before `start`, in the step before.
    pub may_overlap: bool,
}

impl Step {
    pub fn new(start: AffineExpr, count: i64) -> Self {
        Self { panel_start: start.clone(), start, count, units: Vec::new(), may_overlap: false }
    }

    /// The loop's index at an offset within the step.
    pub fn index(&self, offset: i64) -> AffineExpr {
        match self.count.checked_div(self.units.len() as i64) {
            Some(unit) => self.units[(offset / unit) as usize].clone() + offset % unit,
            None => self.start.clone() + offset,
        }
    }
}

/// The place of one register tile: a step of each loop.
pub(super) type Position = [Step];

/// The body of a loop: from a place to build, a position and the carried values, to the next carried values.
pub(super) type LoopBody<'a, 'm> = &'a dyn Fn(Builder<'m>, &Position, Vec<Value<'m>>) -> Vec<Value<'m>>;

/// One loop of a nest.
#[derive(Clone, Copy)]
pub(super) struct Loop {
    pub dim: usize,
    pub span: Span,
    pub step: i64,
    /// The lanes of a vector, if this is the vector loop, and otherwise 1.
    pub unit: i64,
    /// The step for the remainder of an open span.
    pub tail: i64,
}

/// The loops of one function.
pub(super) struct Emitter<'m> {
    pub variables: Variables<'m>,
    counters: RefCell<Vec<Counter>>,
}

/// The position outside all of a nest's loops.
pub(super) fn outside(loops: usize) -> Vec<Step> {
    vec![Step::new(AffineExpr::default(), 1); loops]
}

impl<'m> Emitter<'m> {
    pub fn new(variables: Variables<'m>) -> Self {
        Self { variables, counters: RefCell::default() }
    }

    /// Adds a counter for spans to refer to, and returns its number.
    pub fn add_counter(&self, counter: Counter) -> usize {
        self.counters.borrow_mut().push(counter);
        self.counters.borrow().len() - 1
    }

    pub(super) fn counter(&self, span: Span) -> Counter {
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
        let op = self.variables.with_closed(b, &[lower, upper].concat(), |ends, values| {
            affine::for_loop(b, &ends[..lower.len()]..&ends[lower.len()..], step, carried, values)
        });
        let (b, arguments) = (Builder::at_end(op.body()), op.body().arguments());
        affine::yield_values(b, &body(b, self.variables.add(arguments[0]), arguments[1..].to_vec()));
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
        let (op, blocks) = self
            .variables
            .with_closed(b, conditions, |conditions, values| affine::if_else(b, conditions, results, values));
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
        self.steps(b, *outer, carried, &|b, step, carried| {
            let mut at = at.to_vec();
            at[outer.dim] = step;
            self.nest(b, inner, &at, carried, body)
        })
    }
}
