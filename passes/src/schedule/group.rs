//! A fusion group on a processor: its loop nests, where each result is stored, and what part of each a tile needs.

use indexmap::IndexMap;
use itertools::{Itertools, izip};
use ropt_ir::{AffineExpr, Interval, Size};
use rustc_hash::FxBuildHasher;

use super::dsp::share_lanes;
use super::open;
use crate::Target;
use crate::graph::{Graph, NodeIndex, Operation};
pub(crate) use crate::region::Regions;
use crate::region::{Footprint, RegionPolicy, Span, footprints, infer_regions};

/// An epilogue is repeated for each register of a tile, so a consumer that costs more than this gets its own loop nest.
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

pub(crate) struct Member {
    pub storage: Storage,
    pub footprints: Vec<Footprint>,
}

/// Nodes that run together, tile by tile.
pub(crate) struct FusionGroup {
    /// In the graph's order. Each but the last feeds another.
    pub members: IndexMap<NodeIndex, Member, FxBuildHasher>,
    pub nests: Vec<Nest>,
}

impl FusionGroup {
    pub fn new(graph: &Graph, nodes: &[NodeIndex], target: &Target) -> Self {
        let mut group = Self { members: IndexMap::default(), nests: Vec::new() };
        for &node in nodes {
            let escapes = graph.is_output(node) || graph.consumers(node).any(|consumer| !nodes.contains(&consumer));
            let storage = match graph.consumers(node).exactly_one() {
                _ if escapes => Storage::Global,
                Ok(only)
                    if is_epilogue(graph, node, only)
                        && (target.capabilities.partial_vectors
                            || share_lanes(&graph[node], &graph[only], target.float_lanes))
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

    /// The same group in a copy of its graph at other sizes.
    pub fn in_graph(&self, graph: &Graph) -> Self {
        let member = |(&node, member): (&NodeIndex, &Member)| {
            (node, Member { storage: member.storage, footprints: footprints(graph, node) })
        };
        Self { members: self.members.iter().map(member).collect(), nests: self.nests.clone() }
    }

    pub fn root(&self) -> NodeIndex {
        *self.members.last().expect("a group is not empty").0
    }

    /// What each member must compute for tiles of the given sizes. Counter `d` steps through the tiles of dimension
    /// `d`. `None` if the tiles would not write each element of a global result exactly once.
    pub fn regions(&self, graph: &Graph, sizes: &[i64]) -> Option<Regions> {
        let dims = izip!(0.., sizes, &graph[self.root()].shape);
        let tile =
            dims.map(|(dim, &tile, &size)| Span::pieces(dim, open::piece(dim, tile, size).0, size)).collect_vec();
        let members = self.members.iter().map(|(&node, member)| (node, &member.footprints[..]));
        infer_regions(graph, members, &tile, &mut ClampedRegions { graph, group: self, tile: &tile })
    }
}

/// The regions of a processor, whose loops stop at the border of each tensor.
struct ClampedRegions<'a> {
    graph: &'a Graph,
    group: &'a FusionGroup,
    tile: &'a [Span],
}

impl RegionPolicy for ClampedRegions<'_> {
    fn limits(size: i64) -> Span {
        Span::whole(size)
    }

    /// An inferred region may be too wide, but what is written into the reader's buffer must stay in the reader's
    /// region.
    fn tied_region(&self, producer: NodeIndex, reader: NodeIndex, of_reader: &[Span]) -> Option<Vec<Span>> {
        match (self.group.members[&producer].storage, &self.graph[reader].operation) {
            (Storage::Registers, _) => Some(of_reader.to_vec()),
            (Storage::Inside(_), Operation::Pad { low }) => {
                let dims = izip!(of_reader, low, &self.graph[producer].shape);
                Some(dims.map(|(span, &low, &size)| span.shifted((-Size(low)).0).clamped(0, size)).collect())
            }
            _ => None,
        }
    }

    fn settle(&mut self, node: NodeIndex, regions: &mut Regions) -> bool {
        self.group.members[&node].storage != Storage::Global
            || is_partition(&regions[&node], &self.graph[node].shape, self.tile)
    }
}

/// Whether each element of an array of this shape is in the spans of exactly one tile.
fn is_partition(spans: &[Span], shape: &[i64], tiles: &[Span]) -> bool {
    let is_exact = |(span, &size): (&Span, &i64)| match span.counter {
        None => *span == Span::whole(size),
        Some(counter) => *span == tiles[counter],
    };
    let counters = |spans: &[Span]| spans.iter().filter_map(|span| span.counter).sorted().collect_vec();
    spans.iter().zip(shape).all(is_exact) && counters(spans) == counters(tiles)
}

/// Whether `consumer` is cheap, and needs only the element of the reduction at its own index.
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
