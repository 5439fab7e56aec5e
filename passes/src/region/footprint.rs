//! What a node reads at one point of its loops.

use indexmap::IndexMap;
use itertools::{Itertools, izip};
use ropt_ir::{AffineExpr, Atom, Interval, Size};

use super::Span;
use crate::graph::{Graph, Node, NodeIndex, Operation, Tensor};

/// The reads of one tensor whose indices differ only by constants, such as a stencil's.
pub(crate) struct Footprint {
    pub tensor: Tensor,
    /// For each dimension, a function of the loops, and the offsets from it that are read.
    index: Vec<(AffineExpr, Interval)>,
    is_linear: bool,
}

impl Footprint {
    /// The part of the tensor that is read as the loops run over their spans.
    pub fn spans(&self, graph: &Graph, loops: &[Span]) -> Vec<Span> {
        self.image(loops, graph.shape(self.tensor).iter().map(|&size| Span::whole(size)))
    }

    /// The indices that are read as the loops run over their spans, within the limits of each dimension.
    pub(super) fn image(&self, loops: &[Span], limits: impl Iterator<Item = Span>) -> Vec<Span> {
        izip!(&self.index, limits).map(|((expr, offsets), limits)| Span::image(expr, *offsets, loops, limits)).collect()
    }

    /// Whether the reads depend on a loop.
    pub fn uses(&self, dim: usize) -> bool {
        self.index.iter().any(|(expr, _)| expr.uses(dim))
    }

    /// Whether the reads have no division and no remainder.
    pub fn is_linear(&self) -> bool {
        self.is_linear
    }
}

/// The footprints of all that a node reads at affine indices, its initial values included.
pub(crate) fn footprints(graph: &Graph, id: NodeIndex) -> Vec<Footprint> {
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
    let footprint = |((tensor, index), offsets): ((Tensor, Vec<AffineExpr>), Vec<Interval>)| Footprint {
        tensor,
        is_linear: index.iter().all(AffineExpr::is_linear),
        index: izip!(index, offsets).map(|(expr, offsets)| window_as_offsets(node, expr, offsets)).collect(),
    };
    merged.into_iter().map(footprint).collect()
}

/// A window that one reduction loop `r` walks through has indices such as `i + r floordiv 3`. The division is the same
/// in every tile, so its range can go into the offsets. That leaves `i`, which [`Span::image`] can follow.
fn window_as_offsets(node: &Node<Tensor>, expr: AffineExpr, offsets: Interval) -> (AffineExpr, Interval) {
    if expr.is_linear() {
        return (expr, offsets);
    }
    let divisions = expr.terms().iter().filter(|(atom, _)| !matches!(atom, Atom::Dim(_)));
    let window =
        divisions.fold(AffineExpr::default(), |sum, (atom, factor)| sum + AffineExpr::from(atom.clone()) * *factor);
    let rest = expr.clone() - window.clone();
    let moves_with_tile = |expr: &AffineExpr| (0..node.shape.len()).any(|dim| expr.uses(dim));
    if window.is_open() || Size::any_open(node.reduction()) || moves_with_tile(&window) || !moves_with_tile(&rest) {
        return (expr, offsets);
    }
    let range = window.bounds(&Interval::of_shape(&node.loops()));
    (rest, Interval { min: offsets.min + range.min, max: offsets.max + range.max })
}
