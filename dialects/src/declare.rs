//! Declaring a dialect once, for MLIR, for builders and accessors, and for the reference page.

/// Declares a dialect with its ops, types, attributes and enums. `docs/declaring.md` describes each clause.
///
/// An op becomes a view with `build`, `cast` and an accessor for each of its parts. A type or an attribute becomes a
/// struct that converts to and from a [`Type`](ropt_ir::Type) or an [`Attr`](ropt_ir::Attr).
///
/// ```
/// use ropt_dialects::{arith::Expr, dialect};
/// use ropt_ir::{Context, Module, Type};
///
/// dialect! {
///     /// Ops for signals.
///     pub static SIGNAL = "signal";
///
///     /// Samples that come at this rate.
///     type Stream = "stream" { hertz: i64, sample: Type }
///     verify: |ty| if ty.hertz > 0 { Ok(()) } else { Err("needs a positive rate".into()) };
///
///     /// Multiplies by a constant.
///     op Gain = "gain"(input) { factor: i64 = 1 }
///     pure: true,
///     traits: [SameType],
///     syntax: "$input (`by` $factor^)? attr-dict `:` type($input)",
///     expand: |b, op| (Expr::new(b, op.input()) * op.factor()).value();
///
///     /// Sends streams to the speakers.
///     op Play = "play"(channels*) -> ()
///     effects: [Write],
///     syntax: "$channels attr-dict `:` type($channels)";
/// }
///
/// let context = Context::new();
/// context.load_dialect(&SIGNAL)?;
/// let text = "func.func @f(%x: !signal.stream<48000, i16>) {
///     %loud = signal.gain %x by 3 : !signal.stream<48000, i16>
///     signal.play %loud : !signal.stream<48000, i16>
///     return
/// }";
/// Module::parse(&context, "f.mlir", text.as_bytes())?.edit(|root| {
///     let gain = root.walk().into_iter().find_map(Gain::cast).unwrap();
///     assert_eq!((gain.factor(), Stream::cast(&gain.result().ty()).unwrap().hertz), (3, 48000));
///     Ok(())
/// })?;
/// # Ok::<(), ropt_ir::Error>(())
/// ```
#[macro_export]
macro_rules! dialect {
    ($($declaration:tt)*) => {
        $crate::__declare_dialect! { [$crate::__ir] $($declaration)* }
    };
}

/// Views an op through an interface, if its declaration `implements` that. An interface is any trait whose one
/// parameter is the lifetime of the op.
///
/// ```
/// use ropt_dialects::{as_interface, dialect};
///
/// trait Latency<'m> {
///     fn cycles(&self) -> i64;
/// }
///
/// dialect! {
///     pub static CHIP = "chip";
///
///     op Wait = "wait"() { cycles: i64 } -> ()
///     implements: [Latency];
/// }
///
/// impl<'m> Latency<'m> for Wait<'m> {
///     fn cycles(&self) -> i64 {
///         Wait::cycles(*self)
///     }
/// }
///
/// fn total(root: ropt_ir::Op) -> i64 {
///     root.walk().into_iter().filter_map(|op| as_interface!(op, Latency)).map(|op| op.cycles()).sum()
/// }
/// ```
#[macro_export]
macro_rules! as_interface {
    ($op:expr, $($interface:ident)::+) => {{
        type Cast = for<'m> fn($crate::__ir::Op<'m>) -> Box<dyn $($interface)::+<'m> + 'm>;
        let op: $crate::__ir::Op = $op;
        op.definition().and_then(|definition| definition.interface::<Cast>()).map(|cast| cast(op))
    }};
}
