//! Nodes as sums of products of factors, which is the form that the contraction rules work on.

use std::cmp::Reverse;

use egg::Id;
use itertools::Itertools;
use ropt_dialects::arith::ScalarOp::{self, AddF, AddI, DivF, MulF, MulI, SubF, SubI};
use ropt_ir::{AffineExpr, Number, Scalar};

use super::{EGraph, Expression, add};
use crate::egraph::scalar::reciprocal;
use crate::graph::{Body, BodyBuilder, Node, TermKind, compose, typical_count};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Factor {
    Number(Number),
    Read(Id, Vec<AffineExpr>),
}

impl Factor {
    fn of(egraph: &EGraph, expression: &Expression, kind: &TermKind) -> Option<Self> {
        match kind {
            TermKind::Constant(number) => Some(Self::Number(*number)),
            TermKind::Read(operand, index) if index.iter().all(AffineExpr::is_linear) => {
                Some(Self::Read(egraph.find(expression.operands[*operand]), index.clone()))
            }
            _ => None,
        }
    }

    /// The loops that the factor depends on, in the order of its dimensions.
    pub fn loops(&self) -> Vec<usize> {
        if let Self::Read(_, index) = self {
            index.iter().flat_map(AffineExpr::used_dims).collect()
        } else {
            Vec::new()
        }
    }

    /// The same factor with each loop replaced by its entry of `at`.
    pub fn at(&self, at: &[AffineExpr]) -> Self {
        if let Self::Read(tensor, index) = self { Self::Read(*tensor, compose(index, at)) } else { self.clone() }
    }

    fn add_to(&self, builder: &mut BodyBuilder<Id>, ty: Scalar) -> usize {
        match self {
            Self::Number(number) => builder.constant(*number),
            Self::Read(tensor, index) => builder.read(*tensor, index, ty),
        }
    }
}

/// `init + Σ Π factors`, in loops over `shape` and then over `reduction`.
#[derive(Clone, Debug)]
pub(super) struct SumOfProducts {
    pub shape: Vec<i64>,
    pub reduction: Vec<i64>,
    pub factors: Vec<Factor>,
    /// `None` for zero.
    pub init: Option<Id>,
    pub ty: Scalar,
}

/// The node's element type, if sums and products may be regrouped in it. For wrapping integers that is exact.
fn obeys_algebra(egraph: &EGraph, node: &Node<()>) -> Option<Scalar> {
    let [ty] = node.elements[..] else { return None };
    (!ty.is_float() || egraph.analysis.fast_math).then_some(ty)
}

fn by_type(ty: Scalar, float: ScalarOp, integer: ScalarOp) -> ScalarOp {
    if ty.is_float() { float } else { integer }
}

impl SumOfProducts {
    pub fn of(egraph: &EGraph, expression: &Expression) -> Option<Self> {
        let node = expression.outline()?;
        let (ty, body) = (obeys_algebra(egraph, node)?, node.body().filter(|body| body.terms().len() <= 10)?);
        let (product, init) = match node.reduction() {
            [] => (body.results()[0], None),
            _ => match body.combiners()?[..] {
                [(AddF | AddI, product)] => (product, expression.operands.last().copied()),
                _ => return None,
            },
        };
        let is_zero = |init: &Id| {
            egraph[*init]
                .data
                .constant
                .as_ref()
                .and_then(|dense| dense.as_splat())
                .is_some_and(|number| number.to_f64() == 0.0)
        };
        let factors = factors(egraph, expression, body, product)?;
        Some(Self {
            shape: node.shape.clone(),
            reduction: node.reduction().to_vec(),
            factors,
            init: init.filter(|init| !is_zero(init)),
            ty,
        })
    }

    /// The ways in which a class is a sum of products that starts from zero.
    pub fn all_of(egraph: &EGraph, class: Id) -> impl Iterator<Item = Self> {
        let forms = egraph[class].iter().filter_map(|expression| Self::of(egraph, expression));
        forms.filter(|form| form.init.is_none() && (form.factors.len() > 1 || !form.reduction.is_empty()))
    }

    pub fn loops(&self) -> Vec<i64> {
        [&self.shape[..], &self.reduction].concat()
    }

    pub fn points(&self) -> f64 {
        typical_count(&self.loops())
    }

    pub fn with_factor(&self, position: usize, factor: Factor) -> Self {
        let mut changed = self.clone();
        changed.factors[position] = factor;
        changed
    }

    /// Adds the node. Only one with a reduction can have an `init`.
    pub fn add_to(&self, egraph: &mut EGraph) -> Id {
        let (ty, mut builder) = (self.ty, BodyBuilder::new(&self.loops()));
        let factors = self.factors.iter().map(|factor| factor.add_to(&mut builder, ty)).collect_vec();
        let product = factors
            .into_iter()
            .reduce(|a, b| builder.apply(by_type(ty, MulF, MulI), &[a, b], ty))
            .expect("there are factors");
        if self.reduction.is_empty() {
            return add(egraph, Node::map(&self.shape, &builder, &[product]));
        }
        let init = self.init.unwrap_or_else(|| add(egraph, Node::fill(&self.shape, Number::int(ty, 0))));
        let arguments = [builder.accumulator(0, ty), product];
        let sum = builder.apply(by_type(ty, AddF, AddI), &arguments, ty);
        add(egraph, Node::reduce(&self.shape, &self.reduction, &builder, &[sum], &[init]))
    }

