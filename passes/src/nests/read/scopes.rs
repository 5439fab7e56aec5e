//! The loops and branches that enclose an op, and proofs about all the iterations in which it runs.

use itertools::Itertools;
use ropt_ir::{AffineExpr, Interval};
use ropt_isl::Set;

use super::Reader;
use crate::nests::Refusal;
use crate::nests::condition::Condition;
use crate::nests::model::{Access, FIRST_PARAMETER, Loop, MAX_DEPTH};
use crate::nests::sets::{Sets, Space, of_second};

/// Stands for infinity in the range of a counter. It is above every limit that a proof asks about.
const UNBOUNDED: i64 = 1 << 60;

/// A place in the program.
#[derive(Clone, Copy)]
pub(super) struct Point {
    pub scope: usize,
    /// It grows in textual order.
    pub time: usize,
}

pub(super) enum Kind {
    Outermost,
    /// The loop has no body yet.
    Loop(Loop),
    If(Condition),
}

/// The body of a loop, or one side of a branch.
pub(super) struct Scope {
    pub kind: Kind,
    pub parent: Option<usize>,
    /// The number of loops around the ops in it.
    pub depth: usize,
    pub start: usize,
    pub end: usize,
    /// The values of the counters at which it runs.
    pub points: Set,
    /// A box around those, which settles most proofs without isl.
    ranges: Vec<Interval>,
}

impl Scope {
    pub fn outermost(sets: &Sets) -> Self {
        let points = sets.points(Space::of(0), &[]);
        Self { kind: Kind::Outermost, parent: None, depth: 0, start: 0, end: usize::MAX, points, ranges: Vec::new() }
    }

    pub fn space(&self) -> Space {
        Space::of(self.depth)
    }

    fn range(&self, expr: &AffineExpr) -> Interval {
        let is_bounded =
            |dim: &usize| self.ranges.get(*dim).is_some_and(|it| it.min > -UNBOUNDED && it.max < UNBOUNDED);
        let all = Interval { min: -UNBOUNDED, max: UNBOUNDED };
        if expr.used_dims().iter().all(is_bounded) { expr.bounds(&self.ranges) } else { all }
    }
}

impl Reader<'_> {
    /// The next point in a scope.
    pub(super) fn tick(&mut self, scope: usize) -> Point {
        self.time += 1;
        Point { scope, time: self.time }
    }

    pub(super) fn open_loop(&mut self, parent: usize, of: Loop) -> Result<Point, Refusal> {
        let outer = &self.scopes[parent];
        if outer.depth == MAX_DEPTH {
            return Err(Refusal::new(format!("it has more than {MAX_DEPTH} loops inside each other")));
        }
        let min = of.lower.iter().map(|bound| outer.range(bound).min).fold(-UNBOUNDED, i64::max);
        let max = of.upper.iter().map(|bound| outer.range(bound).max).fold(UNBOUNDED, i64::min);
        let max = if max == UNBOUNDED { max } else { max.saturating_sub(1).max(min) };
        let ranges = [&outer.ranges[..], &[Interval { min, max }]].concat();
        let bounds = Condition::between(outer.depth, &of.lower, &of.upper);
        let points = self.sets.restrict(&outer.points.pad(0, 1), Space::of(ranges.len()), bounds);
        Ok(self.open(Kind::Loop(of), parent, points, ranges))
    }

    pub(super) fn open_if(&mut self, parent: usize, condition: Condition) -> Point {
        let outer = &self.scopes[parent];
        let (points, ranges) = (self.where_holds(parent, condition.clone()).coalesce(), outer.ranges.clone());
        self.open(Kind::If(condition), parent, points, ranges)
    }

    pub(super) fn where_holds(&self, scope: usize, condition: Condition) -> Set {
        self.sets.restrict(&self.scopes[scope].points, self.scopes[scope].space(), condition)
    }

    /// Whether a scope may run after one side of an earlier branch has.
    pub(super) fn may_follow(&self, scope: usize, side: usize) -> bool {
        let (own, side) = (&self.scopes[scope], &self.scopes[side]);
        own.points.intersect(&side.points.pad(0, own.depth - side.depth)).is_empty() != Ok(true)
    }

    fn open(&mut self, kind: Kind, parent: usize, points: Set, ranges: Vec<Interval>) -> Point {
        let start = self.tick(self.scopes.len());
        let (parent, depth) = (Some(parent), ranges.len());
        self.scopes.push(Scope { kind, parent, depth, start: start.time, end: usize::MAX, points, ranges });
        start
    }

    pub(super) fn close(&mut self, scope: usize) {
        self.scopes[scope].end = self.tick(scope).time;
    }

    /// Whether an expression is never negative in a scope, if need be under a new assumption about the parameters.
    /// If isl gives up, nothing is proved.
    pub(super) fn prove(&mut self, scope: usize, expr: AffineExpr) -> bool {
        let scope = &self.scopes[scope];
        if scope.range(&expr).min >= 0 {
            return true;
        }
        let failing = self.sets.restrict(&scope.points, scope.space(), Condition::all([expr * -1 - 1]));
        if failing.is_empty() == Ok(true) {
            return true;
        }
        let excluded = failing.parameters();
        let can_assume = scope.points.parameters().is_subset(&excluded) == Ok(false);
        self.excluded.extend(can_assume.then_some(excluded));
        can_assume
    }

    /// [`Reader::prove`] for `start <= expr < end`.
    pub(super) fn prove_within(&mut self, scope: usize, expr: &AffineExpr, start: i64, end: i64) -> bool {
        self.prove(scope, expr.clone() - start) && self.prove(scope, AffineExpr::from(end - 1) - expr.clone())
    }

    /// A scope, and then each that encloses it.
    fn enclosing(&self, scope: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(scope), |&scope| self.scopes[scope].parent)
    }

    /// Whether an element still holds at `at` what it held at `since`: `since` comes first on every path, and no store
    /// in between can write the element.
    pub(super) fn is_unchanged(&self, access: &Access, since: Point, at: Point) -> Result<bool, Refusal> {
        if since.time >= at.time || !self.enclosing(at.scope).contains(&since.scope) {
            return Ok(false);
        }
        // In a loop that starts in between, a later store precedes the next iteration.
        let entered =
            self.enclosing(at.scope).take_while(|&scope| scope != since.scope).map(|scope| &self.scopes[scope]);
        let end = entered
            .filter(|scope| matches!(scope.kind, Kind::Loop(_)))
            .map(|scope| scope.end)
            .fold(at.time, usize::max);
        let (own, shared) = (&self.scopes[at.scope], self.scopes[since.scope].depth);
        for store in &self.stores {
            if store.target.array != access.array || store.at.time <= since.time || store.at.time >= end {
                continue;
            }
            let rename = |dim: usize| match AffineExpr::dim(dim) {
                counter if (shared..FIRST_PARAMETER).contains(&dim) => of_second(&counter),
                same => same,
            };
            let written = store.target.substitute(&rename).index;
            let meets = Condition::zero(access.index.iter().zip(written).map(|(own, other)| own.clone() - other));
            if meets.cases.is_empty() {
                continue;
            }
            let other = &self.scopes[store.at.scope];
            let together =
                Condition::zero(AffineExpr::dims(shared).into_iter().map(|counter| of_second(&counter) - counter));
            let conflicts = self.sets.points(Space(own.depth, other.depth), &[meets, together]);
            if !own.points.product(&other.points).intersect(&conflicts).is_empty()? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
