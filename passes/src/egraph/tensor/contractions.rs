//! Rules for contractions. They are exact for integers; for floats they need `fast-math`.
//!
//! The first three are one law: flatten two nodes into a single sum of products, and put the brackets elsewhere. For
//! example, let `A` and `B` be 100×100 and `v` a vector. `(A B) v` is `Σj Σk A[i,k] B[k,j] v[j]`, and takes 1,010,000
//! multiplies. Summing `B v` over `j` first gives `A (B v)`, which takes 20,000.

use egg::Id;
use itertools::Itertools;
use ropt_dialects::arith::ScalarOp::{ExtSI, ExtUI};
use ropt_ir::AffineExpr;

use super::products::{Factor, Sum, SumOfProducts};
use super::{EGraph, Expression, Rule};
use crate::graph::{Body, Node, typical_count};

/// A new form may be this many times more expensive than the one that it came from, in case it leads to a cheaper one.
const MAX_DETOUR: f64 = 4.0;
const MAX_LOOPS: usize = 12;
/// Each form of a node is tried with each form of its operand, so the number of forms must stay small.
const MAX_FORMS: usize = 16;

pub(super) const RULES: &[Rule] = &[
    // (A B) C = A (B C), and likewise for any two contractions
    Rule {
        name: "reorder-contractions",
        rewrite: |egraph, e| rebracket(egraph, e, |outer, inner| is_contraction(outer) && is_contraction(inner)),
    },
    // (A B) s = A (B s) = (A s) B, for a scale s that varies along the loops of only one operand
    Rule {
        name: "move-scale",
        rewrite: |egraph, e| {
            rebracket(egraph, e, |outer, inner| outer.reduction.is_empty() != inner.reduction.is_empty())
        },
    },
    // Σj (A B)[i, j] = A (Σj B[k, j])
    Rule {
        name: "move-sum-to-operand",
        rewrite: |egraph, e| {
            rebracket(egraph, e, |outer, inner| {
                outer.factors.len() == 1 && !outer.reduction.is_empty() && is_contraction(inner)
            })
        },
    },
    // A (B + C) = A B + A C, if B or C is a contraction, which may then be reordered
    Rule { name: "distribute-contraction", rewrite: distribute },
    // A B + A C = A (B + C)
    Rule { name: "factor-contractions", rewrite: factor },
];

fn is_contraction(products: &SumOfProducts) -> bool {
    products.factors.len() > 1 && !products.reduction.is_empty()
}

fn producers(egraph: &EGraph, factor: &Factor) -> Vec<SumOfProducts> {
    let Factor::Read(tensor, _) = factor else { return Vec::new() };
    SumOfProducts::all_of(egraph, *tensor).take(MAX_FORMS).collect()
}

/// Whether a factor holds integers that were narrower.
fn is_extended(egraph: &EGraph, factor: &Factor) -> bool {
    let Factor::Read(tensor, _) = factor else { return false };
    let extends = |body: &Body| [ExtSI, ExtUI].iter().any(|&op| body.applies(body.results()[0], op).is_some());
    egraph[*tensor].iter().any(|form| form.outline().and_then(Node::elementwise_body).is_some_and(extends))
}

/// Merges the classes in `equal` that are not yet known to equal `expression`, and returns the merged class.
fn united(egraph: &mut EGraph, expression: &Expression, mut equal: Vec<Id>) -> Option<Id> {
    let known = egraph.lookup(expression.clone());
    equal.retain(|&class| Some(egraph.find(class)) != known);
    equal.into_iter().reduce(|first, other| {
        egraph.union(first, other);
        first
    })
}

