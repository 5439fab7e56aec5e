//! Rewrites scattered reads into the few shuffles that a vector unit without gathers does have.
//!
//! Such a unit can interleave up to eight vectors as it stores them, and look bytes up in a table that it holds in
//! registers. So:
//!
//! - A loop that reads at `i / 2` and `i % 2`, as an upsampling does, is split into two. The inner one is unrolled, and
//!   its results are interleaved.
//! - A transpose is a chain of interleaves. Seen as `[8, n]`, a block of rows interleaves into `[n, 8]`, which moves the
//!   top digit of the row's number behind the column's. When all digits have moved, the block is transposed.
//! - The index into a small table of bytes is narrowed to a byte.

use std::collections::HashMap;

use itertools::Itertools;
use num_integer::div_ceil;
use ropt_dialects::arith::ScalarOp::{ExtSI, ExtUI, IndexCast, MaxSI, MinSI, TruncI};
use ropt_dialects::fixed::MAX_TABLE_BYTES;
use ropt_ir::Scalar::{I8, I32, Index};
use ropt_ir::{AffineExpr, Atom, Configurable, Location, Number, Op, Pass, Result};

use crate::Target;
use crate::graph::{BodyBuilder, Graph, Node, NodeIndex, Operation, Tensor, TermKind, compose, rewrite_ungrouped};
use crate::schedule::{MAX_INTERLEAVED, MAX_SHUFFLED_STRIDE, fits_integer_lanes};

/// An upsampling in two dimensions shows its second division only once the first is gone.
const ROUNDS: usize = 3;
/// How often each element must be read. The chain moves all of them, so it is no way to fetch a few columns. And a
/// reduction may instead run its vectors along the rows.
const MIN_USES_IN_A_MAP: f64 = 0.25;
const MIN_USES_IN_A_REDUCTION: f64 = 16.0;

#[derive(Default)]
pub(crate) struct PlanInterleaves;

impl Configurable for PlanInterleaves {
    const NAME: &'static str = "ropt-plan-interleaves";
    const SUMMARY: &'static str =
        "For a target without gathers, splits the loops of upsamplings, and narrows the indices of small tables.";
}

impl Pass for PlanInterleaves {
    fn run(&self, root: Op) -> Result<()> {
        if Target::of(root)?.capabilities.gathers {
            return Ok(());
        }
        rewrite_ungrouped(root, |old| {
            let mut graph = old.rebuilt(|new, id, node| {
                let narrowed = with_byte_indices(new, node)?;
                Some(new.add_results(narrowed, old.location(id)))
            });
            for _ in 0..ROUNDS {
                let mut has_split = false;
                let new =
                    graph.rebuilt(|new, id, node| split(new, node, graph.location(id)).inspect(|_| has_split = true));
                if !has_split {
                    break;
                }
                graph = super::fuse_elementwise(&new.pruned());
            }
            Ok(graph)
        })
    }
}

fn with_byte_indices(graph: &Graph, node: &Node<Tensor>) -> Option<Node<Tensor>> {
    let (body, loops, mut has_table) = (node.body()?, node.loops(), false);
    let mut builder = BodyBuilder::new(&loops);
    let results = builder.inline(body, &node.operands, &AffineExpr::dims(loops.len()), |builder, term| {
        let (&TermKind::Lookup(operand), &[index]) = (&term.kind, &term.arguments[..]) else { return None };
        let table = node.operands[operand];
        (term.ty == I8 && (1..=MAX_TABLE_BYTES).contains(&graph.shape(table)[0])).then_some(())?;
        let mut index = as_word(builder, index)?;
        index = match builder.term(index).clone() {
            word if word.kind == TermKind::Apply(ExtUI) && builder.term(word.arguments[0]).ty == I8 => {
                word.arguments[0]
            }
            _ => builder.apply(TruncI, &[index], I8),
        };
        index = builder.apply(ExtUI, &[index], I32);
        index = builder.apply(IndexCast, &[index], Index);
        has_table = true;
        Some(builder.lookup(table, &[index], I8))
    });
    has_table.then(|| node.with_body(&builder, &results))
}

