//! Makes a stencil one expression, for a target that gets a vector's neighbours by shuffling registers.
//!
//! A small window is unrolled tap by tap, and a stage that is read at neighbouring columns is inlined at each. That
//! repeats work only in this IR: the back end computes an expression once, however many columns it occurs at.

use itertools::Itertools;
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{AffineExpr, Configurable, Number, Op, Pass, Result};

use super::elementwise::{Instance, fuse_where, is_needed_whole, pays};
use crate::Target;
use crate::graph::{Body, BodyBuilder, Graph, Node, NodeIndex, Operation, Tensor, TermKind, rewrite_ungrouped};
use crate::schedule::{MAX_INTERLEAVED, MAX_SHUFFLED_STRIDE, fits_integer_lanes};

const MAX_TAPS: i64 = 81;
const MAX_REACH: i64 = 16;
const MAX_TERMS: usize = 1000;

#[derive(Default)]
pub(crate) struct InlineStencils;

impl Configurable for InlineStencils {
    const NAME: &'static str = "ropt-inline-stencils";
    const SUMMARY: &'static str = "For a fixed-point target, unrolls small windows and inlines the stages of a filter that are read along its rows.";
}

impl Pass for InlineStencils {
    fn run(&self, root: Op) -> Result<()> {
        if Target::of(root)?.capabilities.unaligned_loads {
            return Ok(());
        }
        rewrite_ungrouped(root, |old| {
            let new =
                old.rebuilt(|new, id, node| Some(new.add_results(unrolled(new, node)?, old.location(id)))).pruned();
            let inlines = |graph: &Graph, id, sites: &[Instance]| {
                slides(graph, id, sites) || is_one_choice(graph, id) || pays(graph, id, sites)
            };
            Ok(fuse_where(&new, MAX_TERMS, inlines))
        })
    }
}

/// Whether only one node reads this one, and only at neighbouring columns.
fn slides(graph: &Graph, id: NodeIndex, sites: &[Instance]) -> bool {
    let (node, (host, first)) = (&graph[id], &sites[0]);
    let (Some(body), Some(last), Some(columns)) =
        (node.elementwise_body(), first.len().checked_sub(1), columns(&graph[*host].shape))
    else {
        return false;
    };
    let is_neighbour = |(other, at): &Instance| {
        let distance = (at[last].clone() - first[last].clone()).as_constant();
        other == host && at[..last] == first[..last] && distance.is_some_and(|distance| distance.abs() <= MAX_REACH)
    };
    let is_in_rows = |(operand, index): (usize, &[AffineExpr])| {
        matches!(node.position(index, graph.shape(node.operands[operand])).stride(last), Some(0 | 1))
    };
    sites.iter().all(is_neighbour)
        && first.iter().map(|at| at.stride(columns)).eq((0..=last).map(|dim| Some((dim == last).into())))
        && graph[*host].points() <= node.points() * graph[*host].shape[columns + 1..].iter().product::<i64>() as f64
        && graph[*host].elementwise_body().is_some_and(fits_integer_lanes)
        && fits_integer_lanes(body)
        && body.reads().all(is_in_rows)
        && body.terms().iter().all(|term| !matches!(&term.kind, TermKind::Index(at) if at.uses(last)))
        && !is_needed_whole(graph, id)
}

/// Whether the node is one of a few rows that its only reader takes turns between. That loop will be unrolled.
fn is_one_choice(graph: &Graph, id: NodeIndex) -> bool {
    let Ok(reader) = graph.consumers(id).unique().exactly_one().map(|reader| &graph[reader]) else { return false };
    let [Some(own), Some(body)] = [&graph[id], reader].map(Node::elementwise_body) else { return false };
    let chooses = |&dim: &usize| (2..=MAX_SHUFFLED_STRIDE).contains(&reader.shape[dim]) && body.only_chooses(dim);
    let choices: i64 = (0..reader.shape.len()).filter(chooses).map(|dim| reader.shape[dim]).product();
    choices > 1
        && reader.points() <= choices as f64 * graph[id].points()
        && body.reads().filter(|(operand, _)| reader.operands[*operand].node == id).count() == 1
        && [own, body].into_iter().all(|body| fits_integer_lanes(body) && body.indices().all(AffineExpr::is_linear))
        && !is_needed_whole(graph, id)
}

/// The dimension that vectors will run along. A short one after it is interleaved.
fn columns(shape: &[i64]) -> Option<usize> {
    match shape {
        [.., _, 2..=MAX_INTERLEAVED] => Some(shape.len() - 2),
        _ => shape.len().checked_sub(1),
    }
}

/// A reduction over a small window as an elementwise node, with each column of the window reduced first.
fn unrolled(graph: &Graph, node: &Node<Tensor>) -> Option<Node<Tensor>> {
    let (body, rank, window) =
        (node.body().filter(|body| fits_integer_lanes(body))?, node.shape.len(), node.reduction());
    let [(combiner, _)] = body.combiners()?[..] else { return None };
    let taps = window.iter().try_fold(1i64, |taps, &size| taps.checked_mul(size))?;
    let moves = |expr: &AffineExpr| {
        let dims = expr.used_dims();
        dims.first().is_some_and(|&dim| dim < rank) && dims.last().is_some_and(|&dim| dim >= rank)
    };
    let is_window = body.reads().any(|(_, index)| index.iter().any(moves));
    (is_window && (1..=MAX_TAPS).contains(&taps) && taps as usize * body.terms().len() <= MAX_TERMS).then_some(())?;

    let (ty, mut builder) = (node.elements[0], BodyBuilder::new(&node.shape));
    let columns = window.iter().rposition(|&size| size > 1).unwrap_or(0);
    let points = window.iter().map(|&size| 0..size).multi_cartesian_product().sorted_by_key(|point| point[columns]);
    let mut parts = Vec::new();
    for (_, column) in &points.chunk_by(|point| point[columns]) {
        let taps = column.map(|point| tap(graph, node, body, &point, &mut builder)).collect_vec();
        parts.push(combined(&mut builder, combiner, taps));
    }
    let init = node.inits()[0];
    if graph[init.node].as_fill() != combiner.identity(ty) {
        parts.push(builder.read(init, &AffineExpr::dims(rank), ty));
    }
    let result = combined(&mut builder, combiner, parts);
    Some(Node::map(&node.shape, &builder, &[result]))
}

fn combined(builder: &mut BodyBuilder<Tensor>, combiner: ScalarOp, terms: Vec<usize>) -> usize {
    terms.into_iter().reduce(|a, b| builder.apply(combiner, &[a, b], builder.term(a).ty)).expect("a window has taps")
}

/// What one point of the window contributes, with its weight as a number if the weights are constant.
fn tap(graph: &Graph, node: &Node<Tensor>, body: &Body, point: &[i64], builder: &mut BodyBuilder<Tensor>) -> usize {
    let at = [AffineExpr::dims(node.shape.len()), point.iter().map(|&at| at.into()).collect()].concat();
    let weight = |operand: Tensor, index: &[AffineExpr]| -> Option<Number> {
        let Operation::Constant(elements) = &graph[operand.node].operation else { return None };
        Some(elements.get(AffineExpr::linearize(index, graph.shape(operand)).as_constant()? as usize))
    };
    let terms = builder.splice(body, &node.operands, &at, |builder, term| match &term.kind {
        TermKind::Read(operand, index) => Some(builder.constant(weight(node.operands[*operand], index)?)),
        _ => None,
    });
    terms[body.combiners().expect("the caller has checked")[0].1]
}
