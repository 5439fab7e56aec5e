//! MLIR attributes as plain values.

use bytes::Bytes;
use half::{bf16, f16};

use crate::{AffineMap, Scalar, Type};

/// A scalar constant. Equality compares bit patterns, so NaN equals itself and 0 differs from -0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Number {
    ty: Scalar,
    bits: u64,
}

impl Number {
    /// The constant with this bit pattern, cut to the type's width.
    pub fn from_bits(ty: Scalar, bits: u64) -> Self {
        Self { ty, bits: bits & (u64::MAX >> (64 - ty.bits())) }
    }

    /// `value` in any type: wrapped for integers and rounded for floats.
    pub fn int(ty: Scalar, value: i64) -> Self {
        if ty.is_float() { Self::float(ty, value as f64) } else { Self::from_bits(ty, value as u64) }
    }

    /// `value` in any type: rounded for floats and truncated for integers.
    pub fn float(ty: Scalar, value: f64) -> Self {
        let bits = match ty {
            Scalar::F16 => f16::from_f32(round_to_odd(value)).to_bits().into(),
            Scalar::BF16 => bf16::from_f32(round_to_odd(value)).to_bits().into(),
            Scalar::F32 => (value as f32).to_bits().into(),
            Scalar::F64 => value.to_bits(),
            _ => value as i64 as u64,
        };
        Self::from_bits(ty, bits)
    }

    /// The constant's type.
    pub fn ty(self) -> Scalar {
        self.ty
    }

    /// The bit pattern, which for an integer is its unsigned value.
    pub fn bits(self) -> u64 {
        self.bits
    }

    /// The bit pattern read as a signed integer.
    pub fn signed(self) -> i64 {
        let spare = 64 - self.ty.bits();
        (self.bits << spare) as i64 >> spare
    }

    /// The value of a float, or the signed value of an integer.
    pub fn to_f64(self) -> f64 {
        match self.ty {
            Scalar::F16 => f16::from_bits(self.bits as u16).to_f64(),
            Scalar::BF16 => bf16::from_bits(self.bits as u16).to_f64(),
            Scalar::F32 => f32::from_bits(self.bits as u32).into(),
            Scalar::F64 => f64::from_bits(self.bits),
            _ => self.signed() as f64,
        }
    }
}

/// Narrows to `f32` so that rounding the result once more equals rounding `value` directly.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || value.is_nan() {
        return nearest;
    }
    f32::from_bits((nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs())) | 1)
}

/// The elements of a constant tensor or vector, row-major. A splat stores one element.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Dense {
    element: Scalar,
    bytes: SharedBytes,
}

/// Bytes that may be a model's weights. Clones share them, and are hashed and compared without reading them all.
#[derive(Clone, Debug)]
struct SharedBytes(Bytes);

impl std::ops::Deref for SharedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Ord for SharedBytes {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        if std::ptr::eq(&**self, &**other) { std::cmp::Ordering::Equal } else { self.0.cmp(&other.0) }
    }
}

impl PartialOrd for SharedBytes {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for SharedBytes {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for SharedBytes {}

impl std::hash::Hash for SharedBytes {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.len(), &self[..self.len().min(4096)]).hash(state);
    }
}

impl Dense {
    /// Elements from their little-endian bytes, one byte for each `i1`.
    pub fn from_bytes(element: Scalar, bytes: &[u8]) -> Self {
        Self::from_vec(element, bytes.to_vec())
    }

    /// [`Dense::from_bytes`] without a copy.
    #[doc(hidden)]
    pub fn from_vec(element: Scalar, bytes: impl Into<Bytes>) -> Self {
        let (bytes, width): (Bytes, _) = (bytes.into(), element.bytes() as usize);
        let is_splat = bytes.len() > width && bytes.chunks(width).all(|chunk| chunk == &bytes[..width]);
        Self { element, bytes: SharedBytes(if is_splat { Bytes::copy_from_slice(&bytes[..width]) } else { bytes }) }
    }

    /// Elements from numbers of type `element`.
    pub fn new(element: Scalar, numbers: impl IntoIterator<Item = Number>) -> Self {
        let width = element.bytes() as usize;
        let bytes: Vec<u8> = numbers.into_iter().flat_map(|n| n.bits.to_le_bytes().into_iter().take(width)).collect();
        Self::from_vec(element, bytes)
    }

