//! Overlapped tiling of a stencil: the shape of a tile, and which stages are kept in shared memory.
//!
//! A block computes one tile of the root. Before that it computes each *stage*, a member that is read at several
//! offsets, over the tile and the halo that [bounds inference](crate::region) finds. Neighbouring blocks repeat the
//! work in the halos, so that none waits for another. For an 11 × 11 blur as a horizontal and then a vertical pass, a
//! tile of 64 × 128 needs 74 × 128 elements of the first pass.

use itertools::{Itertools, izip};
use ropt_ir::Size;

use super::groups::is_recomputed;
use super::reads::{readers, vector_width};
use super::{Device, THREADS, aligned_width, ceil_power_of_two, div_ceil, typical_shape};
use crate::graph::{Graph, NodeIndex};
use crate::region::{Footprint, RegionPolicy, Regions, Span, footprints, infer_regions};

/// The threads side by side in a tile. The others of the block take further rows.
const THREADS_ACROSS: i64 = 32;
const THREADS_DOWN: i64 = THREADS / THREADS_ACROSS;
/// The most that a halo may multiply the work of a stage by.
const MAX_GROWTH: f64 = 2.5;
/// What aligning a stage's buffers may add to their size.
const ALIGNMENT_BYTES: i64 = 64;

#[derive(Clone)]
pub(super) struct StencilTiling {
    /// The shape of a tile of the root.
    pub tile: Vec<i64>,
    /// The neighbours in the last dimension that a thread computes together.
    pub width: i64,
    /// The dimension along which a thread computes several elements, to reuse what it has loaded, and how many.
    pub run: (usize, i64),
    /// The regions that lie at a constant offset from the tile, of the members and of the tensors that they pad.
    pub regions: Regions,
    /// The members in shared memory, in the order in which they are computed.
    pub stages: Vec<NodeIndex>,
}

impl StencilTiling {
    /// The tilings that fit the device, best first.
    pub fn candidates(graph: &Graph, members: &[NodeIndex], device: &Device) -> Vec<Self> {
        // The regions of the tensors under the pads tell which tiles touch no border.
        let padded = members.iter().filter(|&&id| graph[id].body().is_none()).map(|&id| graph[id].operands[0].node);
        let reads = |id: NodeIndex| (id, if members.contains(&id) { footprints(graph, id) } else { Vec::new() });
        let nodes = padded.chain(members.iter().copied()).sorted().dedup().map(reads).collect_vec();
        let all = [8, 4, 2, 1].into_iter().filter_map(|run| Self::new(graph, members, &nodes, run));
        all.filter(|tiling| tiling.fits(graph, device)).dedup_by(|first, second| first.run == second.run).collect()
    }

    fn new(graph: &Graph, members: &[NodeIndex], nodes: &[(NodeIndex, Vec<Footprint>)], run: i64) -> Option<Self> {
        let shape = &graph[*members.last()?].shape;
        let widest = vector_width(graph, members.iter().flat_map(|&member| graph.results(member)));
        let width = aligned_width(*shape.last()?, widest);
        let (tile, run) = tile_and_run(&typical_shape(shape), width, run);

        let span = |dim: usize| if shape[dim] == 1 { Span::whole(1) } else { Span::unclamped_pieces(dim, tile[dim]) };
        let spans = (0..shape.len()).map(span).collect_vec();
        let mut policy = GuardedRegions { graph, members, tile: &spans, width, stages: Vec::new() };
        let mut regions = infer_regions(graph, nodes.iter().map(|(id, reads)| (*id, &reads[..])), &spans, &mut policy)?;
        regions.retain(|&id, region| is_bounded(&region[..graph[id].shape.len()]));
        regions.values_mut().for_each(|region| region.truncate(shape.len()));

        // A pad of a stage needs no buffer of its own: the padding is added while the stage is read.
        let pads_a_stage =
            |id: NodeIndex| graph[id].body().is_none() && policy.stages.contains(&graph[id].operands[0].node);
        let stages = policy.stages.iter().rev().copied().filter(|&id| !pads_a_stage(id)).collect();
        Some(Self { tile, width, run, regions, stages })
    }

    /// The shape of a stage's buffer.
    pub fn shape(&self, stage: NodeIndex) -> Vec<i64> {
        self.regions[&stage].iter().map(|span| span.extent).collect()
    }

