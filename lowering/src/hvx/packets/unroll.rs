//! Choosing the loops to schedule, and making their bodies long and free of repeated work.

use std::collections::HashMap;

use indexmap::IndexSet;
use itertools::{Itertools, izip};
use ropt_dialects::affine;
use ropt_dialects::hvx::Mode;
use ropt_ir::{AffineExpr, Builder, Op, Value};

use super::machine::{self, Class};
use super::pointers::Access;
use crate::hvx::address::{Addresses, may_write, step};

/// A loop that takes fewer packets in a call is left to LLVM.
const MIN_HOT_PACKETS: f64 = 1000.0;
/// A loop is unrolled whole up to this length, which is under 10 KiB of code and so stays in the instruction cache.
const MAX_BODY_PACKETS: f64 = 600.0;
const MAX_HOISTED_LOADS: usize = 16;
/// The results of more would be spilled to more stack than a thread can spare.
const MAX_HOISTED_OPS: usize = 40;
const MAX_OPS_BETWEEN_SHARED_LOADS: i64 = 40;

/// A loop whose number of iterations is a positive constant.
pub(super) struct Counted<'m> {
    pub op: Op<'m>,
    pub addresses: Addresses<'m>,
    pub start: AffineExpr,
    trips: i64,
}

impl<'m> Counted<'m> {
    pub fn of(op: Op<'m>) -> Option<Self> {
        let addresses = (op.name() == "affine.for").then(Addresses::default)?;
        let start = addresses.results(op, "lowerBoundMap", 0)?.into_iter().exactly_one().ok()?;
        let ends = addresses.results(op, "upperBoundMap", op.affine_attr("lowerBoundMap")?.dims)?;
        let length = (ends.into_iter().exactly_one().ok()? - start.clone()).as_constant().filter(|&it| it > 0)?;
        Some(Self { op, addresses, start, trips: (length - 1) / step(op) + 1 })
    }

    /// Adds a copy of the body, and returns what it yields.
    fn iteration(&self, b: Builder<'m>, index: &AffineExpr, carried: Vec<Value<'m>>) -> Vec<Value<'m>> {
        let (body, counter) = (self.op.body(), self.addresses.value(b, index));
        let mut copies: HashMap<_, _> = izip!(body.arguments(), [counter].into_iter().chain(carried)).collect();
        let operands = |op: Op<'m>, copies: &HashMap<Value<'m>, Value<'m>>| {
            op.operands().into_iter().map(|operand| *copies.get(&operand).unwrap_or(&operand)).collect_vec()
        };
        for op in body.ops().into_iter().dropping_back(1) {
            let copy = b.copy(op);
            copy.set_operands(&operands(op, &copies));
            copies.extend(izip!(op.results(), copy.results()));
        }
        operands(body.terminator().expect("a loop has one"), &copies)
    }

    /// Replaces the loop by one that does `factor` iterations in each, and by copies for the rest. Returns the new loop, if
    /// it has several iterations.
    fn unroll(self, factor: i64) -> Option<Op<'m>> {
        let (b, step, mut operands) = (Builder::before(self.op), step(self.op), self.op.operands());
        let mut carried = operands.split_off(operands.len() - self.op.results().len());
        let done = if self.trips / factor > 1 { self.trips / factor * factor } else { 0 };
        let new = (done > 0).then(|| {
            let [start, end] = [0, done].map(|trips| [self.start.clone() + trips * step]);
            let new = affine::for_loop(b, &start[..]..&end[..], step * factor, &carried, &self.addresses.all());
            let (b, mut state) = (Builder::at_end(new.body()), new.body().arguments());
            let counter = self.addresses.of(state.remove(0));
            let state = (0..factor).fold(state, |state, at| self.iteration(b, &(counter.clone() + at * step), state));
            affine::yield_values(b, &state);
            carried = new.results();
            new
        });
        let rest = (done..self.trips).map(|at| self.start.clone() + at * step);
        self.op.replace(&rest.fold(carried, |state, index| self.iteration(b, &index, state)));
        new
    }
}

/// The least packets that one iteration takes. `None` if an op is unknown, apart from the loop `inner`.
fn packets<'m>(for_loop: Op<'m>, inner: Option<Op<'m>>, mode: Mode) -> Option<f64> {
    let ops = for_loop.body().ops().into_iter().dropping_back(1);
    // Most of the addresses will be constant offsets.
    let mut counted = ops.filter(|&op| Some(op) != inner && op.name() != "affine.apply");
    let demand =
        counted.try_fold(Class::Free.demand(), |all, op| Some(machine::sum(all, Class::of(op, mode)?.demand())));
    demand.map(machine::least_packets)
}

/// How often the body of a loop runs in a call. A loop whose count is unknown is taken to be short.
fn runs(for_loop: Op) -> f64 {
    let loops = for_loop.ancestors().filter(|op| op.name() == "affine.for");
    loops.map(|op| Counted::of(op).map_or(2, |it| it.trips) as f64).product()
}

