//! Makes a statement of each store, from the arithmetic and the loads that its value depends on.
//!
//! A statement does its own loads, so each load moves to the store that needs it. If the element may have changed by
//! then, the value is first copied to a temporary.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use indexmap::IndexSet;
use itertools::Itertools;
use ropt_dialects::arith::{self, ScalarOp};
use ropt_ir::{AffineExpr, Op, Scalar, Value};

use super::scopes::{Kind, Point};
use super::{Holder, Reader};
use crate::nests::Refusal;
use crate::nests::model::{Node, Statement, Term};

/// An op and its operands.
type Computation<'m> = (ScalarOp, Vec<Value<'m>>);

/// The terms of the statement that is being made.
struct Terms<'m> {
    at: Point,
    terms: IndexSet<Term>,
    positions: HashMap<Value<'m>, usize>,
}

impl Terms<'_> {
    fn add(&mut self, term: Term) -> usize {
        self.terms.insert_full(term).0
    }

    fn add_index(&mut self, expr: AffineExpr, ty: Scalar) -> usize {
        let index = self.add(Term::Index(expr));
        if ty == Scalar::Index { index } else { self.add(Term::Op(ScalarOp::IndexCast, ty, vec![index])) }
    }
}

/// A multiply may fuse with an add only if that is its one use. In a statement it could seem so when it is not.
fn op_kind(op: Op) -> Option<ScalarOp> {
    let users = op.result().users();
    let is_added = users.iter().any(|&user| matches!(ScalarOp::of(user), Some(ScalarOp::AddF | ScalarOp::SubF)));
    match ScalarOp::exactly(op)? {
        ScalarOp::MulF if is_added && (users.len() > 1 || users[0].block() != op.block()) => Some(ScalarOp::StrictMulF),
        kind => Some(kind),
    }
}

impl<'m> Reader<'m> {
    /// The body of the nest.
    pub(super) fn statements(&mut self, is_strict: bool) -> Result<Vec<Node>, Refusal> {
        let mut statements = Vec::new();
        for number in 0..self.stores.len() {
            let store = &self.stores[number];
            let (at, target, location, guards) =
                (store.at, store.target.clone(), store.location.clone(), store.guards.clone());
            let mut terms = Terms { at, terms: IndexSet::new(), positions: HashMap::new() };
            let (value, ty) = (store.value, self.arrays[target.array].element);
            if self.holding(value, at)?.contains(&target) {
                continue;
            }
            let mut value = self.term(value, &mut terms, &mut statements)?;
            for (condition, side) in guards {
                let (condition, old) =
                    (self.term(condition, &mut terms, &mut statements)?, terms.add(Term::Load(target.clone())));
                let sides = if side { [value, old] } else { [old, value] };
                value = terms.add(Term::Op(ScalarOp::Select, ty, [&[condition], &sides[..]].concat()));
            }
            debug_assert_eq!(value + 1, terms.terms.len(), "a term comes after all that it is made of");
            statements.push((at, Statement { target, terms: terms.terms.into_iter().collect(), is_strict, location }));
        }
        // A temporary is not needed if all that read its value have found that in an array.
        loop {
            let read = statements.iter().flat_map(|(_, it)| it.loads().filter(|load| load.array != it.target.array));
            let (read, count): (HashSet<usize>, _) = (read.map(|load| load.array).collect(), statements.len());
            statements.retain(|(_, it)| !self.arrays[it.target.array].is_temporary || read.contains(&it.target.array));
            if statements.len() == count {
                return Ok(self.nodes(0, &statements));
            }
        }
    }

