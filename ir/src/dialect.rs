//! Dialects declared in Rust.

use std::fmt::Write;

use itertools::Itertools;

use crate::{Builder, Op, Value};

/// A named set of ops.
#[derive(Debug)]
pub struct Dialect {
    /// The prefix of its ops' names.
    pub name: &'static str,
    /// What the dialect is for.
    pub doc: &'static str,
    /// Its ops.
    pub ops: &'static [OpDefinition],
}

/// All that is known of one op. Write it with `ropt_dialects::dialect!`, which adds a builder and accessors.
#[derive(Debug)]
pub struct OpDefinition {
    pub(crate) name: &'static str,
    doc: &'static str,
    operands: &'static [&'static str],
    attributes: &'static [&'static str],
    pure: bool,
    verify: fn(Op) -> Result<(), String>,
    expand: Option<for<'m> fn(Builder<'m>, Op<'m>) -> Value<'m>>,
}

impl OpDefinition {
    /// An op with the named operands and attributes, and one result.
    pub const fn new(
        name: &'static str,
        doc: &'static str,
        operands: &'static [&'static str],
        attributes: &'static [&'static str],
    ) -> Self {
        Self { name, doc, operands, attributes, pure: false, verify: |_| Ok(()), expand: None }
    }

    /// Declares that the op has no side effects, so that an unused one may be removed.
    pub const fn pure(self, pure: bool) -> Self {
        Self { pure, ..self }
    }

    /// Sets the check of types and attributes. It runs once the operands and attributes are known to be present.
    pub const fn verify(self, verify: fn(Op) -> Result<(), String>) -> Self {
        Self { verify, ..self }
    }

    /// Sets the reference expansion: upstream ops that compute the same result, and so define the op's meaning.
    pub const fn expand(self, expand: for<'m> fn(Builder<'m>, Op<'m>) -> Value<'m>) -> Self {
        Self { expand: Some(expand), ..self }
    }

    /// Whether the op has no side effects.
    pub fn is_pure(&self) -> bool {
        self.pure
    }

    /// The names of the op's attributes, in the order of their declaration.
    pub fn attributes(&self) -> &'static [&'static str] {
        self.attributes
    }

    /// Builds the reference expansion before `op`, if the op has one.
    pub fn expansion<'m>(&self, op: Op<'m>) -> Option<Value<'m>> {
        self.expand.map(|expand| expand(Builder::before(op), op))
    }

    pub(crate) fn check(&self, op: Op) -> Result<(), String> {
        match self.attributes.iter().find(|name| op.attr(name).is_none()) {
            Some(missing) => Err(format!("requires attribute '{missing}'")),
            None => (self.verify)(op),
        }
    }
}

impl Dialect {
    /// The dialect in IRDL, which gives MLIR the names and arities. Everything else is checked by ropt.
    pub(crate) fn irdl(&self) -> String {
        let mut text = format!("irdl.dialect @{} {{\n", self.name);
        for op in self.ops {
            let types = op.operands.iter().map(|name| format!("%{name}_type = irdl.any")).join(" ");
            let operands = op.operands.iter().map(|name| format!("{name}: %{name}_type")).join(", ");
            let name = op.name.split_once('.').map_or(op.name, |(_, name)| name);
            let _ = writeln!(
                text,
                "irdl.operation @{name} {{ {types} %0 = irdl.any irdl.operands({operands}) irdl.results(result: %0) }}"
            );
        }
        text + "}"
    }

    /// The dialect's reference page, in Markdown.
    pub fn reference(&self) -> String {
        let prose = |doc: &str| doc.lines().map(str::trim).join("\n");
        let mut page = format!("## `{}`\n\n{}\n", self.name, prose(self.doc));
        for op in self.ops {
            let attributes = op.attributes.iter().map(|name| format!(" {{{name}}}")).join("");
            let _ = write!(page, "\n### `{}({}){attributes}`\n\n{}\n", op.name, op.operands.join(", "), prose(op.doc));
        }
        page
    }
}
