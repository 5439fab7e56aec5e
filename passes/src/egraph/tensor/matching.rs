//! Patterns in the e-graph of tensors.
//!
//! Its nodes have no names, only loops and bodies. So a named op is recognised by what it computes, whichever importer
//! or pass wrote it: a matmul is any sum over one loop of two reads at a matmul's indices.

use std::rc::Rc;

use egg::Id;
use itertools::Itertools;
use ropt_dialects::arith::ScalarOp::{self, AddF, AddI, MulF, MulI};
use ropt_ir::{AffineExpr, Interval, Number, Scalar};

use super::{EGraph, Expression, Form, add};
use crate::egraph::patterns::{Binding, Contraction, Kind, Matchable, Pattern, numeral};
use crate::graph::{BodyBuilder, Node, Term, TermKind, compose, typical_count};

/// A tensor that a pattern variable can be bound to.
#[derive(Clone)]
pub(in crate::egraph) enum Value {
    Class(Id),
    /// One term of an elementwise node's body, at every point. It gets a class only if a rule uses it.
    Term(Rc<Node<Id>>, usize),
}

fn term(node: &Node<Id>, position: usize) -> &Term {
    &node.body().expect("the node is elementwise").terms()[position]
}

fn whole(node: Node<Id>) -> Option<(Rc<Node<Id>>, usize)> {
    let result = node.elementwise_body()?.results()[0];
    Some((Rc::new(node), result))
}

/// The index that reads the loops of a node of this shape in the given order.
fn index(order: impl Iterator<Item = usize>, shape: &[i64]) -> Vec<AffineExpr> {
    order.map(|dim| AffineExpr::dim(dim).simplified(&Interval::of_shape(shape))).collect()
}

/// The dimensions with the last two swapped.
fn transposed(rank: usize) -> Option<impl Iterator<Item = usize> + Clone> {
    Some((0..rank.checked_sub(2)?).chain([rank - 1, rank - 2]))
}

/// The operand that a term reads whole, with its dimensions in this order.
fn read_in_order(
    egraph: &EGraph,
    node: &Node<Id>,
    position: usize,
    order: impl Iterator<Item = usize> + Clone,
) -> Option<Id> {
    let TermKind::Read(operand, at) = &term(node, position).kind else { return None };
    let source = node.operands[*operand];
    let is_whole = order.clone().map(|dim| node.shape[dim]).eq(egraph[source].data.shape.iter().copied());
    (is_whole && *at == index(order, &node.shape)).then_some(source)
}

fn value(egraph: &EGraph, node: &Rc<Node<Id>>, position: usize) -> Value {
    read_in_order(egraph, node, position, 0..node.shape.len())
        .map_or_else(|| Value::Term(node.clone(), position), Value::Class)
}

fn add_and_multiply(ty: Scalar) -> [ScalarOp; 2] {
    if ty.is_float() { [AddF, MulF] } else { [AddI, MulI] }
}

/// The two operands and the initial value of `node`, for each way in which it matches this contraction.
fn contraction_forms(egraph: &EGraph, node: &Node<Id>, contraction: &Contraction) -> Option<Vec<Vec<Value>>> {
    let (body, loops, ty) = (node.body()?, node.loops(), node.elements[0]);
    (node.shape.len() == contraction.rank && node.reduction().len() == 1).then_some(())?;
    let ([sum, multiply], [(combiner, product)]) = (add_and_multiply(ty), body.combiners()?.try_into().ok()?);
    let factors = body.applies(product, multiply).filter(|_| combiner == sum)?;
    let operand = |factor: usize, own: &[usize]| {
        let TermKind::Read(operand, at) = &body.terms()[factor].kind else { return None };
        at.iter().flat_map(AffineExpr::used_dims).all(|dim| own.contains(&dim)).then_some(())?;
        let renamed =
            (0..loops.len()).map(|dim| own.iter().position(|&it| it == dim).map_or(0.into(), AffineExpr::dim));
        let shape = own.iter().map(|&dim| loops[dim]).collect_vec();
        let (view, result) =
            whole(Node::view(&shape, node.operands[*operand], &compose(at, &renamed.collect_vec()), ty))?;
        Some(value(egraph, &view, result))
    };
    let form = |[left, right]: [usize; 2]| {
        Some(vec![
            operand(left, contraction.loops[0])?,
            operand(right, contraction.loops[1])?,
            Value::Class(node.inits()[0]),
        ])
    };
    Some([[factors[0], factors[1]], [factors[1], factors[0]]].into_iter().filter_map(form).collect())
}

