//! Bounds inference: the part of each member of a group that one tile of the group's root needs, for every target.
//!
//! The method is Halide's. A *region* is a box, with one [`Span`] for each loop. The root's region is the tile. Going
//! from readers to producers, interval arithmetic on each affine index gives the box that a reader touches, and the
//! region of a producer is the smallest box around those of all its readers. What it has beyond the tile is its *halo*.
//!
//! ```text
//! h[i, j] = x[i, j] + x[i, j + 1]                  3. x:  8s .. 8s + 10,   32t .. 32t + 33
//! y[i, j] = h[i, j] + h[i + 1, j] + h[i + 2, j]    2. h:  8s .. 8s + 10,   32t .. 32t + 32
//!                                                  1. y:  8s .. 8s + 8,    32t .. 32t + 32, the tile (s, t)
//! ```
//!
//! A [`RegionPolicy`] has what differs between targets. A processor's loops stop at the border of each tensor, so its
//! regions are clamped. A GPU gives every block the same work and guards each access, so its regions are not.

mod footprint;
mod span;

use indexmap::IndexMap;
use itertools::izip;
use rustc_hash::FxBuildHasher;

pub(crate) use self::footprint::{Footprint, footprints};
pub(crate) use self::span::Span;
use crate::graph::{Graph, NodeIndex};

/// The region of each member: the spans of its dimensions, and then those of its reduction loops.
/// The search for tile sizes makes thousands of these, so they have a cheap hash function.
pub(crate) type Regions = IndexMap<NodeIndex, Vec<Span>, FxBuildHasher>;

/// How a target computes and stores the regions of a group.
pub(crate) trait RegionPolicy {
    /// The indices that a region may have in a dimension of this size. It is also the span of a read that interval
    /// arithmetic cannot bound.
    fn limits(size: i64) -> Span;

    /// The region of a producer, if the way it is stored ties it to the region of its one reader.
    fn tied_region(&self, _producer: NodeIndex, _reader: NodeIndex, _of_reader: &[Span]) -> Option<Vec<Span>> {
        None
    }

    /// Sees the region of `node` when all its readers have added theirs, and may widen it. Returns whether the target
    /// can go on with it.
    fn settle(&mut self, node: NodeIndex, regions: &mut Regions) -> bool;
}

/// The regions for a tile of the last of the `members`, which are in the graph's order and come with their
/// [`footprints`]. `None` if the policy rejects one.
pub(crate) fn infer_regions<'a, P: RegionPolicy>(
    graph: &Graph,
    members: impl DoubleEndedIterator<Item = (NodeIndex, &'a [Footprint])> + Clone,
    tile: &[Span],
    policy: &mut P,
) -> Option<Regions> {
    let mut regions: Regions = members.clone().map(|(node, _)| (node, Vec::new())).collect();
    regions.last_mut()?.1.extend(tile);
    for (node, footprints) in members.rev() {
        if !policy.settle(node, &mut regions) {
            return None;
        }
        regions[&node].extend(graph[node].reduction().iter().map(|&size| Span::whole(size)));
        for footprint in footprints {
            let Some(producer) = regions.get_index_of(&footprint.tensor.node) else { continue };
            let (loops, limits) = (&regions[&node], graph.shape(footprint.tensor).iter().map(|&size| P::limits(size)));
            let tied = policy.tied_region(footprint.tensor.node, node, loops);
            let mut spans = tied.unwrap_or_else(|| footprint.image(loops, limits.clone()));
            // The producer's region is empty until its first reader gets here.
            for (span, &other, limits) in izip!(&mut spans, &regions[producer], limits) {
                *span = span.union(other, limits);
            }
            regions[producer] = spans;
        }
    }
    Some(regions)
}
