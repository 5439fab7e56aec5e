//! Rules that move views and reductions towards their producers, so that less is computed.

use egg::Id;
use itertools::Itertools;
use ropt_dialects::arith::ScalarOp::*;
use ropt_ir::{AffineExpr, Number, Size};

use super::{EGraph, Expression, Rule, add};
use crate::graph::{BodyBuilder, Node, TermKind, typical_count};

pub(super) const RULES: &[Rule] = &[
    // transpose(A B) = Bᵀ Aᵀ, and likewise for any reduction and any view that keeps all its elements
    Rule {
        name: "transpose-through-reduction",
        rewrite: |egraph, e| view_of_reduction(egraph, e, |kept, all| kept == all),
    },
    // (A B)[a:b] = A[a:b] B, and likewise for any reduction and any view that drops elements
    Rule {
        name: "slice-through-reduction",
        rewrite: |egraph, e| view_of_reduction(egraph, e, |kept, all| kept.typical() < all.typical()),
    },
    // Σi Σj x = Σij x, if both have the same combiner and the inner one starts from its identity
    Rule { name: "merge-reductions", rewrite: merge },
    // max over j of x = x, and for integers Σj x = n x, if x does not depend on j
    Rule { name: "drop-idle-reduction", rewrite: drop_idle_loops },
];

/// The reductions with one result in a class.
fn reductions(egraph: &EGraph, class: Id) -> impl Iterator<Item = Node<Id>> {
    let is_reduction = |node: &Node<()>| !node.reduction().is_empty() && node.elements.len() == 1;
    egraph[class].iter().filter(move |form| form.outline().is_some_and(is_reduction)).filter_map(Expression::node)
}

/// The values of a reduction's loops when its result is read at `index`. Its reduction loops are numbered from `first`.
fn loops_at(index: &[AffineExpr], reduction: &[i64], first: usize) -> Vec<AffineExpr> {
    index.iter().cloned().chain((first..first + reduction.len()).map(AffineExpr::dim)).collect()
}

fn view_of_reduction(egraph: &mut EGraph, expression: &Expression, accept: fn(Size, Size) -> bool) -> Option<Id> {
    let view = expression.outline()?;
    let (index, source) = (view.as_view()?, &egraph[expression.operands[0]]);
    let repeats = (0..view.shape.len()).any(|dim| view.shape[dim] != 1 && !index.iter().any(|at| at.uses(dim)));
    let (kept, all) = (Size::product(&view.shape), Size::product(&source.data.shape));
    let is_wanted = accept(kept, all) && !repeats && !view.is_reshape_of(&source.data.shape);
    (is_wanted && index.iter().all(AffineExpr::is_linear)).then_some(())?;
    let producer = reductions(egraph, source.id).min_by(|a, b| a.points().total_cmp(&b.points()))?;
    // Overlapping slices would each sum the elements that they share, in different orders and so with different
    // rounding.
    let rounds = matches!(producer.body()?.combiners().as_deref(), Some([(AddF | MulF, _)]));
    if rounds && source.data.is_shared && kept != all && !egraph.analysis.fast_math {
        return None;
    }

    let reduction = producer.reduction();
    let mut builder = BodyBuilder::new(&[&view.shape, reduction].concat());
    let results =
        builder
            .inline(producer.body()?, &producer.operands, &loops_at(index, reduction, view.shape.len()), |_, _| None);
    let init = add(egraph, Node::view(&view.shape, producer.inits()[0], index, view.elements[0]));
    Some(add(egraph, Node::reduce(&view.shape, reduction, &builder, &results, &[init])))
}

fn merge(egraph: &mut EGraph, expression: &Expression) -> Option<Id> {
    let outline = expression.outline().filter(|node| !node.reduction().is_empty())?;
    let (body, ty) = (outline.body()?, outline.elements[0]);
    let [(op, term)] = body.combiners()?[..] else { return None };
    let TermKind::Read(operand, index) = &body.terms()[term].kind else { return None };
    let outer = expression.node()?;
    let splat = |class: Id| egraph[class].data.constant.as_ref()?.as_splat();
    // A sum from +0 differs from one from the identity, -0, only in never being -0. An outer sum from +0 never is
    // either.
    let acts_as_identity = |init: Number| {
        Some(init) == op.identity(ty) || (op == AddF && init.bits() == 0 && splat(outer.inits()[0]) == Some(init))
    };
    // A contraction is not merged, because it runs faster with its own register tiles.
    let is_plain = |inner: &Node<Id>| {
        inner.body().is_some_and(|body| body.terms().len() == 3 && body.combiners().is_some_and(|all| all[0].0 == op))
    };
    let inner = reductions(egraph, outer.operands[*operand])
        .find(|inner| is_plain(inner) && splat(inner.inits()[0]).is_some_and(acts_as_identity))?;

    let reduction = [outer.reduction(), inner.reduction()].concat();
    (outer.loops().len() + inner.reduction().len() <= 12 && outer.points() <= typical_count(&inner.shape))
        .then_some(())?;
    let mut builder = BodyBuilder::new(&[&outer.shape[..], &reduction].concat());
    let results = builder.inline(
        inner.body()?,
        &inner.operands,
        &loops_at(index, inner.reduction(), outer.loops().len()),
        |_, _| None,
    );
    Some(add(egraph, Node::reduce(&outer.shape, &reduction, &builder, &results, outer.inits())))
}

fn drop_idle_loops(egraph: &mut EGraph, expression: &Expression) -> Option<Id> {
    let node = expression.outline().filter(|node| !node.reduction().is_empty())?;
    let (body, loops, rank, ty) = (node.body()?, node.loops(), node.shape.len(), node.elements[0]);
    let is_used = |dim: &usize| {
        body.reads().flat_map(|(_, index)| index).any(|at| at.uses(*dim))
            || body.terms().iter().any(|term| matches!(&term.kind, TermKind::Index(expr) if expr.uses(*dim)))
    };
    let (kept, idle): (Vec<usize>, Vec<usize>) =
        (0..loops.len()).partition(|dim| *dim < rank || is_used(dim) || Size(loops[*dim]).is_open());
    let [(op, term)] = body.combiners().filter(|_| !idle.is_empty())?[..] else { return None };
    let multiply = match op {
        MaximumF | MinimumF | MaxSI | MinSI | MaxUI | MinUI | AndI | OrI => None,
        AddI => Some(MulI),
        AddF if egraph.analysis.fast_math => Some(MulF),
        _ => return None,
    };

    let (node, sizes) = (expression.node()?, kept.iter().map(|&dim| loops[dim]).collect_vec());
    let at = (0..loops.len())
        .map(|dim| kept.iter().position(|&old| old == dim).map_or(0.into(), AffineExpr::dim))
        .collect_vec();
    let mut builder = BodyBuilder::new(&sizes);
    let mut value = builder.splice(body, &node.operands, &at, |_, _| None)[term];
    if let Some(multiply) = multiply {
        let count =
            builder.constant(Number::int(ty, idle.iter().try_fold(1i64, |count, &dim| count.checked_mul(loops[dim]))?));
        value = builder.apply(multiply, &[value, count], ty);
    }
    let (reduction, init) = (&sizes[rank..], node.inits()[0]);
    let start =
        if reduction.is_empty() { builder.read(init, &AffineExpr::dims(rank), ty) } else { builder.accumulator(0, ty) };
    let result = builder.apply(op, &[start, value], ty);
    Some(add(
        egraph,
        Node::reduce(&node.shape, reduction, &builder, &[result], &[init][..usize::from(!reduction.is_empty())]),
    ))
}
