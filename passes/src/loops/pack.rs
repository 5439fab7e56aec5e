//! Copying an operand into the order in which the register tiles read it.
//!
//! The copy is a row of panels, one for each register tile along the vector loop. Within a panel, the reduction loops
//! run over rows that are exactly one register tile wide, so the innermost loop reads straight through it.

use itertools::Itertools;
use ropt_dialects::arith::Expr;
use ropt_dialects::scf;
use ropt_ir::{AffineExpr, Builder, Size, Value};

use super::access::{Access, Source};
use super::nest::LoopNest;
use super::scratch::greatest_extent;
use super::tile::Formula;
use crate::graph::{Graph, Node, NodeIndex, Tensor};
use crate::schedule::{NestSchedule, Span};

#[derive(Clone)]
pub(super) struct Packed<'m> {
    /// Which of the body's reads.
    pub read: usize,
    pub buffer: Value<'m>,
    pub layout: Layout,
    /// False when the buffer still holds the right elements from the tile before.
    pub is_stale: Option<Value<'m>>,
    /// How far the operand moves from one tile to the next.
    pub tile_stride: Size,
}

#[derive(Clone)]
pub(super) struct Layout {
    /// For each loop; 0 if the operand does not depend on it.
    pub strides: Vec<i64>,
    /// The rows in one panel.
    depth: Size,
    pub size: i64,
}

/// The tensor of a node's read, by the read's number, and the row-major position in it.
pub(super) fn packed_read(graph: &Graph, id: NodeIndex, read: usize) -> (Tensor, AffineExpr) {
    let node = &graph[id];
    let (operand, index) = node.body().and_then(|body| body.reads().nth(read)).expect("the schedule is checked");
    (node.operands[operand], node.position(index, graph.shape(node.operands[operand])))
}

impl Layout {
    /// For a read at `position`, in a nest with `rank` parallel loops.
    pub fn new(position: &AffineExpr, spans: &[Span], rank: usize, schedule: &NestSchedule) -> Self {
        let vector = schedule.vector.expect("only vector operands are packed");
        let width = schedule.step(vector);
        let (mut strides, mut depth, mut size) = (vec![0; spans.len()], Size(1), Size(width));
        strides[vector] = 1;
        for dim in (rank..spans.len()).rev().filter(|&dim| position.uses(dim)) {
            let length = match (schedule.block.filter(|_| dim == rank), greatest_extent(spans[dim])) {
                (Some(block), whole) if !whole.is_at_most(block) => Size(block),
                (_, whole) => whole,
            };
            (strides[dim], depth, size) = (size.0, depth * length, size * length);
        }
        // A span that is clamped at its start shifts the panels, by less than one.
        let is_shifted = !spans[vector].is_aligned(width);
        size = size * (greatest_extent(spans[vector]).ceil_div(width) + i64::from(is_shifted));
        for dim in (0..rank).rev().filter(|&dim| dim != vector && position.uses(dim)) {
            (strides[dim], size) = (size.0, size * greatest_extent(spans[dim]));
        }
        Self { strides, depth, size: size.0 }
    }
}

impl<'m> Packed<'m> {
    /// Generates the copy for the nest's current block, and returns what to read instead of the operand.
    pub fn generate(&self, b: Builder<'m>, nest: &LoopNest<'_, 'm>) -> Source<'m> {
        let source = &nest.formula.reads[self.read];
        let Source::Memory(original) = source else { return source.clone() };
        let (Layout { strides, depth, .. }, loops) = (&self.layout, nest.spans.len());
        let vector = nest.schedule.vector.expect("only vector operands are packed");
        let origin = |dim: usize| nest.emitter.origin(nest.spans[dim]);
        let packed = Source::Memory(Access {
            buffer: self.buffer,
            base: (0..loops).fold(origin(vector) * (-*depth + 1).0, |base, dim| base - origin(dim) * strides[dim]),
            offset: (0..loops).fold(AffineExpr::default(), |offset, dim| offset + AffineExpr::dim(dim) * strides[dim]),
            panel: Some((vector, (*depth - 1).0)),
        });

        let mut unroll = vec![1; loops];
        unroll[vector] = nest.schedule.unroll[vector];
        let has_squares = |dim: usize| dim != vector && nest.spans[dim].longest() >= nest.schedule.lanes;
        if let Some(across) = (0..loops).find(|&dim| has_squares(dim) && original.offset.stride(dim) == Some(1)) {
            unroll[across] = nest.schedule.lanes;
        }
        let copy = Node::view(&[], (), &[], original.element());
        let copy = LoopNest {
            emitter: nest.emitter,
            schedule: &NestSchedule::plain(Some(vector), nest.schedule.lanes, unroll),
            sizes: nest.sizes.clone(),
            spans: (0..loops).map(|dim| if strides[dim] == 0 { Span::whole(1) } else { nest.spans[dim] }).collect_vec(),
            formula: Formula {
                body: copy.body().expect("a view has a body"),
                reads: vec![source.clone()],
                operands: Vec::new(),
            },
            targets: vec![packed.clone()],
            reduction: None,
            upcoming: Vec::new(),
        };
        // The copy takes the same steps along the vector loop as its reader, so both find a clamped vector in one place.
        let generate = |b| copy.elementwise(b, nest.tail(vector));
        match self.is_stale {
            _ if copy.is_empty() => {}
            Some(is_stale) => scf::when(Expr::new(b, is_stale), generate),
            None => generate(b),
        }
        packed
    }
}