/// The loop to schedule in place of an innermost one, if that is hot: the same one unrolled, or one that was around it.
pub(super) fn prepare<'m>(op: Op<'m>, body_packets: f64, mode: Mode) -> Option<Op<'m>> {
    let (mut for_loop, mut size) = (Counted::of(op)?, packets(op, None, mode)?);
    let has_vectors = op.body().ops().into_iter().any(|op| matches!(Class::of(op, mode), Some(Class::Load { .. })));
    (has_vectors && size * runs(op) >= MIN_HOT_PACKETS).then_some(())?;
    while let Some(outer) = for_loop.op.parent().and_then(Counted::of).filter(|outer| outer.trips >= 4)
        && let Some(around) = packets(outer.op, Some(for_loop.op), mode)
        && around + size * for_loop.trips as f64 <= MAX_BODY_PACKETS
    {
        let trips = for_loop.trips;
        for_loop.unroll(trips);
        (for_loop, size) = (outer, around + size * trips as f64);
    }
    // With unaligned rows, the pointers and clamps that a short loop starts with cost more than its schedule gains.
    let is_unaligned = |op: Op| {
        matches!(Class::of(op, mode), Some(Class::Load { is_aligned: false } | Class::Store { is_aligned: false }))
    };
    if for_loop.op == op && size * for_loop.trips as f64 <= MAX_BODY_PACKETS && op.walk().into_iter().any(is_unaligned)
    {
        return None;
    }
    let wanted = ((body_packets.min(MAX_BODY_PACKETS) / size).ceil() as i64).min(for_loop.trips / 2).max(1);
    let divisors =
        (wanted / 2 + 1..=2 * wanted).filter(|factor| for_loop.trips % factor == 0 && *factor < for_loop.trips);
    let factor = divisors.min_by_key(|factor| factor.abs_diff(wanted)).unwrap_or(wanted);
    let unrolled = if factor > 1 { for_loop.unroll(factor)? } else { for_loop.op };
    share_equal_ops(unrolled, mode);
    unrolled.ancestors().take_while(|&op| Counted::of(op).is_some()).for_each(|op| hoist(op, mode));
    Some(unrolled)
}

/// Whether an op gives the same results for the same operands anywhere in a loop.
fn is_pure<'m>(op: Op<'m>, for_loop: Op<'m>, is_written: &mut HashMap<Value<'m>, bool>, mode: Mode) -> bool {
    match Class::of(op, mode) {
        Some(Class::Load { .. } | Class::ScalarLoad) => {
            !*is_written.entry(op.operand(0)).or_insert_with(|| may_write(for_loop, op.operand(0)))
        }
        Some(Class::Store { .. } | Class::Prefetch) | None => false,
        Some(_) => true,
    }
}

/// LLVM would share these ops too, but only after they have been scheduled. A load is shared only with a recent one, since
/// it costs less than a register that is held for long.
fn share_equal_ops(for_loop: Op, mode: Mode) {
    let (addresses, mut is_written, mut time) = (Addresses::default(), HashMap::new(), 0);
    let (mut loads, mut others) = (HashMap::new(), HashMap::new());
    for op in for_loop.body().ops().into_iter().filter(|&op| is_pure(op, for_loop, &mut is_written, mode)) {
        time += i64::from(matches!(Class::of(op, mode), Some(Class::Vector(..))));
        let first = match Access::of(op, &addresses) {
            Some(access) => {
                let (first, last_time) = loads.entry((access.at, op.result().ty())).or_insert((op, time));
                if time - *last_time > MAX_OPS_BETWEEN_SHARED_LOADS && op.name() == "vector.load" {
                    *first = op;
                }
                *last_time = time;
                *first
            }
            None => *others.entry((op.name(), op.attrs(), op.operands(), op.result().ty())).or_insert(op),
        };
        if first != op {
            op.replace(&first.results());
        }
    }
}

/// Moves what never changes before the loop. LLVM could no longer do that for loads.
fn hoist<'m>(for_loop: Op<'m>, mode: Mode) {
    let (mut is_written, mut invariant) = (HashMap::new(), IndexSet::new());
    let is_outside = |value: Value<'m>, moved: &IndexSet<Op<'m>>| {
        value.block() != for_loop.body() || value.producer().is_some_and(|op| moved.contains(&op))
    };
    for op in for_loop.body().ops() {
        if op.operands().into_iter().all(|it| is_outside(it, &invariant))
            && is_pure(op, for_loop, &mut is_written, mode)
        {
            invariant.insert(op);
        }
    }
    // A load that would only be spilled is better left where it is.
    let is_bare_load = |op: &Op<'m>| {
        let mut users = op.result().users();
        while let Some(user) = users.pop().filter(|user| invariant.contains(user)) {
            match Class::of(user, mode) {
                Some(Class::Free) => users.extend(user.result().users()),
                _ => return false,
            }
        }
        matches!(Class::of(*op, mode), Some(Class::Load { .. } | Class::ScalarLoad))
    };
    let count = |is_counted: &dyn Fn(&Op<'m>) -> bool| invariant.iter().filter(|op| is_counted(op)).count();
    let is_load = |op: &Op| matches!(Class::of(*op, mode), Some(Class::Load { .. } | Class::ScalarLoad));
    let kept: IndexSet<Op> = if count(&|op| matches!(Class::of(*op, mode), Some(Class::Vector(..)))) > MAX_HOISTED_OPS {
        invariant.iter().copied().filter(is_load).collect()
    } else if count(&is_bare_load) > MAX_HOISTED_LOADS {
        invariant.iter().copied().filter(is_bare_load).collect()
    } else {
        IndexSet::new()
    };
    for op in invariant.difference(&kept) {
        if op.operands().iter().all(|operand| operand.block() != for_loop.body()) {
            Builder::before(for_loop).adopt(*op);
        }
    }
}
