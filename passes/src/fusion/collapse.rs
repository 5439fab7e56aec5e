//! Loop collapsing: merges a short innermost loop with the one around it, so that vectors are full.
//!
//! An image of `[height, width, 4]` becomes `[height, width * 4]`. Only neighbouring dimensions are merged, so every
//! tensor keeps its bytes, and each consumer's index stays linear.

use itertools::Itertools;
use ropt_ir::{AffineExpr, Configurable, Op, Pass, Result, Size};

use crate::graph::{
    BodyBuilder, Graph, Node, Operation, Tensor, TermKind, compose, has_static_strides, rewrite_ungrouped,
};

/// A loop of this length fills the widest vectors well enough.
const LONG_ENOUGH: i64 = 48;

#[derive(Default)]
pub(crate) struct CollapseLoops;

impl Configurable for CollapseLoops {
    const NAME: &'static str = "ropt-collapse-loops";
    const SUMMARY: &'static str =
        "Merges a short innermost loop with the one around it, wherever all accesses stay linear.";
}

impl Pass for CollapseLoops {
    fn run(&self, root: Op) -> Result<()> {
        rewrite_ungrouped(root, |old| {
            // Each new tensor replaces its old one behind a reshape, which the next consumer looks through.
            Ok(old.rebuilt(|new, id, node| {
                old.needs_code(id).then_some(())?;
                let mut node = without_reshapes(new, node);
                while let Some(collapsed) = collapsed(new, &node) {
                    node = collapsed;
                }
                let results = new.add_results(node, old.location(id));
                Some(results.into_iter().map(|result| new.add_reshape(result, &old[id].shape)).collect())
            }))
        })
    }
}

/// `tensor` under another shape, with no reshape at all if that is the shape in which it was computed.
fn reshaped(graph: &mut Graph, tensor: Tensor, shape: &[i64]) -> Tensor {
    graph.add_reshape(graph.underlying(tensor), shape)
}

/// Reads each operand in the shape in which it was computed, where the index is then still linear.
fn without_reshapes(graph: &Graph, node: &Node<Tensor>) -> Node<Tensor> {
    let Some(body) = node.body() else { return node.clone() };
    let mut builder = BodyBuilder::new(&node.loops());
    let results = builder.inline(body, &node.operands, &AffineExpr::dims(node.loops().len()), |builder, term| {
        let TermKind::Read(operand, index) = &term.kind else { return None };
        let (tensor, source) = (node.operands[*operand], graph.underlying(node.operands[*operand]));
        let (to, from) = (graph.shape(tensor), graph.shape(source));
        let index = builder.simplified(&match Size::any_open(from) {
            true => compose(Node::reshape(to, source, from, term.ty).as_view()?, index),
            false => node.position(index, to).delinearize(from),
        });
        index.iter().all(has_static_strides).then(|| builder.read(source, &index, term.ty))
    });
    node.with_body(&builder, &results)
}

/// The node with one loop fewer.
fn collapsed(graph: &mut Graph, node: &Node<Tensor>) -> Option<Node<Tensor>> {
    let is_short = |sizes: &[i64]| matches!(sizes, [.., _, last] if (0..LONG_ENOUGH).contains(last));
    let (rank, loops) = (node.shape.len(), node.loops().len());
    if let Operation::Pad { low } = &node.operation {
        let source = graph.shape(node.operands[0]).to_vec();
        (is_short(&node.shape) && source.last() == node.shape.last()).then_some(())?;
        let mut low = low[..rank - 1].to_vec();
        low[rank - 2] = (Size(low[rank - 2]) * node.shape[rank - 1]).0;
        let operands = vec![reshaped(graph, node.operands[0], &merged(&source, rank - 2)), node.operands[1]];
        return Some(Node {
            operation: Operation::Pad { low },
            shape: merged(&node.shape, rank - 2),
            elements: node.elements.clone(),
            operands,
        });
    }
    // Only the first loop of a reduction can be blocked, so a reduction with a single read gains from having just one.
    let is_plain = node.reduction().len() > 1 && node.body()?.reads().count() == 1;
    let ends = [(is_short(&node.shape), rank), (is_short(node.reduction()) || is_plain, loops)];
    ends.into_iter().filter(|(pays, _)| *pays).find_map(|(_, end)| merge_loops(graph, node, end - 2))
}

fn merged(sizes: &[i64], outer: usize) -> Vec<i64> {
    [&sizes[..outer], &[Size::product(&sizes[outer..outer + 2]).0], &sizes[outer + 2..]].concat()
}

fn merge_loops(graph: &mut Graph, node: &Node<Tensor>, outer: usize) -> Option<Node<Tensor>> {
    let (old, loops) = (node.loops(), merged(&node.loops(), outer));
    let mut at = AffineExpr::dims(loops.len());
    at.splice(outer..=outer, AffineExpr::dim(outer).delinearize(&old[outer..outer + 2]));

    let (mut builder, mut is_linear) = (BodyBuilder::new(&loops), true);
    let results = builder.inline(node.body()?, &node.operands, &at, |builder, term| {
        let (operand, mut index) = match &term.kind {
            TermKind::Read(operand, index) => (node.operands[*operand], index.clone()),
            TermKind::Index(expr) => {
                is_linear &= has_static_strides(&builder.simplified(std::slice::from_ref(expr))[0]);
                return None;
            }
            _ => return None,
        };
        // Merge the operand's dimensions to match. A computed operand is left alone: a reshape would hide it from tile
        // fusion.
        let mut shape = graph.shape(operand).to_vec();
        let may_reshape = !graph.needs_code(graph.underlying(operand).node);
        while let Some(dim) =
            index.iter().position(|expr| !expr.is_linear()).filter(|dim| may_reshape && dim + 1 < index.len())
        {
            let both = AffineExpr::linearize(&index[dim..dim + 2], &shape[dim..dim + 2]);
            index.splice(dim..dim + 2, builder.simplified(&[both]));
            shape = merged(&shape, dim);
        }
        is_linear &= index.iter().all(has_static_strides);
        is_linear.then(|| builder.read(reshaped(graph, operand, &shape), &index, term.ty))
    });
    is_linear.then_some(())?;
    let (shape, reduction) = loops.split_at(node.shape.len() - usize::from(outer < node.shape.len()));
    let inits = node.inits().iter().map(|&init| reshaped(graph, init, shape)).collect_vec();
    Some(Node::reduce(shape, reduction, &builder, &results, &inits))
}
