//! Narrower storage for the tensors between nodes.

use ropt_dialects::arith::ScalarOp;
use ropt_dialects::fixed::Integer;
use ropt_ir::{AffineExpr, Configurable, Location, Op, Pass, Result};

use super::ranges::narrowest;
use super::tensor_ranges::tensor_ranges;
use crate::fusion::fuse_elementwise;
use crate::graph::{BodyBuilder, Graph, Node, NodeIndex, Operation, Tensor, TermKind, rewrite_ungrouped};

#[derive(Default)]
pub(crate) struct NarrowTensors;

impl Configurable for NarrowTensors {
    const NAME: &'static str = "ropt-narrow-tensors";
    const SUMMARY: &'static str = "Stores each intermediate integer tensor in the least width that holds its range.";
}

impl Pass for NarrowTensors {
    fn run(&self, root: Op) -> Result<()> {
        rewrite_ungrouped(root, |old| {
            let (ranges, mut has_narrowed) = (tensor_ranges(&old), false);
            let new = old.rebuilt(|new, id, node| {
                let (integer, _) = narrowest(*ranges.get(&id)?)?;
                (integer.ty < node.elements[0] && is_stored_for_reads(&old, id)).then_some(())?;
                has_narrowed = true;
                let stored = truncated(new, node, integer, old.location(id));
                Some(vec![new.add_cast(stored, integer.extension(), node.elements[0], old.location(id))])
            });
            // Fusion moves the extensions into their consumers.
            Ok(if has_narrowed { fuse_elementwise(&new.pruned()) } else { new })
        })
    }
}

/// Whether the node is stored in memory, and all its consumers could widen it as they read it.
fn is_stored_for_reads(graph: &Graph, id: NodeIndex) -> bool {
    let reads = |consumer: NodeIndex| {
        let is_padded = matches!(graph[consumer].operation, Operation::Pad { .. });
        (!is_padded || is_stored_for_reads(graph, consumer))
            && !graph.looks_up(consumer, id)
            && !graph.is_reshape(consumer)
            && graph[consumer].inits().iter().all(|init| init.node != id)
    };
    graph.needs_code(id) && graph[id].as_fill().is_none() && !graph.is_output(id) && graph.consumers(id).all(reads)
}

/// Adds `node` with its results cut to a type that holds them.
fn truncated(graph: &mut Graph, node: &Node<Tensor>, to: Integer, location: &Location) -> Tensor {
    let Some(body) = node.body() else {
        let narrow = |operand: &Tensor| match graph[operand.node].clone() {
            // An extension, such as this pass has just added, or a fill.
            source if source.elementwise_body().is_some_and(|body| body.terms().len() <= 2) => {
                truncated(graph, &source, to, location)
            }
            _ => graph.add_cast(*operand, ScalarOp::TruncI, to.ty, location),
        };
        let pad = Node { elements: vec![to.ty], ..node.map_operands(narrow) };
        return graph.add(pad, location).into();
    };
    let mut builder = BodyBuilder::new(&node.shape);
    let result = builder.inline(body, &node.operands, &AffineExpr::dims(node.shape.len()), |_, _| None)[0];
    let term = builder.term(result).clone();
    let result = match term.kind {
        TermKind::Apply(ScalarOp::ExtSI | ScalarOp::ExtUI) if builder.term(term.arguments[0]).ty == to.ty => {
            term.arguments[0]
        }
        _ => builder.apply(ScalarOp::TruncI, &[result], to.ty),
    };
    let narrow = graph.add(Node::map(&node.shape, &builder, &[result]), location).into();
    Some(graph.underlying(narrow)).filter(|&source| graph.shape(source) == node.shape).unwrap_or(narrow)
}
