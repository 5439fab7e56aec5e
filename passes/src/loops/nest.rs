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

use itertools::{Either, Itertools, iproduct, izip};
use ropt_ir::{AffineExpr, Builder, Size, Value};

use super::access::{Source, type_of};
use super::emitter::{Counter, Emitter, Loop, outside};
use super::pack::Packed;
use super::prefetch::{Prefetch, Region};
use super::tile::{Formula, Point, Tile, Vectors};
use crate::graph::{can_trap, typical_count};
use crate::schedule::{NestSchedule, Span};

/// With this many steps or more, a contraction spends so little on clamping that every register tile may do it.
const MIN_STEPS_TO_CLAMP_ALL: f64 = 24.0;
/// With vectors this long, a span that holds none is still too long for scalars, and tries a quarter of the lanes.
const MIN_LANES_TO_QUARTER: i64 = 128;
/// Each clamped row needs a register for its address.
const MAX_CLAMPED_ROWS: i64 = 8;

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
        if self.is_empty() {
            return;
        }
        let (lanes, loops) = (self.schedule.lanes, self.spans.len());
        let is_ragged = |span: &Span| self.emitter.is_open(*span) && !self.emitter.is_multiple(*span, lanes);
        let Some(span) = self.schedule.vector.map(|dim| self.spans[dim]).filter(is_ragged) else {
            return self.blocks(b);
        };
        let [lower, upper] = self.emitter.ends(span);
        let holds_a_vector = match span.is_shorter_than(lanes) {
            true => vec![(-1).into()],
            false => iproduct!(lower, upper).map(|(lower, upper)| upper - lower - lanes).collect_vec(),
        };
        let is_certain = |it: &AffineExpr| it.terms().is_empty() && Size(0).is_at_most(it.invariant_part());
        let conditions = holds_a_vector.into_iter().filter(|condition| !is_certain(condition)).collect_vec();
        self.emitter.choose(b, &conditions, &[], |b, holds_a_vector| {
            // A matmul with few columns keeps its rows, whose sums do not wait for each other.
            let rank = self.reduction.as_ref().map_or(0, |reduction| reduction.rank);
            let is_row = |dim: usize| dim < rank && self.schedule.vector.is_some_and(|it| it < rank && it != dim);
            let unroll = (0..loops).map(|dim| if is_row(dim) { self.schedule.unroll[dim] } else { 1 }).collect();
            let narrower = match lanes >= MIN_LANES_TO_QUARTER {
                true => NestSchedule::plain(self.schedule.vector, lanes / 4, unroll),
                false => NestSchedule::plain(None, 1, unroll),
            };
            let reduction = self.reduction.clone().map(|reduction| Reduction { packed: Vec::new(), ..reduction });
            match holds_a_vector {
                true => self.blocks(b),
                false => LoopNest { schedule: &narrower, reduction, upcoming: Vec::new(), ..self.clone() }.generate(b),
            }
            Vec::new()
        });
    }

    /// Whether it is known that there is nothing to compute. An empty reduction still has its initial values to store.
    pub(super) fn is_empty(&self) -> bool {
        let rank = self.reduction.as_ref().map_or(self.spans.len(), |reduction| reduction.rank);
        self.spans[..rank].iter().any(|span| span.is_shorter_than(1))
    }

    fn blocks(&self, b: Builder<'m>) {
        let Some(reduction) = &self.reduction else { return self.elementwise(b, self.schedule.lanes) };
        let (rank, length) = (reduction.rank, self.sizes[reduction.rank]);
        let Some(size) = self.schedule.block.filter(|&size| !Size(length).is_at_most(size)) else {
            return self.block(b, reduction, &Block { is_first: 0.into(), is_last: 0.into() });
        };
        // An empty reduction still needs one block, to store its initial values.
        let count = Size(length).ceil_div(size).max(1);
        self.emitter.for_loop(b, [&[0.into()], &[count.into()]], 1, &[], |b, index, _| {
            let mut nest = self.clone();
            nest.spans[rank] =
                Span::pieces(self.emitter.add_counter(Counter { index: index.clone(), count: count.0 }), size, length);
            nest.block(b, reduction, &Block { is_first: index.clone() * -1, is_last: index - (count - 1) });
            Vec::new()
        });
    }

    pub(super) fn vectors(&self) -> Vectors {
        let NestSchedule { vector: dim, lanes, .. } = *self.schedule;
        let is_never_shifted = |span: Span| !self.emitter.is_open(span) || self.emitter.is_multiple(span, lanes);
        let aligned = dim.is_some_and(|dim| self.spans[dim].is_aligned(lanes) && is_never_shifted(self.spans[dim]));
        Vectors { dim, lanes, aligned, loops: self.sizes.clone() }
    }

    /// The step for the remainder of a loop, if its span is open.
    ///
    /// A contraction with few accumulators waits for the latency of each add, and so takes about as long as with many.
    /// Its remainder therefore keeps most of the register tile. Any other nest takes a row or a vector at a time.
    pub(super) fn tail(&self, dim: usize) -> i64 {
        let (unroll, unit) = (self.schedule.unroll[dim], self.schedule.step(dim) / self.schedule.unroll[dim]);
        let Some(Reduction { rank, .. }) = self.reduction.as_ref().filter(|it| dim < it.rank) else { return unit };
        let steps = typical_count(&self.spans[*rank..].iter().map(|span| span.longest()).collect_vec());
        match self.schedule.vector {
            Some(vector) if vector < *rank && self.formula.reads.len() > 1 && steps >= MIN_STEPS_TO_CLAMP_ALL => {
                let most = if vector == dim { 3 } else { MAX_CLAMPED_ROWS };
                // A tail that divides the step stays within its panel.
                unit * (1..=unroll.min(most)).rfind(|count| unroll % count == 0).expect("1 divides it")
            }
            _ => unit,
        }
    }

    /// The given loops in their own order, but with the vector loop innermost.
    pub(super) fn ordered(&self, dims: std::ops::Range<usize>) -> (Vec<usize>, Vec<Loop>) {
        let dims = dims.sorted_by_key(|&dim| self.schedule.vector == Some(dim)).collect_vec();
        let of_dim = |&dim: &usize| {
            let (step, tail) = (self.schedule.step(dim), self.tail(dim));
            Loop { dim, span: self.spans[dim], step, unit: step / self.schedule.unroll[dim], tail }
        };
        let loops = dims.iter().map(of_dim).collect();
        (dims, loops)
    }

    /// `vector_tail` is the [`Loop::tail`] of the vector loop.
    pub(super) fn elementwise(&self, b: Builder<'m>, vector_tail: i64) {
        let ((dims, mut loops), vectors) = (self.ordered(0..self.spans.len()), self.vectors());
        loops.iter_mut().filter(|each| vectors.dim == Some(each.dim)).for_each(|each| each.tail = vector_tail);
        let prefetches = self.upcoming.iter().filter_map(|it| Prefetch::new(self.emitter, it, &loops)).collect_vec();
        self.emitter.nest(b, &loops, &outside(loops.len()), Vec::new(), &|b, at, nothing| {
            prefetches.iter().for_each(|prefetch| prefetch.generate(self.emitter, b, at));
            let mut tile = Tile::new(self.emitter, b, &vectors, at);
            let mut waiting = vec![Vec::new(); self.targets.len()];
            for point in tile.points(&dims) {
                let values = tile.evaluate(&self.formula, self.formula.body.results(), &point, &[]);
                for (target, value, waiting) in izip!(&self.targets, values, &mut waiting) {
                    match tile.interleaving(target, &point) {
                        Some(_) => waiting.push((point.clone(), value)),
                        None => tile.write(target, &point, value),
                    }
                }
            }
            izip!(&self.targets, &waiting).for_each(|(target, points)| tile.write_interleaved(target, points));
            nothing
        });
    }

    fn block(&self, b: Builder<'m>, reduction: &Reduction<'a, 'm>, block: &Block) {
        let mut nest = self.clone();
        let all = [self.ordered(0..reduction.rank).1, self.ordered(reduction.rank..self.spans.len()).1].concat();
        let packed = reduction.packed.iter().filter(|_| self.schedule.prefetch);
        let unpacked =
            (0..self.formula.reads.len()).filter(|it| self.schedule.prefetch && !self.schedule.pack.contains(it));
        let is_streamed = self.schedule.has_one_row(reduction.rank) && self.schedule.block.is_none();
        let (streamed, reused): (Vec<_>, Vec<_>) = unpacked.partition(|_| is_streamed);
        let streams = streamed
            .into_iter()
            .filter_map(|read| Prefetch::new(self.emitter, &self.next_columns(read)?, &all[reduction.rank - 1..]));
        let in_place = reused
            .into_iter()
            .filter_map(|read| self.next_panels(read, reduction).or_else(|| self.next_rows(read, reduction, &all)));
        let regions = packed.filter_map(|it| self.next_block(it.read, it.tile_stride, reduction.rank, &all));
        // The few lines of a region that is small beside the arithmetic stay out of the innermost loop.
        let (of_tiles, of_steps): (Vec<_>, Vec<_>) =
            regions.chain(in_place).chain(self.upcoming.clone()).partition_map(|region| {
                let of_steps = || Either::Right(Prefetch::new(self.emitter, &region, &all));
                Prefetch::new(self.emitter, &region, &all[..reduction.rank]).map_or_else(of_steps, Either::Left)
            });
        nest.reduction = Some(Reduction {
            prefetches: of_steps.into_iter().flatten().chain(streams).collect(),
            ..reduction.clone()
        });
        for packed in &reduction.packed {
            nest.formula.reads[packed.read] = packed.generate(b, self);
        }
        let ((dims, loops), vectors) = (self.ordered(0..reduction.rank), self.vectors());
        self.emitter.nest(b, &loops, &outside(self.spans.len()), Vec::new(), &|b, at, nothing| {
            of_tiles.iter().for_each(|prefetch| prefetch.generate(self.emitter, b, at));
            let tile = |b| Tile::new(self.emitter, b, &vectors, at);
            let points = tile(b).points(&dims);
            let types = points
                .iter()
                .cartesian_product(self.result_elements())
                .map(|(point, element)| type_of(element, point.lanes));
            let starts =
                self.emitter.choose(b, std::slice::from_ref(&block.is_first), &types.collect_vec(), |b, is_first| {
                    let mut tile = tile(b);
                    points.iter().flat_map(|point| self.starts(&mut tile, point, is_first)).collect()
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
                    // The step before has added this block to the lanes that it shares with this one.
                    let own = block.is_first.as_constant().map_or_else(|| tile.own_lanes(point), |_| None);
                    for (target, value) in izip!(if is_final { &self.targets } else { &reduction.partials }, values) {
                        let kept = own.map(|own| own.select(own.with(value), own.with(tile.read(target, point))));
                        tile.write(target, point, kept.map_or(value, |kept| kept.value()));
                    }
                }
                Vec::new()
            });
            nothing
        });
    }

    /// The accumulators of a point at the start of a block.
    fn starts(&self, tile: &mut Tile<'_, 'm>, point: &Point, is_first: bool) -> Vec<Value<'m>> {
        let Reduction { inits, partials, epilogue, .. } = self.reduction.as_ref().expect("the nest is a reduction");
        // What the step before left in shared lanes is thrown away, but must not become a divisor or an index first.
        let may_trap = can_trap(self.formula.body) || epilogue.as_ref().is_some_and(|epilogue| can_trap(epilogue.body));
        let own = (!is_first && may_trap).then(|| tile.own_lanes(point)).flatten();
        let mut read = |source: &Source<'m>| {
            let value = tile.read(source, point);
            tile.broadcast(value, point.lanes)
        };
        // Without blocks, `partials` are the epilogue's results, of which there may be fewer.
        let start = |(result, init): (usize, &Source<'m>)| match own {
            Some(own) => own.select(own.with(read(&partials[result])), own.with(read(init))).value(),
            None => read(if is_first { init } else { &partials[result] }),
        };
        inits.iter().enumerate().map(start).collect()
    }
}
