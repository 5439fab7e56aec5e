//! What a node is, in a reader's words.

use itertools::Itertools;
use ropt_dialects::arith::ScalarOp;
use ropt_dialects::fixed::packed_dots;
use ropt_ir::{Size, Value};

use super::FlowOp;
use crate::graph::{Graph, Node, NodeIndex, Operation, Tensor, Term, TermKind};

/// All that can be said of a node without looking at others. `origins` has the [`origin`] of each of the graph's inputs.
pub(super) fn op(graph: &Graph, id: NodeIndex, origins: &[String]) -> FlowOp {
    let node = &graph[id];
    let arithmetic = terms(node).filter_map(|term| applied(term)?.name().split('.').next_back());
    FlowOp {
        kind: kind(node, origins).to_owned(),
        arithmetic: arithmetic.unique().collect(),
        results: node
            .elements
            .iter()
            .map(|ty| format!("{ty}[{}]", node.shape.iter().map(|&size| Size(size)).format(",")))
            .join(", "),
        reduction: node.reduction().iter().map(|&size| Size(size).typical()).collect(),
        location: graph.location(id).clone(),
        sources: if graph.needs_code(id) { graph.sources(id).cloned().sorted().collect() } else { Vec::new() },
        operands: Vec::new(),
        is_output: false,
        decisions: graph.decisions(id).map(|(name, value)| (name.to_owned(), value.clone())).collect(),
        choices: Vec::new(),
    }
}

/// Where a tensor from outside the graph comes from, such as `argument 2` or `from scf.while`.
pub(super) fn origin(value: Value) -> String {
    let block = value.block();
    match (value.producer(), block.arguments().iter().position(|&argument| argument == value)) {
        (None, Some(position)) if block.parent().name() == "func.func" => format!("argument {position}"),
        (producer, _) => format!("from {}", producer.unwrap_or(block.parent()).name()),
    }
}

pub(super) fn terms(node: &Node<Tensor>) -> impl Iterator<Item = &Term> {
    node.body().into_iter().flat_map(|body| body.terms())
}

pub(super) fn applied(term: &Term) -> Option<ScalarOp> {
    if let TermKind::Apply(op) = term.kind { Some(op) } else { None }
}

fn kind<'a>(node: &Node<Tensor>, origins: &'a [String]) -> &'a str {
    let multiplies = |op| {
        matches!(op, ScalarOp::MulF | ScalarOp::StrictMulF | ScalarOp::MulI) || packed_dots().any(|(dot, _)| dot == op)
    };
    match &node.operation {
        Operation::Input(position) => &origins[*position],
        Operation::Constant(_) => "constant",
        Operation::Pad { .. } => "pad",
        _ if node.as_fill().is_some() => "fill",
        _ if node.as_view().is_some() => "copy",
        _ if terms(node).any(|term| matches!(term.kind, TermKind::Lookup(_))) => "gather",
        _ if node.reduction().is_empty() => "map",
        Operation::Compute { body, .. }
            if body.reads().count() == 2 && terms(node).filter_map(applied).any(multiplies) =>
        {
            "contraction"
        }
        _ => "reduction",
    }
}
