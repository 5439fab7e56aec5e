//! The host code that calls kernels: their tiles, their workers and those workers' scratch buffers.

use std::ops::Range;

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::{func, ropt, scf, size};
use ropt_ir::{Builder, Location, Scalar, Size, Value};

use super::ScheduledKernel;
use crate::Target;
use crate::graph::{allocate, typical_count};
use crate::schedule::tile_symbol;

/// How one call of a kernel with open sizes cuts one dimension into tiles.
struct Cut<'m> {
    size: Expr<'m>,
    count: Expr<'m>,
    /// If the host code chooses the size of a tile: what that should be a multiple of, and the most that it may be.
    limits: Option<(Granule, i64)>,
}

/// A register tile's step along a dimension, and the part of that step that is one row or one vector.
#[derive(Clone, Copy)]
struct Granule {
    step: i64,
    unit: i64,
}

fn ceil_div<'m>(dividend: Expr<'m>, divisor: Expr<'m>) -> Expr<'m> {
    (dividend + divisor - 1).binary(ScalarOp::DivUI, divisor)
}

/// The tiles of one call of a kernel.
struct Tiles<'m> {
    count: Expr<'m>,
    /// The workers that are worth waking for them, if the kernel is parallel.
    wanted: Option<Expr<'m>>,
    /// The kernel's last arguments.
    sizes: Vec<Value<'m>>,
}

/// One of several calls that run at the same time.
pub(super) struct Call<'k, 'm> {
    pub kernel: &'k ScheduledKernel,
    pub location: &'k Location,
    pub buffers: Vec<Value<'m>>,
    /// Whether the sizes of this call of the program choose it, among its group's variants.
    pub is_chosen: Option<Expr<'m>>,
    pub is_variant: bool,
}

/// Shares the tiles of all calls in one loop over workers. Each call takes its part of a worker's range, which may be empty.
pub(super) fn call_together<'m>(b: Builder<'m>, calls: &[Call<'_, 'm>], target: &Target) {
    let workers = Expr::new(b, ropt::Workers::build(b, target.max_workers(), Scalar::Index));
    let (mut total, mut wanted, mut parts) = (Expr::index(b, 0), Expr::index(b, 0), Vec::new());
    for call in calls {
        let tiles = call.kernel.tiles(b, call.kernel.schedule.tiling.parallel.then_some(workers), target);
        let count = call.is_chosen.map_or(tiles.count, |is_chosen| is_chosen.select(tiles.count, 0));
        parts.push((total, count, tiles.sizes));
        (total, wanted) = (total + count, wanted + count.min(tiles.wanted.unwrap_or(count.constant(1))));
    }
    ropt::share_open(workers.min(wanted.max(1)), total.value(), |b, range| {
        let all = [range.start, range.end, ropt::RunStart::build(b, range.start, Scalar::Index)];
        for (call, (offset, count, sizes)) in izip!(calls, &parts) {
            let b = b.located(call.location);
            let own = all.map(|tile| (Expr::new(b, tile) - *offset).max(0).min(*count).value());
            let run = |b| call.kernel.call_on(b, own, &call.buffers, sizes);
            match call.is_chosen.filter(|_| call.is_variant) {
                Some(is_chosen) => scf::when(Expr::new(b, is_chosen.value()), run),
                None => run(b),
            }
        }
    });
}

impl ScheduledKernel {
    pub(super) fn call<'m>(&self, b: Builder<'m>, buffers: &[Value<'m>], target: &Target) {
        let most = if self.schedule.tiling.parallel { target.max_workers() } else { 1 };
        if self.symbols.is_empty() {
            return ropt::share(b, self.static_tiles(), most, |b, tiles| self.call_for(b, tiles, buffers, &[]));
        }
        let workers = (most > 1).then(|| Expr::new(b, ropt::Workers::build(b, most, Scalar::Index)));
        let Tiles { count, wanted, sizes } = self.tiles(b, workers, target);
        match workers.zip(wanted) {
            Some((workers, wanted)) => {
                ropt::share_open(workers.min(wanted.min(count).max(1)), count.value(), |b, tiles| {
                    self.call_for(b, tiles, buffers, &sizes)
                })
            }
            None => self.call_for(b, arith::index(b, 0)..count.value(), buffers, &sizes),
        }
    }

    fn static_tiles(&self) -> i64 {
        self.schedule.tiling.counts(&self.kernel.graph[self.kernel.root()].shape).iter().product()
    }

