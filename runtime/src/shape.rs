//! The shapes of arrays, and of a kernel's arguments.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;

use crate::{ElementType, Error};

/// An element type and dimensions, written as in HLO: `f32[2,3]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The type of each element.
    pub element: ElementType,
    /// The size of each dimension, outermost first.
    pub dims: Vec<usize>,
}

impl Shape {
    /// The size of an array of this shape, unless that overflows.
    pub fn bytes(&self) -> Option<usize> {
        self.dims.iter().try_fold(self.element.bytes(), |bytes, &size| bytes.checked_mul(size))
    }

    /// The index of the element at a row-major position.
    pub(crate) fn index_of(&self, mut position: usize) -> Vec<usize> {
        let mut index = vec![0; self.dims.len()];
        for (coordinate, size) in index.iter_mut().zip(&self.dims).rev() {
            (*coordinate, position) = (position % size, position / size);
        }
        index
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.element, self.dims.iter().format(","))
    }
}

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (name, dims) = text.trim().strip_suffix(']')?.split_once('[')?;
            let element = *ElementType::ALL.iter().find(|element| element.name() == name)?;
            let dims = dims.split_terminator(',').map(|size| size.trim().parse().ok()).collect::<Option<_>>()?;
            Some(Self { element, dims })
        };
        parse().ok_or_else(|| Error::ShapeSyntax(text.to_owned()))
    }
}

/// What a kernel takes and gives, with tuples flattened in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    /// The arrays that it reads.
    pub inputs: Vec<Shape>,
    /// The arrays that it writes.
    pub outputs: Vec<Shape>,
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({}) -> ({})", self.inputs.iter().format(", "), self.outputs.iter().format(", "))
    }
}
