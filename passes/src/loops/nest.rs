//! One loop nest: blocks of the reduction, register tiles, and the accumulators that they carry.
//!
//! ```text
//! for each block of the first reduction loop:
//!     pack operands
//!     for each register tile of the parallel loops:
//!         accumulators = initial values, or the last block's results
//!         for each step of the reduction loops: update the accumulators
//!         store them, through the epilogue after the last block
//! ```

use itertools::{Itertools, izip};
use num_integer::div_ceil;
use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::vector;
use ropt_ir::{AffineExpr, Builder, Scalar, Value};

use super::access::{Source, type_of};
use super::emitter::{Counter, Emitter, Loop, Position};
use super::pack::Packed;
use super::prefetch::{Prefetch, Region};
use super::tile::{Formula, Point, Tile, Vectors};
use crate::schedule::{NestSchedule, Span};

/// All that is needed to generate a nest.
#[derive(Clone)]
pub(super) struct LoopNest<'a, 'm> {
    pub emitter: &'a Emitter<'m>,
    pub schedule: &'a NestSchedule,
    /// The full size of each loop, and the part of it to cover.
    pub sizes: Vec<i64>,
    pub spans: Vec<Span>,
    pub formula: Formula<'a, 'm>,
    pub targets: Vec<Source<'m>>,
    pub reduction: Option<Reduction<'a, 'm>>,
    /// What to fetch for other nests meanwhile.
    pub upcoming: Vec<Region<'m>>,
}

#[derive(Clone)]
pub(super) struct Reduction<'a, 'm> {
    /// The number of parallel loops, which come first.
    pub rank: usize,
    pub inits: Vec<Source<'m>>,
    /// Where results wait between blocks.
    pub partials: Vec<Source<'m>>,
    pub epilogue: Option<Formula<'a, 'm>>,
    pub packed: Vec<Packed<'m>>,
    /// For the current block.
    pub prefetches: Vec<Prefetch<'m>>,
}

/// Conditions that are not negative in the first and in the last block.
struct Block {
    is_first: AffineExpr,
    is_last: AffineExpr,
}

impl<'a, 'm> LoopNest<'a, 'm> {
    pub fn generate(&self, b: Builder<'m>) {
        if self.spans.iter().any(|span| span.longest() == 0) {
            return;
        }
        let Some(reduction) = &self.reduction else { return self.elementwise(b) };
        let (rank, length) = (reduction.rank, self.sizes[reduction.rank]);
        let Some(size) = self.schedule.block.filter(|&size| size < length) else {
            return self.block(b, reduction, &Block { is_first: 0.into(), is_last: 0.into() });
        };
        let count = div_ceil(length, size);
        self.emitter.for_loop(b, [&[0.into()], &[count.into()]], 1, &[], |b, index, _| {
            let mut nest = self.clone();
            nest.spans[rank] =
                Span::pieces(self.emitter.add_counter(Counter { index: index.clone(), count }), size, length);
            nest.block(b, reduction, &Block { is_first: index.clone() * -1, is_last: index - (count - 1) });
            Vec::new()
        });
    }

    fn vectors(&self) -> Vectors {
        let NestSchedule { vector: dim, lanes, .. } = *self.schedule;
        Vectors {
            dim,
            lanes,
            aligned: dim.is_some_and(|dim| self.spans[dim].is_aligned(lanes)),
            loops: self.sizes.clone(),
        }
    }

    /// The given loops in their own order, but with the vector loop innermost.
    fn ordered(&self, dims: std::ops::Range<usize>) -> (Vec<usize>, Vec<Loop>) {
        let dims = dims.sorted_by_key(|&dim| self.schedule.vector == Some(dim)).collect_vec();
        let loops =
            dims.iter().map(|&dim| Loop { dim, span: self.spans[dim], step: self.schedule.step(dim) }).collect();
        (dims, loops)
    }

    fn elementwise(&self, b: Builder<'m>) {
        let ((dims, loops), vectors) = (self.ordered(0..self.spans.len()), self.vectors());
        let prefetches = self.fetch_upcoming(&loops).collect_vec();
        self.emitter.nest(b, &loops, &Position::new(loops.len()), Vec::new(), &|b, at, nothing| {
            prefetches.iter().for_each(|prefetch| prefetch.generate(self.emitter, b, at));
            let mut tile = Tile::new(self.emitter, b, &vectors, at);
            for point in tile.points(&dims) {
                let values = tile.evaluate(&self.formula, self.formula.body.results(), &point, &[]);
                izip!(&self.targets, values).for_each(|(target, value)| tile.write(target, &point, value));
            }
            nothing
        });
    }

