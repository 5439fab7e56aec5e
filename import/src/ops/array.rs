//! Arrays, with element types that say how their bits are read.

use std::fmt;

use itertools::Itertools;
use ropt_dialects::arith::Expr;
use ropt_ir::{Builder, Scalar, Size, Type, Value};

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
        write!(f, "{}[{}]", self.element, self.dims.iter().map(|&size| Size(size)).format(","))
    }
}

/// A tensor, or in the body of a reduction or the like a scalar.
#[derive(Clone, Copy)]
pub struct Array<'m> {
    pub value: Value<'m>,
    pub element: Element,
}

impl<'m> Array<'m> {
    pub fn dims(self) -> Vec<i64> {
        self.value.ty().shape().to_vec()
    }

    pub fn rank(self) -> usize {
        self.dims().len()
    }

    pub fn shape(self) -> ArrayShape {
        ArrayShape { element: self.element, dims: self.dims() }
    }

    pub fn with(self, value: Value<'m>) -> Self {
        Self { value, ..self }
    }

    pub fn expr(self, b: Builder<'m>) -> Expr<'m> {
        Expr::new(b, self.value)
    }
}

pub fn values<'m>(arrays: &[Array<'m>]) -> Vec<Value<'m>> {
    arrays.iter().map(|array| array.value).collect()
}

/// New values with the element types of `like`.
pub fn retyped<'m>(like: &[Array<'m>], values: impl IntoIterator<Item = Value<'m>>) -> Vec<Array<'m>> {
    like.iter().zip(values).map(|(array, value)| array.with(value)).collect()
}
