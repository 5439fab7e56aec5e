//! The scalar computation at each point of a node's loops.

use std::hash::Hash;

use indexmap::IndexSet;
use itertools::Itertools;
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{AffineExpr, Interval, Number, Scalar};

/// What a [`Term`] is.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum TermKind {
    /// A constant.
    Constant(Number),
    /// The element of an operand at an affine function of the loops.
    Read(usize, Vec<AffineExpr>),
    /// The element of an operand at the index that the term's arguments compute.
    Lookup(usize),
    /// An affine function of the loops, as a number.
    Index(AffineExpr),
    /// The running value of one of a reduction's results.
    Accumulator(usize),
    /// An op on the term's arguments.
    Apply(ScalarOp),
}

/// One scalar value in a [`Body`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Term {
    /// What it is.
    pub kind: TermKind,
    /// Its type.
    pub ty: Scalar,
    /// Positions of earlier terms.
    pub arguments: Vec<usize>,
}

/// A list of distinct terms, each after its arguments. Their order depends only on what they compute.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Body {
    terms: Vec<Term>,
    results: Vec<usize>,
}

impl Body {
    /// All terms.
    pub fn terms(&self) -> &[Term] {
        &self.terms
    }

    /// The position of the term for each result.
    pub fn results(&self) -> &[usize] {
        &self.results
    }

    /// The operand and index of each affine read.
    pub fn reads(&self) -> impl Iterator<Item = (usize, &[AffineExpr])> {
        self.terms.iter().filter_map(|term| match &term.kind {
            TermKind::Read(operand, index) => Some((*operand, &index[..])),
            _ => None,
        })
    }

    /// Each function of the loops: those in the indices of reads, and those that are used as numbers.
    pub(crate) fn indices(&self) -> impl Iterator<Item = &AffineExpr> {
        self.terms.iter().flat_map(|term| match &term.kind {
            TermKind::Read(_, index) => &index[..],
            TermKind::Index(expr) => std::slice::from_ref(expr),
            _ => &[],
        })
    }

    /// Whether a loop moves no read, and only chooses among terms.
    pub(crate) fn only_chooses(&self, dim: usize) -> bool {
        self.indices().any(|at| at.uses(dim)) && !self.reads().any(|(_, index)| index.iter().any(|at| at.uses(dim)))
    }

    /// The body with each of its [`Body::indices`] replaced. All terms keep their positions.
    pub(super) fn map_indices(&self, replace: impl Fn(&AffineExpr) -> AffineExpr) -> Self {
        let mut body = self.clone();
        for term in &mut body.terms {
            match &mut term.kind {
                TermKind::Read(_, index) => index.iter_mut().for_each(|at| *at = replace(at)),
                TermKind::Index(expr) => *expr = replace(expr),
                _ => {}
            }
        }
        body
    }

    /// Whether an operand is read at computed indices, as in a gather.
    pub fn looks_up(&self, operand: usize) -> bool {
        self.terms.iter().any(|term| term.kind == TermKind::Lookup(operand))
    }

    /// The one term, if the body has no other.
    pub(crate) fn only_term(&self) -> Option<&TermKind> {
        (self.terms.len() == 1 && self.results.len() == 1).then(|| &self.terms[0].kind)
    }

    /// The [cost](ScalarOp::cost) of all ops.
    pub fn cost(&self) -> u32 {
        let cost = |term: &Term| match term.kind {
            TermKind::Apply(op) => op.cost(),
            TermKind::Lookup(_) => 8,
            _ => 0,
        };
        self.terms.iter().map(cost).sum()
    }

    pub(super) fn replace_op(&mut self, old: ScalarOp, new: ScalarOp) {
        for term in self.terms.iter_mut().filter(|term| term.kind == TermKind::Apply(old)) {
            term.kind = TermKind::Apply(new);
        }
    }

    /// The arguments of a term, if it applies `op`.
    pub fn applies(&self, term: usize, op: ScalarOp) -> Option<&[usize]> {
        (self.terms[term].kind == TermKind::Apply(op)).then_some(&self.terms[term].arguments)
    }

