//! E-matching: finds a rule's first pattern in an e-graph by backtracking, and adds its second.

use egg::{Analysis, Applier, EGraph, Id, Language, PatternAst, Subst, Symbol};
use itertools::Itertools;
use ropt_dialects::arith::ScalarOp;
use ropt_ir::{Number, Scalar};

use super::types::{TypeBound, widths_fit};
use super::{Case, Kind, Match, Pattern, Rule, numeral};

/// A class that has many forms could match a deep pattern in very many ways.
const MAX_MATCHES: usize = 16;

/// An e-graph that patterns can be matched in.
pub(in crate::egraph) trait Matchable {
    /// What a variable stands for.
    type Value: Clone;

    const HAS_TENSORS: bool;

    fn class(id: Id) -> Self::Value;
    fn element(&self, value: &Self::Value) -> Scalar;
    fn shape(&self, value: &Self::Value) -> Vec<i64>;
    /// The value's one number, if it is a constant or a splat.
    fn number(&self, value: &Self::Value) -> Option<Number>;
    fn are_equal(&self, first: &Self::Value, second: &Self::Value) -> bool;
    /// The arguments of each form of the value that is the pattern's op.
    fn forms(&self, value: &Self::Value, pattern: &Pattern) -> Vec<Vec<Self::Value>>;
    /// Adds the pattern, unless the shapes do not fit. `shape` is what it must have, if that is known.
    fn build(&mut self, pattern: &Pattern, binding: &Binding<Self::Value>, shape: Option<&[i64]>) -> Option<Id>;
}

/// What a rule's variables and element types stand for in one match.
#[derive(Clone)]
pub(in crate::egraph) struct Binding<V> {
    values: Vec<Option<V>>,
    types: Vec<Option<Scalar>>,
}

impl<V> Binding<V> {
    pub fn value(&self, variable: usize) -> &V {
        self.values[variable].as_ref().expect("the first pattern has every variable")
    }

    pub fn ty(&self, pattern: &Pattern) -> Scalar {
        self.types[pattern.ty].expect("every type is written or follows from the first pattern")
    }
}

impl Pattern {
    /// The scalar op that an elementwise pattern stands for when its result has this type.
    pub fn op(&self, ty: Scalar) -> Option<ScalarOp> {
        if let Kind::Elementwise(ops) = self.kind { Some(ops[usize::from(!ty.is_float())]) } else { None }
    }

    /// Whether all its numbers and casts are possible with these types.
    pub(super) fn is_valid(&self, ty: &impl Fn(&Self) -> Scalar) -> bool {
        self.walk().into_iter().all(|part| match &part.kind {
            Kind::Number(text) => numeral(text, ty(part)).is_some(),
            _ => part.op(ty(part)).is_none_or(|op| widths_fit(op, ty(&part.arguments[0]), ty(part))),
        })
    }
}

impl Case {
    fn search<G: Matchable>(
        &self,
        graph: &G,
        pattern: &Pattern,
        value: &G::Value,
        mut binding: Binding<G::Value>,
    ) -> Vec<Binding<G::Value>> {
        let ty = graph.element(value);
        if !self.types[pattern.ty].admits(ty) || *binding.types[pattern.ty].get_or_insert(ty) != ty {
            return Vec::new();
        }
        let is_match = match &pattern.kind {
            Kind::Variable(variable) => {
                graph.are_equal(binding.values[*variable].get_or_insert_with(|| value.clone()), value)
            }
            Kind::Number(text) => graph.number(value).is_some_and(|number| Some(number) == numeral(text, ty)),
            _ => return self.search_forms(graph, pattern, graph.forms(value, pattern), &binding),
        };
        if is_match { vec![binding] } else { Vec::new() }
    }

    fn search_forms<G: Matchable>(
        &self,
        graph: &G,
        pattern: &Pattern,
        mut forms: Vec<Vec<G::Value>>,
        binding: &Binding<G::Value>,
    ) -> Vec<Binding<G::Value>> {
        let ty = binding.ty(pattern);
        if pattern.op(ty).is_some_and(|op| op.identity(ty).is_some()) {
            // Each op that has an identity commutes.
            forms.extend(forms.clone().into_iter().map(|arguments| arguments.into_iter().rev().collect()));
        }
        let matches = forms.iter().flat_map(|arguments| {
            pattern.arguments.iter().zip(arguments).fold(vec![binding.clone()], |bindings, (pattern, value)| {
                bindings
                    .into_iter()
                    .flat_map(|binding| self.search(graph, pattern, value, binding))
                    .take(MAX_MATCHES)
                    .collect()
            })
        });
        matches.take(MAX_MATCHES).collect()
    }

    fn matches<G: Matchable>(&self, graph: &G, value: &G::Value) -> Vec<Binding<G::Value>> {
        // Most classes are of another op, and that is the quickest thing to find out.
        if graph.forms(value, &self.from).is_empty() {
            return Vec::new();
        }
        let written = |bound: &TypeBound| if let TypeBound::Exactly(ty) = bound { Some(*ty) } else { None };
        let binding =
            Binding { values: vec![None; self.variables.len()], types: self.types.iter().map(written).collect() };
        self.search(graph, &self.from, value, binding)
    }
}

/// A rule's cases for one kind of e-graph, as egg applies them.
pub(in crate::egraph) struct Patterns(Rule);

impl Patterns {
    pub fn of<G: Matchable>(rule: &Rule) -> Option<Self> {
        let cases = rule.cases.iter().filter(|case| case.from.is_on_tensors == G::HAS_TENSORS).cloned().collect_vec();
        (!cases.is_empty()).then(|| Self(Rule { cases, condition: rule.condition.clone(), ..*rule }))
    }
}

impl<L: Language, A: Analysis<L>> Applier<L, A> for Patterns
where
    EGraph<L, A>: Matchable,
{
    fn apply_one(
        &self,
        egraph: &mut EGraph<L, A>,
        class: Id,
        _: &Subst,
        _: Option<&PatternAst<L>>,
        _: Symbol,
    ) -> Vec<Id> {
        let (value, mut united) = (EGraph::class(class), Vec::new());
        for case in &self.0.cases {
            for binding in case.matches(egraph, &value) {
                let is_wanted = self.0.condition.as_ref().is_none_or(|condition| {
                    let facts = case.variables.iter().zip(binding.values.iter().flatten());
                    let variables =
                        facts.map(|((name, _), value)| (name.as_str(), egraph.element(value), egraph.shape(value)));
                    Match::new(variables.collect()).meets(|found| condition(found))
                });
                if is_wanted && case.to.is_valid(&|part| binding.ty(part)) {
                    let equal = egraph.build(&case.to, &binding, Some(&egraph.shape(&value)));
                    united.extend(equal.filter(|&equal| egraph.union(class, equal)));
                }
            }
        }
        united
    }
}
