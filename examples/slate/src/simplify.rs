//! Slate's algebra. What is always a gain is a canonicalisation, and the rest is left to an e-graph.

use ropt::egraph::{Facts, Rewriter, rule};
use ropt::ir::{Configurable, Op, Pass, Pattern, Result, Value};

use crate::dialect::{Field, Pack, Transpose};

pub fn transpose_patterns() -> Vec<Pattern<'static>> {
    vec![Pattern::new("transpose-twice", |_, op| {
        let inner = Transpose::cast(Transpose::cast(op)?.input().producer()?)?;
        Some(inner.input())
    })]
}

/// The value that a field was made from.
pub fn packed_field(op: Field<'_>) -> Option<Value<'_>> {
    let pack = Pack::cast(op.record().producer()?)?;
    let value = pack.fields()[pack.names().iter().position(|name| *name == op.name())?];
    // One unknown field makes the whole record unknown, and so this field too.
    (value.ty() == op.result().ty()).then_some(value)
}

/// Each rule keeps every bit of the result.
pub fn rewriter() -> Result<Rewriter> {
    let rules = [
        rule(
            "transpose-product",
            "(slate.matmul (slate.transpose ?a) (slate.transpose ?b))",
            "(slate.transpose (slate.matmul ?b ?a))",
        )?,
        rule("transpose-twice", "(slate.transpose (slate.transpose ?a))", "?a")?,
        rule("cancel-signs", "(slate.mul (slate.neg ?a) (slate.neg ?b))", "(slate.mul ?a ?b)")?,
    ];
    Ok(Rewriter::new(rules).cost(cost))
}

/// The elements that an op reads. Transposing a product is a gain only if that is smaller than its two factors.
fn cost(_op: &str, arguments: &[&Facts]) -> f64 {
    arguments.iter().filter_map(|argument| argument.ty.as_ref()).map(|ty| ty.element_count() as f64).sum()
}

#[derive(Default)]
pub struct Simplify;

impl Configurable for Simplify {
    const NAME: &'static str = "slate-simplify";
    const SUMMARY: &'static str = "Moves transposes to where they are smallest, and cancels signs.";
}

impl Pass for Simplify {
    fn run(&self, root: Op) -> Result<()> {
        rewriter()?.run(root)
    }
}
