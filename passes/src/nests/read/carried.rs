//! A place in memory for each value that a loop or a branch passes on.
//!
//! Compilers keep `A[i][j]` in a register while a loop updates it, and reuse the last iteration's `A[j + 1]` as this
//! one's `A[j]`. Such a value is read from the array again, as in Polly's operand forwarding, so that its dependences
//! are those of the source. Any other value gets a temporary array of rank 0.

use std::collections::HashSet;

use itertools::{Itertools, izip};
use ropt_ir::{AffineExpr, Op, Value};

use super::loops::Passed;
use super::scopes::{Kind, Point};
use super::structure::is_arithmetic;
use super::{Holder, Reader, Store};
use crate::nests::Refusal;
use crate::nests::model::{Access, Loop};

/// A value that comes from one of several places: a phi node.
#[derive(Clone)]
pub(super) struct Carried<'m> {
    /// The values that flow in, each with the point at which it does. A loop's next value is the last.
    incoming: Vec<(Value<'m>, Point)>,
    /// In a loop, the body's argument and the body's start.
    argument: Option<(Value<'m>, Point)>,
    result: (Value<'m>, Point),
    /// Whether it belongs to a loop whose body runs at least once.
    runs: bool,
}

impl<'m> Reader<'m> {
    pub(super) fn add_branch_results(&mut self, op: Op<'m>, ends: &[Vec<(Value<'m>, Point)>], after: Point) {
        for (position, result) in op.results().into_iter().enumerate() {
            let incoming = ends.iter().map(|side| side[position]).collect_vec();
            self.branch_results.insert(result, incoming.iter().map(|(value, end)| (end.scope, *value)).collect());
            self.carried.push(Carried { incoming, argument: None, result: (result, after), runs: false });
        }
    }

    /// Each value has one point `before` the loop, and one of the `ends` of its body.
    pub(super) fn add_loop_values(
        &mut self,
        mut passed: Vec<Passed<'m>>,
        before: &[Point],
        start: Point,
        ends: &[Point],
        after: Point,
        runs: bool,
    ) {
        for (&before, &end) in izip!(before, ends) {
            // In `b = a; a = x`, storing `b` first saves a copy of `a`.
            let reads = passed.iter().map(|own| self.sources(own.next)).collect_vec();
            let is_needed = |own: usize| {
                let argument = passed[own].entry.map(|(_, argument)| argument);
                reads
                    .iter()
                    .enumerate()
                    .any(|(other, read)| other != own && argument.is_some_and(|it| read.contains(&it)))
            };
            let Passed { entry, next, result } =
                passed.remove((0..passed.len()).find(|&own| !is_needed(own)).unwrap_or(0));
            let incoming = entry.map(|(initial, _)| (initial, before)).into_iter().chain([(next, end)]).collect();
            let argument = entry.map(|(_, argument)| (argument, start));
            self.carried.push(Carried { incoming, argument, result: (result, after), runs });
        }
    }

    /// A value, and all that the nest's arithmetic computes it from. A value that is stored will be read from there.
    fn sources(&self, value: Value<'m>) -> HashSet<Value<'m>> {
        let (mut found, mut pending) = (HashSet::new(), vec![value]);
        while let Some(value) = pending.pop() {
            let op = value.producer().filter(|op| self.inside.contains(op) && is_arithmetic(*op));
            if found.insert(value) && !self.holders.contains_key(&value) {
                pending.extend(op.into_iter().flat_map(Op::operands));
            }
        }
        found
    }

    pub(super) fn place_carried_values(&mut self) -> Result<(), Refusal> {
        let mut left = std::mem::take(&mut self.carried);
        left.retain(|it| it.result.0.is_used() || it.argument.is_some_and(|(argument, _)| argument.is_used()));
        // One value's place may show another's, so this goes on while it learns something.
        loop {
            let known = self.holders.values().map(Vec::len).sum::<usize>();
            for carried in std::mem::take(&mut left) {
                left.extend((!self.find_in_arrays(&carried)?).then_some(carried));
            }
            if self.holders.values().map(Vec::len).sum::<usize>() == known {
                break;
            }
        }
        self.place_in_temporaries(&left)
    }

    /// The elements that hold a value at a point.
    pub(super) fn holding(&self, value: Value<'m>, at: Point) -> Result<Vec<Access>, Refusal> {
        let mut found = Vec::new();
        for Holder { access, since, unless } in self.holders.get(&value).into_iter().flatten() {
            let holds =
                self.is_unchanged(access, *since, at)? && !unless.is_some_and(|side| self.may_follow(at.scope, side));
            found.extend(holds.then(|| access.clone()));
        }
        Ok(found)
    }

    fn hold(&mut self, value: (Value<'m>, Point), access: Access) {
        self.hold_unless(value, access, None);
    }

    fn hold_unless(&mut self, (value, since): (Value<'m>, Point), access: Access, unless: Option<usize>) {
        let holders = self.holders.entry(value).or_default();
        if !holders.iter().any(|it| (&it.access, it.since.time, it.unless) == (&access, since.time, unless)) {
            holders.push(Holder { access, since, unless });
        }
    }

    /// Looks for an element that holds the value on each way in. Returns whether it needs no temporary.
    fn find_in_arrays(&mut self, carried: &Carried<'m>) -> Result<bool, Refusal> {
        let (&(next, end), others) = carried.incoming.split_last().expect("a value comes from somewhere");
        let at_entry = others.first().map(|&(value, at)| self.holding(value, at)).transpose()?.unwrap_or_default();
        let candidates = self.holding(next, end)?;
        let Kind::Loop(Loop { lower, upper, .. }) = &self.scopes[end.scope].kind else {
            if let Some(common) = candidates.iter().find(|access| at_entry.contains(access)) {
                self.hold(carried.result, common.clone());
                return Ok(true);
            }
            // The code that reads the value may run after only one of the sides.
            for (accesses, other) in [(candidates, others[0].1.scope), (at_entry, end.scope)] {
                accesses.into_iter().for_each(|access| self.hold_unless(carried.result, access, Some(other)));
            }
            return Ok(false);
        };
        let (dim, lower, upper) = (self.scopes[end.scope].depth - 1, lower.clone(), upper.clone());
        for access in candidates {
            // The element that the iteration before one of `iterations` has left the value in.
            let before = |iterations: &[AffineExpr]| {
                let previous = iterations[0].clone() - 1;
                let element =
                    access.substitute(&|own| if own == dim { previous.clone() } else { AffineExpr::dim(own) });
                (iterations.len() == 1 || !access.uses(dim)).then_some(element)
            };
            let enters = before(&lower).is_some_and(|first| at_entry.contains(&first));
            let last = before(&upper).filter(|_| carried.runs || (enters && !access.uses(dim)));
            let has_result = last.map(|last| self.hold(carried.result, last)).is_some() || !carried.result.0.is_used();
            let argument = carried.argument.zip(before(&[AffineExpr::dim(dim)])).filter(|_| enters);
            let has_argument = argument.map(|(argument, access)| self.hold(argument, access)).is_some();
            if has_result && (has_argument || carried.argument.is_none()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A temporary holds its value only from a store to the load that follows at once, so values that flow into each other
    /// can share one. The copies between them then vanish: a sum over two loops has one accumulator.
    fn place_in_temporaries(&mut self, all: &[Carried<'m>]) -> Result<(), Refusal> {
        let mut taken: Vec<(usize, Access)> = Vec::new();
        for carried in all {
            let inner =
                |&(value, _): &(Value<'m>, Point)| all[..taken.len()].iter().position(|it| it.result.0 == value);
            let is_read_within = |inner: usize| {
                let of = all[inner].result.0.producer();
                let is_within = |user: &Op<'m>| user.ancestors().skip(1).any(|outer| Some(outer) == of);
                carried.argument.is_some_and(|(argument, _)| {
                    all[inner].argument.is_some() && argument.users().iter().any(is_within)
                })
            };
            // The values of one op are alive together.
            let op = carried.result.1.time;
            let is_free = |access: &Access| !taken.contains(&(op, access.clone()));
            let shared =
                carried.incoming.iter().rev().take(if carried.argument.is_some() { 1 } else { 2 }).filter_map(inner);
            let shared =
                shared.filter(|&inner| !is_read_within(inner)).map(|inner| taken[inner].1.clone()).find(is_free);
            let target = shared.map_or_else(|| self.new_temporary(carried.result.0), Ok)?;
            for &(value, at) in &carried.incoming {
                let location = carried.result.0.producer().map(Op::location).unwrap_or_default();
                self.stores.push(Store { at, target: target.clone(), value, guards: Vec::new(), location });
            }
            carried.argument.into_iter().chain([carried.result]).for_each(|value| self.hold(value, target.clone()));
            taken.push((op, target));
        }
        Ok(())
    }
}
