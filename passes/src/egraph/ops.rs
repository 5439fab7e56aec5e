//! An e-graph of the ops in a block, for rules that users write.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::rc::Rc;

use egg::{Analysis, DidMerge, EGraph, Id, Language, Rewrite, Symbol};
use indexmap::IndexMap;
use itertools::Itertools;
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{Attr, Block, Builder, Context, Op, Result, Type, Value, erase_dead_ops};

use super::extract::extract;
use super::saturate;

/// A node of the e-graph. In a pattern, an op is `(name operands... attributes...)`, and an attribute is `3`, `0.5`
/// or `3:i32`.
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
    has_conflict: bool,
}

impl Default for Types {
    fn default() -> Self {
        Self { infer: Rc::new(|_, arguments| arguments.first()?.ty.clone()), has_conflict: false }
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
            (Term::Op(name, _), arguments) => (egraph.analysis.infer)(name.as_str(), arguments),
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
/// comparisons, each as long as [its type follows from its arguments](Rewriter::result_types).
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

    /// Sets the type of an op's result. By default, it is that of the first operand.
    pub fn result_types(self, infer: impl Fn(&str, &[&Facts]) -> Option<Type> + 'static) -> Self {
        Self { types: Types { infer: Rc::new(infer), ..self.types }, ..self }
    }

    /// Rewrites each block under `root`, and counts in the statistics how often each rule fired.
    pub fn run(&self, root: Op) -> Result<()> {
        root.walk().into_iter().flat_map(Op::blocks).try_for_each(|block| self.rewrite(block))?;
        erase_dead_ops(root);
        Ok(())
    }

    fn rewrite(&self, block: Block) -> Result<()> {
        let (mut reader, parent) = (Reader::new(EGraph::new(self.types.clone())), block.parent());
        let ops = block.ops();
        let seen: HashSet<Op> = ops.iter().copied().filter(|&op| reader.read(op).is_some()).collect();
        let Reader { egraph, classes } = reader;
        let egraph = saturate(egraph, &self.rules, parent.context());
        if egraph.analysis.has_conflict {
            return Err(parent.error("a rule makes values of different types equal"));
        }
        let escapes = |op: &Op| seen.contains(op) && op.result().users().iter().any(|user| !seen.contains(user));
        let roots = ops.iter().filter(|op| escapes(op)).map(|op| classes[&op.result()]).collect_vec();
        let chosen = extract(&egraph, &roots, |term| match term {
            Term::Op(name, _) => (self.cost)(name.as_str(), &arguments(&egraph, term)).max(0.0),
            _ => 0.0,
        });

        // Each term is built before the first op that needs it, and so dominates all later ones.
        let mut writer = Writer { egraph: &egraph, chosen, values: HashMap::new() };
        let mut pending: HashSet<Op> = ops.iter().copied().collect();
        for op in ops {
            if escapes(&op) {
                let is_defined = |value: Value| value.producer().is_none_or(|producer| !pending.contains(&producer));
                let opaque =
                    |number: usize| classes.get_index(number).map(|(&value, _)| value).filter(|&v| is_defined(v));
                if let Some(value) = writer.build(Builder::before(op), egraph.find(classes[&op.result()]), &opaque)? {
                    op.result().replace_uses(value);
                }
            }
            pending.remove(&op);
        }
        Ok(())
    }
}

/// The names of an op's attributes, if rules may rewrite it.
fn attribute_names(context: &Context, name: &str) -> Option<&'static [&'static str]> {
    match context.definition(name) {
        Some(definition) => definition.is_pure().then(|| definition.attributes()),
        None if name == CONSTANT => Some(&["value"]),
        None => ScalarOp::named(name).map(|_| &[][..]),
    }
}

struct Reader<'m> {
    egraph: EGraph<Term, Types>,
    /// An opaque term's number is its value's position here.
    classes: IndexMap<Value<'m>, Id>,
}

impl<'m> Reader<'m> {
    fn new(egraph: EGraph<Term, Types>) -> Self {
        Self { egraph, classes: IndexMap::new() }
    }

    fn read(&mut self, op: Op<'m>) -> Option<()> {
        let names = attribute_names(op.context(), op.name()).filter(|_| op.attr("roundingmode").is_none())?;
        // A pure op may still read memory, and then it cannot move past a store.
        op.operands().into_iter().all(|operand| operand.strides().is_none()).then_some(())?;
        let mut children = op.operands().into_iter().map(|operand| self.class(operand)).collect_vec();
        for name in names {
            children.push(self.egraph.add(Term::Attr(op.attr(name)?)));
        }
        let term = Term::Op(op.name().into(), children);
        (Types::make(&mut self.egraph, &term, 0.into()).ty? == op.result().ty()).then_some(())?;
        self.classes.insert(op.result(), self.egraph.add(term));
        Some(())
    }

    fn class(&mut self, value: Value<'m>) -> Id {
        let number = self.classes.len();
        *self.classes.entry(value).or_insert_with(|| self.egraph.add(Term::Opaque(number, value.ty())))
    }
}

struct Writer<'e, 'm> {
    egraph: &'e EGraph<Term, Types>,
    chosen: IndexMap<Id, Term>,
    values: HashMap<Id, Value<'m>>,
}

impl<'m> Writer<'_, 'm> {
    /// The value of a class, unless it needs an opaque one that is defined only later.
    fn build(
        &mut self,
        b: Builder<'m>,
        class: Id,
        opaque: &impl Fn(usize) -> Option<Value<'m>>,
    ) -> Result<Option<Value<'m>>> {
        let (egraph, mut pending) = (self.egraph, vec![class]);
        while let Some(&top) = pending.last() {
            let term = &self.chosen[&top];
            let (operands, attrs): (Vec<Id>, Vec<Id>) =
                term.children().iter().partition(|&&child| egraph[child].data.attr.is_none());
            if let Some(&operand) = operands.iter().find(|operand| !self.values.contains_key(operand)) {
                pending.push(operand);
                continue;
            }
            let value = match term {
                _ if self.values.contains_key(&top) => self.values[&top],
                Term::Op(name, _) => {
                    let names = attribute_names(b.block().parent().context(), name.as_str());
                    let (Some(names), Some(ty)) = (names, egraph[top].data.ty.clone()) else {
                        return Err(b
                            .location()
                            .error(format!("a rule builds '{name}', which is no pure op with a known type")));
                    };
                    let op = b
                        .op(name.as_str())
                        .operands(&operands.iter().map(|operand| self.values[operand]).collect_vec());
                    let attrs = attrs.iter().filter_map(|&attr| egraph[attr].data.attr.clone());
                    names.iter().zip(attrs).fold(op, |op, (name, attr)| op.attr(name, attr)).value(ty)
                }
                Term::Opaque(number, _) if opaque(*number).is_some() => opaque(*number).expect("just checked"),
                _ => return Ok(None),
            };
            self.values.insert(top, value);
            pending.pop();
        }
        Ok(Some(self.values[&class]))
    }
}
