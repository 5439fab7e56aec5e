//! Rules for constants.

use egg::Id;
use ropt_ir::{AffineExpr, Dense, Number, Size};

use super::{EGraph, Expression, Facts, Rule, add};
use crate::graph::{BodyBuilder, Node, TermKind};

/// The most term evaluations that folding one node may take. This bounds both compile time and code size.
const MAX_STEPS: f64 = 65536.0;
/// The limit for a node with no more points than its largest operand has elements, such as a scaled weight.
const MAX_STEPS_WITHOUT_GROWTH: f64 = 16_777_216.0;

pub(super) const RULES: &[Rule] = &[
    // f(x, c[i]) = f(x, k), where c is k everywhere or i is constant
    Rule { name: "embed-constant", rewrite: embed },
    // f(c) = the constant that it evaluates to
    Rule { name: "fold-constant-tensor", rewrite: evaluate },
];

fn element(facts: &Facts, index: &[i64]) -> Option<Number> {
    let mut position = 0;
    for (&at, &size) in index.iter().zip(&facts.shape) {
        position = position * size + Some(at).filter(|at| (0..size).contains(at))?;
    }
    Some(facts.constant.as_ref()?.get(position as usize))
}

fn embed(egraph: &mut EGraph, expression: &Expression) -> Option<Id> {
    expression.operands.iter().find(|&&operand| egraph[operand].data.constant.is_some())?;
    let (node, mut embedded) = (expression.node()?, false);
    let mut builder = BodyBuilder::new(&node.loops());
    let results =
        builder.inline(node.body()?, &node.operands, &AffineExpr::dims(node.loops().len()), |builder, term| {
            let (TermKind::Read(operand, _) | TermKind::Lookup(operand)) = term.kind else { return None };
            let facts = &egraph[node.operands[operand]].data;
            let number = facts.constant.as_ref()?.as_splat().or_else(|| {
                let TermKind::Read(_, index) = &term.kind else { return None };
                element(facts, &index.iter().map(AffineExpr::as_constant).collect::<Option<Vec<_>>>()?)
            })?;
            embedded = true;
            Some(builder.constant(number))
        });
    embedded.then(|| add(egraph, node.with_body(&builder, &results)))
}

fn evaluate(egraph: &mut EGraph, expression: &Expression) -> Option<Id> {
    let node = expression.outline()?;
    let facts = |operand: usize| &egraph[expression.operands[operand]].data;
    let largest = (0..expression.operands.len())
        .map(|operand| {
            facts(operand).constant.as_ref().map_or(0, |dense| dense.bytes().len() as i64 / dense.element().bytes())
        })
        .max();
    let grows = node.points() > largest? as f64;
    // As a constant, a broadcast would no longer show its readers that it does not depend on some of their loops.
    if grows && node.as_view().is_some() {
        return None;
    }
    // Readers can widen integers as they load them, and the constant would only be larger.
    let constants = (0..expression.operands.len()).filter_map(|operand| facts(operand).constant.as_ref());
    let bits = constants.max_by_key(|dense| dense.bytes().len()).map(|dense| dense.element().bits());
    let widens = node.reduction().is_empty() && node.elements.iter().all(|ty| !ty.is_float() && Some(ty.bits()) > bits);
    let limit = if grows || widens { MAX_STEPS } else { MAX_STEPS_WITHOUT_GROWTH };
    let body =
        node.body().filter(|body| node.elements.len() == 1 && node.points() * body.terms().len() as f64 <= limit)?;
    // A node without operands is a fill or an iota, which takes less memory as code.
    let operands = expression.operands.len();
    if operands == 0 || (0..operands).any(|operand| facts(operand).constant.is_none()) {
        return None;
    }
    let has_open_operand = (0..operands).any(|operand| Size::any_open(&facts(operand).shape));
    if has_open_operand || Size::any_open(&node.loops()) || body.indices().any(AffineExpr::is_open) {
        return None;
    }
    if egraph.lookup(expression.clone()).is_some_and(|class| egraph[class].data.constant.is_some()) {
        return None;
    }
    let mut elements = Vec::new();
    for outer in points(&node.shape) {
        let mut value =
            if node.reduction().is_empty() { Vec::new() } else { vec![element(facts(operands - 1), &outer)?] };
        for inner in points(node.reduction()) {
            value =
                body.evaluate(&[&outer[..], &inner].concat(), &value, |operand, index| element(facts(operand), index))?;
        }
        elements.push(value[0]);
    }
    Some(add(egraph, Node::constant(&node.shape, Dense::new(node.elements[0], elements))))
}

/// Each index of a shape, in row-major order.
fn points(shape: &[i64]) -> impl Iterator<Item = Vec<i64>> {
    itertools::Itertools::multi_cartesian_product(shape.iter().map(|&size| 0..size))
}
