//! Makes all taps of a stencil read the same padded tensor.
//!
//! The e-graph rewrites a tap that never reaches the border to read the pad's source. Once that tap is fused with taps
//! that do reach the border, the only effect is that the source stays in memory beside the pad. This pass undoes it.

use itertools::{Itertools, izip};
use ropt_ir::{AffineExpr, Configurable, Op, Pass, Result};

use crate::graph::{BodyBuilder, Graph, Node, Operation, Tensor, TermKind, rewrite_ungrouped};

#[derive(Default)]
pub(crate) struct PreferPads;

impl Configurable for PreferPads {
    const NAME: &'static str = "ropt-prefer-pads";
    const SUMMARY: &'static str = "Makes an op that reads both a pad and its source read only the pad.";
}

impl Pass for PreferPads {
    fn run(&self, root: Op) -> Result<()> {
        rewrite_ungrouped(root, |old| {
            Ok(old.rebuilt(|new, id, node| Some(new.add_results(from_pads(new, node)?, old.location(id)))))
        })
    }
}

fn from_pads(graph: &Graph, node: &Node<Tensor>) -> Option<Node<Tensor>> {
    let pad_of = |source: usize| {
        node.operands.iter().find_map(|&pad| match &graph[pad.node].operation {
            Operation::Pad { low } if graph[pad.node].operands[0] == node.operands[source] => Some((pad, low)),
            _ => None,
        })
    };
    let body = node.body().filter(|body| body.reads().any(|(operand, _)| pad_of(operand).is_some()))?;
    let mut builder = BodyBuilder::new(&node.loops());
    let results = builder.inline(body, &node.operands, &AffineExpr::dims(node.loops().len()), |builder, term| {
        let TermKind::Read(operand, index) = &term.kind else { return None };
        let (pad, low) = pad_of(*operand)?;
        Some(builder.read(pad, &izip!(index, low).map(|(at, &low)| at.clone() + low).collect_vec(), term.ty))
    });
    Some(node.with_body(&builder, &results))
}