impl Matchable for EGraph {
    type Value = Value;

    const HAS_TENSORS: bool = true;

    fn class(id: Id) -> Value {
        Value::Class(id)
    }

    fn element(&self, value: &Value) -> Scalar {
        match value {
            Value::Term(node, position) => term(node, *position).ty,
            Value::Class(class) => match &self[*class].nodes[0] {
                Expression { form: Form::Node(node), .. } => node.elements[0],
                Expression { form: Form::Result(result), operands } => {
                    self[operands[0]].nodes[0].outline().expect("a result is a node's").elements[*result]
                }
            },
        }
    }

    fn shape(&self, value: &Value) -> Vec<i64> {
        match value {
            Value::Class(class) => self[*class].data.shape.clone(),
            Value::Term(node, _) => node.shape.clone(),
        }
    }

    fn number(&self, value: &Value) -> Option<Number> {
        match value {
            Value::Class(class) => self[*class].data.constant.as_ref()?.as_splat(),
            Value::Term(node, position) => match term(node, *position).kind {
                TermKind::Constant(number) => Some(number),
                TermKind::Read(operand, _) => self.number(&Value::Class(node.operands[operand])),
                _ => None,
            },
        }
    }

    fn are_equal(&self, first: &Value, second: &Value) -> bool {
        let is_same_fill = self.number(first).is_some_and(|it| Some(it) == self.number(second))
            && self.shape(first) == self.shape(second);
        is_same_fill
            || match (first, second) {
                (Value::Class(first), Value::Class(second)) => self.find(*first) == self.find(*second),
                (Value::Term(node, position), Value::Term(other, other_position)) => {
                    node == other && position == other_position
                }
                _ => false,
            }
    }

    fn forms(&self, whole_value: &Value, pattern: &Pattern) -> Vec<Vec<Value>> {
        let nodes = |class: &Id| {
            self[*class].iter().filter_map(Expression::node).filter(|node| node.elements.len() == 1).collect_vec()
        };
        let terms = match (whole_value, &pattern.kind) {
            (Value::Class(class), Kind::Contraction(contraction)) => {
                let all =
                    nodes(class).into_iter().filter_map(|node| contraction_forms(self, &node, contraction)).flatten();
                return all
                    .filter(|form| {
                        pattern.arguments.len() == 3 || self.number(&form[2]).is_some_and(|it| it.bits() == 0)
                    })
                    .collect();
            }
            (Value::Class(class), _) => nodes(class).into_iter().filter_map(whole).collect(),
            (Value::Term(node, position), _) => vec![(node.clone(), *position)],
        };
        let form = |(node, position): (Rc<Node<Id>>, usize)| match pattern.kind {
            Kind::Transpose => {
                Some(vec![Value::Class(read_in_order(self, &node, position, transposed(node.shape.len())?)?)])
            }
            _ => {
                let arguments = node.body()?.applies(position, pattern.op(term(&node, position).ty)?)?;
                Some(arguments.iter().map(|&argument| value(self, &node, argument)).collect())
            }
        };
        terms.into_iter().filter_map(form).collect()
    }

