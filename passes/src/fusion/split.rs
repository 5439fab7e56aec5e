//! Splitting a long reduction with few results, so that threads can share it.

use itertools::Itertools;
use ropt_ir::{AffineExpr, Configurable, Location, Op, Pass, Result};

use crate::graph::{BodyBuilder, Graph, Node, Tensor, rewrite_graphs};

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
        rewrite_graphs(root, |old| Ok(old.rebuilt(|new, id, node| split(new, node, old.location(id)))))
    }
}

fn split(graph: &mut Graph, node: &Node<Tensor>, location: &Location) -> Option<Vec<Tensor>> {
    let (body, rank, &length) = (node.body()?, node.shape.len(), node.reduction().first()?);
    let combiners = body.combiners()?;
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
    let identities =
        combiners.iter().zip(&node.elements).map(|((op, _), &ty)| op.identity(ty).expect("it is a combiner"));
    let identities = identities.map(|identity| graph.add(Node::fill(&shape, identity), location).into()).collect_vec();
    let partial = graph.add_results(section(&shape, size, AffineExpr::dim(0) * size, &identities), location);

    let mut builder = BodyBuilder::new(&[&node.shape[..], &[parts]].concat());
    let index = [vec![AffineExpr::dim(rank)], AffineExpr::dims(rank)].concat();
    let combine = |(result, (&(op, _), &ty)): (usize, (&(_, usize), _))| {
        let arguments = [builder.accumulator(result, ty), builder.read(partial[result], &index, ty)];
        builder.apply(op, &arguments, ty)
    };
    let results = combiners.iter().zip(&node.elements).enumerate().map(combine).collect_vec();
    let total = graph.add_results(Node::reduce(&node.shape, &[parts], &builder, &results, node.inits()), location);
    Some(match length - parts * size {
        0 => total,
        rest => graph.add_results(section(&node.shape, rest, (parts * size).into(), &total), location),
    })
}
