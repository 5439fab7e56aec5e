//! Building the code of a body at one point of its loops, for every target.
//!
//! The generators unroll loops, so they ask for the same body at many points in one block. Most terms are the same at
//! several of those points. Local value numbering builds each once: a [`ValueTable`] remembers the result of each op on
//! each list of values. For `c[i, j] += f(a[i]) * b[j]` at four points `(i, j)`, the generator hands out the same
//! loaded `a[i]` twice, and so `f` is built twice and not four times.
//!
//! This module decides which terms are built, in what order, which are shared, and which multiplies may fuse with their
//! adds. A [`TermEmitter`] supplies what depends on the target: how memory is read, and whether values are vectors.

use std::collections::HashMap;

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, ScalarOp};
use ropt_ir::{AffineExpr, Builder, Number, Scalar, Value};

use super::rounding::emitted_op;
use super::{Body, Term, TermKind};

/// The constants and the results of ops that are available at one place in the code.
#[derive(Clone, Default)]
pub(crate) struct ValueTable<'m> {
    constants: HashMap<Number, Value<'m>>,
    results: HashMap<(ScalarOp, Scalar, Vec<Value<'m>>), Value<'m>>,
    /// For each fusible multiply, the first that has the same operands.
    first_products: HashMap<Value<'m>, Value<'m>>,
}

impl<'m> ValueTable<'m> {
    pub fn constant(&mut self, b: Builder<'m>, number: Number) -> Value<'m> {
        *self.constants.entry(number).or_insert_with(|| arith::constant(b, number))
    }
}

/// A generator at one point of a body's loops.
pub(crate) trait TermEmitter<'m> {
    /// The place for new code, and the values that are available there.
    fn place(&mut self) -> (Builder<'m>, &mut ValueTable<'m>);

    /// The element of an operand at an affine index. `number` is the position of the read in [`Body::reads`].
    fn read(&mut self, number: usize, operand: usize, index: &[AffineExpr]) -> Value<'m>;

    /// The element of an operand at an index that the arguments of `term` have computed.
    fn lookup(&mut self, term: &Term, operand: usize, index: &[Value<'m>]) -> Value<'m>;

    /// The value of a function of the loops.
    fn index(&mut self, expr: &AffineExpr) -> Value<'m>;

    /// Builds an op. `is_fusible` marks a multiply that is to fuse with the add that uses it.
    fn apply(&mut self, op: ScalarOp, arguments: &[Value<'m>], ty: Scalar, is_fusible: bool) -> Value<'m>;

    /// What to divide by in place of `divisor`, for a generator that also evaluates points outside the loops.
    fn safe_divisor(&mut self, divisor: Value<'m>, _ty: Scalar) -> Value<'m> {
        divisor
    }
}

impl Body {
    /// For each term, whether it is one of `wanted` or is used to compute them.
    pub(crate) fn needed_for(&self, wanted: &[usize]) -> Vec<bool> {
        self.needed_given(&[], wanted)
    }

    fn needed_given(&self, given: &[(usize, Value)], wanted: &[usize]) -> Vec<bool> {
        let mut is_needed = vec![false; self.terms().len()];
        wanted.iter().for_each(|&term| is_needed[term] = true);
        for (position, term) in self.terms().iter().enumerate().rev() {
            is_needed[position] &= given.iter().all(|(known, _)| *known != position);
            if is_needed[position] {
                term.arguments.iter().for_each(|&argument| is_needed[argument] = true);
            }
        }
        is_needed
    }

    /// Builds the `wanted` terms, and returns their values. `accumulators` are the running results of a reduction.
    pub(crate) fn emit<'m>(
        &self,
        wanted: &[usize],
        accumulators: &[Value<'m>],
        emitter: &mut impl TermEmitter<'m>,
    ) -> Vec<Value<'m>> {
        self.emit_given(&[], wanted, accumulators, emitter)
    }

    /// [`Body::emit`] where some terms already have values.
    pub(crate) fn emit_given<'m>(
        &self,
        given: &[(usize, Value<'m>)],
        wanted: &[usize],
        accumulators: &[Value<'m>],
        emitter: &mut impl TermEmitter<'m>,
    ) -> Vec<Value<'m>> {
        let (mut values, mut reads) = (Vec::<Option<Value>>::with_capacity(self.terms().len()), 0);
        let built = |values: &[Option<Value<'m>>], terms: &[usize]| {
            let value = |&term: &usize| values[term].or_else(|| Some(given.iter().find(|it| it.0 == term)?.1));
            terms.iter().map(|term| value(term).expect("a needed term is built before its users")).collect_vec()
        };
        for (term, is_needed, is_fusible) in
            izip!(self.terms(), self.needed_given(given, wanted), self.fusible_multiplies())
        {
            values.push(is_needed.then(|| match &term.kind {
                TermKind::Constant(number) => {
                    let (b, table) = emitter.place();
                    table.constant(b, *number)
                }
                TermKind::Read(operand, index) => emitter.read(reads, *operand, index),
                TermKind::Lookup(operand) => emitter.lookup(term, *operand, &built(&values, &term.arguments)),
                TermKind::Index(expr) => emitter.index(expr),
                TermKind::Accumulator(result) => accumulators[*result],
                TermKind::Apply(op) => apply(emitter, *op, built(&values, &term.arguments), term.ty, is_fusible),
            }));
            reads += usize::from(matches!(term.kind, TermKind::Read(..)));
        }
        built(&values, wanted)
    }
}

fn apply<'m>(
    emitter: &mut impl TermEmitter<'m>,
    op: ScalarOp,
    mut arguments: Vec<Value<'m>>,
    ty: Scalar,
    is_fusible: bool,
) -> Value<'m> {
    let op = emitted_op(op, is_fusible);
    if let Some(folded) = fold_choice(emitter, op, &arguments, ty) {
        return folded;
    }
    // A shared multiply could not fuse, and the points that shared one would round differently from the others.
    if is_fusible {
        let product = emitter.apply(op, &arguments, ty, true);
        let table = emitter.place().1;
        let first = *table.results.entry((op, ty, arguments)).or_insert(product);
        table.first_products.insert(product, first);
        return product;
    }
    if op.divides() {
        arguments[1] = emitter.safe_divisor(arguments[1], ty);
    }
    // The add that a multiply fuses into is shared, together with that multiply.
    let table = emitter.place().1;
    let key =
        (op, ty, arguments.iter().map(|argument| *table.first_products.get(argument).unwrap_or(argument)).collect());
    if let Some(&known) = table.results.get(&key) {
        return known;
    }
    let value = emitter.apply(op, &arguments, ty, false);
    emitter.place().1.results.insert(key, value);
    value
}

/// Decides a choice by the index of a loop that is unrolled whole, where that index is a constant.
fn fold_choice<'m>(
    emitter: &mut impl TermEmitter<'m>,
    op: ScalarOp,
    arguments: &[Value<'m>],
    ty: Scalar,
) -> Option<Value<'m>> {
    let constant = |value: &Value| arith::constant_number(*value).filter(|_| value.ty().shape().is_empty());
    match op {
        ScalarOp::Select => Some(arguments[if constant(&arguments[0])?.bits() == 0 { 2 } else { 1 }]),
        ScalarOp::IndexCast | ScalarOp::CmpI(_) => {
            let number = op.evaluate(&arguments.iter().map(constant).collect::<Option<Vec<_>>>()?, ty)?;
            let (b, table) = emitter.place();
            Some(table.constant(b, number))
        }
        _ => None,
    }
}