fn rebracket(
    egraph: &mut EGraph,
    expression: &Expression,
    accept: fn(&SumOfProducts, &SumOfProducts) -> bool,
) -> Option<Id> {
    let (outer, mut equal) = (SumOfProducts::of(egraph, expression)?, Vec::new());
    for (position, factor) in outer.factors.iter().enumerate() {
        for inner in producers(egraph, factor).into_iter().filter(|inner| accept(&outer, inner)) {
            let Some(flat) = outer
                .inlined(position, &inner)
                .filter(|flat| flat.factors.len() <= 3 && flat.loops().len() <= MAX_LOOPS)
            else {
                continue;
            };
            for chosen in (0..flat.factors.len()).combinations((flat.factors.len() - 1).max(1)) {
                let (part, rest, index) = flat.split(&chosen);
                let is_copy = |products: &SumOfProducts| products.factors.len() == 1 && products.reduction.is_empty();
                let is_cheap = part.points() + rest.points() <= MAX_DETOUR * (outer.points() + inner.points());
                // Scaled, integers would no longer be narrow enough for the instructions that multiply bytes.
                let widens = part.reduction.is_empty() && part.factors.iter().any(|it| is_extended(egraph, it));
                if is_cheap
                    && !widens
                    && typical_count(&part.shape) < 1e12
                    && !is_copy(&part)
                    && !is_copy(&rest)
                    && (rest.init.is_none() || !rest.reduction.is_empty())
                {
                    let part = Factor::Read(part.add_to(egraph), index);
                    equal.push(rest.with_factor(chosen[0], part).add_to(egraph));
                }
            }
        }
    }
    united(egraph, expression, equal)
}

fn distribute(egraph: &mut EGraph, expression: &Expression) -> Option<Id> {
    let outer = SumOfProducts::of(egraph, expression).filter(|outer| is_contraction(outer) && outer.init.is_none())?;
    let (position, index, sum) = outer.factors.iter().enumerate().find_map(|(position, factor)| {
        let Factor::Read(tensor, index) = factor else { return None };
        let has_contraction = |sum: &Sum| {
            sum.sides.iter().any(|side| {
                producers(egraph, side).iter().any(|inner| !inner.reduction.is_empty() || inner.factors.len() > 1)
            })
        };
        Some((position, index, egraph[*tensor].iter().filter_map(|form| Sum::of(egraph, form)).find(has_contraction)?))
    })?;
    let whole = AffineExpr::dims(outer.shape.len());
    let sides = sum
        .sides
        .each_ref()
        .map(|side| Factor::Read(outer.with_factor(position, side.at(index)).add_to(egraph), whole.clone()));
    Some(Sum { shape: outer.shape.clone(), sides, ..sum }.add_to(egraph))
}

fn factor(egraph: &mut EGraph, expression: &Expression) -> Option<Id> {
    let sum = Sum::of(egraph, expression)?;
    let whole =
        SumOfProducts { shape: sum.shape.clone(), reduction: Vec::new(), factors: Vec::new(), init: None, ty: sum.ty };
    let [lefts, rights] = sum.sides.each_ref().map(|side| {
        let alone = SumOfProducts { factors: vec![side.clone()], ..whole.clone() };
        producers(egraph, side)
            .iter()
            .filter(|inner| is_contraction(inner))
            .filter_map(|inner| alone.inlined(0, inner))
            .collect_vec()
    });
    let (left, right, position) = lefts.iter().cartesian_product(&rights).find_map(|(left, right)| {
        let differences = (0..left.factors.len()).filter(|&at| left.factors.get(at) != right.factors.get(at));
        let position = differences
            .exactly_one()
            .ok()
            .filter(|_| left.reduction == right.reduction && left.factors.len() == right.factors.len())?;
        Some((left, right, position))
    })?;
    let (loops, sides) = (left.loops(), [left, right].map(|side| &side.factors[position]));
    let used = sides.iter().flat_map(|side| side.loops()).unique().collect_vec();
    let at = (0..loops.len())
        .map(|dim| used.iter().position(|&old| old == dim).map_or(0.into(), AffineExpr::dim))
        .collect_vec();
    let shape = Some(used.iter().map(|&dim| loops[dim]).collect_vec()).filter(|shape| typical_count(shape) < 1e12)?;
    let both = Sum { shape, sides: sides.map(|side| side.at(&at)), ..sum }.add_to(egraph);
    Some(left.with_factor(position, Factor::Read(both, used.into_iter().map(AffineExpr::dim).collect())).add_to(egraph))
}