    /// For each result, `(op, x)` such that it is `op(accumulator, x)`, if the reduction may thus be regrouped.
    pub fn combiners(&self) -> Option<Vec<(ScalarOp, usize)>> {
        let mut is_running = Vec::new();
        for term in &self.terms {
            let running =
                matches!(term.kind, TermKind::Accumulator(_)) || term.arguments.iter().any(|&a| is_running[a]);
            is_running.push(running);
        }
        let combiner = |(result, &term): (usize, &usize)| {
            let Term { kind: TermKind::Apply(op), ty, arguments } = &self.terms[term] else { return None };
            op.identity(*ty)?;
            let own = arguments.iter().position(|&a| self.terms[a].kind == TermKind::Accumulator(result))?;
            Some((*op, arguments[1 - own])).filter(|&(_, other)| !is_running[other])
        };
        self.results.iter().enumerate().map(combiner).collect()
    }

    /// The results at one point, given the value of each read and accumulator. `None` if an op cannot be folded.
    pub(crate) fn evaluate(
        &self,
        point: &[i64],
        accumulators: &[Number],
        read: impl Fn(usize, &[i64]) -> Option<Number>,
    ) -> Option<Vec<Number>> {
        let mut values: Vec<Number> = Vec::with_capacity(self.terms.len());
        for term in &self.terms {
            let arguments: Vec<Number> = term.arguments.iter().map(|&argument| values[argument]).collect();
            values.push(match &term.kind {
                TermKind::Constant(number) => *number,
                TermKind::Read(operand, index) => {
                    read(*operand, &index.iter().map(|e| e.evaluate(point)).collect::<Vec<_>>())?
                }
                TermKind::Lookup(operand) => {
                    read(*operand, &arguments.iter().map(|at| at.signed()).collect::<Vec<_>>())?
                }
                TermKind::Index(expr) => Number::int(term.ty, expr.evaluate(point)),
                TermKind::Accumulator(result) => accumulators[*result],
                TermKind::Apply(op) => op.evaluate(&arguments, term.ty)?,
            });
        }
        Some(self.results.iter().map(|&result| values[result]).collect())
    }
}

/// Puts a [`Body`] together, sharing equal terms and folding constants. `T` names the tensors that it reads.
pub struct BodyBuilder<T> {
    loops: Vec<Interval>,
    terms: IndexSet<Term>,
    operands: IndexSet<T>,
}

impl<T: Copy + Eq + Hash> BodyBuilder<T> {
    /// An empty body inside loops of the given sizes.
    pub fn new(loops: &[i64]) -> Self {
        Self { loops: Interval::of_shape(loops), terms: IndexSet::new(), operands: IndexSet::new() }
    }

    /// A term that was added.
    pub fn term(&self, position: usize) -> &Term {
        &self.terms[position]
    }

    fn add(&mut self, kind: TermKind, ty: Scalar, arguments: &[usize]) -> usize {
        self.terms.insert_full(Term { kind, ty, arguments: arguments.to_vec() }).0
    }

    /// Adds a constant.
    pub fn constant(&mut self, number: Number) -> usize {
        self.add(TermKind::Constant(number), number.ty(), &[])
    }

    /// Adds a read of `tensor`, whose elements are of type `ty`.
    pub fn read(&mut self, tensor: T, index: &[AffineExpr], ty: Scalar) -> usize {
        let operand = self.operands.insert_full(tensor).0;
        self.add(TermKind::Read(operand, self.simplified(index)), ty, &[])
    }

    /// Adds a read at the index that other terms compute.
    pub fn lookup(&mut self, tensor: T, index: &[usize], ty: Scalar) -> usize {
        let operand = self.operands.insert_full(tensor).0;
        self.add(TermKind::Lookup(operand), ty, index)
    }

    /// Adds a function of the loops as a number.
    pub fn index(&mut self, expr: &AffineExpr) -> usize {
        match expr.simplified(&self.loops) {
            expr if expr.as_constant().is_some() => self.constant(Number::int(Scalar::Index, expr.offset())),
            expr => self.add(TermKind::Index(expr), Scalar::Index, &[]),
        }
    }

    /// Adds the running value of a result.
    pub fn accumulator(&mut self, result: usize, ty: Scalar) -> usize {
        self.add(TermKind::Accumulator(result), ty, &[])
    }

    /// Adds an op with a result of type `ty`.
    pub fn apply(&mut self, op: ScalarOp, arguments: &[usize], ty: Scalar) -> usize {
        let constant =
            |&at: &usize| if let TermKind::Constant(number) = self.terms[at].kind { Some(number) } else { None };
        let constants: Option<Vec<Number>> = arguments.iter().map(constant).collect();
        match constants.and_then(|constants| op.evaluate(&constants, ty)) {
            Some(number) => self.constant(number),
            None => self.add(TermKind::Apply(op), ty, arguments),
        }
    }