    fn build(&mut self, pattern: &Pattern, binding: &Binding<Value>, shape: Option<&[i64]>) -> Option<Id> {
        let ty = binding.ty(pattern);
        let class = match &pattern.kind {
            Kind::Variable(variable) => match binding.value(*variable) {
                Value::Class(class) => *class,
                Value::Term(node, position) => {
                    let mut builder = BodyBuilder::new(&node.shape);
                    let terms =
                        builder.splice(node.body()?, &node.operands, &AffineExpr::dims(node.shape.len()), |_, _| None);
                    // The original node still computes the term too, and both copies must round alike.
                    add(self, Node::map(&node.shape, &builder, &[terms[*position]]).with_strict_multiplies())
                }
            },
            Kind::Number(text) => add(self, Node::fill(shape?, numeral(text, ty)?)),
            Kind::Transpose => {
                let source = self.build(&pattern.arguments[0], binding, None)?;
                let from = self[source].data.shape.clone();
                let order = transposed(from.len())?;
                let to = order.clone().map(|dim| from[dim]).collect_vec();
                add(self, Node::view(&to, source, &index(order, &to), ty))
            }
            Kind::Contraction(contraction) => build_contraction(self, pattern, binding, contraction)?,
            Kind::Elementwise(_) => build_elementwise(self, pattern, binding, shape)?,
        };
        shape.is_none_or(|shape| shape == self[class].data.shape).then_some(class)
    }
}

fn build_elementwise(
    egraph: &mut EGraph,
    pattern: &Pattern,
    binding: &Binding<Value>,
    shape: Option<&[i64]>,
) -> Option<Id> {
    let shape = match shape {
        Some(shape) => shape.to_vec(),
        None => egraph
            .build(pattern.arguments.iter().find(|it| it.has_variable())?, binding, None)
            .map(|it| egraph[it].data.shape.clone())?,
    };
    let (mut builder, mut arguments, ty) = (BodyBuilder::new(&shape), Vec::new(), binding.ty(pattern));
    for argument in &pattern.arguments {
        let class = egraph.build(argument, binding, Some(&shape))?;
        arguments.push(match egraph.number(&Value::Class(class)) {
            Some(number) => builder.constant(number),
            None => builder.read(class, &AffineExpr::dims(shape.len()), binding.ty(argument)),
        });
    }
    let result = builder.apply(pattern.op(ty)?, &arguments, ty);
    Some(add(egraph, Node::map(&shape, &builder, &[result])))
}

fn build_contraction(
    egraph: &mut EGraph,
    pattern: &Pattern,
    binding: &Binding<Value>,
    contraction: &Contraction,
) -> Option<Id> {
    let (ty, mut loops) = (binding.ty(pattern), vec![None; contraction.rank + 1]);
    let operands =
        [egraph.build(&pattern.arguments[0], binding, None)?, egraph.build(&pattern.arguments[1], binding, None)?];
    for (operand, own) in operands.iter().zip(contraction.loops) {
        let shape = Some(&egraph[*operand].data.shape).filter(|shape| shape.len() == own.len())?;
        own.iter().zip(shape).all(|(&dim, &size)| *loops[dim].get_or_insert(size) == size).then_some(())?;
    }
    let loops: Vec<i64> = loops.into_iter().collect::<Option<_>>()?;
    let (shape, depth) = loops.split_at(contraction.rank);
    // This is near the limit on an array's elements.
    (typical_count(shape) < 1e12).then_some(())?;
    let start = match pattern.arguments.get(2) {
        Some(start) => egraph.build(start, binding, Some(shape))?,
        None => add(egraph, Node::fill(shape, Number::int(ty, 0))),
    };
    let (mut builder, [sum, multiply]) = (BodyBuilder::new(&loops), add_and_multiply(ty));
    let factors =
        [0, 1].map(|side| builder.read(operands[side], &index(contraction.loops[side].iter().copied(), &loops), ty));
    let terms = [builder.accumulator(0, ty), builder.apply(multiply, &factors, ty)];
    let result = builder.apply(sum, &terms, ty);
    Some(add(egraph, Node::reduce(shape, depth, &builder, &[result], &[start])))
}
