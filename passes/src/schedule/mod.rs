//! How each fusion group is tiled, vectorised and threaded on a processor.
//!
//! A [`FusionGroup`] runs as one loop over cache tiles of its last node. In each tile, every member is computed over the
//! [`Span`]s that its consumers need, by a loop nest with a [`NestSchedule`]. The decisions are made in this order:
//!
//! 1. [`registers`] chooses each nest's vector loop and register tile, for that nest alone.
//! 2. [`search`] chooses the group's cache tile, by the model in [`cost`] and [`features`].
//! 3. [`blocking`] derives blocking, packing and prefetching from that tile.
//!
//! Both searches minimise the cycles plus a price for the code, by the target's [`Weights`](crate::Weights).

mod access;
mod alternatives;
mod attrs;
mod blocking;
mod cost;
mod dsp;
mod features;
mod group;
mod open;
mod pattern;
mod reasons;
mod registers;
mod search;
mod streams;
mod together;
pub mod tuning;
pub(crate) mod variants;

use std::num::NonZeroU32;

use itertools::izip;
use ropt_ir::{Configurable, Op, Options, Pass, Result, Size};

pub(crate) use self::access::{LaneAccess, MAX_INTERLEAVED, MAX_SHUFFLED_STRIDE, lane_stride};
pub(crate) use self::dsp::{byte_index, fits_integer_lanes, is_integer_lane};
pub(crate) use self::group::{FusionGroup, Nest, Storage};
pub(crate) use self::open::{OpenScheduler, is_tile_symbol, tile_symbol};
pub(crate) use self::pattern::Pattern;
pub use self::reasons::Choice;
pub(crate) use self::reasons::{Reasons, reasons};
use self::search::Scheduler;
pub(crate) use self::streams::Stream;
pub(crate) use self::together::steps;
use crate::Target;
use crate::fusion::fuse_tiles;
pub(crate) use crate::fusion::read_groups;
use crate::graph::{GROUP, Graph, Node, NodeIndex, TILING, Tensor, rewrite_graphs};
pub(crate) use crate::region::Span;

const OVERLAPPING_TILES: &str = "with these tile sizes, tiles would overlap in a result that is used outside the group";
/// The size of a page of memory, within which a hardware prefetcher works.
const PAGE_BYTES: i64 = 4096;

/// How a group's last node is cut into tiles.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tiling {
    /// The size of a tile in each dimension. In an open dimension, it is the size of the dimension itself, or else the
    /// most that a tile may have; see [`open`].
    pub sizes: Vec<i64>,
    /// The dimensions, from the one whose tile changes least often.
    pub order: Vec<usize>,
    /// Whether threads share the tiles.
    pub parallel: bool,
}

impl Tiling {
    /// The number of tiles along each dimension.
    pub fn counts(&self, shape: &[i64]) -> Vec<i64> {
        let count = |(dim, &size, &tile): (usize, &i64, &i64)| match open::piece(dim, tile, size) {
            piece if piece.0 == size => 1,
            piece => Size(size).ceil_div(piece).0,
        };
        izip!(0.., shape, &self.sizes).map(count).collect()
    }
}

/// How one loop nest runs within a tile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NestSchedule {
    /// The loop whose iterations are the lanes of vectors.
    pub vector: Option<usize>,
    pub lanes: i64,
    /// The register tile: how many iterations of each loop, or vectors of them, make up the innermost body.
    pub unroll: Vec<i64>,
    /// How many iterations of the first reduction loop the whole tile does before it goes on to the next ones.
    pub block: Option<i64>,
    /// The reads that are first copied into the order in which the register tiles consume them.
    pub pack: Vec<usize>,
    /// Whether the arithmetic is interleaved with fetching what will be packed next, or the next packed weights.
    pub prefetch: bool,
    /// Whether it is interleaved with fetching the [`Stream`]s of the group's other nests.
    pub overlap: bool,
}

impl NestSchedule {
    /// A register tile and nothing more.
    pub fn plain(vector: Option<usize>, lanes: i64, unroll: Vec<i64>) -> Self {
        Self { vector, lanes, unroll, block: None, pack: Vec::new(), prefetch: false, overlap: false }
    }

