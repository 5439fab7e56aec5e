//! When a processor splits a reduction: if it is long, and has too few results for the threads to share.

use ropt_ir::{Configurable, Op, Pass, Result, Size};

use super::split::{ReductionSplit, Stage, split_reductions};
use crate::graph::{Body, Graph, Node, Tensor, rewrite_ungrouped, typical_count};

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
        rewrite_ungrouped(root, |graph| Ok(split_reductions(&graph, choose)))
    }
}

fn choose(graph: &Graph, node: &Node<Tensor>, stage: Stage) -> Option<ReductionSplit> {
    let &length = node.reduction().first().filter(|_| stage == Stage::Original)?;
    let enough = if results_are_side_by_side(graph, node) { ENOUGH_NEIGHBOURS } else { ENOUGH_RESULTS };
    (typical_count(&node.shape) < enough as f64).then_some(())?;
    if Size(length).is_open() {
        // Parts of a fixed size, and as many as the length calls for.
        let points = typical_count(&node.shape) * typical_count(&node.reduction()[1..]);
        let size = ((MIN_POINTS_IN_A_PART / points) as u64).next_power_of_two() as i64;
        let may_be_long = size > 1 && Size(length).bounds().max >= 2 * size;
        return may_be_long.then(|| ReductionSplit::new(0, size, Size(length).floor_div(size).0));
    }
    let parts = ((node.points() / MIN_POINTS_IN_A_PART) as i64).min(MAX_PARTS).min(length / 2);
    (parts >= 2).then_some(())?;
    let parts = 1 << parts.ilog2();
    // A long part is a whole number of cache lines.
    let size = Some(length / parts / 64 * 64).filter(|&size| size >= 1024).unwrap_or(length / parts);
    Some(ReductionSplit::new(0, size, parts))
}

/// Whether neighbouring results of a reduction come from neighbours in memory, as the sums of columns do.
pub(super) fn results_are_side_by_side(graph: &Graph, node: &Node<Tensor>) -> bool {
    node.body().into_iter().flat_map(Body::reads).any(|(operand, index)| {
        let position = node.position(index, graph.shape(node.operands[operand]));
        (0..node.shape.len()).any(|dim| position.stride(dim) == Some(1))
    })
}