    /// An index in its simplest form within these loops.
    pub fn simplified(&self, index: &[AffineExpr]) -> Vec<AffineExpr> {
        index.iter().map(|expr| expr.simplified(&self.loops)).collect()
    }

    /// Adds the terms of `body`, whose loops take the values `at`, and returns the new position of each.
    ///
    /// `replace` sees each term, with its indices already in terms of these loops, and may give another instead.
    pub fn splice(
        &mut self,
        body: &Body,
        operands: &[T],
        at: &[AffineExpr],
        mut replace: impl FnMut(&mut Self, &Term) -> Option<usize>,
    ) -> Vec<usize> {
        let mut added: Vec<usize> = Vec::with_capacity(body.terms.len());
        for term in &body.terms {
            let kind = match &term.kind {
                TermKind::Read(operand, index) => TermKind::Read(*operand, self.simplified(&compose(index, at))),
                TermKind::Index(expr) => TermKind::Index(expr.compose(at)),
                other => other.clone(),
            };
            let term = Term { kind, ty: term.ty, arguments: term.arguments.iter().map(|&a| added[a]).collect() };
            added.push(replace(self, &term).unwrap_or_else(|| self.copy(&term, operands)));
        }
        added
    }

    /// As [`BodyBuilder::splice`], but returns the new position of each result.
    pub fn inline(
        &mut self,
        body: &Body,
        operands: &[T],
        at: &[AffineExpr],
        replace: impl FnMut(&mut Self, &Term) -> Option<usize>,
    ) -> Vec<usize> {
        let added = self.splice(body, operands, at, replace);
        body.results.iter().map(|&result| added[result]).collect()
    }

    /// Adds a term whose arguments are already here, and whose operand is one of `operands`.
    pub fn copy(&mut self, term: &Term, operands: &[T]) -> usize {
        match &term.kind {
            TermKind::Read(operand, index) => self.read(operands[*operand], index, term.ty),
            TermKind::Lookup(operand) => self.lookup(operands[*operand], &term.arguments, term.ty),
            TermKind::Index(expr) => self.index(expr),
            TermKind::Apply(op) => self.apply(*op, &term.arguments, term.ty),
            kind => self.add(kind.clone(), term.ty, &[]),
        }
    }

    /// The body that computes `results`, and the tensors that its operand numbers stand for.
    pub fn finish(&self, results: &[usize]) -> (Body, Vec<T>) {
        let (mut order, mut operands) = (IndexSet::new(), IndexSet::new());
        let mut pending: Vec<usize> = results.iter().rev().copied().collect();
        while let Some(&top) = pending.last() {
            match self.terms[top].arguments.iter().find(|argument| !order.contains(*argument)) {
                Some(&argument) => pending.push(argument),
                None => order.extend(pending.pop()),
            }
        }
        let position = |old: &usize| order.get_index_of(old).expect("arguments come first");
        let mut renumbered = |old: &usize| {
            let mut term = self.terms[*old].clone();
            term.arguments.iter_mut().for_each(|argument| *argument = position(argument));
            if let TermKind::Read(operand, _) | TermKind::Lookup(operand) = &mut term.kind {
                *operand = operands.insert_full(self.operands[*operand]).0;
            }
            term
        };
        let terms = order.iter().map(&mut renumbered).collect();
        (Body { terms, results: results.iter().map(position).collect() }, operands.into_iter().collect())
    }
}

/// Whether a body has a lookup or an integer division, which may fault on values that the program never has.
pub(crate) fn can_trap(body: &Body) -> bool {
    body.terms().iter().any(|term| match term.kind {
        TermKind::Apply(op) => op.divides(),
        _ => matches!(term.kind, TermKind::Lookup(_)),
    })
}

/// Whether each dimension of `shape` that is longer than 1 is indexed by a loop of its own, of the same size.
pub(crate) fn is_indexed_by_whole_loops(shape: &[i64], index: &[AffineExpr], loops: &[i64]) -> bool {
    let is_whole = |(at, &size): (&AffineExpr, &i64)| at.as_dim().map_or(size == 1, |dim| loops[dim] == size);
    index.iter().zip(shape).all(is_whole) && index.iter().filter_map(AffineExpr::as_dim).all_unique()
}

/// `index` with each loop replaced by its entry of `at`.
pub(crate) fn compose(index: &[AffineExpr], at: &[AffineExpr]) -> Vec<AffineExpr> {
    index.iter().map(|expr| expr.compose(at)).collect()
}
