//! How a node's reads lie in memory, which decides whether neighbouring threads can coalesce them.
//!
//! A *position* is the number of an element in row-major order. It is the same under every reshape.

use indexmap::IndexSet;
use ropt_ir::{AffineExpr, Atom, Size};

use super::{VECTOR_BYTES, typical};
use crate::fusion::Uses;
use crate::graph::{Graph, Node, NodeIndex, Tensor};

/// A reduction is unrolled in the thread that needs its result up to this length, and this number of terms in all.
const MAX_UNROLLED_LENGTH: i64 = 64;
const MAX_UNROLLED_TERMS: i64 = 512;
/// From this length on, a row is better read by a team, whose loads coalesce.
const MIN_TEAM_LENGTH: i64 = 8;
const MAX_NARROW_COLUMNS: i64 = 7;

/// The number of elements in each result.
pub(super) fn element_count<T>(node: &Node<T>) -> Size {
    Size::product(&node.shape)
}

/// The number of points that each element is reduced over.
pub(super) fn reduction_length<T>(node: &Node<T>) -> Size {
    Size::product(node.reduction())
}

/// The row-major position of a node's result, as a function of its loops.
pub(super) fn own_position<T>(node: &Node<T>) -> AffineExpr {
    node.position(&AffineExpr::dims(node.shape.len()), &node.shape)
}

/// The expression without the divisions by open sizes that cannot act in loops of the given sizes: `j / n` is 0 where
/// `j` is below `n`. Intervals cannot show that.
pub(super) fn without_idle_divisions(expr: AffineExpr, loops: &[i64]) -> AffineExpr {
    if expr.is_linear() || !expr.is_open() {
        return expr;
    }
    let term = |(atom, coefficient): &(Atom, i64)| {
        let (Atom::FloorDiv(inner, divisor) | Atom::Mod(inner, divisor)) = atom else {
            return AffineExpr::from(atom.clone()) * *coefficient;
        };
        let inner = without_idle_divisions((**inner).clone(), loops);
        let value = match (matches!(atom, Atom::Mod(..)), inner.stays_below(*divisor, loops)) {
            (true, true) => inner,
            (true, false) => inner.modulo(*divisor),
            (false, true) => AffineExpr::default(),
            (false, false) => inner.floor_div(*divisor),
        };
        value * *coefficient
    };
    expr.terms().iter().map(term).fold(expr.invariant_part().into(), |sum, term| sum + term)
}

/// The tensor, beneath any reshapes, and the row-major position of each affine read in a node's body.
pub(super) fn read_positions(graph: &Graph, node: &Node<Tensor>) -> Vec<(Tensor, AffineExpr)> {
    let position = |(operand, index): (usize, &[AffineExpr])| {
        (graph.underlying(node.operands[operand]), node.position(index, graph.shape(node.operands[operand])))
    };
    node.body().into_iter().flat_map(|body| body.reads()).map(position).collect()
}

/// The nodes that read `id`, directly or under another shape.
pub(super) fn readers(graph: &Graph, id: NodeIndex) -> IndexSet<NodeIndex> {
    Uses::of(graph, id, true).readers
}

/// The most elements of one of these tensors that fit in a vector.
pub(super) fn vector_width(graph: &Graph, tensors: impl IntoIterator<Item = Tensor>) -> i64 {
    let stored = tensors.into_iter().filter(|tensor| graph[tensor.node].as_fill().is_none());
    VECTOR_BYTES / stored.map(|tensor| graph.element(tensor).bytes()).max().unwrap_or(4)
}

/// Whether neighbours in memory belong to the same result of a reduction, rather than to neighbouring results.
pub(super) fn reduces_rows(graph: &Graph, node: &Node<Tensor>) -> bool {
    let size = |(tensor, _): &(Tensor, AffineExpr)| typical(element_count(&graph[tensor.node]));
    let largest = read_positions(graph, node).into_iter().max_by_key(size);
    let is_contiguous = |position: &AffineExpr, dim: usize| matches!(position.stride(dim), Some(1 | -1));
    match largest {
        _ if node.reduction().is_empty() => false,
        Some((_, position)) => !(0..node.shape.len()).any(|dim| is_contiguous(&position, dim)),
        None => true,
    }
}

/// The number of columns, if a long reduction runs down so few that each thread should take them all.
pub(super) fn narrow_columns(graph: &Graph, node: &Node<Tensor>) -> Option<i64> {
    let (last, &columns) = node.shape.iter().enumerate().next_back()?;
    let is_dense = |(_, position): &(Tensor, AffineExpr)| {
        position.stride(last) == Some(1) && position.stride(node.loops().len() - 1) == Some(columns)
    };
    let is_narrow = Size(columns).constant().is_some_and(|columns| (2..=MAX_NARROW_COLUMNS).contains(&columns))
        && typical(reduction_length(node)) > MAX_UNROLLED_LENGTH;
    (is_narrow && read_positions(graph, node).iter().any(is_dense) && !reduces_rows(graph, node)).then_some(columns)
}

/// Whether one thread computes each element with straight-line code.
pub(super) fn is_unrolled(graph: &Graph, node: &Node<Tensor>) -> bool {
    let Some(length) = reduction_length(node).constant() else { return false };
    let wants_team = node.reduction().last().is_some_and(|&last| last >= MIN_TEAM_LENGTH) && reduces_rows(graph, node);
    let terms = node.body().map_or(1, |body| body.terms().len() as i64);
    node.reduction().is_empty()
        || (length <= MAX_UNROLLED_LENGTH && length * terms <= MAX_UNROLLED_TERMS && !wants_team)
}

/// Whether many threads will share each result of a long reduction.
pub(crate) fn is_shared_by_a_team(graph: &Graph, node: &Node<Tensor>) -> bool {
    reduces_rows(graph, node) || narrow_columns(graph, node).is_some()
}
