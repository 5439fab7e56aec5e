//! Attributes in MLIR's syntax, without a context. A declared type is displayed with its parameters.

use std::fmt;

use itertools::Itertools;

use crate::{AffineExpr, Atom, Attr, Dense, Number, Scalar};

/// A string between quotes.
pub(crate) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escaped = |byte: u8| match byte {
            b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
            _ => format!("\\{byte:02X}"),
        };
        write!(f, "\"{}\"", self.0.bytes().map(escaped).format(""))
    }
}

/// A number whose type the reader knows.
pub(crate) struct Untyped(pub Number);

impl fmt::Display for Untyped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (number, value) = (self.0, self.0.to_f64());
        match number.ty() {
            Scalar::I1 => (number.bits() == 1).fmt(f),
            ty if !ty.is_float() => number.signed().fmt(f),
            _ if !value.is_finite() => write!(f, "{:#X}", number.bits()),
            // MLIR takes a number for a float only if it has a point.
            _ => match format!("{value:?}") {
                text if text.contains('.') => f.write_str(&text),
                text => f.write_str(&text.replace('e', ".0e")),
            },
        }
    }
}

/// The parameters of a declared type or attribute, between angle brackets unless there are none.
pub(crate) struct Parameters<'a>(pub &'a [Attr]);

impl fmt::Display for Parameters<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() { Ok(()) } else { write!(f, "<{}>", self.0.iter().format(", ")) }
    }
}

fn name(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.$".contains(c));
    if is_plain { text.to_owned() } else { Quoted(text).to_string() }
}

fn affine(expr: &AffineExpr) -> String {
    let term = |(atom, factor): &(Atom, i64)| match atom {
        Atom::Dim(dim) => format!("d{dim} * {factor}"),
        Atom::FloorDiv(inner, divisor) => format!("(({}) floordiv {divisor}) * {factor}", affine(inner)),
        Atom::Mod(inner, divisor) => format!("(({}) mod {divisor}) * {factor}", affine(inner)),
    };
    expr.terms().iter().map(term).chain([format!("{:#}", expr.invariant_part())]).join(" + ")
}

/// The part of a constant with the given shape that starts at `start`, as nested lists.
fn elements(dense: &Dense, shape: &[i64], start: usize) -> String {
    let [count, inner @ ..] = shape else { return Untyped(dense.get(start)).to_string() };
    let stride = inner.iter().product::<i64>() as usize;
    format!("[{}]", (0..*count as usize).map(|row| elements(dense, inner, start + row * stride)).join(", "))
}

fn array(ty: &str, values: &[impl fmt::Display]) -> String {
    if values.is_empty() { format!("array<{ty}>") } else { format!("array<{ty}: {}>", values.iter().join(", ")) }
}

impl fmt::Display for Attr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unit => f.write_str("unit"),
            Self::Number(number) => match number.ty() {
                Scalar::I1 | Scalar::I64 | Scalar::F64 if number.to_f64().is_finite() => Untyped(*number).fmt(f),
                ty => write!(f, "{} : {ty}", Untyped(*number)),
            },
            Self::String(text) => Quoted(text).fmt(f),
            Self::Symbol(symbol) => write!(f, "@{}", name(symbol)),
            Self::Type(ty) => ty.fmt(f),
            Self::Array(items) => write!(f, "[{}]", items.iter().format(", ")),
            Self::Dict(entries) => {
                write!(f, "{{{}}}", entries.iter().map(|(key, value)| format!("{} = {value}", name(key))).join(", "))
            }
            Self::I32Array(values) => f.write_str(&array("i32", values)),
            Self::I64Array(values) => f.write_str(&array("i64", values)),
            Self::Map(map) => {
                let dims = (0..map.dims).map(|dim| format!("d{dim}")).join(", ");
                write!(f, "affine_map<({dims}) -> ({})>", map.results.iter().map(affine).join(", "))
            }
            Self::Dense(ty, dense) => write!(
                f,
                "dense<{}> : {ty}",
                elements(dense, if dense.as_splat().is_some() { &[] } else { ty.shape() }, 0)
            ),
            Self::Declared(name, parameters) => write!(f, "#{name}{}", Parameters(parameters)),
            Self::Text(text) => f.write_str(text),
        }
    }
}
