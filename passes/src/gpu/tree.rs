//! Splitting a long reduction into stages, so that it fills the device without atomics.

use itertools::{Itertools, izip};
use ropt_ir::{AffineExpr, Configurable, Interval, Location, Number, Op, Pass, Result, Scalar};

use super::product::Product;
use super::reads::{count, length, narrow_columns, reduces_rows};
use super::{Device, THREADS, div_ceil};
use crate::fusion::{combine_parts, identities};
use crate::graph::{BodyBuilder, Graph, Node, Operation, Tensor, Term, TermKind, rewrite_ungrouped};
use ropt_dialects::arith::{IntTest, ScalarOp};

/// The least that a part holds: of a row, which a block reduces; of a column, which a few threads do; of a product.
const MIN_ROW_PART: i64 = 16 << 10;
const MIN_COLUMN_PART: i64 = 128;
const MIN_PRODUCT_PART: i64 = 512;
const COLUMNS_IN_A_BLOCK: i64 = 128;
/// Parts of the innermost loop are multiples of this, to keep vectors aligned.
const GRAIN: i64 = 64;

#[derive(Default)]
pub(super) struct TreeReductions;

impl Configurable for TreeReductions {
    const NAME: &'static str = "ropt-tree-reductions";
    const SUMMARY: &'static str = "Splits a reduction with too few results for a GPU into parts, padded to one size, and a second stage over the parts.";
}

impl Pass for TreeReductions {
    fn run(&self, root: Op) -> Result<()> {
        let device = Device::of(root)?;
        rewrite_ungrouped(root, |old| Ok(old.rebuilt(|new, id, node| split(new, node, old.location(id), &device))))
    }
}

/// Each part has one iteration of the reduction loops before `dim`, and `size` iterations of that one.
struct Cut {
    dim: usize,
    size: i64,
}

fn cut(graph: &Graph, node: &Node<Tensor>, device: &Device) -> Option<Cut> {
    let is_product = Product::of(graph, node).is_some();
    let blocks = device.full_threads() / THREADS;
    let (wanted, least) = match narrow_columns(graph, node) {
        _ if is_product => (device.units * 64 * 64 / count(node), MIN_PRODUCT_PART),
        Some(columns) => (2 * blocks * columns / count(node), MIN_ROW_PART / columns),
        None if reduces_rows(graph, node) => (2 * blocks / count(node), MIN_ROW_PART),
        None => (blocks / div_ceil(count(node), COLUMNS_IN_A_BLOCK), MIN_COLUMN_PART),
    };
    let mut parts = Some(wanted.min(length(node) / least)).filter(|&parts| parts > 2)?;
    let (mut dim, sizes) = (0, node.reduction());
    while sizes[dim] < parts {
        (parts, dim) = (parts / sizes[dim], dim + 1);
    }
    let grain = if dim + 1 == sizes.len() && sizes[dim] >= parts * GRAIN { GRAIN } else { 1 };
    let ideal = div_ceil(sizes[dim], parts);
    let is_exact = |size: &i64| sizes[dim] % size == 0 && size % grain.min(sizes[dim] & -sizes[dim]).min(8) == 0;
    // Padding would hide a product's factors, and give a lookup or a division operands that the program never had.
    let is_partial = |term: &Term| match term.kind {
        TermKind::Apply(op) => op.divides(),
        _ => matches!(term.kind, TermKind::Lookup(_)),
    };
    let may_pad = !is_product && !node.body()?.terms().iter().any(is_partial);
    let padded = may_pad.then(|| div_ceil(ideal, grain) * grain);
    Some(Cut { dim, size: (ideal..2 * ideal).take(1 << 16).find(is_exact).or(padded)? })
}

fn split(graph: &mut Graph, node: &Node<Tensor>, location: &Location, device: &Device) -> Option<Vec<Tensor>> {
    let (body, rank, sizes) = (node.body()?, node.shape.len(), node.reduction());
    let combiners = body.combiners().filter(|_| !sizes.is_empty())?;
    let Cut { dim, size } = cut(graph, node, device)?;
    let parts = [&sizes[..dim], &[div_ceil(sizes[dim], size)]].concat();
    // The parts go where the second stage reads them as the first did: along rows, or down columns.
    let at_end = Product::of(graph, node).is_none() && reduces_rows(graph, node);
    let first_part = if at_end { rank } else { 0 };
    let shape = [&node.shape[..first_part], &parts, &node.shape[first_part..]].concat();
    let reduction = [&[size], &sizes[dim + 1..]].concat();
    let loops = [&shape[..], &reduction].concat();

    let mut at = AffineExpr::dims(loops.len());
    let part = at.drain(first_part..first_part + parts.len()).collect_vec();
    at[rank] = part[dim].clone() * size + at[rank].clone();
    at.splice(rank..rank, part[..dim].iter().cloned());

    let mut builder = BodyBuilder::new(&loops);
    let terms = builder.splice(body, &node.operands, &at, |builder, term| {
        let TermKind::Read(operand, index) = &term.kind else { return None };
        let (tensor, index) = padded(graph, node.operands[*operand], index, &loops, location)?;
        Some(builder.read(tensor, &index, term.ty))
    });
    let mut results = Vec::new();
    for (result, &(op, summand), &ty) in izip!(0.., &combiners, &node.elements) {
        let mut summand = terms[summand];
        if sizes[dim] % size != 0 {
            let compared = [builder.index(&at[rank + dim]), builder.constant(Number::int(Scalar::Index, sizes[dim]))];
            let is_real = builder.apply(ScalarOp::CmpI(IntTest::Slt), &compared, Scalar::I1);
            let identity = builder.constant(op.identity(ty)?);
            summand = builder.apply(ScalarOp::Select, &[is_real, summand, identity], ty);
        }
        let accumulator = builder.accumulator(result, ty);
        results.push(builder.apply(op, &[accumulator, summand], ty));
    }
    let inits = identities(graph, node, &shape, location);
    let partial = graph.add_results(Node::reduce(&shape, &reduction, &builder, &results, &inits), location);
    let second = combine_parts(node, &partial, &parts, first_part);
    Some(split(graph, &second, location, device).unwrap_or_else(|| graph.add_results(second, location)))
}

/// `tensor` with enough padding for `index`, and the index into that. `None` if it needs none.
fn padded(
    graph: &mut Graph,
    tensor: Tensor,
    index: &[AffineExpr],
    loops: &[i64],
    location: &Location,
) -> Option<(Tensor, Vec<AffineExpr>)> {
    let bounds = index.iter().map(|at| at.bounds(&Interval::of_shape(loops))).collect_vec();
    let low = bounds.iter().map(|bounds| (-bounds.min).max(0)).collect_vec();
    let shape = izip!(&low, &bounds, graph.shape(tensor)).map(|(low, at, &size)| low + size.max(at.max + 1));
    let shape = Some(shape.collect_vec()).filter(|shape| shape != graph.shape(tensor))?;
    let (element, index) = (graph.element(tensor), izip!(index, &low).map(|(at, &low)| at.clone() + low).collect());
    let fill = graph.add(Node::fill(&[], Number::int(element, 0)), location).into();
    let pad = Node { operation: Operation::Pad { low }, shape, elements: vec![element], operands: vec![tensor, fill] };
    Some((graph.add(pad, location).into(), index))
}
