//! The range of each integer tensor in a graph.

use std::collections::HashMap;

use itertools::Itertools;
use ropt_dialects::arith::Range;
use ropt_ir::{Interval, Scalar};

use crate::graph::{Body, Graph, Node, NodeIndex, Operation, Tensor, TermKind};

/// The range of each node for which more is known than its type.
pub(super) fn tensor_ranges(graph: &Graph) -> HashMap<NodeIndex, Range> {
    let mut ranges = HashMap::new();
    for id in graph.nodes() {
        let terms = graph[id].body().map(|body| term_ranges(graph, id, body, &ranges));
        ranges.extend(result_range(graph, id, terms.as_deref(), &ranges).map(|range| (id, range)));
    }
    ranges
}

fn range_of(graph: &Graph, tensor: Tensor, ranges: &HashMap<NodeIndex, Range>) -> Range {
    ranges.get(&tensor.node).copied().unwrap_or(Range::any(graph.element(tensor)))
}

pub(super) fn term_ranges(graph: &Graph, id: NodeIndex, body: &Body, ranges: &HashMap<NodeIndex, Range>) -> Vec<Range> {
    ranges_in(&graph[id], body, |tensor| ranges.get(&tensor.node).copied())
}

/// The range of each term of a node's body, given what is known of its operands.
pub(crate) fn ranges_in<T>(node: &Node<T>, body: &Body, known: impl Fn(&T) -> Option<Range>) -> Vec<Range> {
    let mut terms: Vec<Range> = Vec::new();
    for term in body.terms() {
        terms.push(match &term.kind {
            _ if term.ty.is_float() => Range::any(term.ty),
            TermKind::Constant(number) => Range::of(*number),
            TermKind::Read(operand, _) => known(&node.operands[*operand]).unwrap_or(Range::any(term.ty)),
            TermKind::Apply(op) => {
                op.range(&term.arguments.iter().map(|&argument| terms[argument]).collect_vec(), term.ty)
            }
            TermKind::Index(expr) => {
                let bounds = expr.bounds(&Interval::of_shape(&node.loops()));
                Range::new(term.ty, bounds.min.into(), bounds.max.into())
            }
            _ => Range::any(term.ty),
        });
    }
    terms
}

/// The range of a pad or of an elementwise node, if it is of integers.
fn result_range(
    graph: &Graph,
    id: NodeIndex,
    terms: Option<&[Range]>,
    ranges: &HashMap<NodeIndex, Range>,
) -> Option<Range> {
    let node =
        Some(&graph[id]).filter(|node| matches!(node.elements[..], [ty] if !ty.is_float() && ty != Scalar::Index))?;
    match node.operation {
        Operation::Pad { .. } => {
            node.operands.iter().map(|&operand| range_of(graph, operand, ranges)).reduce(Range::union)
        }
        _ => Some(terms?[node.elementwise_body()?.results()[0]]),
    }
}
