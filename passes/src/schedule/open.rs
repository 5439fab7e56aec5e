//! Schedules for groups with open sizes.
//!
//! The search runs on a sample of the graph, in which each symbol has a value. Its register tiles, packing and blocks
//! are right for any size. Its cache tiles become upper limits: along an open dimension, the host code chooses the size
//! of a tile at each call, so that the tiles are equal and keep all threads busy. With a limit of 96 rows and two
//! threads, 250 rows become four tiles of 66 or less, and not 96, 96 and 58. That size is one more symbol of the kernel.

use itertools::{Itertools, izip};
use ropt_ir::{Size, SizeSymbol};

use super::blocking::used_spans;
use super::registers::Read;
use super::search::Given;
use super::{FusionGroup, Schedule, Scheduler, Storage};
use crate::Target;
use crate::graph::Graph;

/// If nothing else limits a tile, it has at least this many results, so that starting one costs next to nothing.
const MIN_POINTS_IN_A_TILE: i64 = 1 << 14;

const VECTORS_IN_A_SHORT_ROW: i64 = 2;
/// A tile of whole rows has at least this many, so that starting it costs little even if they are short.
const MIN_ROWS_IN_A_TILE: i64 = 8;

/// A reduction of columns may take its rows one or two at a time. If they may be short, it takes this many.
const ROWS_IN_A_BLOCK: i64 = 16;

/// No symbol of a program has a dot in its name.
const TILE_PREFIX: &str = "tile.";

pub(crate) fn is_tile_symbol(symbol: &SizeSymbol) -> bool {
    symbol.name.starts_with(TILE_PREFIX)
}

/// The symbol for the size of the tiles along a dimension, if the host code chooses it.
pub(crate) fn tile_symbol(dim: usize, tile: i64, size: i64) -> Option<SizeSymbol> {
    (Size(size).is_open() && !Size(size).is_at_most(tile) && tile > 1).then(|| {
        let mut symbol = SizeSymbol::new(&format!("{TILE_PREFIX}{dim}")).within(1, tile);
        symbol.typical = Some(tile);
        symbol
    })
}

/// The size of the tiles along a dimension, for an entry of [`Tiling::sizes`](super::Tiling::sizes).
pub(super) fn piece(dim: usize, tile: i64, size: i64) -> Size {
    let fixed = || Size(if Size(size).is_at_most(tile) { size } else { tile });
    tile_symbol(dim, tile, size).map_or_else(fixed, Size::from)
}

/// The schedule with tiles no larger than a sample's shape.
pub(super) fn within(mut schedule: Schedule, shape: &[i64]) -> Schedule {
    schedule.tiling.sizes = at_most(&schedule.tiling.sizes, shape);
    schedule
}

fn at_most(tiles: &[i64], shape: &[i64]) -> Vec<i64> {
    izip!(tiles, shape).map(|(&tile, &size)| Size(tile).constant().unwrap_or(size).min(size)).collect()
}

/// Schedules the groups of a graph that may have open sizes.
pub(crate) struct OpenScheduler<'a> {
    graph: &'a Graph,
    of_sample: Scheduler<'a>,
}

impl<'a> OpenScheduler<'a> {
    /// `sample` is `graph` itself if that has no open sizes.
    pub fn new(graph: &'a Graph, sample: &'a Graph, target: &'a Target) -> Self {
        Self { graph, of_sample: Scheduler::new(sample, target) }
    }

    /// The cycles of the group at the sample's sizes, under its best schedule.
    pub fn cycles(&mut self, group: &FusionGroup) -> f64 {
        self.schedule(group, &Given::nothing(group)).map_or(f64::INFINITY, |(_, cycles)| cycles)
    }

    /// The best schedule that agrees with `given`. It needs no cost model if no decision is left to make. `None` if the
    /// given tile sizes are not allowed.
    pub(super) fn complete(&mut self, group: &FusionGroup, given: &Given) -> Option<Schedule> {
        match given.as_schedule(self.graph[group.root()].shape.len()) {
            Some(schedule) => group.regions(self.graph, &schedule.tiling.sizes).map(|_| schedule),
            None => self.schedule(group, given).map(|(schedule, _)| schedule),
        }
    }

    /// The best schedule that agrees with `given`, and its cycles at the sample's sizes.
    pub(super) fn schedule(&mut self, group: &FusionGroup, given: &Given) -> Option<(Schedule, f64)> {
        let (graph, sample) = (self.graph, self.of_sample.graph);
        if std::ptr::eq(graph, sample) {
            return self.of_sample.schedule(group, given);
        }
        let sizes = at_most(&given.sizes, &sample[group.root()].shape);
        let (mut schedule, cycles) =
            self.of_sample.schedule(&group.in_graph(sample), &Given { sizes, ..given.clone() })?;
        schedule.tiling.sizes.splice(..given.sizes.len(), given.sizes.iter().copied());
        self.widen(group, given, &mut schedule);
        self.narrow_rows(group, given, &mut schedule)?;
        group.regions(graph, &schedule.tiling.sizes).map(|_| (schedule, cycles))
    }

