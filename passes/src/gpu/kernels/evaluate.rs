//! The value of a tensor at an index: computed if its node is in the group, and loaded otherwise.

use std::collections::HashMap;

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::memref;
use ropt_ir::{AffineExpr, Number, Scalar, Value};

use super::memory::Store;
use super::thread::{Guard, Thread};
use crate::gpu::reads::length;
use crate::graph::{NodeIndex, Operation, Tensor, TermKind, compose, emitted_op};

/// The elements that a thread need not compute again.
#[derive(Clone, Default)]
pub(super) struct Known<'m> {
    /// A reduction's result for each of the rows that the thread works on.
    pub reduced: HashMap<Tensor, Vec<Value<'m>>>,
    /// Which of those rows the elements now asked for belong to.
    pub row: usize,
    /// Tiles in shared memory.
    pub staged: HashMap<Tensor, Stage<'m>>,
    /// By row-major position.
    pub elements: HashMap<(Tensor, AffineExpr, Guard), Value<'m>>,
}

#[derive(Clone)]
pub(super) struct Stage<'m> {
    pub buffer: Value<'m>,
    pub origin: Vec<AffineExpr>,
    pub shape: Vec<i64>,
}

/// One point of a node's loops.
pub(super) struct Point<'p, 'm> {
    pub node: NodeIndex,
    pub at: &'p [AffineExpr],
    /// Holds if the point is inside the loops.
    pub guard: &'p Guard,
    pub accumulators: &'p [Value<'m>],
}

