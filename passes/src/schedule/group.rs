//! The structure of a fusion group: its loop nests, where each result lives, and what part of each a tile needs.

use indexmap::IndexMap;
use itertools::{Itertools, izip};
use ropt_ir::{AffineExpr, Interval};

use super::Span;
use super::dsp::share_lanes;
use crate::Target;
use crate::graph::{Graph, NodeIndex, Operation, Tensor};

/// A dearer consumer is better off in a loop of its own than repeated for each register of a tile.
const MAX_EPILOGUE_COST: u32 = 12;

/// Where a member's results are stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Storage {
    /// A buffer of the full shape, since something outside the group reads it.
    Global,
    /// A buffer of one tile, which each thread has for itself.
    Scratch,
    /// The middle of this pad's buffer, which saves the pad its copy.
    Inside(NodeIndex),
    /// Nowhere: the epilogue takes it from the registers.
    Registers,
}

/// One loop nest.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Nest {
    pub head: NodeIndex,
    /// An elementwise consumer of a reduction, which is applied before the result is stored.
    pub epilogue: Option<NodeIndex>,
}

/// The reads of one tensor whose indices differ only by constants, such as a stencil's.
pub(crate) struct Footprint {
    pub tensor: Tensor,
    index: Vec<(AffineExpr, Interval)>,
}

impl Footprint {
    /// What is read as the loops run over their spans.
    pub fn spans(&self, graph: &Graph, loops: &[Span]) -> Vec<Span> {
        let sizes = self.index.iter().zip(graph.shape(self.tensor));
        sizes.map(|((expr, offsets), &size)| Span::image(expr, *offsets, loops, size)).collect()
    }

    pub fn is_linear(&self) -> bool {
        self.index.iter().all(|(expr, _)| expr.is_linear())
    }
}

pub(crate) struct Member {
    pub storage: Storage,
    pub footprints: Vec<Footprint>,
}

/// Nodes that run together, tile by tile.
pub(crate) struct FusionGroup {
    /// In the graph's order. Each but the last feeds another.
    pub members: IndexMap<NodeIndex, Member>,
    pub nests: Vec<Nest>,
}

/// The spans of each member's loops in a tile.
pub(crate) type Regions = IndexMap<NodeIndex, Vec<Span>>;

impl FusionGroup {
    pub fn new(graph: &Graph, nodes: &[NodeIndex], target: &Target) -> Self {
        let mut group = Self { members: IndexMap::new(), nests: Vec::new() };
        for &node in nodes {
            let escapes = graph.is_output(node) || graph.consumers(node).any(|consumer| !nodes.contains(&consumer));
            let storage = match graph.consumers(node).exactly_one() {
                _ if escapes => Storage::Global,
                Ok(only)
                    if is_epilogue(graph, node, only)
                        && (target.capabilities.partial_vectors || share_lanes(&graph[node], &graph[only]))
                        && group.nests.iter().all(|nest| nest.epilogue != Some(only)) =>
                {
                    group.nests.push(Nest { head: node, epilogue: Some(only) });
                    Storage::Registers
                }
                Ok(only) if is_padded_by(graph, node, only) => Storage::Inside(only),
                _ => Storage::Scratch,
            };
            if group.nests.iter().all(|nest| nest.head != node && nest.epilogue != Some(node)) {
                group.nests.push(Nest { head: node, epilogue: None });
            }
            group.members.insert(node, Member { storage, footprints: footprints(graph, node) });
        }
        // An epilogue's other operands must be ready, so its nest waits for them.
        group.nests.sort_by_key(|nest| nest.epilogue.unwrap_or(nest.head));
        group
    }

    pub fn root(&self) -> NodeIndex {
        *self.members.last().expect("a group is not empty").0
    }

