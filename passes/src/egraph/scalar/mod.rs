//! The e-graph of one node's body.

mod casts;
mod floats;
mod integers;

use std::collections::HashMap;

use egg::{Analysis, DidMerge, Id, Language};
use itertools::Itertools;
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{Configurable, Context, Number, Op, Pass, Result, Scalar};

use super::extract::extract;
use super::saturate;
use crate::graph::{BodyBuilder, Node, Tensor, Term, TermKind, rewrite_graphs};

type EGraph = egg::EGraph<Expression, Constants>;
type Rule = super::Rule<Expression, Constants>;

#[derive(Default)]
pub(crate) struct RewriteScalars;

impl Configurable for RewriteScalars {
    const NAME: &'static str = "ropt-rewrite-scalars";
    const SUMMARY: &'static str =
        "Simplifies the body of each linalg op in an e-graph, by rules that keep every bit of the result.";
}

impl Pass for RewriteScalars {
    fn run(&self, root: Op) -> Result<()> {
        rewrite_graphs(root, |old| {
            Ok(old.rebuilt(|new, id, node| Some(new.add_results(rewrite(node, root.context())?, old.location(id)))))
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Expression {
    kind: TermKind,
    ty: Scalar,
    arguments: Vec<Id>,
}

impl Expression {
    fn op(&self) -> Option<ScalarOp> {
        if let TermKind::Apply(op) = self.kind { Some(op) } else { None }
    }

    /// The arguments, if this applies `op`.
    fn of<const N: usize>(&self, op: ScalarOp) -> Option<[Id; N]> {
        self.arguments[..].try_into().ok().filter(|_| self.op() == Some(op))
    }
}

impl Language for Expression {
    type Discriminant = std::mem::Discriminant<TermKind>;

    fn discriminant(&self) -> Self::Discriminant {
        std::mem::discriminant(&self.kind)
    }

    fn matches(&self, other: &Self) -> bool {
        self.kind == other.kind && self.ty == other.ty && self.arguments.len() == other.arguments.len()
    }

    fn children(&self) -> &[Id] {
        &self.arguments
    }

    fn children_mut(&mut self) -> &mut [Id] {
        &mut self.arguments
    }
}

/// Folds constants as classes form.
#[derive(Default)]
struct Constants;

#[derive(Debug)]
struct Facts {
    ty: Scalar,
    constant: Option<Number>,
}

impl Analysis<Expression> for Constants {
    type Data = Facts;

    fn make(egraph: &mut EGraph, expression: &Expression, _: Id) -> Facts {
        let arguments: Option<Vec<Number>> = expression.arguments.iter().map(|&a| egraph[a].data.constant).collect();
        let constant = match expression.kind {
            TermKind::Constant(number) => Some(number),
            TermKind::Apply(op) => arguments.and_then(|arguments| op.evaluate(&arguments, expression.ty)),
            _ => None,
        };
        Facts { ty: expression.ty, constant }
    }

    fn merge(&mut self, ours: &mut Facts, theirs: Facts) -> DidMerge {
        egg::merge_option(&mut ours.constant, theirs.constant, |_, _| DidMerge(false, false))
    }

    fn modify(egraph: &mut EGraph, class: Id) {
        if let Some(number) = egraph[class].data.constant {
            let literal = constant(egraph, number);
            egraph.union(class, literal);
        }
    }
}

fn constant(egraph: &mut EGraph, number: Number) -> Id {
    egraph.add(Expression { kind: TermKind::Constant(number), ty: number.ty(), arguments: Vec::new() })
}

fn apply(egraph: &mut EGraph, op: ScalarOp, arguments: &[Id], ty: Scalar) -> Id {
    egraph.add(Expression { kind: TermKind::Apply(op), ty, arguments: arguments.to_vec() })
}

/// The arguments of some node of `class` that applies `op`.
fn find<const N: usize>(egraph: &EGraph, class: Id, op: ScalarOp) -> Option<[Id; N]> {
    egraph[class].iter().find_map(|expression| expression.of(op))
}

/// `(x, c)` for `op(x, c)` with a constant `c`, and for `op(c, x)` if the op commutes.
fn with_constant(egraph: &EGraph, expression: &Expression, op: ScalarOp) -> Option<(Id, Number)> {
    let [left, right] = expression.of(op)?;
    let swapped = || Some((right, egraph[left].data.constant?)).filter(|_| op.identity(expression.ty).is_some());
    egraph[right].data.constant.map(|number| (left, number)).or_else(swapped)
}

fn rewrite(node: &Node<Tensor>, context: &Context) -> Option<Node<Tensor>> {
    let body = node.body().filter(|body| body.only_term().is_none())?;
    let (mut egraph, mut classes) = (EGraph::default(), Vec::new());
    for Term { kind, ty, arguments } in body.terms() {
        let arguments = arguments.iter().map(|&argument| classes[argument]).collect();
        classes.push(egraph.add(Expression { kind: kind.clone(), ty: *ty, arguments }));
    }
    let egraph = saturate(egraph, itertools::chain!(floats::RULES, integers::RULES, casts::RULES), context);
    let roots = body.results().iter().map(|&result| egraph.find(classes[result])).collect_vec();
    let cost = |expression: &Expression| match expression.kind {
        TermKind::Constant(_) => 0.01,
        TermKind::Apply(op) => f64::from(op.cost()) + 0.1,
        _ => 1.0,
    };
    let (mut builder, mut terms) = (BodyBuilder::new(&node.loops()), HashMap::new());
    for (class, Expression { kind, ty, arguments }) in extract(&egraph, &roots, cost) {
        let term = Term { kind, ty, arguments: arguments.iter().map(|argument| terms[argument]).collect() };
        terms.insert(class, builder.copy(&term, &node.operands));
    }
    Some(node.with_body(&builder, &roots.iter().map(|root| terms[root]).collect_vec()))
}