    /// Whether a register tile has a single row of vectors, in a nest with this many parallel loops.
    pub fn has_one_row(&self, rank: usize) -> bool {
        (0..rank).all(|dim| self.vector == Some(dim) || self.unroll[dim] == 1)
    }

    /// A rough price of one point of a node's loops, for a core that does two vector ops in a cycle.
    pub fn cycles_per_point(&self, node: &Node<Tensor>) -> f64 {
        node.body().map_or(1.0, |body| f64::from(body.cost()).max(1.0)) / (2 * self.lanes) as f64
    }

    /// How far a loop advances with each register tile.
    pub fn step(&self, dim: usize) -> i64 {
        self.unroll[dim] * if self.vector == Some(dim) { self.lanes } else { 1 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Schedule {
    pub tiling: Tiling,
    /// One for each of the group's nests.
    pub nests: Vec<NestSchedule>,
}

#[derive(Default)]
pub(crate) struct Tile {
    sizes: Vec<NonZeroU32>,
}

impl Configurable for Tile {
    const NAME: &'static str = "ropt-tile";
    const SUMMARY: &'static str = "Chooses each group's cache tiles, register tiles, packing and threading, and records them as `ropt.tiling` and `ropt.schedule`; with open sizes, it may add `ropt.variants` for small ones. It keeps those that the IR already has.";

    fn options(&mut self, options: &mut Options) {
        options.add(
            "sizes",
            &mut self.sizes,
            "Tile sizes for the first dimensions of each group's result; the cost model chooses the rest.",
        );
    }
}

impl Pass for Tile {
    fn run(&self, root: Op) -> Result<()> {
        let target = Target::of(root)?;
        let sizes: Vec<i64> = self.sizes.iter().map(|size| size.get().into()).collect();
        rewrite_graphs(root, |mut graph| {
            for (group, schedule) in complete(&mut graph, &target, &sizes, root)? {
                if sizes.is_empty() && graph.decision(group.root(), TILING).is_none() {
                    variants::add(&mut graph, &group, &schedule, &target);
                }
                attrs::write(&mut graph, &group, &schedule);
            }
            Ok(graph)
        })
    }
}

/// The graph's groups in the order in which they run, with their schedules. Decisions in the IR are checked and kept,
/// and missing ones are made.
pub(crate) fn complete(
    graph: &mut Graph,
    target: &Target,
    sizes: &[i64],
    root: Op,
) -> Result<Vec<(FusionGroup, Schedule)>> {
    if !graph.is_grouped() {
        root.remark(format!("some ops have no '{GROUP}', so fusion groups and schedules are chosen anew"));
        fuse_tiles(graph, target);
    }
    let (typical, target) = (graph.typical(), &target.for_graph(graph));
    let mut scheduler = OpenScheduler::new(graph, &typical, target);
    let scheduled = |group: FusionGroup| {
        let given = attrs::read(graph, &group, sizes)?;
        let overlaps = || graph.location(group.root()).error(OVERLAPPING_TILES);
        let schedule = scheduler.complete(&group, &given).ok_or_else(overlaps)?;
        Ok((group, schedule))
    };
    read_groups(graph, target)?.into_iter().map(scheduled).collect()
}

/// The vector loop of a reduction's best register tile and its step, if that loop is a parallel one. It is for operands
/// that are packed ahead, which costs a call nothing.
pub(crate) fn panel_shape(graph: &Graph, head: NodeIndex, target: &Target) -> Option<(usize, i64)> {
    let mut target = target.clone();
    target.weights.forced_pack_cycles_per_element = 0.0;
    let target = &target;
    let schedule = registers::choose(graph, &Nest { head, epilogue: None }, target).schedule;
    schedule.vector.filter(|&dim| dim < graph[head].shape.len()).map(|dim| (dim, schedule.step(dim)))
}

/// Whether the IR says how each group runs.
pub(crate) fn is_scheduled(graph: &Graph, target: &Target) -> bool {
    read_groups(graph, target)
        .is_ok_and(|groups| groups.iter().all(|group| graph.decision(group.root(), TILING).is_some()))
}
