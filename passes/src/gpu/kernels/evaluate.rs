//! The value of a tensor at an index: computed if its node is in the kernel, and loaded otherwise.

use std::collections::HashMap;

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_ir::{AffineExpr, Builder, Number, Scalar, Size, Value};

use super::memory::Store;
use super::thread::{Guard, Thread};
use crate::gpu::reads::reduction_length;
use crate::graph::{NodeIndex, Operation, Tensor, Term, TermEmitter, TermKind, ValueTable, compose};

/// The elements that a thread need not compute again.
#[derive(Clone, Default)]
pub(super) struct KnownElements<'m> {
    /// A reduction's result for each of the rows that the thread works on.
    pub reduced: HashMap<Tensor, Vec<Value<'m>>>,
    /// Which of those rows the elements now asked for belong to.
    pub row: usize,
    /// Tiles in shared memory.
    pub staged: HashMap<Tensor, SharedTile<'m>>,
    /// Other elements that the thread has computed or loaded, by their row-major position.
    pub elements: HashMap<(Tensor, AffineExpr, Guard), Value<'m>>,
}

/// The part of a tensor that a block has computed into shared memory.
#[derive(Clone)]
pub(super) struct SharedTile<'m> {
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

/// A value that is an element of a buffer where the guard holds, and zero or of no account elsewhere.
pub(super) struct Address<'m> {
    pub buffer: Value<'m>,
    pub position: AffineExpr,
    pub guard: Guard,
}

impl<'m> Thread<'_, 'm> {
    /// Where a term lies, if it only reads one of the kernel's inputs, perhaps through padding with zeros.
    pub fn address(&self, point: &Point<'_, 'm>, term: usize) -> Option<Address<'m>> {
        let node = &self.context.graph[point.node];
        let TermKind::Read(operand, index) = &node.body()?.terms()[term].kind else { return None };
        self.address_in(node.operands[*operand], &compose(index, point.at), point.guard)
    }

    fn address_in(&self, tensor: Tensor, index: &[AffineExpr], guard: &Guard) -> Option<Address<'m>> {
        let (graph, node) = (self.context.graph, &self.context.graph[tensor.node]);
        if let Some(&buffer) = self.context.inputs.get(&self.context.underlying[&tensor]) {
            let position = self.simplified(AffineExpr::linearize(index, graph.shape(tensor)));
            return self.is_never_empty(graph.shape(tensor)).then(|| Address {
                buffer,
                position,
                guard: guard.clone(),
            });
        }
        let Operation::Pad { low } = &node.operation else { return None };
        graph[node.operands[1].node].as_fill().filter(|fill| fill.bits() == 0)?;
        let inner = izip!(index, low).map(|(at, &low)| at.clone() - low).collect_vec();
        self.address_in(node.operands[0], &inner, &self.inside(guard, &inner, graph.shape(node.operands[0])))
    }

    /// The element of a tensor at an index. Where the guard does not hold, the index may be anything, and so is the
    /// result.
    pub fn element(&mut self, tensor: Tensor, index: &[AffineExpr], guard: &Guard) -> Value<'m> {
        let (graph, source) = (self.context.graph, self.context.underlying[&tensor]);
        if let Some(number) = graph[source.node].as_fill() {
            return self.computed.constant(self.b, number);
        } else if let Some(rows) = self.known.reduced.get(&source) {
            return rows[self.known.row];
        } else if let Some(SharedTile { buffer, origin, shape }) = self.known.staged.get(&tensor) {
            let within = izip!(index, origin).map(|(at, origin)| at.clone() - origin.clone()).collect_vec();
            return self.load(*buffer, AffineExpr::linearize(&within, shape), &Guard::default());
        }
        let position = self.simplified(AffineExpr::linearize(index, graph.shape(tensor)));
        let key = |result: Tensor| (result, position.clone(), guard.clone());
        if let Some(&known) = self.known.elements.get(&key(source)) {
            return known;
        }
        let (tensors, values) = match self.context.inputs.get(&source) {
            Some(&buffer) => (vec![source], vec![self.load(buffer, position.clone(), guard)]),
            None if source == tensor => (graph.results(source.node), self.results(source.node, index, guard)),
            None => return self.element(source, &position.delinearize(graph.shape(source)), guard),
        };
        self.known.elements.extend(izip!(tensors, values).map(|(tensor, value)| (key(tensor), value)));
        self.known.elements[&key(source)]
    }

    /// All results of a member at an index. A reduction is unrolled.
    pub fn results(&mut self, id: NodeIndex, index: &[AffineExpr], guard: &Guard) -> Vec<Value<'m>> {
        let (graph, node) = (self.context.graph, &self.context.graph[id]);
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
        let length = reduction_length(node).constant().expect("a team takes a reduction of open length");
        (0..length).fold(self.inits(id, index, guard), |accumulators, step| {
            let at = [index, &AffineExpr::from(step).delinearize(node.reduction())].concat();
            self.terms(&Point { node: id, at: &at, guard, accumulators: &accumulators }, results)
        })
    }

    /// The values that a reduction starts from.
    pub fn inits(&mut self, id: NodeIndex, index: &[AffineExpr], guard: &Guard) -> Vec<Value<'m>> {
        self.context.graph[id].inits().iter().map(|&init| self.element(init, index, guard)).collect()
    }

    /// Some terms of a node's body at a point.
    pub fn terms(&mut self, point: &Point<'_, 'm>, wanted: &[usize]) -> Vec<Value<'m>> {
        self.terms_given(point, &[], wanted)
    }

    /// The same, where some terms already have values.
    pub fn terms_given(
        &mut self,
        point: &Point<'_, 'm>,
        given: &[(usize, Value<'m>)],
        wanted: &[usize],
    ) -> Vec<Value<'m>> {
        let body = self.context.graph[point.node].body().expect("only a body has terms");
        body.emit_given(given, wanted, point.accumulators, &mut ThreadAtPoint { thread: self, point })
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
        self.write(self.context.kernel.root(), &self.context.outputs, elements);
    }

    /// The element of the root at an index that may be outside it.
    pub fn root_element(&self, index: Vec<AffineExpr>) -> Element {
        let shape = &self.context.graph[self.context.kernel.root()].shape;
        let (guard, position) = (self.inside(&Guard::default(), &index, shape), AffineExpr::linearize(&index, shape));
        Element { index, row: 0, is_inside: guard.clone(), position, is_stored: guard }
    }

    /// The element of the root at a row-major position.
    pub fn root_element_at(&self, position: AffineExpr, row: usize, is_inside: Guard, is_stored: Guard) -> Element {
        let index = position.delinearize(&self.context.graph[self.context.kernel.root()].shape);
        Element { index, row, is_inside, position, is_stored }
    }
}