    /// Splits off the product of the chosen factors as a tensor of its own, summed over the loops that only they use.
    ///
    /// Returns that tensor, the remaining computation, and the index at which it must read the tensor. In the remaining
    /// computation, the factor at `chosen[0]` is a placeholder for that read.
    pub fn split(&self, chosen: &[usize]) -> (Self, Self, Vec<AffineExpr>) {
        let (loops, rank) = (self.loops(), self.shape.len());
        let others = (0..self.factors.len())
            .filter(|factor| !chosen.contains(factor))
            .flat_map(|factor| self.factors[factor].loops())
            .collect_vec();
        let used = chosen.iter().flat_map(|&factor| self.factors[factor].loops()).unique();
        let (mut kept, summed): (Vec<usize>, Vec<usize>) = used.partition(|dim| *dim < rank || others.contains(dim));
        // A loop that runs along a factor's rows does so in the new tensor too, so that nothing is transposed.
        let depth = |factor: usize, dim: usize| self.factors[factor].loops().iter().rev().position(|&own| own == dim);
        kept.sort_by_key(|&dim| Reverse(chosen.iter().filter_map(|&factor| depth(factor, dim)).max()));
        let renumbered = |order: &[usize]| {
            (0..loops.len())
                .map(|dim| order.iter().position(|&old| old == dim).map_or(0.into(), AffineExpr::dim))
                .collect_vec()
        };
        let sizes = |dims: &[usize]| dims.iter().map(|&dim| loops[dim]).collect_vec();

        let at = renumbered(&[&kept[..], &summed].concat());
        let factors = chosen.iter().map(|&factor| self.factors[factor].at(&at)).collect();
        let part = Self { shape: sizes(&kept), reduction: sizes(&summed), factors, init: None, ty: self.ty };

        let remaining = (0..loops.len()).filter(|dim| !summed.contains(dim)).collect_vec();
        let at = renumbered(&remaining);
        let factors = (0..self.factors.len())
            .filter(|factor| !chosen[1..].contains(factor))
            .map(|factor| self.factors[factor].at(&at));
        let rest = Self { reduction: sizes(&remaining[rank..]), factors: factors.collect(), ..self.clone() };
        (part, rest, kept.iter().map(|&dim| at[dim].clone()).collect())
    }

    /// The same value with a factor replaced by the sum of products that computes it.
    pub fn inlined(&self, position: usize, inner: &Self) -> Option<Self> {
        let Factor::Read(_, index) = &self.factors[position] else { return None };
        let first = self.loops().len();
        let at = index
            .iter()
            .cloned()
            .chain((0..inner.reduction.len()).map(|dim| AffineExpr::dim(first + dim)))
            .collect_vec();
        let mut flat = Self { reduction: [&self.reduction[..], &inner.reduction].concat(), ..self.clone() };
        flat.factors.splice(position..=position, inner.factors.iter().map(|factor| factor.at(&at)));
        Some(flat)
    }
}

fn factors(egraph: &EGraph, expression: &Expression, body: &Body, term: usize) -> Option<Vec<Factor>> {
    let of = |term: usize| factors(egraph, expression, body, term);
    match (&body.terms()[term].kind, &body.terms()[term].arguments[..]) {
        (TermKind::Apply(MulF | MulI), &[a, b]) => Some([of(a)?, of(b)?].concat()),
        (TermKind::Apply(DivF), &[a, b]) => match of(b)?[..] {
            [Factor::Number(divisor)] => Some([of(a)?, vec![Factor::Number(reciprocal(divisor)?)]].concat()),
            _ => None,
        },
        (kind, _) => Some(vec![Factor::of(egraph, expression, kind)?]),
    }
}

/// `left + right` or `left - right`, at each index of `shape`.
pub(super) struct Sum {
    pub shape: Vec<i64>,
    pub sides: [Factor; 2],
    pub subtracts: bool,
    pub ty: Scalar,
}

impl Sum {
    pub fn of(egraph: &EGraph, expression: &Expression) -> Option<Self> {
        let node = expression.outline()?;
        let (ty, body) = (obeys_algebra(egraph, node)?, node.elementwise_body()?);
        let result = &body.terms()[body.results()[0]];
        let TermKind::Apply(op @ (AddF | AddI | SubF | SubI)) = result.kind else { return None };
        let [left, right] =
            [0, 1].map(|side| Factor::of(egraph, expression, &body.terms()[result.arguments[side]].kind));
        Some(Self { shape: node.shape.clone(), sides: [left?, right?], subtracts: matches!(op, SubF | SubI), ty })
    }

    pub fn add_to(&self, egraph: &mut EGraph) -> Id {
        let mut builder = BodyBuilder::new(&self.shape);
        let sides = self.sides.each_ref().map(|side| side.add_to(&mut builder, self.ty));
        let op = if self.subtracts { by_type(self.ty, SubF, SubI) } else { by_type(self.ty, AddF, AddI) };
        let result = builder.apply(op, &sides, self.ty);
        add(egraph, Node::map(&self.shape, &builder, &[result]))
    }
}
