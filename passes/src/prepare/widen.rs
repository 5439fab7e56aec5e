//! Sums of 16-bit floats accumulate in `f32`.

use itertools::Itertools;
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{AffineExpr, Configurable, Location, Op, Pass, Result, Scalar};

use crate::graph::{self, BodyBuilder, Graph, Node, Segment, Tensor};

#[derive(Default)]
pub(crate) struct WidenSums;

impl Configurable for WidenSums {
    const NAME: &'static str = "ropt-widen-sums";
    const SUMMARY: &'static str = "Makes `f16` and `bf16` sums and contractions accumulate in `f32` and round once.";
}

impl Pass for WidenSums {
    fn run(&self, root: Op) -> Result<()> {
        // Only these ops are read into a graph, so that for all others the reference does not depend on the graph code.
        let may_sum_halves = |op: Op| {
            op.results().iter().any(|result| result.ty().element().is_some_and(Scalar::is_half))
                && op.indexing_maps().and_then(|mut maps| maps.pop()).is_some_and(|map| map.results.len() < map.dims)
        };
        Segment::for_each_where(root, may_sum_halves, |segment, old| {
            let new = old.rebuilt(|new, id, node| widened(new, node, old.location(id)));
            Ok(graph::write(&new, segment.builder(), &segment.inputs))
        })
    }
}

fn widened(graph: &mut Graph, node: &Node<Tensor>, location: &Location) -> Option<Vec<Tensor>> {
    let body = node.body().filter(|_| !node.reduction().is_empty())?;
    let combiners = body.combiners()?;
    let is_wanted = |result: usize| combiners[result].0 == ScalarOp::AddF && node.elements[result].is_half();
    let wanted = (0..combiners.len()).filter(|&result| is_wanted(result)).collect_vec();
    wanted.first()?;

    let mut builder = BodyBuilder::new(&node.loops());
    let terms = builder.splice(body, &node.operands, &AffineExpr::dims(node.loops().len()), |_, _| None);
    let (mut results, mut inits) =
        (body.results().iter().map(|&result| terms[result]).collect_vec(), node.inits().to_vec());
    for &result in &wanted {
        let mut extend = |term: usize| builder.apply(ScalarOp::ExtF, &[terms[term]], Scalar::F32);
        let summand = match body.applies(combiners[result].1, ScalarOp::MulF) {
            Some(factors) => {
                let factors = [extend(factors[0]), extend(factors[1])];
                builder.apply(ScalarOp::MulF, &factors, Scalar::F32)
            }
            None => extend(combiners[result].1),
        };
        let accumulator = builder.accumulator(result, Scalar::F32);
        results[result] = builder.apply(ScalarOp::AddF, &[accumulator, summand], Scalar::F32);
        inits[result] = graph.add_cast(inits[result], ScalarOp::ExtF, Scalar::F32, location);
    }
    let mut sums = graph.add_results(Node::reduce(&node.shape, node.reduction(), &builder, &results, &inits), location);
    for result in wanted {
        sums[result] = graph.add_cast(sums[result], ScalarOp::TruncF, node.elements[result], location);
    }
    Some(sums)
}
