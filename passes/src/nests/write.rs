//! Writes a nest back, in place of the ops that it was read from.

use std::collections::HashSet;

use itertools::Itertools;
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::{affine, memref, scf};
use ropt_ir::{AffineExpr, Attr, Builder, Op, Scalar, Value};

use super::model::{Access, FIRST_PARAMETER, Loop, Nest, Node, Statement, Term};
use super::read::{Reading, is_arithmetic, reshaped};

/// On an `scf.if` whose condition is what a nest assumes about its sizes. The `else` side has the loops as they were.
pub(super) const VERSIONED: &str = "ropt.versioned";

/// A nest with the values that its arrays and its dimensions stand for.
#[derive(Clone)]
pub(super) struct Writer<'a, 'm> {
    pub nest: &'a Nest<'m>,
    /// `None` for an array that no statement uses.
    buffers: Vec<Option<Value<'m>>>,
    pub variables: Vec<Value<'m>>,
    /// The first loop that has been written.
    pub first_loop: Option<Op<'m>>,
    /// MLIR allows `affine` loops only if their parameters are fixed for the whole function. Any other nest is written
    /// with `scf` and `memref` ops.
    is_affine: bool,
}

impl<'m> Reading<'m> {
    pub fn write(self) {
        self.replace(|b, writer| writer.nodes(b, &writer.nest.body, 0));
    }

    /// Replaces the ops by what `build` makes of the nest.
    pub fn replace(self, build: impl FnOnce(Builder<'m>, &mut Writer<'_, 'm>)) {
        let (first, after) = (self.ops[0], self.ops.last().and_then(|last| last.next()).expect("a terminator follows"));
        let (b, read) = (Builder::before(first), self.ops.iter().flat_map(|op| op.walk()).flat_map(Op::operands));
        let inside: HashSet<Op> = self.ops.iter().flat_map(|op| op.walk()).collect();
        let sources = read.filter_map(Value::producer).filter(|op| !inside.contains(op)).unique().collect_vec();
        let mut writer = Writer::new(b, &self);
        let results = self.results.iter().map(|&(value, array)| (value, writer.buffer(array))).collect_vec();
        results.iter().for_each(|&(value, buffer)| {
            let (users, loaded) = (value.users(), memref::load(Builder::before(after), buffer, &[]));
            let outside = users.into_iter().filter(|user| !inside.contains(user));
            outside.for_each(|user| user.rename(&[value].into(), &[loaded]));
        });
        match &self.assumption {
            None => {
                build(b, &mut writer);
                self.ops.iter().rev().for_each(|op| op.erase());
            }
            Some(assumption) => {
                let test = assumption.build(b, &writer.variables).value();
                let branch = b.op("scf.if").operands(&[test]).attr(VERSIONED, Attr::Unit).regions(2).build();
                let [new, old] = [0, 1].map(|region| Builder::at_end(branch.add_block(region, &[])));
                build(new, &mut writer);
                self.ops.iter().for_each(|&op| old.adopt(op));
                results.iter().for_each(|&(value, buffer)| memref::store(old, value, buffer, &[]));
                [new, old].iter().for_each(|side| _ = side.op("scf.yield").build());
            }
        }
        erase_unused(sources.into_iter().chain(writer.variables.iter().filter_map(|value| value.producer())).collect());
    }
}

/// Erases those of the ops that nothing needs any longer, and then their own sources.
fn erase_unused(mut pending: Vec<Op>) {
    let mut erased = HashSet::new();
    while let Some(op) = pending.pop() {
        let is_allocation = matches!(op.name(), "memref.alloc" | "memref.alloca");
        if erased.contains(&op) || !(is_allocation || is_arithmetic(op) || reshaped(op).is_some()) {
            continue;
        }
        let users = op.result().users();
        if users.iter().all(|user| is_allocation && user.name() == "memref.dealloc") {
            pending.extend(op.operands().into_iter().filter_map(Value::producer));
            users.into_iter().chain([op]).for_each(Op::erase);
            erased.insert(op);
        }
    }
}

impl<'a, 'm> Writer<'a, 'm> {
    fn new(b: Builder<'m>, Reading { nest, results, .. }: &'a Reading<'m>) -> Self {
        let statements = nest.body.iter().flat_map(Node::statements);
        let used = statements.flat_map(|statement| statement.accesses()).map(|access| access.array);
        let used: HashSet<usize> = used.chain(results.iter().map(|(_, array)| *array)).collect();
        let buffers = nest.arrays.iter().enumerate().map(|(number, array)| {
            used.contains(&number).then(|| match array.buffer {
                Some(buffer) => memref::reshape(b, buffer, &array.shape),
                None => memref::alloc(b, &array.shape, array.element),
            })
        });
        let as_index = |&value: &Value<'m>| {
            let b = value.producer().map_or_else(|| Builder::at_start(value.block()), Builder::after);
            Expr::new(b, value).resize(Scalar::Index).value()
        };
        let variables =
            vec![arith::index(b, 0); FIRST_PARAMETER].into_iter().chain(nest.parameters.iter().map(as_index));
        let is_affine = nest.parameters.iter().all(|value| value.block().parent().name() == "func.func");
        Self { nest, variables: variables.collect(), buffers: buffers.collect(), first_loop: None, is_affine }
    }