    /// Adds a value's term, after those of its operands. `statements` gets any copies to temporaries.
    fn term(
        &mut self,
        root: Value<'m>,
        terms: &mut Terms<'m>,
        statements: &mut Vec<(Point, Statement)>,
    ) -> Result<usize, Refusal> {
        // A value is visited twice: to ask for its operands, and to combine them.
        let mut pending: Vec<(Value, Option<Computation>)> = vec![(root, None)];
        while let Some((value, computed)) = pending.pop() {
            if terms.positions.contains_key(&value) {
                continue;
            }
            let position = if let Some((kind, operands)) = computed {
                let operands = operands.iter().map(|operand| terms.positions[operand]).collect();
                terms.add(Term::Op(kind, value.element(), operands))
            } else if let Some(position) = self.leaf(value, terms)? {
                position
            } else if let Some((kind, operands)) = self.computation(value) {
                pending.push((value, Some((kind, operands.clone()))));
                pending.extend(operands.into_iter().rev().map(|operand| (operand, None)));
                continue;
            } else {
                terms.add(self.spill(value, statements)?)
            };
            terms.positions.insert(value, position);
        }
        Ok(terms.positions[&root])
    }

    /// The term of a value that need not be computed.
    fn leaf(&mut self, value: Value<'m>, terms: &mut Terms<'m>) -> Result<Option<usize>, Refusal> {
        if let Some(number) = arith::constant_number(value) {
            return Ok(Some(terms.add(Term::Number(number))));
        }
        if !self.is_inside(value) {
            return Ok(Some(terms.add(Term::Invariant(self.invariants.insert_full(value).0))));
        }
        if self.counters.contains_key(&value) || value.produced_by("affine.apply").is_some() {
            return Ok(self.wrapped(value, terms.at.scope).map(|expr| terms.add_index(expr, value.element())));
        }
        Ok(self.holding(value, terms.at)?.into_iter().next().map(|access| terms.add(Term::Load(access))))
    }

    fn computation(&self, value: Value<'m>) -> Option<Computation<'m>> {
        let op = value.producer()?;
        if op.name() != "scf.if" {
            return Some((op_kind(op)?, op.operands()));
        }
        let position = op.results().iter().position(|&result| result == value)?;
        let sides = op.blocks().into_iter().map(|block| block.passed()[position]);
        (!self.branch_results.contains_key(&value))
            .then(|| (ScalarOp::Select, [op.operand(0)].into_iter().chain(sides).collect()))
    }

    /// Copies a value to a temporary where it is defined.
    fn spill(&mut self, value: Value<'m>, statements: &mut Vec<(Point, Statement)>) -> Result<Term, Refusal> {
        let first = self.holders.get(&value).and_then(|holders| {
            holders.iter().filter(|holder| holder.unless.is_none()).min_by_key(|holder| holder.since.time)
        });
        let is_loaded = |op: Op| op.name().ends_with(".load") || !op.regions().is_empty();
        let Some(Holder { access, since, .. }) = first.filter(|_| value.producer().is_none_or(is_loaded)).cloned()
        else {
            return Err(Refusal::new("it computes with an index that is not affine"));
        };
        let temporary = self.new_temporary(value)?;
        let location = value.producer().unwrap_or_else(|| value.block().parent()).location();
        statements.push((since, Statement::copy(temporary.clone(), access, location)));
        self.holders.entry(value).or_default().push(Holder { access: temporary.clone(), since, unless: None });
        Ok(Term::Load(temporary))
    }

    /// The statements and the inner scopes of a scope, in textual order. A scope without statements is left out.
    fn nodes(&self, scope: usize, statements: &[(Point, Statement)]) -> Vec<Node> {
        let own = statements.iter().filter(|(at, _)| at.scope == scope);
        let mut parts =
            own.map(|(at, statement)| (at.time, vec![Node::Statement(Rc::new(statement.clone()))])).collect_vec();
        for (number, inner) in self.scopes.iter().enumerate().filter(|(_, inner)| inner.parent == Some(scope)) {
            let body = self.nodes(number, statements);
            let nodes = match &inner.kind {
                _ if body.is_empty() => continue,
                Kind::If(condition) if condition.cases.is_empty() => continue,
                Kind::If(condition) if condition.exprs().next().is_some() => vec![Node::If(condition.clone(), body)],
                Kind::Loop(of) => vec![Node::Loop(of.with_body(body))],
                _ => body,
            };
            parts.push((inner.start, nodes));
        }
        parts.into_iter().sorted_by_key(|(time, _)| *time).flat_map(|(_, nodes)| nodes).collect()
    }
}