    /// The same number everywhere.
    pub fn splat(number: Number) -> Self {
        Self::new(number.ty, [number])
    }

    /// The element type.
    pub fn element(&self) -> Scalar {
        self.element
    }

    /// The stored bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The one value, if all elements are equal.
    pub fn as_splat(&self) -> Option<Number> {
        (self.bytes.len() == self.element.bytes() as usize).then(|| self.get(0))
    }

    /// The element at a row-major position.
    pub fn get(&self, position: usize) -> Number {
        let width = self.element.bytes() as usize;
        let start = if self.bytes.len() == width { 0 } else { position * width };
        let mut bits = [0; 8];
        bits[..width].copy_from_slice(&self.bytes[start..start + width]);
        Number::from_bits(self.element, u64::from_le_bytes(bits))
    }
}

/// Compile-time data on an op.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Attr {
    /// A flag, whose presence is its value.
    Unit,
    /// An integer, float or boolean.
    Number(Number),
    /// `"text"`
    String(String),
    /// `@name`
    Symbol(String),
    /// A type as data.
    Type(Type),
    /// `[a, b]`
    Array(Vec<Attr>),
    /// `{name = a}`
    Dict(Vec<(String, Attr)>),
    /// `array<i32: 1, 2>`
    I32Array(Vec<i32>),
    /// `array<i64: 1, 2>`
    I64Array(Vec<i64>),
    /// `affine_map<(d0) -> (d0 + 1)>`
    Map(AffineMap),
    /// `dense<[1, 2]> : tensor<2xi32>`
    Dense(Type, Dense),
    /// Any other attribute, in MLIR's syntax.
    Text(String),
    /// An attribute of a dialect declared in Rust, by its full name and its parameters.
    Declared(String, Vec<Attr>),
}

impl Attr {
    /// An attribute in MLIR's syntax.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    /// A dictionary with the given entries.
    pub fn dict<'a>(entries: impl IntoIterator<Item = (&'a str, Attr)>) -> Self {
        Self::Dict(entries.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    }

    /// The value of an integer.
    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Number(number) if number.ty == Scalar::I1 => Some(number.bits as i64),
            Self::Number(number) if !number.ty.is_float() => Some(number.signed()),
            _ => None,
        }
    }

    /// The values of any kind of integer array.
    pub fn as_ints(&self) -> Option<Vec<i64>> {
        match self {
            Self::I64Array(values) => Some(values.clone()),
            Self::I32Array(values) => Some(values.iter().map(|&value| value.into()).collect()),
            Self::Array(items) => items.iter().map(Self::as_int).collect(),
            _ => None,
        }
    }

    /// The text of a string or the name of a symbol.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(text) | Self::Symbol(text) => Some(text),
            _ => None,
        }
    }

    /// The items of an array.
    pub fn as_array(&self) -> Option<&[Attr]> {
        if let Self::Array(items) = self { Some(items) } else { None }
    }

    /// An entry of a dictionary.
    pub fn get(&self, key: &str) -> Option<&Attr> {
        let Self::Dict(entries) = self else { return None };
        entries.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }
}

macro_rules! attr_from {
    ($($ty:ty => |$value:ident| $attr:expr,)*) => {$(
        impl From<$ty> for Attr {
            fn from($value: $ty) -> Self {
                $attr
            }
        }
    )*};
}

attr_from! {
    Number => |number| Self::Number(number),
    bool => |flag| Self::Number(Number::int(Scalar::I1, flag.into())),
    i32 => |value| Self::Number(Number::int(Scalar::I32, value.into())),
    i64 => |value| Self::Number(Number::int(Scalar::I64, value)),
    f64 => |value| Self::Number(Number::float(Scalar::F64, value)),
    &str => |text| Self::String(text.to_owned()),
    Type => |ty| Self::Type(ty),
    AffineMap => |map| Self::Map(map),
    &[i64] => |values| Self::I64Array(values.to_vec()),
}

impl<T: Into<Attr>> FromIterator<T> for Attr {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }
}