    /// Makes a schedule for the sample fit sizes that are much larger.
    fn widen(&self, group: &FusionGroup, given: &Given, Schedule { tiling, nests }: &mut Schedule) {
        let (graph, sample) = (self.graph, self.of_sample.graph);
        let (shape, sampled) = (&graph[group.root()].shape, &sample[group.root()].shape);
        let whole = (given.sizes.len()..shape.len()).filter(|&dim| tiling.sizes[dim] == sampled[dim]);
        let whole = whole.filter(|&dim| Size(shape[dim]).is_open()).collect_vec();
        let mut points: i64 = tiling.sizes.iter().map(|&size| Size(size).typical()).product();
        whole.iter().for_each(|&dim| tiling.sizes[dim] = shape[dim]);

        // The sample fits in one tile along these dimensions, but a larger size may not. So they get a limit too.
        let has_scratch = group.members.values().any(|member| member.storage == Storage::Scratch);
        for &dim in whole.iter().rev() {
            let factor = if has_scratch { 2 } else { (MIN_POINTS_IN_A_TILE / points).max(2) };
            let mut sizes = tiling.sizes.clone();
            sizes[dim] = factor * sampled[dim];
            if !Size(shape[dim]).is_at_most(sizes[dim]) && self.repeats_little(group, &sizes, dim) {
                (tiling.sizes, points) = (sizes, points * factor);
            }
        }
        if let Some((&columns, rows)) = tiling.sizes.split_last()
            && let Some(dim) = (given.sizes.len()..rows.len()).rfind(|&dim| rows[dim] != shape[dim])
            && Size(columns).is_open()
        {
            let factor = Size(MIN_ROWS_IN_A_TILE).ceil_div(Size::product(rows).typical().max(1)).0;
            let taller = factor * rows[dim];
            tiling.sizes[dim] = if Size(shape[dim]).is_at_most(taller) { shape[dim] } else { taller };
        }
        // These dimensions may now have several tiles, between which a packed operand must not be copied again.
        if given.order.is_none() {
            let regions = group.regions(graph, &tiling.sizes).unwrap_or_default();
            let moves_pack = |dim: usize| {
                izip!(&group.nests, &*nests).any(|(nest, schedule)| {
                    let (reads, spans) = (Read::all(sample, &sample[nest.head]), regions.get(&nest.head));
                    let panels = Read::in_panels(&reads, schedule, &sample[nest.head].loops());
                    let mut packed = schedule
                        .pack
                        .iter()
                        .chain(&panels)
                        .flat_map(|&read| used_spans(&reads[read], spans.map_or(&[], |it| it)));
                    packed.any(|span| span.counter == Some(dim))
                })
            };
            tiling.order.sort_by_cached_key(|&dim| !moves_pack(dim));
        }
        // The host code wakes no more threads than the work at hand calls for.
        let may_grow = group.members.keys().any(|&member| Size::any_open(&graph[member].loops()));
        tiling.parallel |= may_grow && given.parallel.is_none() && self.of_sample.target.threads > 1;

        for (nest, schedule, given) in izip!(&group.nests, nests, &given.nests) {
            let is_open = graph[nest.head].reduction().first().is_some_and(|&length| Size(length).is_open());
            let has_open_rows = schedule.vector.is_some_and(|dim| Size(graph[nest.head].loops()[dim]).is_open());
            if has_open_rows && given.is_none() && schedule.block.is_some_and(|block| block <= 2) {
                schedule.block = Some(ROWS_IN_A_BLOCK);
            }
            if is_open && given.is_none() && !schedule.pack.is_empty() {
                schedule.block.get_or_insert(2 * sample[nest.head].reduction()[0]);
            }
        }
    }

    /// Makes a schedule for the sample fit rows that are much shorter. A register tile of eight vectors in a row would
    /// leave such a row to the remainder loop, so it becomes one of four rows of two, which hides as much latency.
    fn narrow_rows(&self, group: &FusionGroup, given: &Given, Schedule { tiling, nests }: &mut Schedule) -> Option<()> {
        let (regions, is_vliw) =
            (group.regions(self.graph, &tiling.sizes)?, !self.of_sample.target.capabilities.out_of_order);
        for (nest, schedule, given) in izip!(&group.nests, nests, &given.nests) {
            let (node, spans) = (&self.graph[nest.head], &regions[&nest.head]);
            let Some(vector) = schedule.vector.filter(|_| given.is_none()) else { continue };
            let is_along_rows = node.reduction().is_empty() || vector >= node.shape.len();
            let may_be_short = Size(node.loops()[vector]).bounds().min < schedule.step(vector);
            if !(is_along_rows && may_be_short && Size(node.loops()[vector]).is_open()) || is_vliw {
                continue;
            }
            let rows = (0..node.shape.len()).rev().filter(|&dim| dim != vector && spans[dim].longest() > 1);
            let Some(row) = rows.max_by_key(|&dim| (schedule.unroll[dim], spans[dim].longest().min(4), dim)) else {
                continue;
            };
            let freed = (schedule.unroll[vector] / VECTORS_IN_A_SHORT_ROW).max(1);
            schedule.unroll[row] = schedule.unroll[row].max(freed.min(spans[row].longest()));
            schedule.unroll[vector] = schedule.unroll[vector].min(VECTORS_IN_A_SHORT_ROW);
        }
        Some(())
    }

    /// Whether the tiles are allowed, and no member that each tile along `dim` repeats grows with that dimension. A
    /// softmax fails this along its rows: each tile would sum the whole row again.
    fn repeats_little(&self, group: &FusionGroup, sizes: &[i64], dim: usize) -> bool {
        let symbols = Size(self.graph[group.root()].shape[dim]).symbols();
        let grows = |size: &i64| Size(*size).symbols().iter().any(|symbol| symbols.contains(symbol));
        group.regions(self.graph, sizes).is_some_and(|regions| {
            let mut repeated = regions.iter().filter(|(_, spans)| spans.iter().all(|span| span.counter != Some(dim)));
            repeated.all(|(&member, _)| !self.graph[member].loops().iter().any(grows))
        })
    }
}
