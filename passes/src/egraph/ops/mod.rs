//! An e-graph of the ops in a block, for rules that users write.

mod block;
mod example;
mod rules;

use std::fmt;
use std::rc::Rc;

use egg::{Analysis, DidMerge, EGraph, Id, Language, Rewrite, Symbol};
use itertools::Itertools;
use ropt_ir::{Attr, Context, Error, Op, Result, Type, erase_dead_ops};

pub use self::rules::{Bindings, computed_rule, rule};

/// A node of the e-graph. In a pattern, an op is `(name operands... attributes...)`, and an attribute is `3`, `0.5`
/// or `3:i32`. A number without a type matches that number in any type.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Term {
    /// An op with its operands, and then its attributes in the order of their declaration.
    Op(Symbol, Vec<Id>),
    /// An attribute.
    Attr(Attr),
    /// A value that the rules cannot look into.
    Opaque(usize, Type),
}

impl Term {
    /// What stands for an optional attribute that an op lacks.
    const ABSENT: Attr = Attr::Text(String::new());
}

impl Language for Term {
    type Discriminant = std::mem::Discriminant<Self>;

    fn discriminant(&self) -> Self::Discriminant {
        std::mem::discriminant(self)
    }

    fn matches(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Op(name, children), Self::Op(other, others)) => name == other && children.len() == others.len(),
            _ => self == other,
        }
    }

    fn children(&self) -> &[Id] {
        if let Self::Op(_, children) = self { children } else { &[] }
    }

    fn children_mut(&mut self) -> &mut [Id] {
        if let Self::Op(_, children) = self { children } else { &mut [] }
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Op(name, _) => name.fmt(f),
            Self::Attr(attr) => write!(f, "{attr:?}"),
            Self::Opaque(number, _) => write!(f, "%{number}"),
        }
    }
}

/// What is known of a class: it is a value with a type, or an attribute.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Facts {
    /// The type of a value.
    pub ty: Option<Type>,
    /// An attribute.
    pub attr: Option<Attr>,
}

type OfOp<T> = Rc<dyn Fn(&str, &[&Facts]) -> T>;

/// The analysis that gives each class its [`Facts`].
#[derive(Clone)]
pub struct Types {
    infer: OfOp<Option<Type>>,
    /// For the ops that infer their own result types.
    context: Option<Context>,
    has_conflict: bool,
}

impl Default for Types {
    fn default() -> Self {
        Self { infer: Rc::new(|_, arguments| arguments.first()?.ty.clone()), context: None, has_conflict: false }
    }
}

impl Types {
    fn within(&self, context: &Context) -> Self {
        Self { context: Some(context.clone()), ..self.clone() }
    }

    fn result_type(&self, name: &str, arguments: &[&Facts]) -> Option<Type> {
        let declared = self.context.as_ref().and_then(|context| context.definition(name)).and_then(|definition| {
            let attrs = arguments.iter().filter_map(|argument| argument.attr.clone()).collect_vec();
            let attr = |name: &str| {
                attrs
                    .get(definition.attributes().iter().position(|own| *own == name)?)
                    .filter(|it| **it != Term::ABSENT)
                    .cloned()
            };
            definition.result_types(&arguments.iter().filter_map(|argument| argument.ty.clone()).collect_vec(), attr)
        });
        declared.map_or_else(|| (self.infer)(name, arguments), |types| types.ok()?.pop())
    }
}

impl Analysis<Term> for Types {
    type Data = Facts;

    fn make(egraph: &mut EGraph<Term, Self>, term: &Term, _: Id) -> Facts {
        let ty = match (term, &arguments(egraph, term)[..]) {
            (Term::Attr(attr), _) => return Facts { ty: None, attr: Some(attr.clone()) },
            (Term::Opaque(_, ty), _) => Some(ty.clone()),
            (Term::Op(name, _), [Facts { attr: Some(Attr::Number(number)), .. }]) if name.as_str() == CONSTANT => {
                Some(number.ty().into())
            }
            (Term::Op(name, _), arguments) => egraph.analysis.result_type(name.as_str(), arguments),
        };
        Facts { ty, attr: None }
    }

