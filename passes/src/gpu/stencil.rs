//! The tiles of a stencil: which of its stages are kept in shared memory, and with what halo.

use indexmap::IndexMap;
use itertools::{Itertools, izip};
use ropt_ir::{AffineExpr, Interval};

use super::groups::is_repeatable;
use super::reads::{readers, vector_width};
use super::{Device, THREADS, aligned_width, ceil_power_of_two, div_ceil};
use crate::graph::{Graph, NodeIndex, Operation};

/// The threads side by side in a tile. The others of the block take further rows.
const ACROSS: i64 = 32;
/// The most that a halo may multiply the work of a stage by.
const MAX_GROWTH: f64 = 2.5;

/// For each dimension, the offsets from an element of the root at which a tensor is needed.
pub(super) type Window = Vec<Interval>;

#[derive(Clone)]
pub(super) struct Tiling {
    /// The shape of a tile of the root.
    pub tile: Vec<i64>,
    /// The neighbours in the last dimension that a thread computes together.
    pub width: i64,
    /// The dimension along which a thread computes several elements, to reuse what it has loaded, and how many.
    pub run: (usize, i64),
    /// The members and the operands of their padding, where they are read at constant offsets. Readers come first.
    pub windows: IndexMap<NodeIndex, Window>,
    /// The members in shared memory, in the order in which they are computed.
    pub stages: Vec<NodeIndex>,
}

impl Tiling {
    /// Those that fit the device, best first.
    pub fn candidates(graph: &Graph, members: &[NodeIndex], device: &Device) -> Vec<Self> {
        let fits = |tiling: &Self| {
            let size = |stage: NodeIndex| tiling.shape(stage).iter().product::<i64>();
            let bytes =
                |&stage: &NodeIndex| size(stage) * graph[stage].elements.iter().map(|ty| ty.bytes()).sum::<i64>();
            let most = MAX_GROWTH * tiling.tile.iter().product::<i64>() as f64;
            tiling.stages.iter().map(|stage| bytes(stage) + 64).sum::<i64>() <= device.shared_bytes
                && tiling.stages.iter().all(|&stage| size(stage) as f64 <= most)
        };
        let all = [8, 4, 2, 1].into_iter().filter_map(|run| Self::new(graph, members, run));
        all.filter(fits).dedup_by(|first, second| first.run == second.run).collect()
    }

    fn new(graph: &Graph, members: &[NodeIndex], run: i64) -> Option<Self> {
        let shape = &graph[members[0]].shape;
        let widest = vector_width(graph, members.iter().flat_map(|&member| graph.results(member)));
        let width = aligned_width(*shape.last()?, widest);
        let (mut tile, mut dim, mut left) = (vec![1; shape.len()], shape.len(), ACROSS * width);
        while left > 1 && dim > 0 {
            dim -= 1;
            tile[dim] = shape[dim].min(left);
            left = ceil_power_of_two(div_ceil(left, tile[dim]));
        }
        let run = match dim.checked_sub(1) {
            Some(dim) => {
                let run = run.min(div_ceil(shape[dim], THREADS / ACROSS));
                tile[dim] = div_ceil(shape[dim], run).min(THREADS / ACROSS) * run;
                (dim, run)
            }
            None => {
                tile[0] = shape[0].min(tile[0] * THREADS / ACROSS);
                (0, 1)
            }
        };
        let mut tiling = Self { tile, width, run, windows: IndexMap::new(), stages: Vec::new() };
        tiling.windows.insert(members[0], vec![Interval::below(1); shape.len()]);
        members[1..].iter().for_each(|&member| _ = tiling.add(graph, members, member));
        for &member in members.iter().filter(|&&member| graph[member].body().is_none()) {
            let source = graph[member].operands[0].node;
            tiling
                .window(graph, members, source)
                .into_iter()
                .for_each(|(window, _)| _ = tiling.windows.entry(source).or_insert(window));
        }
        // Padding can be added while its operand is read from shared memory.
        let staged = tiling.stages.clone();
        tiling.stages.retain(|&id| graph[id].body().is_some() || !staged.contains(&graph[id].operands[0].node));
        tiling.stages.reverse();
        Some(tiling)
    }

    fn add(&mut self, graph: &Graph, members: &[NodeIndex], id: NodeIndex) -> Option<()> {
        let (mut window, is_spread) = self.window(graph, members, id)?;
        if is_spread && has_work(graph, members, id) {
            let last = window.last_mut()?;
            last.max = last.min + div_ceil(last.size() - 1, self.width) * self.width;
            self.stages.push(id);
        }
        self.windows.insert(id, window);
        Some(())
    }

    /// The window of `id` if all members read it at constant offsets, and whether any element is needed twice.
    fn window(&self, graph: &Graph, members: &[NodeIndex], id: NodeIndex) -> Option<(Window, bool)> {
        let mut reads = Vec::new();
        for reader in readers(graph, id).into_iter().filter(|reader| members.contains(reader)) {
            let outer = self.windows.get(&reader)?;
            reads.extend(offsets(graph, reader, id)?.into_iter().map(|offsets| (outer, offsets)));
        }
        let is_spread = reads.len() > 1 || reads.iter().any(|(_, offsets)| offsets.iter().any(|at| at.size() > 1));
        let bound = |dim: usize| {
            let min = reads.iter().map(|(outer, offsets)| outer[dim].min + offsets[dim].min).min()?;
            Some(Interval { min, max: reads.iter().map(|(outer, offsets)| outer[dim].max + offsets[dim].max).max()? })
        };
        Some(((0..self.tile.len()).map(bound).collect::<Option<_>>()?, is_spread))
    }

    /// The shape of a stage's buffer.
    pub fn shape(&self, stage: NodeIndex) -> Vec<i64> {
        izip!(&self.tile, &self.windows[&stage]).map(|(size, window)| size + window.size() - 1).collect()
    }
}

/// Whether the member is more than a padded input, which the cache serves as well as shared memory would.
fn has_work(graph: &Graph, members: &[NodeIndex], id: NodeIndex) -> bool {
    let mut producers = graph[id].operands.iter().map(|&operand| graph.underlying(operand).node);
    members.contains(&id) && (!is_repeatable(graph, id) || producers.any(|producer| has_work(graph, members, producer)))
}

/// For each distinct read of `producer`, the offsets from the reader's own index.
fn offsets(graph: &Graph, reader: NodeIndex, producer: NodeIndex) -> Option<Vec<Window>> {
    let (node, rank) = (&graph[reader], graph[reader].shape.len());
    let is_reshaped = node.operands.iter().any(|&at| at.node != producer && graph.underlying(at).node == producer);
    if is_reshaped || graph[producer].shape.len() != rank {
        return None;
    }
    if let Operation::Pad { low } = &node.operation {
        return Some(vec![low.iter().map(|&low| Interval { min: -low, max: -low }).collect()]);
    }
    let (own, loops) = (AffineExpr::dims(rank), Interval::of_shape(&node.loops()));
    let reads = node.body()?.reads().filter(|(operand, _)| node.operands[*operand].node == producer);
    let inits = node.inits().iter().filter(|init| init.node == producer).map(|_| &own[..]);
    let offset = |(at, own): (&AffineExpr, &AffineExpr)| {
        let offset = (at.clone() - own.clone()).simplified(&loops);
        offset.used_dims().iter().all(|&dim| dim >= rank).then(|| offset.bounds(&loops))
    };
    reads.map(|(_, index)| index).chain(inits).unique().map(|index| izip!(index, &own).map(offset).collect()).collect()
}
