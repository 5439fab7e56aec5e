//! Covering a span with steps of a register tile, when its length is no multiple of the step.
//!
//! With static sizes, each remainder gets code of its own size. With open ones, the last step is *clamped*: each of its
//! rows, or each of its vectors, moves back until it is inside the span. For 21 elements in steps of two vectors of 8:
//!
//! ```text
//! step 0:  0..8    8..16
//! step 1:  13..21  13..21     from 16..24 and 24..32
//! ```
//!
//! Some elements are then computed twice, to the same value. That needs no masks, and one copy of the code serves every
//! remainder. It does need a span that holds one vector, so the nest has a scalar variant for shorter ones.

use itertools::{Itertools, iproduct};
use ropt_dialects::arith::{Expr, ScalarOp};
use ropt_ir::{AffineExpr, Builder, Size, Value};

use super::emitter::{Counter, Emitter, Loop, Step};
use crate::schedule::Span;

type StepBody<'a, 'm> = &'a dyn Fn(Builder<'m>, Step, Vec<Value<'m>>) -> Vec<Value<'m>>;

impl<'m> Emitter<'m> {
    /// Whether the length of a span is known only at run time.
    pub fn is_open(&self, span: Span) -> bool {
        span.is_open() || Size(self.counter(span).count).is_open()
    }

    /// A span starts at the greatest of the first expressions, and ends at the least of the second.
    pub fn ends(&self, span: Span) -> [Vec<AffineExpr>; 2] {
        let origin = self.origin(span);
        let (first, last) = (Size(span.offset), Size(span.stride) * (Size(self.counter(span).count) - 1) + span.offset);
        // An open count may be 0, but then no tile runs, so the direction of the stride decides.
        let (least, greatest) = if Size(0).is_at_most(span.stride) { (first, last) } else { (last, first) };
        let lower = (!Size(span.min).is_at_most(least)).then(|| span.min.into());
        let upper = (!(greatest + span.extent).is_at_most(span.end)).then(|| span.end.into());
        [(origin.clone(), lower), (origin + span.extent, upper)]
            .map(|(own, limit)| [own].into_iter().chain(limit).collect())
    }

    /// Whether the length of an open span is known to be a multiple of `step` in every tile.
    pub fn is_multiple(&self, span: Span, step: i64) -> bool {
        let [lower, upper] = self.ends(span);
        iproduct!(lower, upper).all(|(lower, upper)| (upper - lower).modulo(step).as_constant() == Some(0))
    }

    pub(super) fn steps(
        &self,
        b: Builder<'m>,
        each: Loop,
        carried: Vec<Value<'m>>,
        body: StepBody<'_, 'm>,
    ) -> Vec<Value<'m>> {
        match self.is_open(each.span) {
            true => self.open_steps(b, each, carried, body),
            false => self.static_steps(b, each, carried, body),
        }
    }

    /// Whole steps, and then one shorter step.
    ///
    /// The shorter step's size depends only on the counter. So it is a constant in each run of tiles, typically the
    /// first, the middle ones and the last, and each run gets code for just that size: no masks, and no scalar loop.
    fn static_steps(
        &self,
        b: Builder<'m>,
        Loop { span, step, .. }: Loop,
        mut carried: Vec<Value<'m>>,
        body: StepBody<'_, 'm>,
    ) -> Vec<Value<'m>> {
        let (Counter { index, count }, origin, [lower, upper]) =
            (self.counter(span), self.origin(span), self.ends(span));
        let length = |counter: i64| (span.at(counter).1 - span.at(counter).0).max(0);
        if lower.len() + upper.len() == 2 && span.extent / step == 1 {
            carried = body(b, Step::new(origin.clone(), step), carried);
        } else if (0..count).any(|counter| length(counter) >= step) {
            carried = self.whole_steps(b, [&lower, &upper], step, &carried, body);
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
                if is_in_run { body(b, Step::new(start.clone(), rest), carried.clone()) } else { carried.clone() }
            });
        }
        carried
    }

    fn whole_steps(
        &self,
        b: Builder<'m>,
        [lower, upper]: [&[AffineExpr]; 2],
        step: i64,
        carried: &[Value<'m>],
        body: StepBody<'_, 'm>,
    ) -> Vec<Value<'m>> {
        let last_starts = upper.iter().map(|end| end.clone() - (step - 1)).collect_vec();
        self.for_loop(b, [lower, &last_starts], step, carried, |b, start, carried| {
            body(b, Step::new(start, step), carried)
        })
    }

    /// Whole steps, and then clamped steps of [`Loop::tail`]. If that is a whole step, all steps are clamped.
    fn open_steps(
        &self,
        b: Builder<'m>,
        each: Loop,
        mut carried: Vec<Value<'m>>,
        body: StepBody<'_, 'm>,
    ) -> Vec<Value<'m>> {
        let (Loop { span, step, unit, tail, .. }, [lower, upper]) = (each, self.ends(each.span));
        if self.is_multiple(span, step) {
            return self.whole_steps(b, [&lower, &upper], step, &carried, body);
        }
        let extreme = |ends: &[AffineExpr], op: ScalarOp| {
            let values = ends.iter().map(|end| Expr::new(b, self.variables.value(b, end)));
            values.reduce(|a, b| a.binary(op, b)).expect("a span has ends")
        };
        let (end, may_overlap) = (extreme(&upper, ScalarOp::MinSI), !self.is_multiple(span, unit));
        let last_start = (end - unit).value();
        let clamped = |b: Builder<'m>, start: AffineExpr, panel_start: AffineExpr| {
            let of_unit = |offset: i64| match offset > 0 || may_overlap {
                true => {
                    let unclamped = Expr::new(b, self.variables.value(b, &(start.clone() + offset)));
                    self.variables.add_computed(unclamped.min(unclamped.with(last_start)).value())
                }
                false => start.clone(),
            };
            let units = if tail > 1 { (0..tail).step_by(unit as usize).map(of_unit).collect() } else { Vec::new() };
            Step { start, count: tail, panel_start, units, may_overlap }
        };
        if tail == step {
            return self.for_loop(b, [&lower, &upper], step, &carried, |b, start, carried| {
                body(b, clamped(b, start.clone(), start), carried)
            });
        }

        if !span.is_shorter_than(step) {
            carried = self.whole_steps(b, [&lower, &upper], step, &carried, body);
        }
        let first = end - (end - extreme(&lower, ScalarOp::MaxSI)).max(0).binary(ScalarOp::RemUI, step);
        let panel_start = self.variables.add_computed(first.value());
        let types = carried.iter().map(|value| value.ty()).collect_vec();
        let bounds = [first, end, end.constant(tail)].map(Expr::value);
        let op = b.op("scf.for").operands(&bounds).operands(&carried).results(types.clone()).regions(1).build();
        let block = op.add_block(0, &[vec![first.ty()], types].concat());
        let (b, arguments) = (Builder::at_end(block), block.arguments());
        let next = body(b, clamped(b, self.variables.add_computed(arguments[0]), panel_start), arguments[1..].to_vec());
        b.op("scf.yield").operands(&next).build();
        op.results()
    }
}
