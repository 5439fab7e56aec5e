//! Splitting a long reduction with few results, so that threads can share it.

use itertools::Itertools;
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{AffineExpr, Configurable, Location, Op, Pass, Result};

use crate::graph::{Body, BodyBuilder, Graph, Node, Tensor, rewrite_ungrouped};

/// The number of parts depends on the shape alone, so that results do not depend on the number of threads.
const MAX_PARTS: i64 = 32;
const MIN_POINTS_IN_A_PART: f64 = 32768.0;
/// With this many results or more, threads can share the results instead.
const ENOUGH_RESULTS: i64 = 16;
/// Results that lie side by side in the input are computed a vector at a time, and it takes more to go round.
const ENOUGH_NEIGHBOURS: i64 = 512;

#[derive(Default)]
pub(crate) struct SplitReductions;

impl Configurable for SplitReductions {
    const NAME: &'static str = "ropt-split-reductions";
    const SUMMARY: &'static str =
        "Splits a long reduction with few results into parts that can run in parallel, and a short one over the parts.";
}

impl Pass for SplitReductions {
    fn run(&self, root: Op) -> Result<()> {
        rewrite_ungrouped(root, |old| Ok(old.rebuilt(|new, id, node| split(new, node, old.location(id)))))
    }
}

fn split(graph: &mut Graph, node: &Node<Tensor>, location: &Location) -> Option<Vec<Tensor>> {
    let (body, rank, &length) = (node.body()?, node.shape.len(), node.reduction().first()?);
    body.combiners()?;
    let is_side_by_side = |(operand, index): (usize, &[AffineExpr])| {
        let position = node.position(index, graph.shape(node.operands[operand]));
        (0..rank).any(|dim| position.stride(dim) == Some(1))
    };
    let enough = if body.reads().any(is_side_by_side) { ENOUGH_NEIGHBOURS } else { ENOUGH_RESULTS };
    let parts = ((node.points() / MIN_POINTS_IN_A_PART) as i64).min(MAX_PARTS).min(length / 2);
    if node.shape.iter().product::<i64>() >= enough || parts < 2 {
        return None;
    }
    let parts = 1 << parts.ilog2();
    // Whole cache lines in each part, where it is long enough.
    let size = Some(length / parts / 64 * 64).filter(|&size| size >= 1024).unwrap_or(length / parts);

    // The body with the first reduction loop at `start`, in loops that have `before` more in front.
    let section = |shape: &[i64], first: i64, start: AffineExpr, inits: &[Tensor]| {
        let reduction = [&[first], &node.reduction()[1..]].concat();
        let loops = [shape, &reduction].concat();
        let mut at = AffineExpr::dims(loops.len()).split_off(shape.len() - rank);
        at[rank] = at[rank].clone() + start;
        let mut builder = BodyBuilder::new(&loops);
        let results = builder.inline(body, &node.operands, &at, |_, _| None);
        Node::reduce(shape, &reduction, &builder, &results, inits)
    };
    let shape = [&[parts], &node.shape[..]].concat();
    let identities = identities(graph, node, &shape, location);
    let partial = graph.add_results(section(&shape, size, AffineExpr::dim(0) * size, &identities), location);
    let total = graph.add_results(combine_parts(node, &partial, &[parts], 0), location);
    Some(match length - parts * size {
        0 => total,
        rest => graph.add_results(section(&node.shape, rest, (parts * size).into(), &total), location),
    })
}

/// For each result of a reduction that can be regrouped, a tensor full of its combiner's identity.
pub(crate) fn identities(graph: &mut Graph, node: &Node<Tensor>, shape: &[i64], location: &Location) -> Vec<Tensor> {
    let numbers = combiners(node).zip(&node.elements).map(|(op, &ty)| op.identity(ty).expect("it is a combiner"));
    numbers.map(|identity| graph.add(Node::fill(shape, identity), location).into()).collect()
}

/// The second stage of a split reduction. `partial` has the dimensions `parts` at position `at` of the node's shape.
pub(crate) fn combine_parts(node: &Node<Tensor>, partial: &[Tensor], parts: &[i64], at: usize) -> Node<Tensor> {
    let mut builder = BodyBuilder::new(&[&node.shape[..], parts].concat());
    let mut index = AffineExpr::dims(node.shape.len() + parts.len());
    index[at..].rotate_right(parts.len());
    let combine = |(result, (op, &ty))| {
        let arguments = [builder.accumulator(result, ty), builder.read(partial[result], &index, ty)];
        builder.apply(op, &arguments, ty)
    };
    let results = combiners(node).zip(&node.elements).enumerate().map(combine).collect_vec();
    Node::reduce(&node.shape, parts, &builder, &results, node.inits())
}

fn combiners(node: &Node<Tensor>) -> impl Iterator<Item = ScalarOp> {
    node.body().and_then(Body::combiners).into_iter().flatten().map(|(op, _)| op)
}