    fn fits(&self, graph: &Graph, device: &Device) -> bool {
        let size = |stage: NodeIndex| self.shape(stage).iter().product::<i64>();
        let bytes = |&stage: &NodeIndex| size(stage) * graph[stage].elements.iter().map(|ty| ty.bytes()).sum::<i64>();
        let most = MAX_GROWTH * self.tile.iter().product::<i64>() as f64;
        self.stages.iter().all(|&stage| size(stage) as f64 <= most)
            && self.stages.iter().map(|stage| bytes(stage) + ALIGNMENT_BYTES).sum::<i64>() <= device.shared_bytes
    }
}

/// The shape of a tile, and its [run](StencilTiling::run) of at most `run`. A row of threads covers the innermost
/// dimensions, and the rows of threads follow each other along the next one.
fn tile_and_run(shape: &[i64], width: i64, run: i64) -> (Vec<i64>, (usize, i64)) {
    let (mut tile, mut dim, mut uncovered) = (vec![1; shape.len()], shape.len(), THREADS_ACROSS * width);
    while uncovered > 1 && dim > 0 {
        dim -= 1;
        tile[dim] = shape[dim].min(uncovered);
        uncovered = ceil_power_of_two(div_ceil(uncovered, tile[dim]));
    }
    let Some(dim) = dim.checked_sub(1) else {
        tile[0] = shape[0].min(tile[0] * THREADS_DOWN);
        return (tile, (0, 1));
    };
    let run = run.min(div_ceil(shape[dim], THREADS_DOWN));
    tile[dim] = div_ceil(shape[dim], run).min(THREADS_DOWN) * run;
    (tile, (dim, run))
}

/// The regions of a GPU. They have the same size in every block, and may reach past the borders of their tensors.
struct GuardedRegions<'a> {
    graph: &'a Graph,
    members: &'a [NodeIndex],
    tile: &'a [Span],
    width: i64,
    /// The members that have been found to need shared memory, readers first.
    stages: Vec<NodeIndex>,
}

impl GuardedRegions<'_> {
    fn has_one_tile(&self, dim: usize) -> bool {
        let root = *self.members.last().expect("a group is not empty");
        Size(self.graph[root].shape[dim]).is_at_most(self.tile[dim].extent)
    }
}

impl RegionPolicy for GuardedRegions<'_> {
    fn limits(_: i64) -> Span {
        Span::UNBOUNDED
    }

    /// A region that does not move with the tile becomes unbounded. Such a member is no stage, and is computed where it
    /// is read.
    fn settle(&mut self, id: NodeIndex, regions: &mut Regions) -> bool {
        let (graph, rank) = (self.graph, self.tile.len());
        let readers = readers(graph, id).into_iter().filter(|reader| self.members.contains(reader)).collect_vec();
        let region = &regions[&id];
        let is_usable = |&reader: &NodeIndex| {
            let is_reshaped = graph[reader].operands.iter().any(|&at| at.node != id && graph.underlying(at).node == id);
            let (shape, of_reader) = (&graph[reader].shape, &regions[&reader]);
            // A loop of one iteration appears in no index, so what it reads stays put. With one tile, so does the tile.
            let stays_put = |dim: usize| shape[dim] == 1 && region[dim].counter.is_none() && self.has_one_tile(dim);
            !is_reshaped
                && is_bounded(&of_reader[..shape.len()])
                && (0..rank).all(|dim| region[dim].moves_with(of_reader[dim]) || stays_put(dim))
        };
        if !(region.len() == rank && is_bounded(region) && readers.iter().all(is_usable)) {
            regions[&id] = vec![Span::UNBOUNDED; graph[id].shape.len()];
            return true;
        }
        let has_halo_in =
            |reader: &NodeIndex| izip!(region, &regions[reader]).any(|(own, its)| own.extent > its.extent);
        let is_reused = readers.len() > 1 || readers.iter().any(has_halo_in);
        if is_reused && has_work(graph, self.members, id) {
            // Threads write whole vectors.
            let row = &mut regions[&id][rank - 1];
            row.extent = div_ceil(row.extent, self.width) * self.width;
            self.stages.push(id);
        }
        true
    }
}

/// Whether a region has a size, and an offset from the tile, that are known now.
fn is_bounded(region: &[Span]) -> bool {
    !region.is_empty() && region.iter().all(|&span| span != Span::UNBOUNDED && !span.is_open())
}

/// Whether the member is more than a padded input, which the cache serves as well as shared memory would.
fn has_work(graph: &Graph, members: &[NodeIndex], id: NodeIndex) -> bool {
    let mut producers = graph[id].operands.iter().map(|&operand| graph.underlying(operand).node);
    members.contains(&id) && (!is_recomputed(graph, id) || producers.any(|producer| has_work(graph, members, producer)))
}
