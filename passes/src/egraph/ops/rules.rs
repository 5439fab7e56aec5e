//! Rules for a [`Rewriter`](super::Rewriter), written as patterns.

use egg::{
    Applier, EGraph, ENodeOrVar, FromOp, Id, Pattern, PatternAst, RecExpr, Rewrite, Subst, Symbol, SymbolLang, Var,
};
use itertools::Itertools;
use ropt_dialects::AttrValue;
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{Attr, Context, Error, Number, Registry, Result, Scalar, Type, suggestion};

use super::{CONSTANT, Term, Types};
use crate::egraph::patterns::numeral;

/// The prefix of the variable that replaces a number without a type, which matches that number in any type.
const LITERAL: &str = "?=";

impl FromOp for Term {
    type Error = String;

    fn from_op(word: &str, children: Vec<Id>) -> Result<Self, String> {
        if word.starts_with(|c: char| c.is_alphabetic()) && word.contains('.') {
            return Ok(Self::Op(word.into(), children));
        }
        let number = match word.split_once(':') {
            Some((digits, ty)) => Scalar::from_name(ty).and_then(|ty| numeral(digits, ty)),
            None => widest(word),
        };
        let number = number.filter(|_| children.is_empty());
        Ok(Self::Attr(number.ok_or(format!("'{word}' is neither an op's full name nor a number"))?.into()))
    }
}

fn widest(digits: &str) -> Option<Number> {
    numeral(digits, Scalar::I64).or_else(|| numeral(digits, Scalar::F64))
}

/// The number that a variable was written as, if it is one of those that [`LITERAL`] describes.
pub(super) fn literal(variable: Var) -> Option<String> {
    Some(variable.to_string().strip_prefix(LITERAL)?.split('@').next()?.to_owned())
}

/// A written number in the type of its surroundings, if it has a value there.
pub(super) fn literal_in(digits: &str, ty: Option<Scalar>) -> Option<Number> {
    ty.and_then(|ty| numeral(digits, ty)).or_else(|| widest(digits))
}

/// The pattern with `(arith.constant ...)` around each number that stands for a value, and variables for untyped numbers.
fn prepared(tree: &RecExpr<SymbolLang>, id: Id, parent: Option<&str>, is_built: bool) -> String {
    let (word, children) = (tree[id].op.as_str(), &tree[id].children);
    let is_number = children.is_empty() && matches!(Term::from_op(word, Vec::new()), Ok(Term::Attr(_)));
    let is_value = parent.is_none_or(|parent| ScalarOp::named(parent).is_some());
    match () {
        () if is_number && is_value => format!("({CONSTANT} {})", prepared(tree, id, Some(CONSTANT), is_built)),
        () if is_number && !word.contains(':') && (!is_built || parent == Some(CONSTANT)) => {
            format!("{LITERAL}{word}@{id}{is_built}")
        }
        () if children.is_empty() => word.into(),
        () => {
            format!("({word} {})", children.iter().map(|&child| prepared(tree, child, Some(word), is_built)).join(" "))
        }
    }
}

fn pattern(rule: &str, text: &str, is_built: bool) -> Result<Pattern<Term>> {
    let parsed = || {
        let tree: RecExpr<SymbolLang> = text.parse().map_err(|error| format!("{error}"))?;
        let pattern: Pattern<Term> =
            prepared(&tree, tree.root(), None, is_built).parse().map_err(|error| format!("{error}"))?;
        check_ops(&pattern.ast, None).map(|()| pattern)
    };
    parsed().map_err(|problem| Error::new(format!("in rule '{rule}': {problem}")))
}

