//! Padding, as a fill for each border that a tile touches and a copy of the middle.

use itertools::{Itertools, izip};
use ropt_ir::{AffineExpr, Builder, Size};

use super::access::{Place, Source};
use super::emitter::Emitter;
use super::nest::LoopNest;
use super::tile::Formula;
use crate::graph::{Graph, Node, NodeIndex};
use crate::schedule::{NestSchedule, Span};

pub(super) struct Pad<'a, 'm> {
    pub emitter: &'a Emitter<'m>,
    pub schedule: &'a NestSchedule,
    pub spans: &'a [Span],
    pub low: &'a [i64],
    pub target: Place<'m>,
    pub fill: Place<'m>,
    /// `None` if its producer has written it in place.
    pub source: Option<Place<'m>>,
}

impl<'m> Pad<'_, 'm> {
    pub fn generate(&self, b: Builder<'m>, graph: &Graph, id: NodeIndex) {
        let node = &graph[id];
        let identity = AffineExpr::dims(node.shape.len());
        let copy = Node::view(&[], (), &[], node.elements[0]);
        let write = |spans: Vec<Span>, source: Source<'m>| {
            let formula =
                Formula { body: copy.body().expect("a view has a body"), reads: vec![source], operands: Vec::new() };
            let targets = vec![self.target.at(&identity, &node.shape)];
            LoopNest {
                emitter: self.emitter,
                schedule: self.schedule,
                sizes: node.shape.clone(),
                spans,
                formula,
                targets,
                reduction: None,
                upcoming: Vec::new(),
            }
            .generate(b);
        };
        let mut middle = self.spans.to_vec();
        for (dim, (&low, &size)) in izip!(self.low, graph.shape(node.operands[0])).enumerate() {
            let high = (Size(low) + size).0;
            for (min, end) in [(0, low), (high, node.shape[dim])] {
                let mut border = middle.clone();
                border[dim] = border[dim].clamped(min, end);
                write(border, self.fill.at(&[], &node.shape));
            }
            middle[dim] = middle[dim].clamped(low, high);
        }
        if let Some(source) = &self.source {
            write(
                middle,
                source.shifted(&self.low.iter().map(|&low| (-Size(low)).0).collect_vec()).at(&identity, &node.shape),
            );
        }
    }
}
