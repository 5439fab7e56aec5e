//! A StableHLO program as it is written. Custom syntax has been reduced to the generic form.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fmt;

use indexmap::IndexMap;
use itertools::Itertools;
use ropt_ir::{Dense, Error, Location, Result};

use crate::ops::Element;
use crate::source::Cursor;

#[derive(Clone, PartialEq)]
pub struct TensorType {
    pub element: Element,
    /// `None` for a dynamic dimension.
    pub dims: Vec<Option<i64>>,
}

impl TensorType {
    pub fn static_dims(&self) -> Result<Vec<i64>> {
        self.dims
            .iter()
            .copied()
            .collect::<Option<_>>()
            .ok_or_else(|| Error::new(format!("{self} must have a static shape")))
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}[{}]",
            self.element,
            self.dims.iter().map(|dim| dim.map_or("?".into(), |it| it.to_string())).join(",")
        )
    }
}

#[derive(Clone, PartialEq)]
pub enum ValueType {
    Tensor(TensorType),
    /// A token is an empty tuple.
    Tuple(Vec<ValueType>),
}

impl ValueType {
    /// The tensors in the type, with tuples flattened in order.
    pub fn leaves(&self) -> Vec<&TensorType> {
        match self {
            Self::Tensor(tensor) => vec![tensor],
            Self::Tuple(members) => members.iter().flat_map(Self::leaves).collect(),
        }
    }
}

/// The number of an SSA value, which is its position in [`Program::types`].
pub type ValueId = usize;

/// Values stay text until an op asks for them.
pub type Attributes<'s> = Vec<(&'s str, Cursor<'s>)>;

#[derive(Default)]
pub struct Operation<'s> {
    pub location: Location,
    pub name: &'s str,
    pub operands: Vec<ValueId>,
    pub results: Vec<ValueId>,
    pub attributes: Attributes<'s>,
    pub regions: Vec<Block<'s>>,
    /// The elements of a constant, once they have been read.
    pub elements: OnceCell<Dense>,
}

#[derive(Default)]
pub struct Block<'s> {
    pub arguments: Vec<Argument<'s>>,
    pub operations: Vec<Operation<'s>>,
}

#[derive(Clone)]
pub struct Argument<'s> {
    pub value: ValueId,
    pub attributes: Attributes<'s>,
    /// What is inside its `loc(...)`.
    pub origin: Option<Cursor<'s>>,
}

pub struct Function<'s> {
    pub location: Location,
    pub name: String,
    pub is_public: bool,
    pub body: Block<'s>,
    pub results: Vec<(ValueType, Attributes<'s>)>,
}

#[derive(Default)]
pub struct Program<'s> {
    pub functions: IndexMap<String, Function<'s>>,
    pub types: Vec<ValueType>,
    /// What each `#name` stands for.
    pub aliases: HashMap<&'s str, Cursor<'s>>,
    /// The bytes of each `dense_resource`.
    pub resources: HashMap<String, Cursor<'s>>,
}

impl<'s> Program<'s> {
    pub fn entry(&self) -> Result<&Function<'s>> {
        let public = || self.functions.values().filter(|function| function.is_public).exactly_one().ok();
        let found = self.functions.get("main").or_else(public).or_else(|| self.functions.values().exactly_one().ok());
        found.ok_or_else(|| Error::new("there must be a function @main, or exactly one public function"))
    }

    /// The tensors of some values, in order.
    pub fn leaves(&self, values: impl IntoIterator<Item = ValueId>) -> Vec<&TensorType> {
        values.into_iter().flat_map(|value| self.types[value].leaves()).collect()
    }
}
