//! MLIR types as plain values.

use std::fmt;

use itertools::Itertools;

use crate::text::Parameters;
use crate::{Attr, Size};

/// An element type. Integers are signless: each op says how it reads them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Scalar {
    I1,
    I8,
    I16,
    I32,
    I64,
    Index,
    F16,
    BF16,
    F32,
    F64,
}

impl Scalar {
    /// The width of the value. `index` counts as 64 bits.
    pub fn bits(self) -> u32 {
        match self {
            Self::I1 => 1,
            Self::I8 => 8,
            Self::I16 | Self::F16 | Self::BF16 => 16,
            Self::I32 | Self::F32 => 32,
            Self::I64 | Self::Index | Self::F64 => 64,
        }
    }

    /// The room that one element takes in memory.
    pub fn bytes(self) -> i64 {
        i64::from(self.bits().div_ceil(8))
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is `f16` or `bf16`.
    pub fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    /// The type that MLIR writes with this name.
    pub fn from_name(name: &str) -> Option<Self> {
        use Scalar::*;
        [I1, I8, I16, I32, I64, Index, F16, BF16, F32, F64].into_iter().find(|ty| ty.to_string() == name)
    }

    /// The integer type of the given width, if there is one.
    pub fn integer(bits: u32) -> Option<Self> {
        [Self::I1, Self::I8, Self::I16, Self::I32, Self::I64].into_iter().find(|ty| ty.bits() == bits)
    }

    /// The integer type that holds this type's bit pattern.
    pub fn as_integer(self) -> Self {
        Self::integer(self.bits()).expect("every width has an integer type")
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// The type of a value. Layouts are row-major, and shapes are static, except that a tensor may have
/// [open sizes](Size). Any other type is [`Type::Text`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Type {
    /// One element.
    Scalar(Scalar),
    /// `vector<4x8xf32>`
    Vector(Vec<i64>, Scalar),
    /// `tensor<4x8xf32>`, or with open sizes `tensor<?x8x?xf32, "n, n + 1">`
    Tensor(Vec<i64>, Scalar),
    /// `memref<4x8xf32>`. An open size is written as `?`, and such a type is read back as [`Type::Text`].
    MemRef(Vec<i64>, Scalar),
    /// Argument and result types.
    Function(Vec<Type>, Vec<Type>),
    /// Any other type, in MLIR's syntax.
    Text(String),
    /// A type of a dialect declared in Rust, by its full name and its parameters.
    Declared(String, Vec<Attr>),
    /// A tensor whose elements are of a [declared](Type::Declared) type.
    TensorOf(Vec<i64>, Box<Type>),
}

impl Type {
    /// A tensor with elements of any type.
    pub fn tensor(shape: &[i64], element: impl Into<Type>) -> Self {
        match element.into() {
            Self::Scalar(scalar) => Self::Tensor(shape.to_vec(), scalar),
            declared @ Self::Declared(..) => Self::TensorOf(shape.to_vec(), declared.into()),
            other => Self::Text(Self::TensorOf(shape.to_vec(), other.into()).to_string()),
        }
    }

    /// The element type of a scalar, vector, tensor or memref.
    pub fn element(&self) -> Option<Scalar> {
        match self {
            Self::Scalar(ty) | Self::Vector(_, ty) | Self::Tensor(_, ty) | Self::MemRef(_, ty) => Some(*ty),
            _ => None,
        }
    }

    /// The dimensions of a vector, tensor or memref; none for other types.
    pub fn shape(&self) -> &[i64] {
        match self {
            Self::Vector(shape, _) | Self::Tensor(shape, _) | Self::MemRef(shape, _) | Self::TensorOf(shape, _) => {
                shape
            }
            _ => &[],
        }
    }

    /// The number of elements, which may be an [open size](Size).
    pub fn element_count(&self) -> i64 {
        Size::product(self.shape()).0
    }

    /// Whether the shape has an [open size](Size).
    pub fn is_open(&self) -> bool {
        Size::any_open(self.shape())
    }

    /// The text that a tensor with open sizes has as its encoding.
    pub(crate) fn encoding(&self) -> Option<String> {
        let open = self.shape().iter().map(|&size| Size(size)).filter(|size| size.is_open());
        (matches!(self, Self::Tensor(..)) && self.is_open()).then(|| format!("{:#}", open.format(", ")))
    }

    /// The same shape with another element type.
    pub fn with_element(&self, element: Scalar) -> Self {
        match self {
            Self::Vector(shape, _) => Self::Vector(shape.clone(), element),
            Self::Tensor(shape, _) | Self::TensorOf(shape, _) => Self::Tensor(shape.clone(), element),
            Self::MemRef(shape, _) => Self::MemRef(shape.clone(), element),
            _ => Self::Scalar(element),
        }
    }

    /// Whether this is a tensor of any kind, including those that are [`Type::Text`].
    pub fn is_tensor(&self) -> bool {
        matches!(self, Self::Tensor(..) | Self::TensorOf(..))
            || matches!(self, Self::Text(text) if text.starts_with("tensor<"))
    }
}

impl From<Scalar> for Type {
    fn from(scalar: Scalar) -> Self {
        Self::Scalar(scalar)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, element): (_, &dyn fmt::Display) = match self {
            Self::Declared(name, parameters) => return write!(f, "!{name}{}", Parameters(parameters)),
            Self::TensorOf(_, element) => ("tensor", element),
            Self::Scalar(scalar) => return scalar.fmt(f),
            Self::Text(text) => return f.write_str(text),
            Self::Function(from, to) => return write!(f, "({}) -> ({})", from.iter().join(", "), to.iter().join(", ")),
            Self::Vector(_, element) => ("vector", element),
            Self::Tensor(_, element) => ("tensor", element),
            Self::MemRef(_, element) => ("memref", element),
        };
        let dims = self.shape().iter().map(|&size| if Size(size).is_open() { "?x".into() } else { format!("{size}x") });
        let encoding = self.encoding().map(|sizes| format!(", \"{sizes}\"")).unwrap_or_default();
        write!(f, "{kind}<{}{element}{encoding}>", dims.format(""))
    }
}
