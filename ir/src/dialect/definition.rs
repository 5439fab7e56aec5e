//! What a dialect says about one op.

use std::any::Any;

use itertools::Itertools;

use super::parts::{OPERAND_SEGMENTS, Parts};
use crate::{Arity, Attr, AttrKind, Builder, Op, ParametricDefinition, Pattern, Type, Value};

/// A property of an op that the verifier checks and that passes rely on, upstream's included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trait {
    /// The order of its operands does not matter.
    Commutative,
    /// `op(op(x))` is `op(x)`.
    Idempotent,
    /// `op(op(x))` is `x`.
    Involution,
    /// All its operands and results have one type.
    SameType,
    /// It gives the value of its one attribute. A constant that a folder computes becomes such an op.
    Constant,
    /// It gives its operand another type, and folds away if that is the same. The inliner adds it where types differ.
    Cast,
    /// It ends a block.
    Terminator,
    /// It stands directly in an op of this name.
    HasParent(&'static str),
    /// Each of its regions has at most one block.
    SingleBlock,
    /// Its blocks need no terminator.
    NoTerminator,
    /// Its regions use no value from outside, so passes can nest under it.
    IsolatedFromAbove,
    /// It has the effects of the ops in its regions, beside any that it declares.
    RecursiveEffects,
    /// Its attribute `sym_name` names it.
    Symbol,
    /// Its one block holds symbols, as a module does.
    SymbolTable,
    /// It is a symbol that can be called, with the attribute `function_type`, and its body in its first region.
    Function,
    /// It calls the function that its attribute `callee` names, on all its operands.
    Call,
    /// It ends a function, and its operands are the function's results.
    Return,
    /// A function that holds it is never inlined.
    NoInline,
}

/// What an op does to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Effect {
    Read,
    Write,
    Allocate,
    Free,
}

/// What a folder finds a result to be.
#[derive(Clone)]
#[non_exhaustive]
pub enum Folded<'m> {
    /// A value that already exists.
    Value(Value<'m>),
    /// A constant.
    Constant(Attr),
}

/// What an op's result types are inferred from, each in the order of its declaration.
#[derive(Debug)]
#[non_exhaustive]
pub struct Inputs {
    /// The types of each operand's values.
    pub operands: Vec<Vec<Type>>,
    /// Each attribute, unless it is optional and absent.
    pub attributes: Vec<Option<Attr>>,
}

type Infer = fn(&Inputs) -> Result<Vec<Type>, String>;
type Fold = for<'m> fn(Op<'m>, &[Option<Attr>]) -> Option<Vec<Folded<'m>>>;

#[derive(Clone, Copy, Debug)]
enum Expand {
    One(for<'m> fn(Builder<'m>, Op<'m>) -> Value<'m>),
    All(for<'m> fn(Builder<'m>, Op<'m>) -> Vec<Value<'m>>),
}

/// All that is known of one op. Write it with `ropt_dialects::dialect!`, which adds a builder and accessors.
#[derive(Debug)]
pub struct OpDefinition {
    pub(crate) name: &'static str,
    pub(super) doc: &'static str,
    pub(super) operands: Parts,
    pub(super) results: Parts,
    pub(super) regions: Parts,
    pub(super) successors: Parts,
    /// For each successor, the operand that becomes its block's arguments; empty for none.
    pub(super) forwarded: &'static [&'static str],
    pub(super) attributes: &'static [&'static str],
    pub(super) kinds: &'static [AttrKind],
    pure: bool,
    pub(super) traits: &'static [Trait],
    pub(super) effects: Option<&'static [(Effect, &'static str)]>,
    pub(super) syntax: Option<&'static str>,
    pub(super) infer: Option<Infer>,
    pub(super) verify: fn(Op) -> Result<(), String>,
    pub(super) fold: Option<Fold>,
    pub(super) canonicalize: Option<fn() -> Vec<Pattern<'static>>>,
    expand: Option<Expand>,
    interfaces: &'static [fn() -> Box<dyn Any>],
    pub(super) listed: &'static [ParametricDefinition],
}

