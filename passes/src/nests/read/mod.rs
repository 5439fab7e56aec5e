//! Reads loops on buffers into the [model](super::model), whatever form they are in.
//!
//! 1. [`structure`] walks the ops. It finds the bounds of each [loop](loops), the condition of each branch and the index of each
//!    access, as affine expressions ([`integers`]).
//! 2. [`carried`] finds a place in memory for each value that a loop or a branch passes on.
//! 3. [`terms`] makes a statement of each store.
//!
//! Integers wrap, and an index may leave its array, so each such step needs a proof. What holds only for some values of
//! the parameters becomes an assumption, which is tested before the nest runs.

mod arrays;
mod carried;
mod conditions;
mod extrema;
mod integers;
mod loops;
mod scopes;
mod structure;
mod terms;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;
use itertools::Itertools;
use ropt_ir::{AffineExpr, Atom, Location, Op, Value};
use ropt_isl::Set;

pub(super) use self::arrays::reshaped;
use self::carried::Carried;
use self::scopes::{Kind, Point, Scope};
pub(super) use self::structure::is_arithmetic;
use super::Refusal;
use super::condition::Condition;
use super::model::{Access, Array, FIRST_PARAMETER, Nest};
use super::sets::{Sets, Space, read_condition};
use crate::prepare::STRICT_MATH;

/// The most ops in a nest. It bounds the time of the analysis, and the depth of its recursion.
const MAX_OPS: usize = 4000;
const MAX_STATEMENTS: usize = 128;
/// With a parameter of a greater magnitude, a nest that assumes anything runs as it was written.
const MAX_PARAMETER: i64 = 1 << 31;

/// A nest, and how it stands to the ops that it was read from.
pub(super) struct Reading<'m> {
    pub nest: Nest<'m>,
    pub ops: Vec<Op<'m>>,
    pub sets: Sets,
    /// The values of the parameters for which the nest means the same as the ops.
    pub context: Set,
    /// The test of that, unless it is known to hold.
    pub assumption: Option<Condition>,
    /// The values that are used after the ops, each with the array of rank 0 in which the nest leaves it.
    pub results: Vec<(Value<'m>, usize)>,
}

/// An element that holds a value at some point of the program.
#[derive(Clone)]
struct Holder {
    access: Access,
    since: Point,
    /// A side of a branch, after which the element does not hold the value.
    unless: Option<usize>,
}

struct Store<'m> {
    at: Point,
    target: Access,
    value: Value<'m>,
    /// The conditions that are data, each with the value that it must have for the store to happen.
    guards: Vec<(Value<'m>, bool)>,
    location: Location,
}

struct Reader<'m> {
    sets: Sets,
    inside: HashSet<Op<'m>>,
    parameters: IndexSet<Value<'m>>,
    invariants: IndexSet<Value<'m>>,
    arrays: Vec<Array<'m>>,
    /// The allocation or argument behind each array, other than a new temporary.
    origins: HashMap<Value<'m>, usize>,
    /// The buffers that are indexed as one long row, since some index does not fit their shape.
    flat: HashSet<Value<'m>>,
    scopes: Vec<Scope>,
    time: usize,
    /// The counters, and the other integers that grow by a constant in each iteration.
    counters: HashMap<Value<'m>, AffineExpr>,
    integers: HashMap<(Value<'m>, usize), Option<AffineExpr>>,
    /// Sets of values of the parameters for which some proof fails.
    excluded: Vec<Set>,
    holders: HashMap<Value<'m>, Vec<Holder>>,
    stores: Vec<Store<'m>>,
    carried: Vec<Carried<'m>>,
    /// The results of the branches whose conditions are affine, each with the scope and the value of each side. Any
    /// other branch is if-converted.
    branch_results: HashMap<Value<'m>, Vec<(usize, Value<'m>)>>,
}

/// Reads consecutive ops of one block. `known` is a condition that holds wherever they run.
pub(super) fn read<'m>(ops: &[Op<'m>], known: Option<Value<'m>>) -> Result<Reading<'m>, Refusal> {
    let inside: HashSet<Op> = ops.iter().flat_map(|op| op.walk()).collect();
    if inside.len() > MAX_OPS {
        return Err(Refusal::new(format!("it has more than {MAX_OPS} ops")));
    }
    let (sets, mut flat) = (Sets::new(), HashSet::new());
    loop {
        let mut reader = Reader::new(sets.clone(), inside.clone(), flat.clone());
        let known = reader.start(known);
        match reader.read_ops(ops, 0, &[]) {
            Ok(()) => return reader.finish(ops, known),
            Err(_) if reader.flat.len() > flat.len() => flat = reader.flat,
            Err(refusal) => return Err(refusal),
        }
    }
}

