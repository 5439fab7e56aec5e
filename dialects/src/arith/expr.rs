use std::ops;

use ropt_ir::{Builder, Number, Scalar, Type, Value};

use super::{FloatTest, IntTest, ScalarOp};

/// A scalar or vector value with a place to build, so that formulas read as formulas: `(x * x + 1.0).sqrt()`.
///
/// Operators choose the float or the integer op by type. Comparisons are signed, and false on NaN.
#[derive(Clone, Copy)]
pub struct Expr<'m> {
    builder: Builder<'m>,
    value: Value<'m>,
}

/// An operand: an [`Expr`], or a number that takes the type of the other operand.
pub trait IntoExpr<'m>: Copy {
    /// The operand, with the type of `like` if it has none of its own.
    fn into_expr(self, like: Expr<'m>) -> Expr<'m>;
}

impl<'m> IntoExpr<'m> for Expr<'m> {
    fn into_expr(self, _: Expr<'m>) -> Expr<'m> {
        self
    }
}

impl<'m> IntoExpr<'m> for Number {
    fn into_expr(self, like: Expr<'m>) -> Expr<'m> {
        like.with(super::splat(like.builder, &like.ty().with_element(self.ty()), self))
    }
}

impl<'m> IntoExpr<'m> for f64 {
    fn into_expr(self, like: Expr<'m>) -> Expr<'m> {
        Number::float(like.element(), self).into_expr(like)
    }
}

impl<'m> IntoExpr<'m> for i64 {
    fn into_expr(self, like: Expr<'m>) -> Expr<'m> {
        Number::int(like.element(), self).into_expr(like)
    }
}

macro_rules! comparisons {
    ($($(#[$doc:meta])* $name:ident $float:ident $int:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(self, other: impl IntoExpr<'m>) -> Self {
            self.binary(self.by_type(ScalarOp::CmpF(FloatTest::$float), ScalarOp::CmpI(IntTest::$int)), other)
        }
    )*};
}

impl<'m> Expr<'m> {
    /// Further ops on `value` go to `builder`.
    pub fn new(builder: Builder<'m>, value: Value<'m>) -> Self {
        Self { builder, value }
    }

    /// A scalar constant.
    pub fn number(builder: Builder<'m>, number: Number) -> Self {
        Self::new(builder, super::constant(builder, number))
    }

    /// A constant of type `index`.
    pub fn index(builder: Builder<'m>, value: i64) -> Self {
        Self::new(builder, super::index(builder, value))
    }

    /// The value.
    pub fn value(self) -> Value<'m> {
        self.value
    }

    /// Where further ops go.
    pub fn builder(self) -> Builder<'m> {
        self.builder
    }

    /// The value's type.
    pub fn ty(self) -> Type {
        self.value.ty()
    }

    /// The element type. Panics if the value is not numeric.
    pub fn element(self) -> Scalar {
        self.ty().element().expect("arithmetic needs a numeric type")
    }

    /// Another value at the same place.
    pub fn with(self, value: Value<'m>) -> Self {
        Self { value, ..self }
    }

    /// A constant of the same type.
    pub fn constant(self, number: impl IntoExpr<'m>) -> Self {
        number.into_expr(self)
    }

    /// An op with one operand and a result of the same type.
    pub fn unary(self, op: ScalarOp) -> Self {
        self.cast(op, self.element())
    }

    /// An op with one operand and a result of another element type.
    pub fn cast(self, op: ScalarOp, to: Scalar) -> Self {
        self.with(op.build(self.builder, &[self.value], self.ty().with_element(to)))
    }

    /// An op with two operands.
    pub fn binary(self, op: ScalarOp, other: impl IntoExpr<'m>) -> Self {
        let is_test = matches!(op, ScalarOp::CmpF(_) | ScalarOp::CmpI(_));
        let ty = if is_test { self.ty().with_element(Scalar::I1) } else { self.ty() };
        self.with(op.build(self.builder, &[self.value, other.into_expr(self).value], ty))
    }