impl OpDefinition {
    /// An op with the named operands and attributes, and one result.
    pub const fn new(
        name: &'static str,
        doc: &'static str,
        operands: &'static [&'static str],
        attributes: &'static [&'static str],
    ) -> Self {
        Self {
            name,
            doc,
            operands: Parts::single(operands),
            results: Parts::single(&["result"]),
            regions: Parts::single(&[]),
            successors: Parts::single(&[]),
            forwarded: &[],
            attributes,
            kinds: &[],
            pure: false,
            traits: &[],
            effects: None,
            syntax: None,
            infer: None,
            verify: |_| Ok(()),
            fold: None,
            canonicalize: None,
            expand: None,
            interfaces: &[],
            listed: &[],
        }
    }

    /// The entry of [`Dialect::ops`](crate::Dialect::ops) that holds the dialect's types and attributes.
    pub const fn listing(listed: &'static [ParametricDefinition]) -> Self {
        Self { listed, ..Self::new("", "", &[], &[]) }
    }

    /// Says for each operand whether it is optional or variadic.
    pub const fn operand_arities(self, arities: &'static [Arity]) -> Self {
        Self { operands: Parts { arities, ..self.operands }, ..self }
    }

    /// Says for each attribute what it may be. Without this, each must be present, and may be anything.
    pub const fn attribute_kinds(self, kinds: &'static [AttrKind]) -> Self {
        Self { kinds, ..self }
    }

    /// Sets the results.
    pub const fn results(self, names: &'static [&'static str], arities: &'static [Arity]) -> Self {
        Self { results: Parts { names, arities }, ..self }
    }

    /// Sets the regions. Only the last may be variadic.
    pub const fn regions(self, names: &'static [&'static str], arities: &'static [Arity]) -> Self {
        Self { regions: Parts { names, arities }, ..self }
    }

    /// Sets the successors, and for each the operand that it is handed, or `""`. Only the last may be variadic.
    pub const fn successors(
        self,
        names: &'static [&'static str],
        arities: &'static [Arity],
        forwarded: &'static [&'static str],
    ) -> Self {
        Self { successors: Parts { names, arities }, forwarded, ..self }
    }

    /// Declares that the op has no side effects, so that an unused one may be removed.
    ///
    /// Such an op may still read a buffer that is its operand, and it has the effects of the ops in its regions.
    pub const fn pure(self, pure: bool) -> Self {
        Self { pure, ..self }
    }

    /// Sets the traits.
    pub const fn traits(self, traits: &'static [Trait]) -> Self {
        Self { traits, ..self }
    }

    /// Lists all that the op does to memory, each with the operand or result that it does it to, or `""`.
    /// An op that is neither pure nor has this list may do anything.
    pub const fn effects(self, effects: &'static [(Effect, &'static str)]) -> Self {
        Self { effects: Some(effects), ..self }
    }

    /// Sets the op's own syntax, in a subset of the language of MLIR's `assemblyFormat`.
    pub const fn syntax(self, format: &'static str) -> Self {
        Self { syntax: Some(format), ..self }
    }

    /// Sets how the result types follow from the operands and attributes. The verifier holds the op to it.
    pub const fn infer(self, infer: Infer) -> Self {
        Self { infer: Some(infer), ..self }
    }

    /// Sets the check of types and attributes. It runs once the operands and attributes are known to be present.
    pub const fn verify(self, verify: fn(Op) -> Result<(), String>) -> Self {
        Self { verify, ..self }
    }

    /// Sets the folder. It gets the constant, if any, that each operand is, and may not change the IR.
    pub const fn fold(self, fold: Fold) -> Self {
        Self { fold: Some(fold), ..self }
    }

    /// Sets the patterns that `canonicalize` tries on the op. They may build new ops, but change no old one.
    pub const fn canonicalize(self, patterns: fn() -> Vec<Pattern<'static>>) -> Self {
        Self { canonicalize: Some(patterns), ..self }
    }

    /// Sets the reference expansion: upstream ops that compute the same result, and so define the op's meaning.
    pub const fn expand(self, expand: for<'m> fn(Builder<'m>, Op<'m>) -> Value<'m>) -> Self {
        Self { expand: Some(Expand::One(expand)), ..self }
    }

    /// As [`OpDefinition::expand`], for any number of results.
    pub const fn expand_all(self, expand: for<'m> fn(Builder<'m>, Op<'m>) -> Vec<Value<'m>>) -> Self {
        Self { expand: Some(Expand::All(expand)), ..self }
    }

    /// Sets the functions that give the values that [`OpDefinition::interface`] finds.
    pub const fn interfaces(self, interfaces: &'static [fn() -> Box<dyn Any>]) -> Self {
        Self { interfaces, ..self }
    }

    /// The op's full name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Whether the op has no side effects.
    pub fn is_pure(&self) -> bool {
        self.pure
    }

    /// Whether the op has a trait, or one that implies it.
    pub fn has(&self, wanted: Trait) -> bool {
        self.traits.contains(&wanted)
            || match wanted {
                Trait::Terminator => self.has(Trait::Return) || !self.successors.names.is_empty(),
                Trait::Symbol | Trait::IsolatedFromAbove => self.has(Trait::Function),
                Trait::SameType => self.has(Trait::Idempotent) || self.has(Trait::Involution),
                Trait::RecursiveEffects => self.pure && !self.regions.names.is_empty(),
                _ => false,
            }
    }

    /// The number of operands, if the op is a plain function of them: it has no optional or variadic operand, no region
    /// or successor, and one result.
    pub fn plain_operand_count(&self) -> Option<usize> {
        let is_fixed = self.operands.variable_count() + self.results.variable_count() == 0;
        let is_flat = self.regions.names.is_empty() && !self.has(Trait::Terminator);
        (is_fixed && is_flat && self.results.names.len() == 1).then_some(self.operands.names.len())
    }

    /// The names of the op's attributes, in the order of their declaration.
    pub fn attributes(&self) -> &'static [&'static str] {
        self.attributes
    }

    /// Whether the attribute at this position may have this value.
    pub fn accepts(&self, attribute: usize, value: Attr) -> bool {
        (self.kind(attribute).normalize)(value).is_some()
    }

    /// The op's implementation of an interface, as a value of type `I`. `ropt_dialects::as_interface!` calls this.
    pub fn interface<I: 'static>(&self) -> Option<I> {
        self.interfaces.iter().find_map(|implementation| implementation().downcast().ok().map(|found| *found))
    }

    /// Whether the op has a reference expansion.
    pub fn has_expansion(&self) -> bool {
        self.expand.is_some()
    }

    /// Builds the reference expansion before `op`, if the op has one.
    pub fn expansion<'m>(&self, op: Op<'m>) -> Option<Value<'m>> {
        self.expansion_of_all(op)?.first().copied()
    }

    /// As [`OpDefinition::expansion`], for all results.
    pub fn expansion_of_all<'m>(&self, op: Op<'m>) -> Option<Vec<Value<'m>>> {
        Some(match self.expand? {
            Expand::One(expand) => vec![expand(Builder::before(op), op)],
            Expand::All(expand) => expand(Builder::before(op), op),
        })
    }

    /// The result types of such an op with these operand types and attributes; `None` if the op does not infer them.
    pub fn result_types(
        &self,
        operands: &[Type],
        attr: impl Fn(&str) -> Option<Attr>,
    ) -> Option<Result<Vec<Type>, String>> {
        let Some(infer) = self.infer else {
            let same = operands.first().filter(|_| self.has(Trait::SameType) && self.results.variable_count() == 0)?;
            return Some(Ok(vec![same.clone(); self.results.names.len()]));
        };
        let inputs = || {
            let ranges = self.operands.split(operands.len(), "operand", || attr(OPERAND_SEGMENTS))?;
            let operands = ranges.into_iter().map(|range| operands[range].to_vec()).collect();
            Ok(Inputs {
                operands,
                attributes: self.checked_attributes(|name| attr(name).or_else(|| self.default(name)))?,
            })
        };
        Some(inputs().and_then(|inputs| infer(&inputs)))
    }

    pub(super) fn kind(&self, attribute: usize) -> AttrKind {
        self.kinds.get(attribute).copied().unwrap_or(AttrKind::of::<Attr>())
    }

    pub(super) fn default(&self, name: &str) -> Option<Attr> {
        Some(self.kind(self.attributes.iter().position(|own| *own == name)?).default?())
    }

    pub(super) fn checked_attributes(&self, attr: impl Fn(&str) -> Option<Attr>) -> Result<Vec<Option<Attr>>, String> {
        let checked = |(position, name): (usize, &&str)| match (attr(name), self.kind(position)) {
            (Some(value), kind) => kind.check(name, value).map(Some).map_err(|problem| format!("attribute {problem}")),
            (None, kind) if kind.is_optional => Ok(None),
            (None, _) => Err(format!("requires attribute '{name}'")),
        };
        self.attributes.iter().enumerate().map(checked).try_collect()
    }
}
