//! Rules for a [`Rewriter`](super::Rewriter), written as patterns.

use egg::{Applier, EGraph, FromOp, Id, Pattern, PatternAst, Rewrite, Subst, Symbol, Var};
use ropt_dialects::AttrValue;
use ropt_ir::{Error, Number, Result, Scalar, Type};

use super::{Term, Types};

impl FromOp for Term {
    type Error = String;

    fn from_op(word: &str, children: Vec<Id>) -> Result<Self, String> {
        if word.starts_with(|c: char| c.is_alphabetic()) && word.contains('.') {
            return Ok(Self::Op(word.into(), children));
        }
        let (digits, ty) = word.split_once(':').unwrap_or((word, if word.contains('.') { "f64" } else { "i64" }));
        let number = Scalar::from_name(ty).and_then(|ty| match ty.is_float() {
            true => Some(Number::float(ty, digits.parse().ok()?)),
            false => Some(Number::int(ty, digits.parse().ok()?)),
        });
        let number = number.filter(|_| children.is_empty());
        Ok(Self::Attr(number.ok_or(format!("'{word}' is neither an op's full name nor a number"))?.into()))
    }
}

fn pattern(rule: &str, text: &str) -> Result<Pattern<Term>> {
    text.parse().map_err(|error| Error::new(format!("in rule '{rule}': {error}")))
}

/// A rule that says that two patterns are equal, and rewrites the first to the second.
pub fn rule(name: &str, from: &str, to: &str) -> Result<Rewrite<Term, Types>> {
    Rewrite::new(name, pattern(name, from)?, pattern(name, to)?).map_err(Error::new)
}

/// A rule with a condition, or with attributes to work out. `compute` may decline, and otherwise sets each variable
/// that only `to` has.
pub fn computed_rule(
    name: &str,
    from: &str,
    to: &str,
    compute: impl Fn(&mut Bindings) -> Option<()> + Send + Sync + 'static,
) -> Result<Rewrite<Term, Types>> {
    Rewrite::new(name, pattern(name, from)?, Computed { to: pattern(name, to)?, compute }).map_err(Error::new)
}

/// What the variables of a pattern, such as `?x`, stand for in one match.
pub struct Bindings<'e> {
    egraph: &'e mut EGraph<Term, Types>,
    classes: Subst,
}

impl Bindings<'_> {
    fn class(&self, variable: &str) -> Id {
        let class = variable.parse().ok().and_then(|variable: Var| self.classes.get(variable));
        *class.unwrap_or_else(|| panic!("the rule's pattern has no variable '{variable}'"))
    }

    /// The attribute that a variable stands for. Panics if the pattern has no such variable.
    pub fn get<T: AttrValue>(&self, variable: &str) -> Option<T> {
        T::from_attr(self.egraph[self.class(variable)].data.attr.clone()?)
    }

    /// The type of the value that a variable stands for. Panics if the pattern has no such variable.
    pub fn ty(&self, variable: &str) -> Option<Type> {
        self.egraph[self.class(variable)].data.ty.clone()
    }

    /// Makes a variable stand for an attribute. Panics if its name does not start with `?`.
    pub fn set(&mut self, variable: &str, value: impl AttrValue) -> Option<()> {
        let class = self.egraph.add(Term::Attr(value.into_attr()));
        self.classes.insert(variable.parse().expect("a variable starts with '?'"), class);
        Some(())
    }
}

struct Computed<F> {
    to: Pattern<Term>,
    compute: F,
}

impl<F: Fn(&mut Bindings) -> Option<()>> Applier<Term, Types> for Computed<F> {
    fn apply_one(
        &self,
        egraph: &mut EGraph<Term, Types>,
        class: Id,
        classes: &Subst,
        from: Option<&PatternAst<Term>>,
        name: Symbol,
    ) -> Vec<Id> {
        let mut bindings = Bindings { egraph, classes: classes.clone() };
        match (self.compute)(&mut bindings) {
            Some(()) => self.to.apply_one(bindings.egraph, class, &bindings.classes, from, name),
            None => Vec::new(),
        }
    }
}
