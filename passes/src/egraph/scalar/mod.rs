//! The e-graph of one node's body.

mod casts;
mod fast_math;
mod floats;
mod integers;
mod matching;
mod ranges;

use std::collections::HashMap;

use egg::{Analysis, DidMerge, Id, Language};
use itertools::Itertools;
use ropt_dialects::arith::{Range, ScalarOp};
use ropt_ir::{AffineExpr, Configurable, Context, Interval, Number, Op, Options, Pass, Result, Scalar};

pub(super) use self::fast_math::reciprocal;
use super::extract::extract;
use super::patterns::from_table;
use super::{RuleOptions, saturate};
use crate::graph::{BodyBuilder, Graph, Node, Tensor, Term, TermKind, rewrite_ungrouped};

type EGraph = egg::EGraph<Expression, Constants>;
type Rule = super::ComputedRule<Expression, Constants>;

#[derive(Default)]
pub(crate) struct RewriteScalars(RuleOptions);

pub(super) fn rules(fast_math: bool) -> impl Iterator<Item = &'static Rule> {
    let inexact = if fast_math { fast_math::RULES } else { &[] };
    [floats::RULES, integers::RULES, ranges::RULES, casts::RULES, inexact].into_iter().flatten()
}

pub(super) fn patterns() -> Vec<super::Rule> {
    let exact = from_table(&[floats::PATTERNS, integers::PATTERNS, casts::PATTERNS].concat());
    exact.into_iter().chain(from_table(fast_math::PATTERNS).into_iter().map(super::Rule::fast_math)).collect()
}

impl Configurable for RewriteScalars {
    const NAME: &'static str = "ropt-rewrite-scalars";
    const SUMMARY: &'static str =
        "Simplifies the body of each linalg op in an e-graph that knows the range of each integer.";

    fn options(&mut self, options: &mut Options) {
        self.0.declare(options);
    }
}

impl Pass for RewriteScalars {
    fn run(&self, root: Op) -> Result<()> {
        let rules = self.0.of(root.context(), rules(self.0.fast_math))?;
        rewrite_ungrouped(root, |old| {
            Ok(old.rebuilt(|new, id, node| {
                Some(new.add_results(rewrite(new, node, &rules, root.context())?, old.location(id)))
            }))
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Expression {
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

/// The e-class analysis, which computes integer ranges and folds constants.
#[derive(Default)]
pub(super) struct Constants {
    /// The size of each loop.
    loops: Vec<i64>,
    /// The shape of each operand.
    shapes: Vec<Vec<i64>>,
}

impl Constants {
    /// An interval that holds a function of the loops.
    fn bounds(&self, expr: &AffineExpr) -> Interval {
        match expr.is_open().then(|| expr.extremes(&self.loops)).flatten() {
            Some([least, greatest]) => Interval { min: least.bounds().min, max: greatest.bounds().max },
            None => expr.bounds(&Interval::of_shape(&self.loops)),
        }
    }
}

#[derive(Debug)]
pub(super) struct Facts {
    ty: Scalar,
    constant: Option<Number>,
    range: Range,
}

impl Analysis<Expression> for Constants {
    type Data = Facts;

    fn make(egraph: &mut EGraph, Expression { kind, ty, arguments }: &Expression, _: Id) -> Facts {
        let (ty, facts) = (*ty, || arguments.iter().map(|&argument| &egraph[argument].data));
        let (constant, range) = match kind {
            TermKind::Constant(number) => (Some(*number), Range::of(*number)),
            TermKind::Apply(op) => {
                let constants: Option<Vec<Number>> = facts().map(|facts| facts.constant).collect();
                (
                    constants.and_then(|constants| op.evaluate(&constants, ty)),
                    op.range(&facts().map(|facts| facts.range).collect_vec(), ty),
                )
            }
            TermKind::Index(expr) => {
                let Interval { min, max } = egraph.analysis.bounds(expr);
                (None, Range::new(ty, min.into(), max.into()))
            }
            _ => (None, Range::any(ty)),
        };
        Facts { ty, constant: constant.or(range.as_constant()), range }
    }

    fn merge(&mut self, ours: &mut Facts, theirs: Facts) -> DidMerge {
        let range = ours.range.tighter(theirs.range);
        let narrowed = DidMerge(range != ours.range, theirs.range.tighter(range) != theirs.range);
        ours.range = range;
        narrowed | egg::merge_option(&mut ours.constant, theirs.constant, |_, _| DidMerge(false, false))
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

/// `(x op a) op b` as `x op (a op b)`, for constants `a` and `b` and an op that may be regrouped.
fn gather_constants(egraph: &mut EGraph, e: &Expression) -> Option<Id> {
    let op = e.op().filter(|op| op.identity(e.ty).is_some())?;
    let (inner, b) = with_constant(egraph, e, op)?;
    let other =
        |inner: &Expression| with_constant(egraph, inner, op).filter(|(x, _)| egraph[*x].data.constant.is_none());
    let (x, a) = egraph[inner].iter().find_map(other).filter(|(x, _)| egraph.find(*x) != egraph.find(inner))?;
    let both = constant(egraph, op.evaluate(&[a, b], e.ty).filter(|both| both.to_f64().is_finite())?);
    Some(apply(egraph, op, &[x, both], e.ty))
}

fn rewrite(
    graph: &Graph,
    node: &Node<Tensor>,
    rules: &[egg::Rewrite<Expression, Constants>],
    context: &Context,
) -> Option<Node<Tensor>> {
    let body = node.body().filter(|body| body.only_term().is_none())?;
    let shapes = node.operands.iter().map(|&operand| graph.shape(operand).to_vec()).collect();
    let (mut egraph, mut classes) = (EGraph::new(Constants { loops: node.loops(), shapes }), Vec::new());
    for Term { kind, ty, arguments } in body.terms() {
        let arguments = arguments.iter().map(|&argument| classes[argument]).collect();
        classes.push(egraph.add(Expression { kind: kind.clone(), ty: *ty, arguments }));
    }
    let egraph = saturate(egraph, rules, context);
    let roots = body.results().iter().map(|&result| egraph.find(classes[result])).collect_vec();
    let cost = |expression: &Expression| match expression.kind {
        TermKind::Constant(_) => 0.01,
        TermKind::Apply(op) => f64::from(op.cost()) + 0.1,
        TermKind::Lookup(_) => 8.0,
        _ => 1.0,
    };
    let (mut builder, mut terms) = (BodyBuilder::new(&node.loops()), HashMap::new());
    for (class, Expression { kind, ty, arguments }) in extract(&egraph, &roots, cost) {
        let term = Term { kind, ty, arguments: arguments.iter().map(|argument| terms[argument]).collect() };
        terms.insert(class, builder.copy(&term, &node.operands));
    }
    Some(node.with_body(&builder, &roots.iter().map(|root| terms[root]).collect_vec()))
}