/// An index or a 64-bit integer as an `i32`, if it only extends and clamps narrower numbers.
fn as_word(builder: &mut BodyBuilder<Tensor>, position: usize) -> Option<usize> {
    let term = builder.term(position).clone();
    let source_bits = term.arguments.first().map(|&source| builder.term(source).ty.bits());
    match term.kind {
        _ if term.ty == I32 => Some(position),
        TermKind::Constant(number) => {
            Some(builder.constant(Number::int(I32, i32::try_from(number.signed()).ok()?.into())))
        }
        TermKind::Apply(op @ (ExtSI | ExtUI)) if source_bits < Some(32) => {
            Some(builder.apply(op, &term.arguments, I32))
        }
        TermKind::Apply(ExtSI | IndexCast) if source_bits >= Some(32) => as_word(builder, term.arguments[0]),
        TermKind::Apply(op @ (MinSI | MaxSI)) => {
            let operands = [as_word(builder, term.arguments[0])?, as_word(builder, term.arguments[1])?];
            Some(builder.apply(op, &operands, I32))
        }
        _ => None,
    }
}

/// The tensor that a read sees through any reshapes, and the index into it.
fn behind_reshapes(graph: &Graph, mut tensor: Tensor, index: &[AffineExpr]) -> (Tensor, Vec<AffineExpr>) {
    let mut index = index.to_vec();
    while let Some(view) = graph[tensor.node].as_view().filter(|_| graph.is_reshape(tensor.node)) {
        (tensor, index) = (graph[tensor.node].operands[0], compose(view, &index));
    }
    (tensor, index)
}

/// Splits a loop of an elementwise node whose counter is divided by a small number. The result is reshaped back.
fn split(graph: &mut Graph, node: &Node<Tensor>, location: &Location) -> Option<Vec<Tensor>> {
    let body = node.elementwise_body().filter(|body| fits_integer_lanes(body) && !graph.is_open())?;
    let is_reshape = node.as_view().is_some() && node.is_reshape_of(graph.shape(node.operands[0]));
    let divided = |(atom, _): &(Atom, i64)| match atom {
        Atom::FloorDiv(inner, ways @ 2..=MAX_SHUFFLED_STRIDE) => Some((inner.variable_part().as_dim()?, *ways)),
        _ => None,
    };
    let loops = BodyBuilder::<Tensor>::new(&node.shape);
    let indices = body
        .reads()
        .flat_map(|(operand, index)| loops.simplified(&behind_reshapes(graph, node.operands[operand], index).1));
    let mut divisions = indices.flat_map(|at| at.terms().iter().filter_map(divided).collect_vec());
    let (dim, ways) = divisions.find(|&(dim, ways)| !is_reshape && node.shape[dim] % ways == 0)?;

    let shape = [&node.shape[..dim], &[node.shape[dim] / ways, ways], &node.shape[dim + 1..]].concat();
    let mut at = AffineExpr::dims(shape.len());
    at[dim] = AffineExpr::dim(dim) * ways + at.remove(dim + 1);
    let mut builder = BodyBuilder::new(&shape);
    let results = builder.inline(body, &node.operands, &at, |builder, term| {
        let TermKind::Read(operand, index) = &term.kind else { return None };
        let (tensor, index) = behind_reshapes(graph, node.operands[*operand], index);
        let index = builder.simplified(&index);
        Some(builder.read(tensor, &index, term.ty))
    });
    let results = graph.add_results(Node::map(&shape, &builder, &results), location);
    Some(results.into_iter().map(|result| graph.add_reshape(result, &node.shape)).collect())
}

#[derive(Default)]
pub(crate) struct ExpandTransposes;

impl Configurable for ExpandTransposes {
    const NAME: &'static str = "ropt-expand-transposes";
    const SUMMARY: &'static str = "For a target without gathers, transposes tensors by a chain of interleaves.";
}

impl Pass for ExpandTransposes {
    fn run(&self, root: Op) -> Result<()> {
        let target = Target::of(root)?;
        if target.capabilities.gathers {
            return Ok(());
        }
        rewrite_ungrouped(root, |old| {
            let mut transposes = Transposes { target: &target, made: HashMap::new() };
            Ok(old.rebuilt(|new, id, node| transposes.read_by(new, &old, id, node)))
        })
    }
}