    /// `self ? yes : no`. For a constant `yes`, use [`Expr::unless`].
    pub fn select(self, yes: Self, no: impl IntoExpr<'m>) -> Self {
        self.with(ScalarOp::Select.build(self.builder, &[self.value, yes.value, no.into_expr(yes).value], yes.ty()))
    }

    /// `condition ? instead : self`
    pub fn unless(self, condition: Self, instead: impl IntoExpr<'m>) -> Self {
        condition.select(instead.into_expr(self), self)
    }

    comparisons! {
        /// `==`
        eq Oeq Eq,
        /// `!=`, which is true on NaN.
        ne Une Ne,
        /// `<`
        lt Olt Slt,
        /// `<=`
        le Ole Sle,
        /// `>`
        gt Ogt Sgt,
        /// `>=`
        ge Oge Sge,
    }

    /// Whether a float is NaN.
    pub fn is_nan(self) -> Self {
        self.binary(ScalarOp::CmpF(FloatTest::Uno), self)
    }

    /// The greater: signed for integers, and NaN if either float is.
    pub fn max(self, other: impl IntoExpr<'m>) -> Self {
        self.binary(self.by_type(ScalarOp::MaximumF, ScalarOp::MaxSI), other)
    }

    /// The lesser: signed for integers, and NaN if either float is.
    pub fn min(self, other: impl IntoExpr<'m>) -> Self {
        self.binary(self.by_type(ScalarOp::MinimumF, ScalarOp::MinSI), other)
    }

    /// The absolute value.
    pub fn abs(self) -> Self {
        self.unary(self.by_type(ScalarOp::AbsF, ScalarOp::AbsI))
    }

    /// The same bits as another type of the same width.
    pub fn bitcast(self, to: Scalar) -> Self {
        if to == self.element() { self } else { self.cast(ScalarOp::Bitcast, to) }
    }

    /// The bit pattern, as an integer.
    pub fn to_bits(self) -> Self {
        self.bitcast(self.element().as_integer())
    }

    /// A float as another float type, or an integer as another integer type with sign extension.
    pub fn resize(self, to: Scalar) -> Self {
        self.resize_with(self.by_type(ScalarOp::ExtF, ScalarOp::ExtSI), to)
    }

    /// An integer as another integer type, with zero extension.
    pub fn resize_unsigned(self, to: Scalar) -> Self {
        self.resize_with(ScalarOp::ExtUI, to)
    }

    fn resize_with(self, extend: ScalarOp, to: Scalar) -> Self {
        match self.element() {
            from if from == to => self,
            from if from.is_half() && to.is_half() => self.resize(Scalar::F32).resize(to),
            Scalar::Index => self.cast(ScalarOp::IndexCast, to),
            _ if to == Scalar::Index => self.resize_with(extend, Scalar::I64).cast(ScalarOp::IndexCast, to),
            from if from.bits() < to.bits() => self.cast(extend, to),
            _ => self.cast(self.by_type(ScalarOp::TruncF, ScalarOp::TruncI), to),
        }
    }

    fn by_type(self, float: ScalarOp, integer: ScalarOp) -> ScalarOp {
        if self.element().is_float() { float } else { integer }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $float:ident $int:ident,)*) => {$(
        impl<'m, T: IntoExpr<'m>> ops::$trait<T> for Expr<'m> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(self.by_type(ScalarOp::$float, ScalarOp::$int), other)
            }
        }
    )*};
}

operators! {
    Add add AddF AddI,
    Sub sub SubF SubI,
    Mul mul MulF MulI,
    Div div DivF DivSI,
    Rem rem RemF RemSI,
    BitAnd bitand AndI AndI,
    BitOr bitor OrI OrI,
    BitXor bitxor XOrI XOrI,
    Shl shl ShLI ShLI,
    Shr shr ShRUI ShRUI,
}

impl ops::Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.element().is_float() { self.unary(ScalarOp::NegF) } else { self.constant(0) - self }
    }
}

impl ops::Not for Expr<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self ^ -1
    }
}