    /// Cuts the kernel's result into tiles for this many workers.
    fn tiles<'m>(&self, b: Builder<'m>, workers: Option<Expr<'m>>, target: &Target) -> Tiles<'m> {
        if self.symbols.is_empty() {
            return Tiles { count: Expr::index(b, self.static_tiles()), wanted: workers, sizes: Vec::new() };
        }
        let (tiling, shape) = (&self.schedule.tiling, &self.kernel.graph[self.kernel.root()].shape);
        let mut cuts =
            izip!(0.., shape, &tiling.sizes).map(|(dim, &size, &tile)| self.cut(b, dim, size, tile)).collect_vec();
        let total = |cuts: &[Cut<'m>]| cuts.iter().fold(Expr::index(b, 1), |total, cut| total * cut.count);
        let wanted = workers.map(|workers| workers.min(self.useful_workers(b, target)));
        // More tiles along the outermost dimension that allows it, until all workers get equally many.
        let flexible = tiling.order.iter().find(|&&dim| cuts[dim].limits.is_some());
        if let Some((&dim, wanted)) = flexible.zip(wanted) {
            let (all, own) = (total(&cuts), cuts[dim].count);
            cuts[dim].count = ceil_div(ceil_div(all, wanted) * wanted * own, all.max(1));
        }
        let mut sizes =
            self.kernel.graph.symbols().into_iter().map(|it| size::value(b, Size::from(it).0)).collect_vec();
        for Cut { size, count, limits } in &mut cuts {
            let Some((Granule { step, unit }, largest)) = *limits else { continue };
            // Whole register tiles, unless there are too few to give each tile one: four long rows are work for four.
            let share = ceil_div(*size, count.max(1));
            let granule = share.constant(step).unless(share.lt(step), unit);
            let tile = (ceil_div(share, granule) * granule).min(largest).max(1);
            *count = ceil_div(*size, tile);
            sizes.push(tile.value());
        }
        Tiles { count: total(&cuts), wanted, sizes }
    }

    fn call_for<'m>(&self, b: Builder<'m>, tiles: Range<Value<'m>>, buffers: &[Value<'m>], sizes: &[Value<'m>]) {
        let is_shared = tiles.start.producer().is_some_and(|op| op.dialect() == "ropt");
        let run_start = if is_shared { ropt::RunStart::build(b, tiles.start, Scalar::Index) } else { tiles.start };
        self.call_on(b, [tiles.start, tiles.end, run_start], buffers, sizes);
    }

    fn call_on<'m>(&self, b: Builder<'m>, range: [Value<'m>; 3], buffers: &[Value<'m>], sizes: &[Value<'m>]) {
        let scratch = self.scratch.values().map(|buffer| allocate(b, &buffer.shape, buffer.element)).collect_vec();
        func::call(b, self.name(), &[&range, buffers, &scratch, sizes].concat(), &[]);
    }

    fn cut<'m>(&self, b: Builder<'m>, dim: usize, size: i64, tile: i64) -> Cut<'m> {
        let count = if Size(size).is_at_most(tile) { Size(1) } else { Size(size).ceil_div(tile) };
        let limits = tile_symbol(dim, tile, size).map(|_| (self.granule(dim), tile));
        Cut { size: Expr::new(b, size::value(b, size)), count: Expr::new(b, size::value(b, count.0)), limits }
    }

    /// The step of the largest loop nest that moves with the tiles along a dimension.
    fn granule(&self, dim: usize) -> Granule {
        let graph = &self.kernel.graph;
        let regions = self.group.regions(graph, &self.schedule.tiling.sizes).expect("the schedule is checked");
        let steps = izip!(&self.group.nests, &self.schedule.nests).filter_map(|(nest, schedule)| {
            let moved = regions[&nest.head].iter().position(|span| span.counter == Some(dim))?;
            let step = schedule.step(moved);
            Some((graph[nest.head].points(), Granule { step, unit: step / schedule.unroll[moved] }))
        });
        steps.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(Granule { step: 1, unit: 1 }, |(_, granule)| granule)
    }

    /// The number of workers that would each get more work than it costs to wake them.
    fn useful_workers<'m>(&self, b: Builder<'m>, target: &Target) -> Expr<'m> {
        let graph = &self.kernel.graph;
        let cycles = izip!(&self.group.nests, &self.schedule.nests).map(|(nest, schedule)| {
            let node = &graph[nest.head];
            let (open, fixed): (Vec<i64>, Vec<i64>) = node.loops().iter().partition(|&&size| Size(size).is_open());
            // In 256ths of a cycle. The limit keeps all from overflow.
            let each = (256.0 * schedule.cycles_per_point(node) * typical_count(&fixed)).min(1e9) as i64;
            let times = |all: Expr<'m>, &size: &i64| (all * all.with(size::value(b, size)).min(1 << 28)).min(1 << 34);
            open.iter().fold(Expr::index(b, each.max(1)), times)
        });
        let cycles = cycles.reduce(|a, b| a + b).expect("a kernel has a nest");
        cycles.binary(ScalarOp::DivUI, 256 * (target.weights.fork_cycles as i64).max(1)).max(1)
    }
}
