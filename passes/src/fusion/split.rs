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
/// Results that lie side by side in the input are computed a vector at a time, so more are needed to keep every thread
/// busy.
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
    let &length = node.reduction().first()?;
    node.body()?.combiners()?;
    let enough = if results_are_side_by_side(graph, node) { ENOUGH_NEIGHBOURS } else { ENOUGH_RESULTS };
    let parts = ((node.points() / MIN_POINTS_IN_A_PART) as i64).min(MAX_PARTS).min(length / 2);
    if node.shape.iter().product::<i64>() >= enough || parts < 2 {
        return None;
    }
    let parts = 1 << parts.ilog2();
    // Whole cache lines in each part, where it is long enough.
    let size = Some(length / parts / 64 * 64).filter(|&size| size >= 1024).unwrap_or(length / parts);
    let cut = Cut { dim: 0, size, count: parts };
    Some(cut.apply(graph, node, location, &|graph, stage| graph.add_results(stage, location)))
}

/// Whether neighbouring results of a reduction come from neighbours in memory, as the sums of columns do.
pub(super) fn results_are_side_by_side(graph: &Graph, node: &Node<Tensor>) -> bool {
    node.body().into_iter().flat_map(Body::reads).any(|(operand, index)| {
        let position = node.position(index, graph.shape(node.operands[operand]));
        (0..node.shape.len()).any(|dim| position.stride(dim) == Some(1))
    })
}

/// How to split a reduction that can be regrouped. Reduction loop `dim` gives `count` parts of `size` iterations, for
/// each iteration of the reduction loops before it.
pub(super) struct Cut {
    pub dim: usize,
    pub size: i64,
    pub count: i64,
}

impl Cut {
    /// The node's results, from reductions that `add` puts into the graph: one for the parts, one for the iterations
    /// that no part has, and one that combines them.
    pub fn apply(
        &self,
        graph: &mut Graph,
        node: &Node<Tensor>,
        location: &Location,
        add: &dyn Fn(&mut Graph, Node<Tensor>) -> Vec<Tensor>,
    ) -> Vec<Tensor> {
        let (&Self { dim, size, count }, rank, sizes) = (self, node.shape.len(), node.reduction());
        let section = |shape: &[i64], reduction: &[i64], at: &[AffineExpr], inits: &[Tensor]| {
            let mut builder = BodyBuilder::new(&[shape, reduction].concat());
            let results = builder.inline(node.body().expect("a reduction has a body"), &node.operands, at, |_, _| None);
            Node::reduce(shape, reduction, &builder, &results, inits)
        };
        let parts = [&sizes[..dim], &[count]].concat();
        let (shape, reduction) = ([&parts[..], &node.shape].concat(), [&[size], &sizes[dim + 1..]].concat());
        let mut at = AffineExpr::dims(shape.len() + reduction.len());
        let part = at.drain(..parts.len()).collect_vec();
        at[rank] = part[dim].clone() * size + at[rank].clone();
        at.splice(rank..rank, part[..dim].iter().cloned());
        let identities = identities(graph, node, &shape, location);
        let partial = add(graph, section(&shape, &reduction, &at, &identities));

        let mut total = combine_parts(node, &partial, &parts, 0);
        // The rest goes first, since a large total would swallow the low bits of each of its terms.
        if let rest @ 1.. = sizes[dim] - count * size {
            let (mut reduction, mut at) = (sizes.to_vec(), AffineExpr::dims(rank + sizes.len()));
            (reduction[dim], at[rank + dim]) = (rest, at[rank + dim].clone() + count * size);
            let starts = add(graph, section(&node.shape, &reduction, &at, node.inits()));
            total.operands.splice(total.operands.len() - starts.len().., starts);
        }
        add(graph, total)
    }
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
