//! The reduction loops of one register tile.

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::vector;
use ropt_ir::{Builder, Scalar, Size, Value};

use super::access::type_of;
use super::emitter::{Counter, Position};
use super::nest::{LoopNest, Reduction};
use super::tile::{Point, Tile};
use crate::schedule::Span;

/// A float sum of open length starts anew after this many steps, and the parts are added up. That bounds its rounding
/// error, as `ropt-block-sums` does where the length is known.
const STEPS_IN_A_PART: i64 = 512;

impl<'m> LoopNest<'_, 'm> {
    pub(super) fn result_elements(&self) -> Vec<Scalar> {
        self.formula.body.results().iter().map(|&result| self.formula.body.terms()[result].ty).collect()
    }

    /// Runs the reduction loops. `update` gets each point of each step, and the number of its parallel point.
    fn reduce(
        &self,
        b: Builder<'m>,
        at: &Position,
        points: &[Point],
        accumulators: Vec<Value<'m>>,
        update: impl Fn(&mut Tile<'_, 'm>, Builder<'m>, &Point, usize, &mut [Value<'m>]),
    ) -> Vec<Value<'m>> {
        let Reduction { rank, prefetches, .. } = self.reduction.as_ref().expect("the nest is a reduction");
        let ((dims, loops), vectors) = (self.ordered(*rank..self.spans.len()), self.vectors());
        self.emitter.nest(b, &loops, at, accumulators, &|b, at, mut accumulators| {
            prefetches.iter().for_each(|prefetch| prefetch.generate(self.emitter, b, at));
            let mut tile = Tile::new(self.emitter, b, &vectors, at);
            for (step, (number, point)) in tile.points(&dims).iter().cartesian_product(points.iter().enumerate()) {
                let offsets = izip!(&step.offsets, &point.offsets).map(|(step, point)| step + point).collect();
                update(&mut tile, b, &Point { offsets, lanes: step.lanes.max(point.lanes) }, number, &mut accumulators);
            }
            accumulators
        })
    }

    /// Each lane has results of its own, so any body will do, and its order is kept.
    pub(super) fn accumulate(
        &self,
        b: Builder<'m>,
        at: &Position,
        points: &[Point],
        starts: Vec<Value<'m>>,
    ) -> Vec<Value<'m>> {
        let results = self.formula.body.results();
        self.reduce(b, at, points, starts, |tile, _, point, number, accumulators| {
            let own = &mut accumulators[number * results.len()..][..results.len()];
            own.copy_from_slice(&tile.evaluate(&self.formula, results, point, own));
        })
    }

    /// The lanes of several vectors hold parts of one result, and are combined at the end.
    pub(super) fn accumulate_across_lanes(
        &self,
        b: Builder<'m>,
        at: &Position,
        points: &[Point],
        starts: Vec<Value<'m>>,
        dim: usize,
    ) -> Vec<Value<'m>> {
        let combiners = self.formula.body.combiners().expect("the schedule is checked");
        let (ops, terms): (Vec<ScalarOp>, Vec<usize>) = combiners.into_iter().unzip();
        let (lanes, parts) = (self.schedule.lanes, self.schedule.unroll[dim] as usize);
        let identities =
            izip!(&ops, self.result_elements()).map(|(op, element)| op.identity(element).expect("it is a combiner"));
        let identities =
            identities.map(|identity| arith::splat(b, &type_of(identity.ty(), lanes), identity)).collect_vec();
        let empty =
            |parts: usize| (0..points.len()).flat_map(|_| &identities).flat_map(|&it| vec![it; parts]).collect_vec();
        let combine = |b: Builder<'m>, parts: &[Value<'m>], op: ScalarOp| {
            parts.iter().map(|&part| Expr::new(b, part)).tree_reduce(|a, b| a.binary(op, b)).expect("there are parts")
        };
        let update = |tile: &mut Tile<'_, 'm>, b, point: &Point, number: usize, accumulators: &mut [Value<'m>]| {
            let is_new = tile.new_lanes(point);
            for (result, mut value) in tile.evaluate(&self.formula, &terms, point, &[]).into_iter().enumerate() {
                if point.lanes < lanes {
                    let short = if point.lanes == 1 { vector::broadcast(b, value, 1) } else { value };
                    value = vector::shuffle(b, short, identities[result], &(0..lanes).collect_vec());
                }
                value = is_new.map_or(value, |it| it.select(it.with(value), it.with(identities[result])).value());
                let part =
                    &mut accumulators[(number * ops.len() + result) * parts + (point.offsets[dim] / lanes) as usize];
                *part = ops[result].build(b, &[*part, value], value.ty());
            }
        };

        let (span, length) = (self.spans[dim], STEPS_IN_A_PART * self.schedule.step(dim));
        let is_long = span.is_open() && span.counter.is_none() && !span.is_shorter_than(2 * length);
        let (partials, parts) = match is_long && ops.contains(&ScalarOp::AddF) {
            false => (self.reduce(b, at, points, empty(parts), update), parts),
            true => {
                let count = Size(span.extent).ceil_div(length);
                let totals =
                    self.emitter.for_loop(b, [&[0.into()], &[count.into()]], 1, &empty(1), |b, index, totals| {
                        let mut nest = self.clone();
                        let counter = self.emitter.add_counter(Counter { index, count: count.0 });
                        nest.spans[dim] = Span::pieces(counter, length, span.extent);
                        let partials = nest.reduce(b, at, points, empty(parts), update);
                        let add = |(parts, total, &op)| Expr::new(b, total).binary(op, combine(b, parts, op)).value();
                        izip!(partials.chunks(parts), totals, ops.iter().cycle()).map(add).collect()
                    });
                (totals, 1)
            }
        };
        let total = |(parts, start, &op): (&[Value<'m>], Value<'m>, &ScalarOp)| {
            let vector = combine(b, parts, op);
            let total = if lanes == 1 { vector } else { vector.with(vector::reduction(b, op, vector.value())) };
            total.with(start).binary(op, total).value()
        };
        izip!(partials.chunks(parts), starts, ops.iter().cycle()).map(total).collect()
    }
}
