//! The buffers that each worker needs for itself while it runs a kernel.
//!
//! They follow from the schedule alone, so the host code can provide them before the kernel's loops exist.

use indexmap::IndexMap;
use itertools::{Itertools, izip};
use ropt_ir::{Scalar, Size, SizeSymbol};

use super::pack::Layout;
use crate::graph::{Graph, NodeIndex, Tensor};
use crate::schedule::{FusionGroup, Nest, NestSchedule, Schedule, Span, Storage, is_tile_symbol};

/// A scratch buffer is at most this long in a dimension, unless the open size that its tiles cut is longer too.
const MAX_FIXED_EXTENT: i64 = 1024;

/// What a scratch buffer holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Contents {
    /// One tile of a member's result.
    Tile(Tensor),
    /// The packed copy of one of a nest's reads, by the read's number.
    Packed(NodeIndex, usize),
}

#[derive(Clone)]
pub(super) struct Scratch {
    pub shape: Vec<i64>,
    pub element: Scalar,
}

/// The scratch buffers, in the order of the kernel's parameters. Each starts at a multiple of `alignment` bytes.
pub(super) fn plan(
    graph: &Graph,
    group: &FusionGroup,
    schedule: &Schedule,
    alignment: i64,
) -> IndexMap<Contents, Scratch> {
    let regions = group.regions(graph, &schedule.tiling.sizes).expect("the schedule is checked");
    let tiles = |node: NodeIndex| {
        let spans = &regions[&node][..graph[node].shape.len()];
        let buffer = move |tensor| (Contents::Tile(tensor), tile_buffer(graph, group, tensor, spans, alignment));
        graph.results(node).into_iter().map(buffer)
    };
    let mut buffers = IndexMap::new();
    for (nest, schedule) in izip!(&group.nests, &schedule.nests) {
        let (node, last) = (&graph[nest.head], nest.epilogue.unwrap_or(nest.head));
        if group.members[&last].storage == Storage::Scratch {
            buffers.extend(tiles(last));
        }
        if needs_own_partials(graph, nest, schedule) {
            buffers.extend(tiles(nest.head));
        }
        for &read in &schedule.pack {
            let (tensor, position) = super::pack::packed_read(graph, nest.head, read);
            let Layout { size, .. } = Layout::new(&position, &regions[&nest.head], node.shape.len(), schedule);
            let copy = Scratch { shape: vec![size], element: graph.element(tensor) };
            buffers.insert(Contents::Packed(nest.head, read), copy);
        }
    }
    buffers
}

/// Whether a reduction's partial results need a buffer between its blocks, since its epilogue's has another type.
pub(super) fn needs_own_partials(graph: &Graph, nest: &Nest, schedule: &NestSchedule) -> bool {
    schedule.block.is_some() && nest.epilogue.is_some_and(|last| graph[last].elements != graph[nest.head].elements)
}

/// The extent of a span in the largest tile that the host code may choose.
pub(super) fn greatest_extent(span: Span) -> Size {
    let largest = |symbol: &SizeSymbol| if is_tile_symbol(symbol) { Size(symbol.max) } else { symbol.clone().into() };
    if !Size(span.extent).is_open() {
        return Size(span.extent);
    }
    let extent = Size(span.extent).substitute(&largest).expect("an extent is short").max(0);
    // A tile for a huge typical size must not make a small call allocate as much.
    let is_long = extent.constant().is_some_and(|extent| extent > MAX_FIXED_EXTENT);
    let reach = (is_long && Size(0).is_at_most(span.stride)).then(|| Size(span.end) - span.offset);
    reach
        .filter(|reach| !reach.symbols().into_iter().any(is_tile_symbol))
        .map_or(extent, |reach| extent.min(reach).max(0))
}

fn tile_buffer(graph: &Graph, group: &FusionGroup, tensor: Tensor, spans: &[Span], alignment: i64) -> Scratch {
    let (mut shape, element) =
        (spans.iter().map(|span| greatest_extent(*span).max(1).0).collect_vec(), graph.element(tensor));
    // A long row is padded to an odd number of cache lines. Vectors then stay aligned, and a column spreads over all
    // cache sets. A read through a division is a vector load only if the rows are dense, so it prevents the padding.
    let line = alignment / element.bytes();
    let mut footprints = group.members.values().flat_map(|member| &member.footprints);
    if let [.., _, row] = &mut shape[..]
        && Size(*row).typical() > 8 * line
        && footprints.all(|footprint| footprint.tensor != tensor || footprint.is_linear())
    {
        *row = ((Size(*row).ceil_div(line).floor_div(2) * 2 + 1) * line).0;
    }
    Scratch { shape, element }
}
