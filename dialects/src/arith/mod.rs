//! Arithmetic on scalars and vectors: the `arith` and `math` dialects.

mod composite;
mod evaluate;
mod expr;
mod ops;
mod range;
mod total;

use ropt_ir::{Attr, Builder, Dense, Number, Scalar, Type, Value};

pub use self::composite::{expand_composites, high_product, integer_power};
pub use self::expr::{Expr, IntoExpr};
pub use self::ops::{FloatTest, IntTest, ScalarOp};
pub use self::range::Range;
pub use self::total::{is_partial, total};

/// A constant of a scalar, vector or tensor type, with `number` in every element.
pub fn splat<'m>(b: Builder<'m>, ty: &Type, number: Number) -> Value<'m> {
    match ty {
        Type::Scalar(_) => b.op("arith.constant").attr("value", number).value(ty.clone()),
        _ => dense(b, ty, Dense::splat(number)),
    }
}

/// A constant vector or tensor.
pub fn dense<'m>(b: Builder<'m>, ty: &Type, elements: Dense) -> Value<'m> {
    b.op("arith.constant").attr("value", Attr::Dense(ty.clone(), elements)).value(ty.clone())
}

/// A scalar constant.
pub fn constant(b: Builder<'_>, number: Number) -> Value<'_> {
    splat(b, &number.ty().into(), number)
}

/// A constant of type `index`.
pub fn index(b: Builder<'_>, value: i64) -> Value<'_> {
    constant(b, Number::int(Scalar::Index, value))
}

/// The elements of a value that is a constant.
pub fn constant_elements(value: Value) -> Option<Dense> {
    match value.produced_by("arith.constant")?.attr("value")? {
        Attr::Number(number) => Some(Dense::splat(number)),
        Attr::Dense(_, elements) => Some(elements),
        _ => None,
    }
}

/// The number in a constant whose elements are all equal.
pub fn constant_number(value: Value) -> Option<Number> {
    constant_elements(value)?.as_splat()
}
