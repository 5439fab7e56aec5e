//! Arrays, with element types that say how their bits are read.

use std::fmt;

use itertools::Itertools;
use ropt_dialects::arith::Expr;
use ropt_ir::{Builder, Scalar, Size, Type, Value};

use super::Narrow;

/// How the bits of an element are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Pred,
    Signed,
    Unsigned,
    Float,
    /// Two floats. An array of these is split into a real and an imaginary *plane*.
    Complex,
    /// A type that MLIR's arithmetic lacks, kept as its bits in a byte.
    Narrow(Narrow),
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
    pub const S64: Self = Self { kind: Kind::Signed, scalar: Scalar::I64 };
    pub const F32: Self = Self { kind: Kind::Float, scalar: Scalar::F32 };
    pub const F64: Self = Self { kind: Kind::Float, scalar: Scalar::F64 };

    /// The type that HLO writes with this name.
    pub fn from_name(name: &str) -> Option<Self> {
        let of = |kind: Kind| move |scalar: Scalar| Self { kind, scalar };
        let integers = [Scalar::I8, Scalar::I16, Scalar::I32, Scalar::I64]
            .into_iter()
            .flat_map(|scalar| [Kind::Signed, Kind::Unsigned].map(|kind| Self { kind, scalar }));
        let floats = [Scalar::F32, Scalar::F16, Scalar::BF16, Scalar::F64].map(of(Kind::Float));
        let complex = [Scalar::F32, Scalar::F64].map(of(Kind::Complex));
        let narrow = Narrow::ALL.map(|narrow| of(Kind::Narrow(narrow))(Scalar::I8));
        let mut all = floats.into_iter().chain([Self::PRED]).chain(integers).chain(complex).chain(narrow);
        all.find(|element| element.to_string() == name)
    }

    pub fn is_integer(self) -> bool {
        matches!(self.kind, Kind::Signed | Kind::Unsigned)
    }

    pub fn is_complex(self) -> bool {
        self.kind == Kind::Complex
    }

    /// The type of each plane.
    pub fn real(self) -> Self {
        if self.is_complex() { Self { kind: Kind::Float, ..self } } else { self }
    }

    /// The complex type whose planes have this type.
    pub fn complex(self) -> Self {
        Self { kind: Kind::Complex, ..self }
    }

    pub fn planes(self) -> usize {
        1 + usize::from(self.is_complex())
    }

    /// The type that arithmetic on this one is done in.
    pub fn widened(self) -> Self {
        if let Kind::Narrow(narrow) = self.kind { narrow.wide() } else { self }
    }

    pub fn bits(self) -> u32 {
        if let Kind::Narrow(narrow) = self.kind { narrow.bits() } else { self.scalar.bits() * self.planes() as u32 }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Pred => f.write_str("pred"),
            Kind::Signed => write!(f, "s{}", self.bits()),
            Kind::Unsigned => write!(f, "u{}", self.bits()),
            Kind::Float => self.scalar.fmt(f),
            Kind::Complex => write!(f, "c{}", self.bits()),
            Kind::Narrow(narrow) => f.write_str(narrow.name()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArrayShape {
    pub element: Element,
    pub dims: Vec<i64>,
}

impl ArrayShape {
    /// The type in which a caller stores the array: complex numbers are pairs along a further dimension.
    pub fn tensor_type(&self) -> Type {
        let pair = self.element.is_complex().then_some(2);
        Type::Tensor(self.dims.iter().copied().chain(pair).collect(), self.element.scalar)
    }
}

impl fmt::Display for ArrayShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.element, self.dims.iter().map(|&size| Size(size)).format(","))
    }
}

/// A tensor, or in the body of a reduction or the like a scalar. If it is complex, it is two of those.
#[derive(Clone, Copy)]
pub struct Array<'m> {
    /// Of a complex array, the real plane.
    pub value: Value<'m>,
    imaginary: Option<Value<'m>>,
    pub element: Element,
}

impl<'m> Array<'m> {
    /// An array that is not complex.
    pub fn new(value: Value<'m>, element: Element) -> Self {
        Self::of_planes(element, &mut std::iter::once(value))
    }

    /// Takes as many values as the type has planes.
    pub fn of_planes(element: Element, values: &mut impl Iterator<Item = Value<'m>>) -> Self {
        let mut next = || values.next().expect("there is a value for each plane");
        Self { value: next(), imaginary: element.is_complex().then(next), element }
    }

    /// The array itself, or the two planes of a complex one.
    pub fn planes(self) -> Vec<Self> {
        [self.value].into_iter().chain(self.imaginary).map(|value| Self::new(value, self.element.real())).collect()
    }

    /// The array with each plane replaced.
    pub fn map(self, mut replace: impl FnMut(Value<'m>) -> Value<'m>) -> Self {
        Self { value: replace(self.value), imaginary: self.imaginary.map(replace), ..self }
    }

    pub fn dims(self) -> Vec<i64> {
        self.value.ty().shape().to_vec()
    }

    pub fn rank(self) -> usize {
        self.dims().len()
    }

    pub fn shape(self) -> ArrayShape {
        ArrayShape { element: self.element, dims: self.dims() }
    }

    /// Another array of the same element type, which is not complex.
    pub fn with(self, value: Value<'m>) -> Self {
        Self::new(value, self.element)
    }

    pub fn expr(self, b: Builder<'m>) -> Expr<'m> {
        Expr::new(b, self.value)
    }
}

/// All planes of the arrays, in order.
pub fn values<'m>(arrays: &[Array<'m>]) -> Vec<Value<'m>> {
    arrays.iter().flat_map(|array| [array.value].into_iter().chain(array.imaginary)).collect()
}

/// Undoes [`values`], for new planes with the element types of `like`.
pub fn retyped<'m>(like: &[Array<'m>], values: impl IntoIterator<Item = Value<'m>>) -> Vec<Array<'m>> {
    let mut values = values.into_iter();
    like.iter().map(|array| Array::of_planes(array.element, &mut values)).collect()
}