struct Transposes<'a> {
    target: &'a Target,
    /// For a tensor and one of its dimensions, the blocks that [`blocks`] made.
    made: HashMap<(Tensor, usize), Tensor>,
}

impl Transposes<'_> {
    /// The node with each read down a column replaced by one along a row of transposed blocks.
    fn read_by(&mut self, new: &mut Graph, old: &Graph, id: NodeIndex, node: &Node<Tensor>) -> Option<Vec<Tensor>> {
        let body = node.body().filter(|body| fits_integer_lanes(body) && !old.is_open())?;
        let loops = node.loops();
        let columns = node.shape.iter().rposition(|&size| size > 1).filter(|&dim| node.shape[dim] > MAX_INTERLEAVED)?;
        let (mut builder, mut has_transposed) = (BodyBuilder::new(&loops), false);
        let results = builder.inline(body, &node.operands, &AffineExpr::dims(loops.len()), |builder, term| {
            let TermKind::Read(operand, index) = &term.kind else { return None };
            let (tensor, dim) =
                (node.operands[*operand], index.iter().positions(|at| at.uses(columns)).exactly_one().ok()?);
            let shape = new.shape(tensor).to_vec();
            let is_scattered = shape[dim + 1..].iter().product::<i64>() > MAX_SHUFFLED_STRIDE;
            let uses = node.points() / new.typical_count(tensor);
            let pays = uses >= if node.reduction().is_empty() { MIN_USES_IN_A_MAP } else { MIN_USES_IN_A_REDUCTION };
            (is_scattered && pays && index[dim].as_dim() == Some(columns)).then_some(())?;
            let target = self.target;
            let blocks =
                *self.made.entry((tensor, dim)).or_insert_with(|| blocks(new, target, tensor, dim, old.location(id)));
            let side = *new.shape(blocks).last()?;
            let row = &index[dim];
            let index = [&index[..dim], &[row.clone().floor_div(side)], &index[dim + 1..], &[row.clone().modulo(side)]]
                .concat();
            has_transposed = true;
            let index = builder.simplified(&index);
            Some(builder.read(blocks, &index, term.ty))
        });
        has_transposed.then(|| new.add_results(node.with_body(&builder, &results), old.location(id)))
    }
}

/// Takes `[.., rows, columns..]` to `[.., rows / side, columns.., side]`, where `side` rows fill a register at most.
fn blocks(graph: &mut Graph, target: &Target, mut tensor: Tensor, dim: usize, location: &Location) -> Tensor {
    let (mut shape, element) = (graph.shape(tensor).to_vec(), graph.element(tensor));
    let side = target.lanes(element).min((shape[dim] as u64).next_power_of_two() as i64);
    let count = div_ceil(shape[dim], side);
    if count * side > shape[dim] {
        shape[dim] = count * side;
        let zero = graph.add(Node::fill(&[], Number::int(element, 0)), location).into();
        let operation = Operation::Pad { low: vec![0; shape.len()] };
        let pad = Node { operation, operands: vec![tensor, zero], shape: shape.clone(), elements: vec![element] };
        tensor = graph.add(pad, location).into();
    }
    let (all_blocks, block) =
        (shape[..dim].iter().product::<i64>() * count, side * shape[dim + 1..].iter().product::<i64>());
    let mut rows_left = side;
    while rows_left > 1 {
        // Two stages of four are as quick as one of eight and one of two, and need fewer registers.
        let ways = if rows_left == 16 { 4 } else { rows_left.min(MAX_INTERLEAVED) };
        let source = graph.add_reshape(tensor, &[all_blocks, ways, block / ways]);
        let interleaved =
            Node::view(&[all_blocks, block / ways, ways], source, &[0, 2, 1].map(AffineExpr::dim), element);
        (tensor, rows_left) = (graph.add(interleaved, location).into(), rows_left / ways);
    }
    graph.add_reshape(tensor, &[&shape[..dim], &[count], &shape[dim + 1..], &[side]].concat())
}