/// Fails at an op that rules cannot see, or that has the wrong arguments. Without a context, only upstream's are checked.
pub(super) fn check_ops(ast: &PatternAst<Term>, context: Option<&Context>) -> Result<(), String> {
    let written = |id: &Id| match &ast[*id] {
        ENodeOrVar::ENode(Term::Attr(attr)) => Some(attr.clone()),
        ENodeOrVar::Var(variable) => widest(&literal(*variable)?).map(Attr::from),
        ENodeOrVar::ENode(_) => None,
    };
    for node in ast.iter() {
        let ENodeOrVar::ENode(Term::Op(name, children)) = node else { continue };
        let (name, definition) = (name.as_str(), context.and_then(|context| context.definition(name.as_str())));
        let is_upstream = Registry::upstream_dialects().contains(&name.split('.').next().unwrap_or_default());
        let (operands, attributes) = match (definition, ScalarOp::named(name)) {
            (Some(op), _) => {
                let count = op.plain_operand_count().filter(|_| op.is_pure());
                (
                    count.ok_or(format!("'{name}' is not pure, or has not just single operands and one result"))?,
                    op.attributes().len(),
                )
            }
            (_, Some(op)) => (op.arity(), 0),
            _ if name == CONSTANT => (0, 1),
            _ if context.is_none() && !is_upstream => continue,
            _ => {
                let declared = context
                    .into_iter()
                    .flat_map(Context::dialects)
                    .flat_map(|dialect| dialect.operations().map(|op| op.name()));
                let known =
                    ScalarOp::all().map(ScalarOp::name).filter(|name| !name.starts_with("arith.cmp")).chain(declared);
                return Err(format!(
                    "'{name}' is no op that a Rewriter sees{}",
                    suggestion(name, known.map(|name| -> &str { name }))
                ));
            }
        };
        if children.len() != operands + attributes {
            return Err(format!(
                "'{name}' takes {operands} operands and {attributes} attributes, but has {} arguments",
                children.len()
            ));
        }
        if children[..operands].iter().any(|child| written(child).is_some()) {
            return Err(format!("a number that is an operand of '{name}' is written ({CONSTANT} 1)"));
        }
        for (position, child) in children[operands..].iter().enumerate() {
            let is_op = matches!(ast[*child], ENodeOrVar::ENode(Term::Op(..)));
            if is_op || definition.zip(written(child)).is_some_and(|(op, attr)| !op.accepts(position, attr)) {
                return Err(format!("argument {} of '{name}' does not suit that attribute", operands + position + 1));
            }
        }
    }
    Ok(())
}

/// A rule that says that two patterns are equal, and rewrites the first to the second.
///
/// Fails if an upstream op is misspelt or has the wrong number of arguments. [`Rewriter::check`](super::Rewriter::check)
/// does the same for declared ops.
pub fn rule(name: &str, from: &str, to: &str) -> Result<Rewrite<Term, Types>> {
    let rule = computed_rule(name, from, to, |_| Some(()))?;
    let built = rule.applier.get_pattern_ast().into_iter().flat_map(|ast| ast.iter());
    let mut variables =
        built.filter_map(|node| if let ENodeOrVar::Var(variable) = node { Some(*variable) } else { None });
    match variables.find(|variable| literal(*variable).is_none() && !rule.searcher.vars().contains(variable)) {
        Some(variable) => Err(Error::new(format!("in rule '{name}': {variable} is not in the first pattern"))),
        None => Ok(rule.clone()),
    }
}

/// A rule with a condition, or with attributes to work out. `compute` may decline, and otherwise sets each variable
/// that only `to` has.
pub fn computed_rule(
    name: &str,
    from: &str,
    to: &str,
    compute: impl Fn(&mut Bindings) -> Option<()> + Send + Sync + 'static,
) -> Result<Rewrite<Term, Types>> {
    let (from, to) = (pattern(name, from, false)?, pattern(name, to, true)?);
    let literals = [&from, &to].map(|side| side.vars().into_iter().filter_map(|it| Some((it, literal(it)?))).collect());
    Rewrite::new(name, from, Computed { to, literals, compute }).map_err(Error::new)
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
    /// The untyped numbers that are matched, and those that are built.
    literals: [Vec<(Var, String)>; 2],
    compute: F,
}

impl<F: Fn(&mut Bindings) -> Option<()>> Computed<F> {
    fn bind(&self, bindings: &mut Bindings, class: Id) -> Option<()> {
        for (variable, digits) in &self.literals[0] {
            let number: Number = bindings.get(&variable.to_string())?;
            (numeral(digits, number.ty())? == number).then_some(())?;
        }
        let ty = bindings.egraph[class].data.ty.as_ref().and_then(Type::element);
        self.literals[1]
            .iter()
            .try_for_each(|(variable, digits)| bindings.set(&variable.to_string(), literal_in(digits, ty)?))?;
        (self.compute)(bindings)
    }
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
        match self.bind(&mut bindings, class) {
            Some(()) => self.to.apply_one(bindings.egraph, class, &bindings.classes, from, name),
            None => Vec::new(),
        }
    }

    fn get_pattern_ast(&self) -> Option<&PatternAst<Term>> {
        Some(&self.to.ast)
    }
}