/// Whether an expression of parameters within their limits is sure to fit in 64 bits.
fn cannot_overflow(expr: &AffineExpr) -> bool {
    let is_small = |(atom, coefficient): &(Atom, i64)| match atom {
        _ if coefficient.abs() >= 1 << 24 => false,
        Atom::Dim(_) => true,
        Atom::FloorDiv(inner, divisor) | Atom::Mod(inner, divisor) => {
            coefficient.abs() <= *divisor && cannot_overflow(inner)
        }
    };
    expr.terms().len() <= 8 && expr.divisions() <= 4 && expr.terms().iter().all(is_small)
}

impl<'m> Reader<'m> {
    fn new(sets: Sets, inside: HashSet<Op<'m>>, flat: HashSet<Value<'m>>) -> Self {
        Self {
            scopes: vec![Scope::outermost(&sets)],
            sets,
            inside,
            flat,
            parameters: IndexSet::new(),
            invariants: IndexSet::new(),
            arrays: Vec::new(),
            origins: HashMap::new(),
            time: 0,
            counters: HashMap::new(),
            integers: HashMap::new(),
            excluded: Vec::new(),
            holders: HashMap::new(),
            stores: Vec::new(),
            carried: Vec::new(),
            branch_results: HashMap::new(),
        }
    }

    /// Returns the values of the parameters for which `known` holds.
    fn start(&mut self, known: Option<Value<'m>>) -> Set {
        if let Some(known) = known.and_then(|known| self.condition(known, 0)) {
            self.scopes[0].points = self.sets.points(self.scopes[0].space(), &[known]);
        }
        self.scopes[0].points.parameters()
    }

    fn is_inside(&self, value: Value<'m>) -> bool {
        self.inside.contains(&value.producer().unwrap_or_else(|| value.block().parent()))
    }

    fn finish(mut self, ops: &[Op<'m>], known: Set) -> Result<Reading<'m>, Refusal> {
        let escapes = |value: &Value<'m>| value.users().iter().any(|user| !self.inside.contains(user));
        let escaping = ops.iter().flat_map(|op| op.results()).filter(escapes).collect_vec();
        let mut results = Vec::new();
        for value in escaping {
            let (target, at) = (self.new_temporary(value)?, self.tick(0));
            self.arrays[target.array].is_temporary = false;
            results.push((value, target.array));
            self.stores.push(Store { at, target, value, guards: Vec::new(), location: ops[0].location() });
        }
        self.place_carried_values()?;
        if self.stores.len() > MAX_STATEMENTS {
            return Err(Refusal::new(format!("it has more than {MAX_STATEMENTS} statements")));
        }
        let body = self.statements(ops[0].root().attr(STRICT_MATH).is_some())?;
        let (context, assumption) = self.context(known)?;
        let Self { parameters, invariants, arrays, sets, .. } = self;
        let nest =
            Nest { parameters: Vec::from_iter(parameters), invariants: Vec::from_iter(invariants), arrays, body };
        Ok(Reading { nest, ops: ops.to_vec(), sets, context, assumption, results })
    }

    fn context(&self, known: Set) -> Result<(Set, Option<Condition>), Refusal> {
        let excluded = self.excluded.iter().fold(known.subtract(&known), |all, set| all.union(set)).intersect(&known);
        if excluded.is_empty()? {
            return Ok((known, None));
        }
        // Sizes at which some loop never runs need no speed, and would split the context in many cases.
        let mut context = known.clone();
        let loops = self.scopes.iter().filter(|scope| matches!(scope.kind, Kind::Loop(_)));
        for scope in loops.sorted_by_key(|scope| Reverse(scope.depth)) {
            let runs = context.intersect(&scope.points.parameters()).coalesce();
            if !runs.is_subset(&excluded)? {
                context = runs;
            }
        }
        let context = context.subtract(&excluded.intersect(&context).coalesce()).coalesce();
        // The test runs on any values, and must not overflow. So it bounds each wide parameter by itself, even where that
        // would follow from its other parts in exact arithmetic.
        let wide = self.parameters.iter().positions(|parameter| parameter.element().bits() > 32);
        let limits =
            wide.flat_map(|at| [1, -1].map(|sign| AffineExpr::dim(FIRST_PARAMETER + at) * sign + MAX_PARAMETER));
        let limits = Condition::all(limits);
        let test = read_condition(&context.as_condition()?, &[]).filter(|test| test.exprs().all(cannot_overflow));
        match test.and_then(|test| limits.and(&test)) {
            Some(test) if !test.cases.is_empty() => {
                Ok((context.intersect(&self.sets.points(Space::of(0), &[limits]).parameters()), Some(test)))
            }
            _ => Err(Refusal::new("for no sizes can its indices be proved to stay in range")),
        }
    }
}
