//! Declaring a dialect once, for the verifier, builders, accessors and the reference page.

use ropt_ir::{Attr, Number};

/// A Rust type that an attribute of a declared op can have.
pub trait AttrValue: Sized {
    /// How the verifier describes the type.
    const DESCRIPTION: &'static str;

    /// The value, if the attribute is of this type.
    fn from_attr(attr: Attr) -> Option<Self>;

    /// The value as an attribute.
    fn into_attr(self) -> Attr;
}

macro_rules! attr_value {
    ($($ty:ty, $description:literal, $from:expr, $into:expr;)*) => {$(
        impl AttrValue for $ty {
            const DESCRIPTION: &'static str = $description;

            fn from_attr(attr: Attr) -> Option<Self> {
                $from(attr)
            }

            fn into_attr(self) -> Attr {
                $into(self)
            }
        }
    )*};
}

attr_value! {
    i64, "an integer", |attr: Attr| attr.as_int(), Attr::from;
    Vec<i64>, "an array of integers", |attr: Attr| attr.as_ints(), Attr::I64Array;
    f64, "a float", |attr| Number::from_attr(attr).filter(|number| number.ty().is_float()).map(Number::to_f64), Attr::from;
    String, "a string", |attr: Attr| attr.as_str().map(str::to_owned), Attr::String;
    Number, "a number", |attr| if let Attr::Number(number) = attr { Some(number) } else { None }, Attr::Number;
}

/// Declares a dialect, and for each op a type with `build`, `cast` and one accessor for each operand and attribute.
///
/// `verify` sees an op whose operands and attributes are present. `expand` is optional: it builds upstream ops with
/// the same result, which lets ropt execute the op.
///
/// ```
/// use ropt_dialects::{arith::Expr, dialect};
///
/// dialect! {
///     /// Ops for signals.
///     pub static SIGNAL = "signal";
///
///     /// Multiplies by a constant.
///     op Gain = "gain"(input) { factor: i64 }
///     pure: true,
///     verify: |op| if op.input().ty() == op.result().ty() { Ok(()) } else { Err("must keep its type".into()) },
///     expand: |b, op| (Expr::new(b, op.input()) * op.factor()).value();
/// }
///
/// assert_eq!(Gain::NAME, "signal.gain");
/// ```
#[macro_export]
macro_rules! dialect {
    (
        $(#[doc = $dialect_doc:literal])*
        $visibility:vis static $dialect:ident = $prefix:literal;
        $(
            $(#[doc = $doc:literal])*
            op $op:ident = $name:literal ($($operand:ident),*) $({ $($attribute:ident: $attribute_type:ty),* })?
            pure: $pure:expr,
            verify: $verify:expr
            $(, expand: $expand:expr)?;
        )*
    ) => {
        $(#[doc = $dialect_doc])*
        $visibility static $dialect: $crate::__ir::Dialect = $crate::__ir::Dialect {
            name: $prefix,
            doc: concat!($($dialect_doc, "\n"),*),
            ops: &[$(
                $crate::__ir::OpDefinition::new(
                    $op::NAME,
                    concat!($($doc, "\n"),*),
                    &[$(stringify!($operand)),*],
                    &[$($(stringify!($attribute)),*)?],
                )
                .pure($pure)
                .verify(|op| {
                    $($(
                        let name = stringify!($attribute);
                        if op.attr(name).and_then(<$attribute_type as $crate::AttrValue>::from_attr).is_none() {
                            let description = <$attribute_type as $crate::AttrValue>::DESCRIPTION;
                            return Err(format!("attribute '{name}' must be {description}"));
                        }
                    )*)?
                    let verify: fn($op) -> ::std::result::Result<(), String> = $verify;
                    verify($op(op))
                })
                $(.expand(|builder, op| {
                    let expand: for<'m> fn($crate::__ir::Builder<'m>, $op<'m>) -> $crate::__ir::Value<'m> = $expand;
                    expand(builder, $op(op))
                }))?
            ),*],
        };

        $(
            $(#[doc = $doc])*
            #[derive(Clone, Copy)]
            $visibility struct $op<'m>($crate::__ir::Op<'m>);

            #[allow(dead_code, reason = "not every user needs every accessor")]
            impl<'m> $op<'m> {
                /// The op's full name.
                pub const NAME: &'static str = concat!($prefix, ".", $name);

                /// Adds the op, and returns its result.
                #[allow(clippy::too_many_arguments, reason = "it takes what the op declares")]
                pub fn build(
                    builder: $crate::__ir::Builder<'m>,
                    $($operand: $crate::__ir::Value<'m>,)*
                    $($($attribute: $attribute_type,)*)?
                    result_type: impl Into<$crate::__ir::Type>,
                ) -> $crate::__ir::Value<'m> {
                    builder
                        .op(Self::NAME)
                        .operands(&[$($operand),*])
                        $($(.attr(stringify!($attribute), $crate::AttrValue::into_attr($attribute)))*)?
                        .value(result_type)
                }

                /// A typed view of `op`, if it is this op.
                pub fn cast(op: $crate::__ir::Op<'m>) -> Option<Self> {
                    (op.name() == Self::NAME).then_some(Self(op))
                }

                /// The untyped op.
                pub fn op(self) -> $crate::__ir::Op<'m> {
                    self.0
                }

                /// The op's result.
                pub fn result(self) -> $crate::__ir::Value<'m> {
                    self.0.result()
                }

                $crate::dialect!(@operands 0; $($operand)*);

                $($(
                    /// The attribute of this name.
                    pub fn $attribute(self) -> $attribute_type {
                        let attr = self.0.attr(stringify!($attribute));
                        attr.and_then($crate::AttrValue::from_attr).expect("the verifier checks attributes")
                    }
                )*)?
            }
        )*
    };
    (@operands $position:expr;) => {};
    (@operands $position:expr; $operand:ident $($rest:ident)*) => {
        /// The operand of this name.
        pub fn $operand(self) -> $crate::__ir::Value<'m> {
            self.0.operand($position)
        }

        $crate::dialect!(@operands $position + 1; $($rest)*);
    };
}