    fn block(&self, b: Builder<'m>, reduction: &Reduction<'a, 'm>, block: &Block) {
        let mut nest = self.clone();
        let all = [self.ordered(0..reduction.rank).1, self.ordered(reduction.rank..self.spans.len()).1].concat();
        let packed = reduction.packed.iter().filter(|_| self.schedule.prefetch);
        let prefetches =
            packed.filter_map(|packed| self.prefetch(packed, reduction.rank, &all)).chain(self.fetch_upcoming(&all));
        nest.reduction = Some(Reduction { prefetches: prefetches.collect(), ..reduction.clone() });
        for packed in &reduction.packed {
            nest.formula.reads[packed.read] = packed.generate(b, self);
        }
        let ((dims, loops), vectors) = (self.ordered(0..reduction.rank), self.vectors());
        self.emitter.nest(b, &loops, &Position::new(self.spans.len()), Vec::new(), &|b, at, nothing| {
            let tile = |b| Tile::new(self.emitter, b, &vectors, at);
            let points = tile(b).points(&dims);
            let types = points
                .iter()
                .cartesian_product(self.result_elements())
                .map(|(point, element)| type_of(element, point.lanes));
            let starts =
                self.emitter.choose(b, std::slice::from_ref(&block.is_first), &types.collect_vec(), |b, is_first| {
                    let (mut tile, sources) = (tile(b), if is_first { &reduction.inits } else { &reduction.partials });
                    let start = |(point, source): (&Point, _)| {
                        let value = tile.read(source, point);
                        tile.broadcast(value, point.lanes)
                    };
                    points.iter().cartesian_product(sources).map(start).collect()
                });
            let results = match self.schedule.vector {
                Some(dim) if dim >= reduction.rank => nest.accumulate_across_lanes(b, at, &points, starts, dim),
                _ => nest.accumulate(b, at, &points, starts),
            };
            // Without an epilogue, the partial results are already in their final place.
            let is_final = if reduction.epilogue.is_some() { block.is_last.clone() } else { 0.into() };
            self.emitter.choose(b, &[is_final], &[], |b, is_final| {
                let mut tile = tile(b);
                for (point, results) in izip!(&points, results.chunks(reduction.inits.len())) {
                    let values = match reduction.epilogue.as_ref().filter(|_| is_final) {
                        Some(epilogue) => tile.evaluate(epilogue, epilogue.body.results(), point, results),
                        None => results.to_vec(),
                    };
                    let targets = if is_final { &self.targets } else { &reduction.partials };
                    izip!(targets, values).for_each(|(target, value)| tile.write(target, point, value));
                }
                Vec::new()
            });
            nothing
        });
    }

    fn fetch_upcoming(&self, loops: &[Loop]) -> impl Iterator<Item = Prefetch<'m>> {
        self.upcoming.iter().filter_map(|region| Prefetch::new(self.emitter, region, loops))
    }

    /// Of the next block, or after the last one, of the next tile's first.
    fn prefetch(&self, packed: &Packed<'m>, rank: usize, loops: &[Loop]) -> Option<Prefetch<'m>> {
        let Source::Memory(access) = &self.formula.reads[packed.read] else { return None };
        let (span, stride) = (self.spans[rank], access.offset.stride(rank)?);
        let (start, blocks) = (self.emitter.origin(span), div_ceil(self.sizes[rank], span.extent));
        let all = blocks * span.extent;
        let wraps = (start + span.extent).floor_div(all);
        let shift = wraps * (packed.tile_stride - all * stride) + span.extent * stride;
        (shift != 0.into()).then(|| Prefetch::of_access(self.emitter, access, shift, loops))?
    }

    fn result_elements(&self) -> Vec<Scalar> {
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
    fn accumulate(&self, b: Builder<'m>, at: &Position, points: &[Point], starts: Vec<Value<'m>>) -> Vec<Value<'m>> {
        let results = self.formula.body.results();
        self.reduce(b, at, points, starts, |tile, _, point, number, accumulators| {
            let own = &mut accumulators[number * results.len()..][..results.len()];
            own.copy_from_slice(&tile.evaluate(&self.formula, results, point, own));
        })
    }

    /// The lanes of several vectors hold parts of one result, and are combined at the end.
    fn accumulate_across_lanes(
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
        let empty = (0..points.len()).flat_map(|_| &identities).flat_map(|&identity| vec![identity; parts]).collect();

        let partials = self.reduce(b, at, points, empty, |tile, b, point, number, accumulators| {
            for (result, mut value) in tile.evaluate(&self.formula, &terms, point, &[]).into_iter().enumerate() {
                if point.lanes < lanes {
                    let short = if point.lanes == 1 { vector::broadcast(b, value, 1) } else { value };
                    value = vector::shuffle(b, short, identities[result], &(0..lanes).collect_vec());
                }
                let part =
                    &mut accumulators[(number * ops.len() + result) * parts + (point.offsets[dim] / lanes) as usize];
                *part = ops[result].build(b, &[*part, value], value.ty());
            }
        });
        let total = |(parts, start, &op): (&[Value<'m>], Value<'m>, &ScalarOp)| {
            let vector = parts
                .iter()
                .map(|&part| Expr::new(b, part))
                .tree_reduce(|a, b| a.binary(op, b))
                .expect("there are parts");
            let total = if lanes == 1 { vector } else { vector.with(vector::reduction(b, op, vector.value())) };
            total.with(start).binary(op, total).value()
        };
        izip!(partials.chunks(parts), starts, ops.iter().cycle()).map(total).collect()
    }
}