    fn merge(&mut self, ours: &mut Facts, theirs: Facts) -> DidMerge {
        self.has_conflict |= *ours != theirs;
        DidMerge(false, false)
    }
}

const CONSTANT: &str = "arith.constant";

fn arguments<'e>(egraph: &'e EGraph<Term, Types>, term: &Term) -> Vec<&'e Facts> {
    term.children().iter().map(|&child| &egraph[child].data).collect()
}

/// Rewrites by equality saturation, and then keeps the cheapest program, in which a shared op is paid for once.
///
/// It sees the pure ops of dialects declared in Rust, scalar constants, and `arith` and `math` ops other than
/// comparisons, each as long as [its type follows from its arguments](Rewriter::result_types). An op with an attribute
/// that its declaration lacks is left alone. For rules about `linalg`, see [`Rule`](super::Rule).
///
/// ```
/// use ropt_ir::{Context, Module};
/// use ropt_passes::egraph::{Rewriter, rule};
///
/// let text = "func.func @f(%x: i32, %y: i32, %z: i32) -> i32 {
///     %0 = arith.muli %x, %y : i32
///     %1 = arith.muli %x, %z : i32
///     %2 = arith.addi %0, %1 : i32
///     return %2 : i32
/// }";
/// let mut module = Module::parse(&Context::new(), "f.mlir", text.as_bytes())?;
/// let factor = rule("factor", "(arith.addi (arith.muli ?x ?y) (arith.muli ?x ?z))", "(arith.muli ?x (arith.addi ?y ?z))")?;
/// module.edit(|root| Rewriter::new([factor]).run(root))?;
/// assert_eq!(module.to_string().matches("arith.muli").count(), 1);
/// # Ok::<(), ropt_ir::Error>(())
/// ```
pub struct Rewriter {
    rules: Vec<Rewrite<Term, Types>>,
    types: Types,
    cost: OfOp<f64>,
}

impl Rewriter {
    /// A rewriter with rules from [`rule`](super::rule), [`computed_rule`](super::computed_rule) or `egg::rewrite!`.
    pub fn new(rules: impl IntoIterator<Item = Rewrite<Term, Types>>) -> Self {
        Self { rules: rules.into_iter().collect(), types: Types::default(), cost: Rc::new(|_, _| 1.0) }
    }

    /// Sets the cost of an op, from its name, and its operands and attributes. By default, each costs 1.
    pub fn cost(self, cost: impl Fn(&str, &[&Facts]) -> f64 + 'static) -> Self {
        Self { cost: Rc::new(cost), ..self }
    }

    /// Sets the result type of the ops whose declarations do not infer it. By default, it is that of the first operand.
    pub fn result_types(self, infer: impl Fn(&str, &[&Facts]) -> Option<Type> + 'static) -> Self {
        Self { types: Types { infer: Rc::new(infer), ..self.types }, ..self }
    }

    /// Fails if a rule names an op that the context lacks, or gives one the wrong arguments.
    pub fn check(&self, context: &Context) -> Result<()> {
        self.rules.iter().try_for_each(|rule| {
            let mut sides = rule.searcher.get_pattern_ast().into_iter().chain(rule.applier.get_pattern_ast());
            let checked = sides.try_for_each(|side| rules::check_ops(side, Some(context)));
            checked.map_err(|problem| Error::new(format!("in rule '{}': {problem}", rule.name)))
        })
    }

    /// [Checks](Rewriter::check) the rules, rewrites each block under `root`, and counts in the statistics how often
    /// each rule fired.
    pub fn run(&self, root: Op) -> Result<()> {
        self.check(root.context())?;
        root.walk().into_iter().flat_map(Op::blocks).try_for_each(|block| self.rewrite(block, None))?;
        erase_dead_ops(root);
        Ok(())
    }
}
