//! Rules for ropt's own e-graphs, written as patterns over named ops.

mod examples;
mod matching;
mod syntax;
mod types;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ropt_ir::{Error, Registry, Result, Scalar, Size};

pub(super) use self::matching::{Binding, Matchable, Patterns};
pub(super) use self::syntax::{Contraction, Kind, Pattern, numeral};
use self::types::TypeBound;

/// A rule that joins those of `ropt-rewrite-tensors` or `ropt-rewrite-scalars`. It says that two patterns are equal, and
/// ropt's cost model chooses between them.
///
/// A pattern is `(op arguments...)`, a variable such as `?x`, or a number. One that names a `linalg` op is about whole
/// tensors, and any other about the scalars in a loop's body. `docs/rules.md` lists the ops.
///
/// ```
/// use ropt_passes::egraph::Rule;
///
/// let mut registry = ropt_ir::Registry::default();
/// Rule::new("cancel-signs", "(linalg.matmul (linalg.negf ?a) (linalg.negf ?b))", "(linalg.matmul ?a ?b)")?.add_to(&mut registry);
/// Rule::new("double", "(arith.mulf ?x 2.0)", "(arith.addf ?x ?x)")?.add_to(&mut registry);
///
/// let error = Rule::new("typo", "(arith.mulff ?x 2.0)", "?x").err().unwrap();
/// assert_eq!(error.to_string(), "error: in rule 'typo': there is no op 'arith.mulff'; did you mean 'arith.mulf'?");
/// # Ok::<(), ropt_ir::Error>(())
/// ```
#[derive(Clone)]
pub struct Rule {
    name: &'static str,
    cases: Vec<Case>,
    needs_fast_math: bool,
    condition: Option<Arc<Condition>>,
}

type Condition = dyn Fn(&Match) -> bool + Send + Sync;

#[derive(Clone)]
struct Case {
    from: Pattern,
    to: Pattern,
    /// Each variable's name and its pattern.
    variables: Vec<(String, Pattern)>,
    /// What is known of each of the element types and ranks that the patterns refer to by number.
    types: Vec<TypeBound>,
    ranks: Vec<Option<usize>>,
}

/// What a rule's condition may ask about the values that it has matched.
pub struct Match<'a> {
    variables: Vec<(&'a str, Scalar, Vec<i64>)>,
    /// Whether the condition has asked for a shape with open sizes. Its answer then proves nothing.
    has_seen_open_shape: AtomicBool,
}

impl<'a> Match<'a> {
    fn new(variables: Vec<(&'a str, Scalar, Vec<i64>)>) -> Self {
        Self { variables, has_seen_open_shape: false.into() }
    }

    fn meets(&self, condition: impl FnOnce(&Self) -> bool) -> bool {
        condition(self) && !self.has_seen_open_shape.load(Ordering::Relaxed)
    }
}

impl Match<'_> {
    fn variable(&self, name: &str) -> &(&str, Scalar, Vec<i64>) {
        self.variables
            .iter()
            .find(|(own, ..)| *own == name)
            .unwrap_or_else(|| panic!("the rule's pattern has no variable '{name}'"))
    }

    /// The element type of a variable such as `?x`. Panics if the pattern has no such variable.
    pub fn element(&self, variable: &str) -> Scalar {
        self.variable(variable).1
    }

    /// The shape of a variable; empty in a rule about scalars. Panics if the pattern has no such variable.
    ///
    /// A rule whose condition asks for a shape with open sizes does not apply.
    pub fn shape(&self, variable: &str) -> &[i64] {
        let shape = &self.variable(variable).2;
        self.has_seen_open_shape.fetch_or(Size::any_open(shape), Ordering::Relaxed);
        shape
    }
}

impl Rule {
    /// Fails if an op is unknown or has the wrong number of arguments, or if the types or ranks cannot agree.
    pub fn new(name: &'static str, from: &str, to: &str) -> Result<Self> {
        Self { name, cases: Vec::new(), needs_fast_math: false, condition: None }.or(from, to)
    }

    /// Adds another pair of patterns under the same name.
    pub fn or(mut self, from: &str, to: &str) -> Result<Self> {
        let case =
            syntax::parse(from, to).map_err(|problem| Error::new(format!("in rule '{}': {problem}", self.name)))?;
        self.cases.push(case);
        Ok(self)
    }

    /// Declares that the rule can change a float result, so that it applies only with `--fast-math`.
    pub fn fast_math(self) -> Self {
        Self { needs_fast_math: true, ..self }
    }

    /// Restricts the rule to the matches that `condition` accepts.
    pub fn when(self, condition: impl Fn(&Match) -> bool + Send + Sync + 'static) -> Self {
        Self { condition: Some(Arc::new(condition)), ..self }
    }

    /// Makes the rule a part of every compiler and tool that has this registry.
    pub fn add_to(self, registry: &mut Registry) {
        registry.extend(self);
    }

    /// The name in statistics, and in a pass's `disable` option.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Whether it applies only with `--fast-math`.
    pub fn needs_fast_math(&self) -> bool {
        self.needs_fast_math
    }
}

/// Built-in rules from a table, in which neighbouring rows of one name make one rule.
pub(super) fn from_table(rows: &[(&'static str, &str, &str)]) -> Vec<Rule> {
    let rule = |rows: &[(&'static str, &str, &str)]| {
        let (name, from, to) = rows[0];
        rows[1..].iter().try_fold(Rule::new(name, from, to)?, |rule, (_, from, to)| rule.or(from, to))
    };
    rows.chunk_by(|a, b| a.0 == b.0).map(|rows| rule(rows).expect("the built-in rules are valid")).collect()
}
