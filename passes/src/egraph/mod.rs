//! Equality saturation, on one e-graph of tensor expressions and one for each scalar body inside them.
//!
//! A rule only adds an equal form; extraction then chooses among the forms. Every rule must:
//! - keep the result bit for bit, for every input, NaN and the sign of zero included, unless it requires `fast-math`;
//! - have a case in `tests/library/rules.rs`, which executes it on edge values;
//! - fire only on proof of its condition, never for lack of a counterexample;
//! - be narrow. Blanket commutativity or associativity swell the graph and find nothing.
//!
//! A rule that is a pair of patterns is a row of a `PATTERNS` table, and one that needs to compute something is a
//! function. Users add rules of the first kind as a [`Rule`]. For rules on the ops of a dialect of your own, see
//! [`Rewriter`].

mod extract;
mod ops;
mod patterns;
mod scalar;
mod tensor;

use std::sync::LazyLock;
use std::time::Duration;

use egg::{
    Analysis, Applier, EGraph, Id, Language, PatternAst, Rewrite, RewriteScheduler, Runner, SearchMatches, Searcher,
    Subst, Symbol, Var,
};
use itertools::Itertools;
use ropt_ir::{Context, Error, Options, Result, suggestion};

pub use egg;

pub use self::ops::{Bindings, Facts, Rewriter, Term, Types, computed_rule, rule};
pub use self::patterns::{Match, Rule};
use self::patterns::{Matchable, Patterns};
pub(crate) use self::scalar::RewriteScalars;
pub(crate) use self::tensor::RewriteTensors;

const MAX_ITERATIONS: usize = 12;
const MAX_GROWTH: usize = 12;

/// The names of ropt's own rules, as the statistics show them.
pub fn rule_names() -> impl Iterator<Item = &'static str> {
    let computed = tensor::rules().map(|rule| rule.name).chain(scalar::rules(true).map(|rule| rule.name));
    computed.chain(pattern_rules().iter().map(Rule::name))
}

/// Those of ropt's own rules that are patterns.
pub fn pattern_rules() -> &'static [Rule] {
    static RULES: LazyLock<Vec<Rule>> = LazyLock::new(scalar::patterns);
    &RULES
}

/// The options of a rewriting pass, which select its rules.
#[derive(Default)]
struct RuleOptions {
    fast_math: bool,
    disabled: Vec<String>,
}

impl RuleOptions {
    fn declare(&mut self, options: &mut Options) {
        options.add("fast-math", &mut self.fast_math, "Allows rewrites that can change a float result.");
        options.add("disable", &mut self.disabled, "Rules to leave out, by the names that the statistics show.");
    }

    /// The given rules, followed by the built-in and user-written patterns that apply to this kind of e-graph.
    fn of<'r, L, A>(
        &self,
        context: &Context,
        rules: impl Iterator<Item = &'r ComputedRule<L, A>>,
    ) -> Result<Vec<Rewrite<L, A>>>
    where
        L: Language + 'static,
        A: Analysis<L> + 'static,
        EGraph<L, A>: Matchable,
    {
        let users = context.extensions::<Rule>();
        let names = || rule_names().chain(users.iter().map(|rule| rule.name()));
        if let Some(name) = names().duplicates().next() {
            return Err(Error::new(format!("two rules are called '{name}'")));
        }
        if let Some(name) = self.disabled.iter().find(|name| names().all(|known| known != *name)) {
            return Err(Error::new(format!(
                "there is no rule '{name}'{}",
                suggestion(name, names().map(|name| -> &str { name }))
            )));
        }
        let computed =
            rules.map(|&ComputedRule { name, rewrite }| Rewrite::new(name, EveryClass, ComputedRule { name, rewrite }));
        let allowed = pattern_rules()
            .iter()
            .chain(users.iter().map(|rule| &**rule))
            .filter(|rule| self.fast_math || !rule.needs_fast_math());
        let patterns =
            allowed.filter_map(|rule| Some(Rewrite::new(rule.name(), EveryClass, Patterns::of::<EGraph<L, A>>(rule)?)));
        let all = computed.chain(patterns).map(|rule| rule.expect("it has no variables"));
        Ok(all.filter(|rule| self.disabled.iter().all(|name| name != rule.name.as_str())).collect())
    }
}

/// A rule written as a function. Given a node, it adds an equal one and returns its class, or declines.
struct ComputedRule<L: Language, A: Analysis<L>> {
    name: &'static str,
    rewrite: fn(&mut EGraph<L, A>, &L) -> Option<Id>,
}

/// A searcher that matches every class. Our rules test operands' shapes and constants, which egg's patterns cannot, so
/// each does its own matching.
struct EveryClass;

impl<L: Language, A: Analysis<L>> Searcher<L, A> for EveryClass {
    fn search_eclass_with_limit(&self, _: &EGraph<L, A>, eclass: Id, _: usize) -> Option<SearchMatches<'_, L>> {
        Some(SearchMatches { eclass, substs: vec![Subst::default()], ast: None })
    }

    fn vars(&self) -> Vec<Var> {
        Vec::new()
    }
}

impl<L: Language, A: Analysis<L>> Applier<L, A> for ComputedRule<L, A> {
    fn apply_one(
        &self,
        egraph: &mut EGraph<L, A>,
        class: Id,
        _: &Subst,
        _: Option<&PatternAst<L>>,
        _: Symbol,
    ) -> Vec<Id> {
        let nodes = egraph[class].nodes.clone();
        nodes
            .iter()
            .filter_map(|node| (self.rewrite)(egraph, node).filter(|&equal| egraph.union(class, equal)))
            .collect()
    }
}

/// A scheduler that checks the node limit after each class. egg checks it only between rules, and by then a rule that
/// matches its own results may have used up all memory.
struct Bounded {
    max_nodes: usize,
}

impl<L: Language, A: Analysis<L>> RewriteScheduler<L, A> for Bounded {
    fn apply_rewrite(
        &mut self,
        _: usize,
        egraph: &mut EGraph<L, A>,
        rewrite: &Rewrite<L, A>,
        matches: Vec<SearchMatches<L>>,
    ) -> usize {
        let apply = |found| (egraph.total_size() <= self.max_nodes).then(|| rewrite.apply(egraph, found).len());
        matches.chunks(1).map_while(apply).sum()
    }
}

/// Applies the rules until they add nothing or a limit is reached. There is no time limit, so results never depend on
/// load.
fn saturate<L: Language, A: Analysis<L> + Default>(
    egraph: EGraph<L, A>,
    rules: &[Rewrite<L, A>],
    context: &Context,
) -> EGraph<L, A> {
    let max_nodes = 1000 + MAX_GROWTH * egraph.total_size();
    let runner = Runner::<L, A>::default()
        .with_scheduler(Bounded { max_nodes })
        .with_iter_limit(MAX_ITERATIONS)
        .with_node_limit(max_nodes)
        .with_time_limit(Duration::MAX)
        .with_egraph(egraph);
    let runner = crate::without_clock(|| runner.run(rules));
    for (name, &count) in runner.iterations.iter().flat_map(|iteration| &iteration.applied) {
        context.count(name.as_str(), count as u64);
    }
    runner.egraph
}
