//! One operation on whole tensors.

use std::hash::Hash;

use ropt_ir::{AffineExpr, Dense, Interval, Number, Scalar, Size};

use super::{Body, BodyBuilder, TermKind};

/// What a node does.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Operation {
    /// A tensor from outside the graph.
    Input(usize),
    /// A constant whose elements differ. One with equal elements is a `Compute` without operands.
    Constant(Dense),
    /// The first operand at offset `low`, surrounded by the one element of the second.
    Pad {
        /// The width of the border before each dimension.
        low: Vec<i64>,
    },
    /// The operand's elements in the same order, where open sizes keep that from being a `Compute`.
    Reshape,
    /// Evaluates `body` in loops over the node's shape and then over `reduction`.
    Compute {
        /// The sizes of the loops that the results are accumulated over. If there are any, the node's last operands
        /// are the results' initial values.
        reduction: Vec<i64>,
        /// What is computed at each point.
        body: Body,
    },
}

/// An operation with its operands, which `T` names. All its results have one shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Node<T> {
    /// What it does.
    pub operation: Operation,
    /// The shape of the results. Here and in the other sizes of a node, an entry may be an [open size](Size).
    pub shape: Vec<i64>,
    /// The element type of each result.
    pub elements: Vec<Scalar>,
    /// What it reads.
    pub operands: Vec<T>,
}

impl<T: Copy + Eq + Hash> Node<T> {
    /// A node without reduction loops.
    pub fn map(shape: &[i64], builder: &BodyBuilder<T>, results: &[usize]) -> Self {
        Self::reduce(shape, &[], builder, results, &[])
    }

    /// A node whose results start as `inits`.
    pub fn reduce(shape: &[i64], reduction: &[i64], builder: &BodyBuilder<T>, results: &[usize], inits: &[T]) -> Self {
        let (body, mut operands) = builder.finish(results);
        operands.extend(inits);
        let elements = results.iter().map(|&result| builder.term(result).ty).collect();
        Self {
            operation: Operation::Compute { reduction: reduction.to_vec(), body },
            shape: shape.to_vec(),
            elements,
            operands,
        }
    }

    /// The same number everywhere.
    pub fn fill(shape: &[i64], number: Number) -> Self {
        let mut builder = BodyBuilder::new(shape);
        let result = builder.constant(number);
        Self::map(shape, &builder, &[result])
    }

    /// A constant.
    pub fn constant(shape: &[i64], elements: Dense) -> Self {
        match elements.as_splat() {
            Some(number) => Self::fill(shape, number),
            None => Self {
                elements: vec![elements.element()],
                operation: Operation::Constant(elements),
                shape: shape.to_vec(),
                operands: Vec::new(),
            },
        }
    }

    /// The elements of `source` at `index`.
    pub fn view(shape: &[i64], source: T, index: &[AffineExpr], element: Scalar) -> Self {
        let mut builder = BodyBuilder::new(shape);
        let result = builder.read(source, index, element);
        Self::map(shape, &builder, &[result])
    }

    /// The elements of `source`, which has the shape `from`, in the same row-major order.
    pub fn reshape(shape: &[i64], source: T, from: &[i64], element: Scalar) -> Self {
        if Size::any_open(shape) || Size::any_open(from) {
            return super::open::reshape(shape, source, from, element);
        }
        let position =
            AffineExpr::linearize(&AffineExpr::dims(shape.len()), shape).simplified(&Interval::of_shape(shape));
        Self::view(shape, source, &position.delinearize(from), element)
    }

    /// A node with the same loops and initial values, and the body that `builder` holds.
    pub fn with_body(&self, builder: &BodyBuilder<T>, results: &[usize]) -> Self {
        Self::reduce(&self.shape, self.reduction(), builder, results, self.inits())
    }
}

impl<T> Node<T> {
    /// The body of a `Compute`.
    pub fn body(&self) -> Option<&Body> {
        if let Operation::Compute { body, .. } = &self.operation { Some(body) } else { None }
    }

    /// The sizes of the reduction loops.
    pub fn reduction(&self) -> &[i64] {
        if let Operation::Compute { reduction, .. } = &self.operation { reduction } else { &[] }
    }

    /// The sizes of all loops.
    pub fn loops(&self) -> Vec<i64> {
        [&self.shape, self.reduction()].concat()
    }

    /// The number of times that the body is evaluated; with open sizes, the typical number.
    pub fn points(&self) -> f64 {
        super::typical_count(&self.shape) * super::typical_count(self.reduction())
    }

    /// The operands that a reduction's results start from.
    pub fn inits(&self) -> &[T] {
        &self.operands[self.operands.len() - if self.reduction().is_empty() { 0 } else { self.elements.len() }..]
    }

    /// The body, if the node has one result and no reduction.
    pub fn elementwise_body(&self) -> Option<&Body> {
        self.body().filter(|_| self.reduction().is_empty() && self.elements.len() == 1)
    }

    /// The number, if all elements are that constant.
    pub fn as_fill(&self) -> Option<Number> {
        if let TermKind::Constant(number) = self.elementwise_body()?.only_term()? { Some(*number) } else { None }
    }

    /// The index into the one operand, if the node only moves its elements.
    pub fn as_view(&self) -> Option<&[AffineExpr]> {
        if let TermKind::Read(_, index) = self.elementwise_body()?.only_term()? { Some(index) } else { None }
    }

    /// Whether the node has the same bytes as its one operand, given that operand's shape.
    pub(crate) fn is_reshape_of(&self, from: &[i64]) -> bool {
        let keeps_order = |index: &[AffineExpr]| {
            let own = || AffineExpr::linearize(&AffineExpr::dims(self.shape.len()), &self.shape);
            Size::product(from) == Size::product(&self.shape)
                && self.position(index, from) == own().simplified(&Interval::of_shape(&self.shape))
        };
        self.operation == Operation::Reshape || self.as_view().is_some_and(keeps_order)
    }

    /// The row-major position of `index` in a tensor of the given shape, as a function of this node's loops.
    pub fn position(&self, index: &[AffineExpr], shape: &[i64]) -> AffineExpr {
        AffineExpr::linearize(index, shape).simplified(&Interval::of_shape(&self.loops()))
    }

    /// The same node with its operands renamed.
    pub fn map_operands<U>(&self, rename: impl FnMut(&T) -> U) -> Node<U> {
        let operands = self.operands.iter().map(rename).collect();
        Node { operation: self.operation.clone(), shape: self.shape.clone(), elements: self.elements.clone(), operands }
    }
}