impl<'m> Thread<'_, 'm> {
    /// Where the guard does not hold, the index may be anything, and so is the result.
    pub fn element(&mut self, tensor: Tensor, index: &[AffineExpr], guard: &Guard) -> Value<'m> {
        let (graph, source) = (self.kernel.graph, self.kernel.graph.underlying(tensor));
        if let Some(number) = graph[source.node].as_fill() {
            return arith::constant(self.b, number);
        } else if let Some(rows) = self.known.reduced.get(&source) {
            return rows[self.known.row];
        } else if let Some(Stage { buffer, origin, shape }) = self.known.staged.get(&tensor) {
            let within = izip!(index, origin).map(|(at, origin)| at.clone() - origin.clone()).collect_vec();
            return self.load(*buffer, AffineExpr::linearize(&within, shape), &Guard::default());
        }
        let position = self.simplified(AffineExpr::linearize(index, graph.shape(tensor)));
        let key = |result: Tensor| (result, position.clone(), guard.clone());
        if let Some(&known) = self.known.elements.get(&key(source)) {
            return known;
        }
        let (tensors, values) = match self.kernel.inputs.get(&source) {
            Some(&buffer) => (vec![source], vec![self.load(buffer, position.clone(), guard)]),
            None if source == tensor => (graph.results(source.node), self.results(source.node, index, guard)),
            None => return self.element(source, &position.delinearize(graph.shape(source)), guard),
        };
        self.known.elements.extend(izip!(tensors, values).map(|(tensor, value)| (key(tensor), value)));
        self.known.elements[&key(source)]
    }

    /// All results of a member at an index. A reduction is unrolled.
    pub fn results(&mut self, id: NodeIndex, index: &[AffineExpr], guard: &Guard) -> Vec<Value<'m>> {
        let (graph, node) = (self.kernel.graph, &self.kernel.graph[id]);
        if self.known.reduced.contains_key(&id.into()) {
            return graph.results(id).into_iter().map(|result| self.element(result, index, guard)).collect();
        }
        if let Operation::Pad { low } = &node.operation {
            let inner = izip!(index, low).map(|(at, &low)| at.clone() - low).collect_vec();
            let is_inside = self.inside(&Guard::default(), &inner, graph.shape(node.operands[0]));
            let fill = self.element(node.operands[1], &[], &Guard::default());
            if is_inside.never_holds() {
                return vec![fill];
            }
            let guard = self.inside(guard, &inner, graph.shape(node.operands[0]));
            let element = self.element(node.operands[0], &inner, &guard);
            return vec![
                self.test(&is_inside)
                    .map_or(element, |holds| holds.select(holds.with(element), holds.with(fill)).value()),
            ];
        }
        let results = node.body().expect("a member is computed").results();
        (0..length(node)).fold(self.inits(id, index, guard), |accumulators, step| {
            let at = [index, &AffineExpr::from(step).delinearize(node.reduction())].concat();
            self.terms(&Point { node: id, at: &at, guard, accumulators: &accumulators }, results)
        })
    }

    /// The values that a reduction starts from.
    pub fn inits(&mut self, id: NodeIndex, index: &[AffineExpr], guard: &Guard) -> Vec<Value<'m>> {
        self.kernel.graph[id].inits().iter().map(|&init| self.element(init, index, guard)).collect()
    }

    /// Some terms of a node's body at a point.
    pub fn terms(&mut self, point: &Point<'_, 'm>, wanted: &[usize]) -> Vec<Value<'m>> {
        let body = self.kernel.graph[point.node].body().expect("only a body has terms");
        let (is_fusible, mut values) = (body.fusible_multiplies(), HashMap::new());
        wanted.iter().map(|&term| self.term(point, term, &is_fusible, &mut values)).collect()
    }

    fn term(
        &mut self,
        point: &Point<'_, 'm>,
        position: usize,
        is_fusible: &[bool],
        values: &mut HashMap<usize, Value<'m>>,
    ) -> Value<'m> {
        if let Some(&known) = values.get(&position) {
            return known;
        }
        let node = &self.kernel.graph[point.node];
        let term = &node.body().expect("only a body has terms").terms()[position];
        let arguments =
            term.arguments.iter().map(|&argument| self.term(point, argument, is_fusible, values)).collect_vec();
        let value = match &term.kind {
            TermKind::Constant(number) => arith::constant(self.b, *number),
            TermKind::Read(operand, index) => {
                self.element(node.operands[*operand], &compose(index, point.at), point.guard)
            }
            TermKind::Lookup(operand) => self.lookup(node.operands[*operand], &arguments, point.guard),
            TermKind::Index(expr) => self.index(&self.simplified(expr.compose(point.at))).value(),
            TermKind::Accumulator(result) => point.accumulators[*result],
            // A divisor may be known not to be 0 only inside the loops.
            TermKind::Apply(op) if op.divides() && arith::constant_number(arguments[1]).is_none() => {
                let divisor = self.guarded(point.guard, arguments[1], Number::int(term.ty, 1));
                op.build(self.b, &[arguments[0], divisor], term.ty.into())
            }
            TermKind::Apply(op) => emitted_op(*op, is_fusible[position]).build(self.b, &arguments, term.ty.into()),
        };
        values.insert(position, value);
        value
    }

    fn lookup(&mut self, tensor: Tensor, index: &[Value<'m>], guard: &Guard) -> Value<'m> {
        let graph = self.kernel.graph;
        let position = izip!(index, graph.shape(tensor))
            .fold(Expr::index(self.b, 0), |outer, (&at, &size)| outer * size + outer.with(at));
        let position = self.guarded(guard, position.value(), Number::int(Scalar::Index, 0));
        memref::load(self.b, self.kernel.inputs[&graph.underlying(tensor)], &[position])
    }

    /// Computes elements of a member and stores them in one buffer for each result.
    pub fn write(&mut self, id: NodeIndex, buffers: &[Value<'m>], elements: Vec<Element>) {
        let mut stores = buffers.iter().map(|_| Vec::new()).collect_vec();
        for Element { index, row, is_inside, position, is_stored } in elements {
            self.known.row = row;
            for (stores, value) in izip!(&mut stores, self.results(id, &index, &is_inside)) {
                stores.push(Store { position: position.clone(), value, guard: is_stored.clone() });
            }
        }
        izip!(buffers, stores).for_each(|(&buffer, stores)| self.store(buffer, stores));
    }

    /// Computes and stores elements of the root.
    pub fn write_root(&mut self, elements: Vec<Element>) {
        self.write(self.kernel.group.root(), &self.kernel.outputs, elements);
    }

    /// The element of the root at an index that may be outside it.
    pub fn root_element(&self, index: Vec<AffineExpr>) -> Element {
        let shape = &self.kernel.graph[self.kernel.group.root()].shape;
        let (guard, position) = (self.inside(&Guard::default(), &index, shape), AffineExpr::linearize(&index, shape));
        Element { index, row: 0, is_inside: guard.clone(), position, is_stored: guard }
    }

    /// The element of the root at a row-major position.
    pub fn root_element_at(&self, position: AffineExpr, row: usize, is_inside: Guard, is_stored: Guard) -> Element {
        let index = position.delinearize(&self.kernel.graph[self.kernel.group.root()].shape);
        Element { index, row, is_inside, position, is_stored }
    }
}

/// An element to compute, and where it goes.
pub(super) struct Element {
    pub index: Vec<AffineExpr>,
    /// See [`Known::row`].
    pub row: usize,
    pub is_inside: Guard,
    pub position: AffineExpr,
    pub is_stored: Guard,
}
