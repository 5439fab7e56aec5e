//! A function as a list of whole-array assignments.

use indexmap::IndexSet;
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{AffineExpr, Interval, Number, Scalar};

use super::Refusal;
use crate::llvm::memory::Buffer;

/// A position in [`Program::terms`].
pub(super) type TermId = usize;

/// A scalar, as a function of the loops. Dimension `d` of an affine expression is the index of loop `d`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Term {
    Number(Number),
    /// An integer that equals the expression, wrapped to the type.
    Index(AffineExpr, Scalar),
    Read(Read),
    Op(ScalarOp, Scalar, Vec<TermId>),
    /// A value that cannot be expressed. It stops raising only if it is used.
    Unknown(Refusal),
}

/// An element of an array, as it is after the first `time` statements. Outside the array, it is zero.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Read {
    pub array: usize,
    /// One expression for each dimension of the array, or just the row-major position.
    pub index: Vec<AffineExpr>,
    pub time: usize,
    /// The loops that the read is in.
    pub loops: Vec<usize>,
}

/// At each point of its loops, in order, stores a value at a row-major position of an array.
pub(super) struct Statement {
    pub array: usize,
    pub loops: Vec<usize>,
    pub position: AffineExpr,
    pub value: TermId,
}

pub(super) struct Array {
    pub dims: Vec<i64>,
    pub element: Scalar,
}

pub(super) struct Program {
    /// First the function's buffers, and then temporaries.
    pub arrays: Vec<Array>,
    /// The number of iterations of each loop.
    pub sizes: Vec<i64>,
    /// Each comes after its operands.
    pub terms: IndexSet<Term>,
    pub statements: Vec<Statement>,
}

impl Program {
    pub fn new(buffers: &[Buffer]) -> Self {
        let arrays =
            buffers.iter().map(|buffer| Array { dims: buffer.dims.clone(), element: buffer.element }).collect();
        Self { arrays, sizes: Vec::new(), terms: IndexSet::new(), statements: Vec::new() }
    }

    pub fn add(&mut self, term: Term) -> TermId {
        self.terms.insert_full(term).0
    }

    pub fn add_loop(&mut self, size: i64) -> usize {
        self.sizes.push(size);
        self.sizes.len() - 1
    }

    /// Adds an array with an element for each point of the loops. Returns it, and the position of that element.
    pub fn add_temporary(&mut self, loops: &[usize], element: Scalar) -> (usize, AffineExpr) {
        let dims: Vec<i64> = loops.iter().map(|&of| self.sizes[of]).collect();
        let position = AffineExpr::linearize(&loops.iter().map(|&of| AffineExpr::dim(of)).collect::<Vec<_>>(), &dims);
        self.arrays.push(Array { dims, element });
        (self.arrays.len() - 1, position.simplified(&self.ranges()))
    }

    /// An element as it is after the statements so far.
    pub fn read(&mut self, array: usize, position: &AffineExpr, loops: &[usize]) -> TermId {
        self.add(Term::Read(Read {
            array,
            index: vec![position.clone()],
            time: self.statements.len(),
            loops: loops.to_vec(),
        }))
    }

    pub fn ranges(&self) -> Vec<Interval> {
        Interval::of_shape(&self.sizes)
    }

    /// A term and all that it is made of, each after its operands.
    pub fn parts(&self, root: TermId) -> Vec<TermId> {
        let (mut found, mut visited) = (IndexSet::from([root]), 0);
        while let Some(&id) = found.get_index(visited) {
            if let Term::Op(_, _, operands) = &self.terms[id] {
                found.extend(operands);
            }
            visited += 1;
        }
        found.sort_unstable();
        found.into_iter().collect()
    }

    pub fn reads(&self, root: TermId) -> impl Iterator<Item = &Read> {
        self.parts(root)
            .into_iter()
            .filter_map(|id| if let Term::Read(read) = &self.terms[id] { Some(read) } else { None })
    }

    /// Whether a read in statement `at` is of what that statement itself stored last: the running value of a reduction.
    pub fn is_accumulator(&self, at: usize, read: &Read) -> bool {
        let statement = &self.statements[at];
        (read.array, &read.loops) == (statement.array, &statement.loops)
            && read.index == std::slice::from_ref(&statement.position)
            && self.statements[read.time..at].iter().all(|between| between.array != read.array)
    }
}
