//! Neighbouring elements of tensors as vectors, computed from their producers where those are elementwise.

use std::collections::{HashMap, HashSet};

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::ropt::ScalarFunction;
use ropt_dialects::{affine, tensor, vector};
use ropt_ir::{AffineExpr, AffineMap, Attr, Builder, Number, Scalar, Type, Value};

use crate::graph::{BodyBuilder, Node, Segment, Term, TermEmitter, TermKind, ValueTable};

/// How to get each element of a tensor.
pub(super) struct Source<'m>(Node<Value<'m>>);

impl<'m> Source<'m> {
    /// Inlines the tensor's producer through any views, if nothing else needs it and it costs at most `limit`.
    pub fn new(tensor: Value<'m>, limit: u32) -> Self {
        let shape = tensor.ty().shape().to_vec();
        let mut node = Node::view(&shape, tensor, &AffineExpr::dims(shape.len()), tensor.element());
        while let Some(index) = node.as_view()
            && let Some(producer) = node.operands[0].producer().and_then(Segment::node_of)
            && let Some(body) = producer.elementwise_body()
            && (body.cost() == 0
                || (body.cost() <= limit && node.operands[0].users().len() == 1 && node.points() <= producer.points()))
            && body
                .terms()
                .iter()
                .all(|term| term.ty != Scalar::I1 || !matches!(term.kind, TermKind::Read(..) | TermKind::Lookup(_)))
        {
            let mut builder = BodyBuilder::new(&shape);
            let results = builder.inline(body, &producer.operands, index, |_, _| None);
            let is_shared = node.operands[0].users().len() > 1;
            node = Node::map(&shape, &builder, &results);
            if is_shared {
                break;
            }
        }
        Self(node)
    }

    pub fn node(&self) -> &Node<Value<'m>> {
        &self.0
    }
}

/// Builds straight-line code near one point of some loops. The lanes run along the last of them. As in a kernel's
/// register tile, a scalar stands for the same value in every lane, and nothing is computed twice.
pub(super) struct Lanes<'m> {
    b: Builder<'m>,
    counters: Vec<Value<'m>>,
    table: ValueTable<'m>,
    indices: HashMap<AffineExpr, Value<'m>>,
    loaded: HashMap<(Value<'m>, Vec<Value<'m>>), Value<'m>>,
    /// The vectors of indices whose lanes count up by 1.
    ramps: HashSet<Value<'m>>,
}

fn is_vector(value: &Value) -> bool {
    !value.ty().shape().is_empty()
}

fn type_of(element: Scalar, width: i64) -> Type {
    if width == 1 { element.into() } else { Type::Vector(vec![width], element) }
}

impl<'m> Lanes<'m> {
    pub fn new(b: Builder<'m>, counters: &[Expr<'m>]) -> Self {
        let (table, indices, loaded, ramps) = Default::default();
        Self { b, counters: counters.iter().map(|counter| counter.value()).collect(), table, indices, loaded, ramps }
    }

    /// Whether [`Lanes::apply`] can apply a function to vectors.
    pub fn can_apply(function: ScalarFunction) -> bool {
        let mut ops = function.0.ops().into_iter().dropping_back(1);
        ops.all(|op| op.name() == "arith.constant" || ScalarOp::exactly(op).is_some())
            && function.0.arguments().iter().all(|argument| argument.element() != Scalar::I1)
    }

    pub fn apply(&self, function: ScalarFunction<'m>, arguments: &[Expr<'m>], width: i64) -> Vec<Expr<'m>> {
        if width == 1 {
            return function.apply(self.b, arguments);
        }
        let mut vectors: HashMap<Value, Value> =
            izip!(function.0.arguments(), arguments.iter().map(|it| it.value())).collect();
        let get = |vectors: &HashMap<_, _>, value: Value<'m>| match (vectors.get(&value), arith::constant_number(value))
        {
            (Some(&vector), _) => vector,
            (_, Some(number)) => arith::splat(self.b, &type_of(number.ty(), width), number),
            _ => self.broadcast(value, width),
        };
        for (op, scalar) in function.0.ops().into_iter().filter_map(|op| Some((op, ScalarOp::exactly(op)?))) {
            let operands = op.operands().into_iter().map(|operand| get(&vectors, operand)).collect_vec();
            vectors.insert(op.result(), scalar.build(self.b, &operands, type_of(op.result().element(), width)));
        }
        function.0.passed().into_iter().map(|result| Expr::new(self.b, get(&vectors, result))).collect()
    }

    /// `width` elements of a source, from `offset` past the point.
    pub fn evaluate(&mut self, Source(node): &Source<'m>, offset: i64, width: i64) -> Expr<'m> {
        let body = node.body().expect("a source has a body");
        let value =
            body.emit(body.results(), &[], &mut Vector { lanes: self, operands: &node.operands, offset, width })[0];
        Expr::new(self.b, self.broadcast(value, width))
    }

    fn broadcast(&self, value: Value<'m>, width: i64) -> Value<'m> {
        if width == 1 || is_vector(&value) { value } else { vector::broadcast(self.b, value, width) }
    }

    /// Consecutive elements along the last dimension.
    pub fn load(&self, source: Value<'m>, index: &[Value<'m>], width: i64) -> Expr<'m> {
        if width == 1 {
            return Expr::new(self.b, tensor::extract(self.b, source, index));
        }
        let unused = arith::constant(self.b, Number::int(source.element(), 0));
        let read = self.transfer("vector.transfer_read", &[&[source], index, &[unused], &[]], index.len());
        Expr::new(self.b, read.value(type_of(source.element(), width)))
    }

    pub fn store(&self, value: Expr<'m>, target: Value<'m>, index: &[Value<'m>]) -> Value<'m> {
        match is_vector(&value.value()) {
            true => self
                .transfer("vector.transfer_write", &[&[value.value()], &[target], index, &[]], index.len())
                .value(target.ty()),
            false => tensor::insert(self.b, value.value(), target, index),
        }
    }

    fn transfer(&self, name: &'static str, operands: &[&[Value<'m>]], rank: usize) -> ropt_ir::NewOp<'m, 'static> {
        let along_last = AffineMap { dims: rank, results: vec![AffineExpr::dim(rank - 1)] };
        self.b
            .op(name)
            .operand_groups(operands)
            .attr("permutation_map", along_last)
            .attr("in_bounds", Attr::from_iter([true]))
    }
}

