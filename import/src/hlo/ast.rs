//! An HLO program as it is written.

use std::fmt;

use indexmap::IndexMap;
use itertools::Itertools;
use ropt_ir::{Location, Scalar, Type};

use super::source::Cursor;

/// How the bits of an element are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Pred,
    Signed,
    Unsigned,
    Float,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element {
    pub kind: Kind,
    /// A `pred` is an `i8` that is 0 or 1, since vectors of `i1` are packed in memory.
    pub scalar: Scalar,
}

impl Element {
    pub const PRED: Self = Self { kind: Kind::Pred, scalar: Scalar::I8 };
    pub const S32: Self = Self { kind: Kind::Signed, scalar: Scalar::I32 };
    pub const F32: Self = Self { kind: Kind::Float, scalar: Scalar::F32 };

    pub fn from_name(name: &str) -> Option<Self> {
        let integers = [Scalar::I8, Scalar::I16, Scalar::I32, Scalar::I64]
            .into_iter()
            .flat_map(|scalar| [Kind::Signed, Kind::Unsigned].map(|kind| Self { kind, scalar }));
        let floats =
            [Scalar::F32, Scalar::F16, Scalar::BF16, Scalar::F64].map(|scalar| Self { kind: Kind::Float, scalar });
        floats.into_iter().chain([Self::PRED]).chain(integers).find(|element| element.to_string() == name)
    }

    pub fn is_integer(self) -> bool {
        matches!(self.kind, Kind::Signed | Kind::Unsigned)
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Pred => f.write_str("pred"),
            Kind::Signed => write!(f, "s{}", self.scalar.bits()),
            Kind::Unsigned => write!(f, "u{}", self.scalar.bits()),
            Kind::Float => self.scalar.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArrayShape {
    pub element: Element,
    pub dims: Vec<i64>,
}

impl ArrayShape {
    pub fn tensor_type(&self) -> Type {
        Type::Tensor(self.dims.clone(), self.element.scalar)
    }
}

impl fmt::Display for ArrayShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.element, self.dims.iter().format(","))
    }
}

#[derive(Clone, Debug)]
pub enum Shape {
    /// With its dimensions from major to minor in memory, which only `bitcast` can observe. A tiled layout has none.
    Array(ArrayShape, Option<Vec<usize>>),
    /// A token is an empty tuple.
    Tuple(Vec<Shape>),
}

impl Shape {
    /// The arrays in the shape, with tuples flattened in order.
    pub fn leaves(&self) -> Vec<&ArrayShape> {
        match self {
            Self::Array(array, _) => vec![array],
            Self::Tuple(members) => members.iter().flat_map(Self::leaves).collect(),
        }
    }
}

pub struct Instruction<'s> {
    pub location: Location,
    pub shape: Shape,
    pub opcode: &'s str,
    /// Positions of earlier instructions in the same computation.
    pub operands: Vec<usize>,
    /// The text between the parentheses, which for a constant is its literal.
    pub arguments: Cursor<'s>,
    pub attributes: Vec<(&'s str, Cursor<'s>)>,
}

pub struct Computation<'s> {
    pub location: Location,
    pub instructions: Vec<Instruction<'s>>,
    /// Positions in `instructions`, by parameter number.
    pub parameters: Vec<usize>,
    pub root: usize,
}

impl Computation<'_> {
    pub fn parameter_leaves(&self) -> Vec<&ArrayShape> {
        self.parameters.iter().flat_map(|&parameter| self.instructions[parameter].shape.leaves()).collect()
    }

    pub fn result_leaves(&self) -> Vec<&ArrayShape> {
        self.instructions[self.root].shape.leaves()
    }
}

pub struct Program<'s> {
    pub computations: IndexMap<&'s str, Computation<'s>>,
    pub entry: usize,
}
