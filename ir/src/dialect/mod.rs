//! Dialects declared in Rust. `ropt_dialects::dialect!` writes these definitions, and MLIR calls back into them.

mod attributes;
mod definition;
mod fold;
mod hooks;
mod load;
mod parametric;
mod parts;
mod syntax;
mod verify;

use std::fmt::Write;

use itertools::Itertools;

pub use self::attributes::{AttrKind, AttrSyntax, AttrValue, Elements, Symbol};
pub use self::definition::{Effect, Folded, Inputs, OpDefinition, Trait};
pub(crate) use self::load::register;
pub use self::parametric::ParametricDefinition;
pub use self::parts::Arity;

/// A named set of ops, types and attributes.
#[derive(Debug)]
pub struct Dialect {
    /// The prefix of its ops' names.
    pub name: &'static str,
    /// What the dialect is for.
    pub doc: &'static str,
    /// Its ops. If it has types or attributes, one further entry [lists them](OpDefinition::listing).
    pub ops: &'static [OpDefinition],
}

impl Dialect {
    /// Its ops, without the entry for types and attributes.
    pub fn operations(&self) -> impl Iterator<Item = &'static OpDefinition> + Clone + use<> {
        self.ops.iter().filter(|op| op.listed.is_empty())
    }

    /// Its types and attributes.
    pub fn parametrics(&self) -> impl Iterator<Item = &'static ParametricDefinition> + Clone + use<> {
        self.ops.iter().flat_map(|op| op.listed)
    }

    /// The dialect's reference page, in Markdown.
    pub fn reference(&self) -> String {
        let prose = |doc: &str| doc.lines().map(str::trim).join("\n");
        let mut page = format!("## `{}`\n\n{}\n", self.name, prose(self.doc));
        for parametric in self.parametrics() {
            let _ = write!(page, "\n### `{parametric}`\n\n{}\n", prose(parametric.doc));
        }
        for op in self.operations() {
            let attributes = op.attributes.iter().map(|name| format!(" {{{name}}}")).join("");
            let results = if op.results.names == ["result"] { String::new() } else { format!(" -> ({})", op.results) };
            let _ = write!(page, "\n### `{}({}){attributes}{results}`\n\n{}\n", op.name, op.operands, prose(op.doc));
            if let Some(syntax) = op.syntax {
                let _ = writeln!(page, "\nSyntax: `` {} ``", syntax.split_whitespace().join(" "));
            }
        }
        page
    }
}