/// [`Lanes`] while it evaluates a body for one vector.
struct Vector<'a, 'm> {
    lanes: &'a mut Lanes<'m>,
    operands: &'a [Value<'m>],
    offset: i64,
    width: i64,
}

impl<'m> Vector<'_, 'm> {
    fn in_lane(&mut self, expr: &AffineExpr, lane: i64) -> Value<'m> {
        let Lanes { b, counters, indices, .. } = self.lanes;
        let moved = expr
            .substitute(&|dim| AffineExpr::dim(dim) + if dim + 1 == counters.len() { self.offset + lane } else { 0 });
        *indices.entry(moved).or_insert_with_key(|moved| affine::apply(*b, moved, counters))
    }

    fn element(&mut self, operand: usize, index: &[Value<'m>]) -> Value<'m> {
        let (b, source) = (self.lanes.b, self.operands[operand]);
        let in_lane = |lane: i64| {
            index.iter().map(|&at| if is_vector(&at) { vector::extract(b, at, lane) } else { at }).collect_vec()
        };
        match index.iter().position(is_vector) {
            None => {
                *self.lanes.loaded.entry((source, index.to_vec())).or_insert_with(|| tensor::extract(b, source, index))
            }
            Some(dim) if dim + 1 == index.len() && self.lanes.ramps.contains(&index[dim]) => {
                self.lanes.load(source, &in_lane(0), self.width).value()
            }
            Some(_) => vector::from_elements(
                b,
                &(0..self.width).map(|lane| tensor::extract(b, source, &in_lane(lane))).collect_vec(),
            ),
        }
    }
}

impl<'m> TermEmitter<'m> for Vector<'_, 'm> {
    fn place(&mut self) -> (Builder<'m>, &mut ValueTable<'m>) {
        (self.lanes.b, &mut self.lanes.table)
    }

    fn read(&mut self, _: usize, operand: usize, index: &[AffineExpr]) -> Value<'m> {
        let index = index.iter().map(|at| self.index(at)).collect_vec();
        self.element(operand, &index)
    }

    fn lookup(&mut self, _: &Term, operand: usize, index: &[Value<'m>]) -> Value<'m> {
        self.element(operand, index)
    }

    fn index(&mut self, expr: &AffineExpr) -> Value<'m> {
        let stride = if self.width == 1 { Some(0) } else { expr.stride(self.lanes.counters.len() - 1) };
        if stride == Some(0) {
            return self.in_lane(expr, 0);
        }
        let lanes = (0..self.width).map(|lane| self.in_lane(expr, lane)).collect_vec();
        let vector = vector::from_elements(self.lanes.b, &lanes);
        self.lanes.ramps.extend((stride == Some(1)).then_some(vector));
        vector
    }

    fn apply(&mut self, op: ScalarOp, arguments: &[Value<'m>], ty: Scalar, is_fusible: bool) -> Value<'m> {
        let width = if is_fusible || arguments.iter().any(is_vector) { self.width } else { 1 };
        let arguments = arguments.iter().map(|&argument| self.lanes.broadcast(argument, width)).collect_vec();
        op.build(self.lanes.b, &arguments, type_of(ty, width))
    }
}
