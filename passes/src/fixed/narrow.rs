//! What the ranges of whole tensors allow: narrower storage, and division by multiplication.

use std::collections::HashMap;

use itertools::Itertools;
use ropt_dialects::arith::{Range, ScalarOp};
use ropt_dialects::fixed::Integer;
use ropt_ir::{AffineExpr, Configurable, Interval, Location, Number, Op, Pass, Result, Scalar};

use super::ranges::narrowest;
use crate::fusion::fuse_elementwise;
use crate::graph::{Body, BodyBuilder, Graph, Node, NodeIndex, Operation, Tensor, TermKind, rewrite_graphs};

#[derive(Default)]
pub(crate) struct NarrowTensors;

impl Configurable for NarrowTensors {
    const NAME: &'static str = "ropt-narrow-tensors";
    const SUMMARY: &'static str = "Stores each intermediate integer tensor in the least width that holds its range, and divides small numbers by multiplying.";
}

impl Pass for NarrowTensors {
    fn run(&self, root: Op) -> Result<()> {
        rewrite_graphs(root, |old| {
            let (mut ranges, mut has_narrowed) = (HashMap::new(), false);
            let new = old.rebuilt(|new, id, node| {
                let terms = old[id].body().map(|body| term_ranges(&old, id, body, &ranges));
                let range = result_range(&old, id, terms.as_deref(), &ranges);
                ranges.extend(range.map(|range| (id, range)));
                let divided = terms.and_then(|terms| without_divisions(node, &terms));
                let narrow = range.and_then(narrowest).map(|(integer, _)| integer);
                let Some(integer) =
                    narrow.filter(|integer| integer.ty < node.elements[0] && is_stored_for_reads(&old, id))
                else {
                    return Some(new.add_results(divided?, old.location(id)));
                };
                has_narrowed = true;
                let stored = truncated(new, divided.as_ref().unwrap_or(node), integer, old.location(id));
                Some(vec![cast(new, stored, integer.extension(), node.elements[0], old.location(id))])
            });
            // The extensions go into their consumers.
            Ok(if has_narrowed { fuse_elementwise(&new.pruned()) } else { new })
        })
    }
}

/// Whether the node takes memory, and all that use it could widen it as they read.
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

fn range_of(graph: &Graph, tensor: Tensor, ranges: &HashMap<NodeIndex, Range>) -> Range {
    ranges.get(&tensor.node).copied().unwrap_or(Range::any(graph.element(tensor)))
}

fn term_ranges(graph: &Graph, id: NodeIndex, body: &Body, ranges: &HashMap<NodeIndex, Range>) -> Vec<Range> {
    let mut terms: Vec<Range> = Vec::new();
    for term in body.terms() {
        terms.push(match &term.kind {
            _ if term.ty.is_float() => Range::any(term.ty),
            TermKind::Constant(number) => Range::of(*number),
            TermKind::Read(operand, _) => range_of(graph, graph[id].operands[*operand], ranges),
            TermKind::Apply(op) => {
                op.range(&term.arguments.iter().map(|&argument| terms[argument]).collect_vec(), term.ty)
            }
            TermKind::Index(expr) => {
                let bounds = expr.bounds(&Interval::of_shape(&graph[id].loops()));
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

fn cast(graph: &mut Graph, tensor: Tensor, op: ScalarOp, to: Scalar, location: &Location) -> Tensor {
    let shape = graph.shape(tensor).to_vec();
    let mut builder = BodyBuilder::new(&shape);
    let element = builder.read(tensor, &AffineExpr::dims(shape.len()), graph.element(tensor));
    let result = builder.apply(op, &[element], to);
    graph.add(Node::map(&shape, &builder, &[result]), location).into()
}

/// Adds `node` with its results cut to a type that holds them.
fn truncated(graph: &mut Graph, node: &Node<Tensor>, to: Integer, location: &Location) -> Tensor {
    let Some(body) = node.body() else {
        let narrow = |operand: &Tensor| match graph[operand.node].clone() {
            // An extension, such as this pass has just added, or a fill.
            source if source.elementwise_body().is_some_and(|body| body.terms().len() <= 2) => {
                truncated(graph, &source, to, location)
            }
            _ => cast(graph, *operand, ScalarOp::TruncI, to.ty, location),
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

/// `(m, s)` such that `x * m >> s` is `x / divisor` for all `x` up to `greatest`, and the product fits in 32 bits.
fn reciprocal(divisor: i128, greatest: i128) -> Option<(i64, i64)> {
    // With m = (2^s + e) / divisor, the quotient is too large by x e / (divisor 2^s), which must stay under 1 / divisor.
    let multiplier = |shift: i64| ((1 << shift) + divisor - 1) / divisor;
    let shift = (0..32).find(|&shift| greatest * (multiplier(shift) * divisor - (1 << shift)) < 1 << shift)?;
    (greatest * multiplier(shift) < 1 << 32).then_some((multiplier(shift) as i64, shift))
}

/// The node with multiplications for its divisions of small, non-negative `i32` by constants, if it has any.
fn without_divisions(node: &Node<Tensor>, ranges: &[Range]) -> Option<Node<Tensor>> {
    use ScalarOp::*;
    let body = node.body()?;
    let plans = body.terms().iter().map(|term| {
        let TermKind::Apply(op @ (DivSI | DivUI | RemSI | RemUI)) = term.kind else { return None };
        let divisor = ranges[term.arguments[1]].as_constant()?.signed();
        let (least, greatest) = ranges[term.arguments[0]].signed();
        (term.ty == Scalar::I32 && divisor > 0 && least >= 0).then_some(())?;
        Some((reciprocal(divisor.into(), greatest)?, matches!(op, RemSI | RemUI)))
    });
    let mut plans = Some(plans.collect_vec()).filter(|plans| plans.iter().any(Option::is_some))?.into_iter();
    let mut builder = BodyBuilder::new(&node.loops());
    let results = builder.inline(body, &node.operands, &AffineExpr::dims(node.loops().len()), |builder, term| {
        let ((multiplier, shift), is_remainder) = plans.next()??;
        let [multiplier, shift] = [multiplier, shift].map(|number| builder.constant(Number::int(term.ty, number)));
        let product = builder.apply(MulI, &[term.arguments[0], multiplier], term.ty);
        let quotient = builder.apply(ShRUI, &[product, shift], term.ty);
        let multiple = builder.apply(MulI, &[quotient, term.arguments[1]], term.ty);
        Some(if is_remainder { builder.apply(SubI, &[term.arguments[0], multiple], term.ty) } else { quotient })
    });
    Some(node.with_body(&builder, &results))
}

#[cfg(test)]
mod tests {
    use super::reciprocal;

    #[test]
    fn a_reciprocal_gives_each_quotient() {
        for (divisor, greatest) in
            itertools::iproduct!([1, 2, 3, 7, 9, 25, 49, 255, 1000], [1, 255, 2295, 12495, 40000])
        {
            let (multiplier, shift) = reciprocal(divisor, greatest).unwrap();
            assert!(
                (0..=greatest as i64).all(|x| (x * multiplier) >> shift == x / divisor as i64),
                "{divisor} {greatest}"
            );
        }
        assert_eq!(reciprocal(7, 1 << 20), None);
    }
}
