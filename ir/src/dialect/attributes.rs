//! The Rust types that attributes of declared ops, and parameters of declared types, can have.

use crate::{AffineMap, Attr, Dense, Number, Scalar, Type};

/// A Rust type that an attribute of a declared op can have.
pub trait AttrValue: Sized {
    /// How the verifier describes the type.
    const DESCRIPTION: &'static str;

    /// How the attribute is written where an op's syntax names it.
    const SYNTAX: AttrSyntax = AttrSyntax::Full;

    /// The value, if the attribute is of this type.
    fn from_attr(attr: Attr) -> Option<Self>;

    /// The value as an attribute.
    fn into_attr(self) -> Attr;
}

/// How an attribute is written in an op's own syntax.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AttrSyntax {
    /// As in the generic form, with its type if it has one: `3 : i32`.
    Full,
    /// A number of this type, which is not written: `3`.
    Number(Scalar),
    /// `"text"`
    String,
    /// A string that needs no quotes if it is a plain word: `nearest`.
    Keyword,
    /// An array of integers: `[1, 2]`.
    Integers,
    /// The parameters of the declared attribute of this name: `<8, "even">`.
    Parameters(&'static str),
}

/// The name of a function or another symbol, as an attribute: `@name`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol(pub String);

/// A constant tensor or vector with its type, as an attribute: `dense<[1, 2]> : tensor<2xi32>`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Elements(pub Type, pub Dense);

macro_rules! attr_value {
    ($($ty:ty, $description:literal, $syntax:expr, $from:expr, $into:expr;)*) => {$(
        impl AttrValue for $ty {
            const DESCRIPTION: &'static str = $description;
            const SYNTAX: AttrSyntax = $syntax;

            fn from_attr(attr: Attr) -> Option<Self> {
                $from(attr)
            }

            fn into_attr(self) -> Attr {
                $into(self)
            }
        }
    )*};
}

macro_rules! variant {
    ($pattern:pat => $value:expr) => {
        |attr| if let $pattern = attr { Some($value) } else { None }
    };
}

fn items<T: AttrValue>(attr: Attr) -> Option<Vec<T>> {
    variant!(Attr::Array(items) => items)(attr)?.into_iter().map(T::from_attr).collect()
}

fn array<T: AttrValue>(items: Vec<T>) -> Attr {
    Attr::Array(items.into_iter().map(T::into_attr).collect())
}

use AttrSyntax::Full;

attr_value! {
    Attr, "an attribute", Full, Some, std::convert::identity;
    bool, "true or false", Full, |attr| Number::from_attr(attr).filter(|flag| flag.ty() == Scalar::I1).map(|flag| flag.bits() == 1), Attr::from;
    i64, "an integer", AttrSyntax::Number(Scalar::I64), |attr: Attr| attr.as_int(), Attr::from;
    f64, "a float", AttrSyntax::Number(Scalar::F64), |attr| Number::from_attr(attr).filter(|number| number.ty().is_float()).map(Number::to_f64), Attr::from;
    Number, "a number", Full, variant!(Attr::Number(number) => number), Attr::Number;
    String, "a string", AttrSyntax::String, |attr: Attr| attr.as_str().map(str::to_owned), Attr::String;
    Symbol, "a symbol such as @name", Full, variant!(Attr::Symbol(name) => Symbol(name)), |Symbol(name)| Attr::Symbol(name);
    Type, "a type", Full, variant!(Attr::Type(ty) => ty), Attr::Type;
    AffineMap, "an affine map", Full, variant!(Attr::Map(map) => map), Attr::Map;
    Elements, "a dense constant", Full, variant!(Attr::Dense(ty, dense) => Elements(ty, dense)), |Elements(ty, dense)| Attr::Dense(ty, dense);
    Vec<i64>, "an array of integers", AttrSyntax::Integers, |attr: Attr| attr.as_ints(), Attr::I64Array;
    Vec<f64>, "an array of floats", Full, items, array;
    Vec<String>, "an array of strings", Full, items, array;
    Vec<Type>, "an array of types", Full, items, array;
    Vec<Attr>, "an array", Full, items, array;
}

/// What one attribute of a declared op may be.
#[derive(Clone, Copy, Debug)]
pub struct AttrKind {
    pub(crate) description: &'static str,
    pub(crate) syntax: AttrSyntax,
    /// Gives the usual form of an attribute that is of this kind.
    pub(crate) normalize: fn(Attr) -> Option<Attr>,
    pub(crate) is_optional: bool,
    pub(crate) default: Option<fn() -> Attr>,
}

impl AttrKind {
    /// An attribute that must be present, and be a `T`.
    pub const fn of<T: AttrValue>() -> Self {
        let normalize = |attr| T::from_attr(attr).map(T::into_attr);
        Self { description: T::DESCRIPTION, syntax: T::SYNTAX, normalize, is_optional: false, default: None }
    }

    /// The same, but it may be absent.
    pub const fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    /// The same, but an op that is made without it gets this value.
    pub const fn or_default(self, default: fn() -> Attr) -> Self {
        Self { default: Some(default), ..self }
    }

    pub(crate) fn check(&self, name: &str, attr: Attr) -> Result<Attr, String> {
        (self.normalize)(attr).ok_or_else(|| format!("'{name}' must be {}", self.description))
    }
}