/// A [`Thread`] while it evaluates a body at one point.
struct ThreadAtPoint<'t, 'a, 'm> {
    thread: &'t mut Thread<'a, 'm>,
    point: &'t Point<'t, 'm>,
}

impl ThreadAtPoint<'_, '_, '_> {
    fn operand(&self, operand: usize) -> Tensor {
        self.thread.context.graph[self.point.node].operands[operand]
    }
}

impl<'m> TermEmitter<'m> for ThreadAtPoint<'_, '_, 'm> {
    fn place(&mut self) -> (Builder<'m>, &mut ValueTable<'m>) {
        (self.thread.b, &mut self.thread.computed)
    }

    fn read(&mut self, _: usize, operand: usize, index: &[AffineExpr]) -> Value<'m> {
        self.thread.element(self.operand(operand), &compose(index, self.point.at), self.point.guard)
    }

    fn lookup(&mut self, _: &Term, operand: usize, index: &[Value<'m>]) -> Value<'m> {
        let (tensor, context, b) = (self.operand(operand), self.thread.context, self.thread.b);
        let position = izip!(index, context.graph.shape(tensor)).fold(Expr::index(b, 0), |outer, (&at, &size)| {
            (if Size(size).is_open() { outer * self.thread.size(size) } else { outer * size }) + outer.with(at)
        });
        self.thread.load_guarded(context.inputs[&context.underlying[&tensor]], position.value(), 1, self.point.guard)
    }

    fn index(&mut self, expr: &AffineExpr) -> Value<'m> {
        self.thread.index(&self.thread.simplified(expr.compose(self.point.at))).value()
    }

    fn apply(&mut self, op: ScalarOp, arguments: &[Value<'m>], ty: Scalar, _: bool) -> Value<'m> {
        op.build(self.thread.b, arguments, ty.into())
    }

    /// A divisor may be known not to be 0 only inside the loops.
    fn safe_divisor(&mut self, divisor: Value<'m>, ty: Scalar) -> Value<'m> {
        match arith::constant_number(divisor) {
            Some(_) => divisor,
            None => self.thread.guarded(self.point.guard, divisor, Number::int(ty, 1)),
        }
    }
}

/// An element to compute, and where it goes.
pub(super) struct Element {
    pub index: Vec<AffineExpr>,
    /// See [`KnownElements::row`].
    pub row: usize,
    pub is_inside: Guard,
    pub position: AffineExpr,
    pub is_stored: Guard,
}