    /// Works back from tiles of the given sizes to what each member must compute. Counter `d` steps through the
    /// tiles of dimension `d`. `None` if the tiles would not write each element of a global result exactly once.
    pub fn regions(&self, graph: &Graph, sizes: &[i64]) -> Option<Regions> {
        let shape = &graph[self.root()].shape;
        let tiles = shape
            .iter()
            .zip(sizes)
            .enumerate()
            .map(|(dim, (&size, &tile))| Span::pieces(dim, tile, size))
            .collect_vec();
        let mut regions: Regions = self.members.keys().map(|&node| (node, Vec::new())).collect();
        let mut is_needed = vec![false; regions.len()];
        regions[&self.root()] = tiles.clone();
        for (&node, member) in self.members.iter().rev() {
            if member.storage == Storage::Global && !is_partition(&regions[&node], &graph[node].shape, &tiles) {
                return None;
            }
            regions[&node].extend(graph[node].reduction().iter().map(|&size| Span::whole(size)));
            for footprint in &member.footprints {
                let Some(producer) = self.members.get_index_of(&footprint.tensor.node) else { continue };
                // A footprint may be too wide, but what is written into the consumer's buffer must stay in its tile.
                let mut spans = match (self.members[producer].storage, &graph[node].operation) {
                    (Storage::Registers, _) => regions[&node].clone(),
                    (Storage::Inside(_), Operation::Pad { low }) => {
                        izip!(&regions[&node], low, graph.shape(footprint.tensor))
                            .map(|(span, &low, &size)| span.shifted(-low).clamped(0, size))
                            .collect()
                    }
                    _ => footprint.spans(graph, &regions[&node]),
                };
                if std::mem::replace(&mut is_needed[producer], true) {
                    let others = regions[producer].iter().zip(graph.shape(footprint.tensor));
                    spans.iter_mut().zip(others).for_each(|(span, (other, &size))| *span = span.union(*other, size));
                }
                regions[producer] = spans;
            }
        }
        Some(regions)
    }
}

/// Whether the spans cover `shape`, and differ from each tile to every other without overlap.
fn is_partition(spans: &[Span], shape: &[i64], tiles: &[Span]) -> bool {
    let is_exact = |(span, &size): (&Span, &i64)| match span.counter {
        None => *span == Span::whole(size),
        Some(counter) => *span == tiles[counter],
    };
    let counters = |spans: &[Span]| spans.iter().filter_map(|span| span.counter).sorted().collect_vec();
    spans.iter().zip(shape).all(is_exact) && counters(spans) == counters(tiles)
}

fn is_epilogue(graph: &Graph, reduction: NodeIndex, consumer: NodeIndex) -> bool {
    let node = &graph[consumer];
    let ranges = Interval::of_shape(&node.shape);
    let identity = AffineExpr::dims(ranges.len()).iter().map(|expr| expr.simplified(&ranges)).collect_vec();
    !graph[reduction].reduction().is_empty()
        && node.shape == graph[reduction].shape
        && node.elementwise_body().is_some_and(|body| {
            body.cost() <= MAX_EPILOGUE_COST
                && body.reads().all(|(operand, index)| node.operands[operand].node != reduction || index == identity)
        })
}

fn is_padded_by(graph: &Graph, node: NodeIndex, consumer: NodeIndex) -> bool {
    matches!(graph[consumer].operation, Operation::Pad { .. })
        && graph[node].elements.len() == 1
        && graph[consumer].operands[0].node == node
        && graph[consumer].operands[1].node != node
}

fn footprints(graph: &Graph, id: NodeIndex) -> Vec<Footprint> {
    let node = &graph[id];
    let identity = AffineExpr::dims(node.shape.len());
    let mut reads: Vec<(Tensor, Vec<AffineExpr>)> = node.inits().iter().map(|&init| (init, identity.clone())).collect();
    match &node.operation {
        Operation::Compute { body, .. } => {
            reads.extend(body.reads().map(|(operand, index)| (node.operands[operand], index.to_vec())))
        }
        Operation::Pad { low } => {
            reads.push((node.operands[0], identity.into_iter().zip(low).map(|(at, &low)| at - low).collect()));
            reads.push((node.operands[1], Vec::new()));
        }
        _ => {}
    }
    let mut merged: IndexMap<(Tensor, Vec<AffineExpr>), Vec<Interval>> = IndexMap::new();
    for (tensor, index) in reads {
        let points = index.iter().map(|expr| Interval { min: expr.offset(), max: expr.offset() }).collect_vec();
        let offsets =
            merged.entry((tensor, index.iter().map(AffineExpr::variable_part).collect())).or_insert(points.clone());
        for (range, point) in offsets.iter_mut().zip(points) {
            *range = Interval { min: range.min.min(point.min), max: range.max.max(point.max) };
        }
    }
    merged
        .into_iter()
        .map(|((tensor, index), offsets)| Footprint { tensor, index: index.into_iter().zip(offsets).collect() })
        .collect()
}
