//! An HLO program as it is written.

use indexmap::IndexMap;
use ropt_ir::Location;

use crate::ops::ArrayShape;
use crate::source::Cursor;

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
    pub name: &'s str,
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
}

pub struct Program<'s> {
    pub attributes: Vec<(&'s str, Cursor<'s>)>,
    pub computations: IndexMap<&'s str, Computation<'s>>,
    pub entry: usize,
}