    pub fn buffer(&self, array: usize) -> Value<'m> {
        self.buffers[array].expect("a statement uses the array")
    }

    /// Makes each buffer one long row.
    pub fn flatten_buffers(&mut self, b: Builder<'m>) {
        for (buffer, array) in self.buffers.iter_mut().zip(&self.nest.arrays) {
            *buffer = buffer.map(|buffer| memref::reshape(b, buffer, &[array.length()]));
        }
    }

    pub fn value(&self, b: Builder<'m>, expr: &AffineExpr) -> Expr<'m> {
        Expr::new(b, affine::apply(b, expr, &self.variables))
    }

    pub fn greatest(&self, b: Builder<'m>, exprs: &[AffineExpr]) -> Expr<'m> {
        exprs.iter().map(|expr| self.value(b, expr)).reduce(Expr::max).expect("a loop has bounds")
    }

    pub fn least(&self, b: Builder<'m>, exprs: &[AffineExpr]) -> Expr<'m> {
        exprs.iter().map(|expr| self.value(b, expr)).reduce(Expr::min).expect("a loop has bounds")
    }

    pub fn nodes(&mut self, b: Builder<'m>, nodes: &[Node], depth: usize) {
        for node in nodes {
            let b = node.statements().first().map_or(b, |first| b.located(&first.location));
            match node {
                Node::Loop(of) => self.write_loop(b, of, depth),
                Node::If(condition, body) if self.is_affine && condition.cases.len() == 1 => {
                    let (_, sides) = affine::if_else(b, &condition.cases[0], &[], &self.variables);
                    self.nodes(Builder::at_end(sides[0]), body, depth);
                    sides.iter().for_each(|&side| affine::yield_values(Builder::at_end(side), &[]));
                }
                Node::If(condition, body) => {
                    scf::when(condition.build(b, &self.variables), |b| self.nodes(b, body, depth))
                }
                Node::Statement(statement) => self.statement(b, statement),
            }
        }
    }

    fn write_loop(&mut self, b: Builder<'m>, of: &Loop, depth: usize) {
        let op = match self.is_affine {
            true => affine::for_loop(b, &of.lower[..]..&of.upper[..], 1, &[], &self.variables),
            false => scf::start_for(self.greatest(b, &of.lower)..self.least(b, &of.upper), 1, &[]),
        };
        of.marks.store(op);
        self.first_loop.get_or_insert(op);
        let inner = Builder::at_end(op.body());
        self.variables[depth] = op.body().arguments()[0];
        self.nodes(inner, &of.body, depth + 1);
        inner.op(if self.is_affine { "affine.yield" } else { "scf.yield" }).build();
    }

    fn statement(&self, b: Builder<'m>, statement: &Statement) {
        let index = |access: &Access| access.index.iter().map(|expr| self.value(b, expr).value()).collect_vec();
        let load = |access: &Access| {
            let buffer = self.buffer(access.array);
            match self.is_affine {
                true => affine::load_at(b, buffer, &access.index, buffer.element().into(), &self.variables),
                false => memref::load(b, buffer, &index(access)),
            }
        };
        let value = self.evaluate(b, statement, &load, &|expr| self.value(b, expr).value());
        let (target, buffer) = (&statement.target, self.buffer(statement.target.array));
        match self.is_affine {
            true => affine::store_at(b, value, buffer, &target.index, &self.variables),
            false => memref::store(b, value, buffer, &index(target)),
        }
    }

    /// Computes the scalar that a statement stores.
    pub fn evaluate(
        &self,
        b: Builder<'m>,
        statement: &Statement,
        load: &dyn Fn(&Access) -> Value<'m>,
        index: &dyn Fn(&AffineExpr) -> Value<'m>,
    ) -> Value<'m> {
        let leaf = |term: &Term| match term {
            Term::Number(number) => arith::constant(b, *number),
            Term::Invariant(position) => self.nest.invariants[*position],
            Term::Index(expr) => index(expr),
            Term::Load(access) => load(access),
            Term::Op(..) => unreachable!("an op is no leaf"),
        };
        statement.evaluate(leaf, |op, ty, operands| op.build(b, &operands, ty.into()))
    }
}
