//! The bounds and the counters of each kind of loop.

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, IntTest, ScalarOp};
use ropt_ir::{AffineExpr, Block, Op, Value};

use super::Reader;
use super::integers::times;
use crate::nests::Refusal;
use crate::nests::condition::Condition;
use crate::nests::marks::Marks;
use crate::nests::model::{Loop, replace_dim, upper_bound};

/// A loop's lower bounds, its upper bounds and its step.
type Bounds = (Vec<AffineExpr>, Vec<AffineExpr>, i64);

/// A value that a loop passes from one iteration to the next, or to the code after it.
#[derive(Clone, Copy)]
pub(super) struct Passed<'m> {
    /// The value before the first iteration, and the body's argument. The last iteration may pass on more than it takes.
    pub entry: Option<(Value<'m>, Value<'m>)>,
    pub next: Value<'m>,
    pub result: Value<'m>,
}

impl Passed<'_> {
    /// How much it grows in each iteration, if that is a constant.
    fn step(&self) -> Option<i64> {
        let (mut next, mut step) = (self.next, 0i32);
        while next != self.entry?.1 {
            let sum = next.produced_by("arith.addi")?;
            step = step.checked_add(arith::constant_number(sum.operand(1))?.signed().try_into().ok()?)?;
            next = sum.operand(0);
        }
        Some(step.into())
    }
}

fn not_affine() -> Refusal {
    Refusal::new("a loop's bounds are not affine")
}

impl<'m> Reader<'m> {
    /// A loop with a step of 1 that has as many iterations. It records the value of the source's counter.
    fn normalize(
        &mut self,
        bounds: Option<Bounds>,
        counter: Value<'m>,
        marks: Marks,
        scope: usize,
    ) -> Result<Loop, Refusal> {
        let (lower, upper, step) = bounds.filter(|(.., step)| (1..1 << 20).contains(step)).ok_or_else(not_affine)?;
        let own = AffineExpr::dim(self.scopes[scope].depth);
        let (value, lower, upper) = match (step, &lower[..]) {
            (1, _) => (own, lower, upper),
            (_, [start]) => {
                let upper = upper.into_iter().map(|end| (end - start.clone() + (step - 1)).floor_div(step)).collect();
                (own * step + start.clone(), vec![0.into()], upper)
            }
            _ => return Err(not_affine()),
        };
        self.counters.insert(counter, value);
        Ok(Loop { lower, upper, marks, body: Vec::new() })
    }

    /// Reads a parallel loop as plain loops, from this one of its counters on. The scheduler finds them parallel again.
    pub(super) fn read_parallel(&mut self, op: Op<'m>, position: usize, scope: usize) -> Result<(), Refusal> {
        if !op.results().is_empty() {
            return Err(Refusal::new(format!("'{}' has a reduction", op.name())));
        }
        // Its iterations would seem to share the memory, and a GPU could no longer run them side by side.
        if op.walk().iter().any(|inner| inner.name().starts_with("memref.alloc")) {
            return Err(Refusal::new(format!("'{}' allocates memory", op.name())));
        }
        let Some(&counter) = op.body().arguments().get(position) else {
            return self.read_ops(&op.body().ops(), scope, &[]);
        };
        let bounds = self.parallel_bounds(op, position, scope);
        let of = self.normalize(bounds, counter, Marks::NONE, scope)?;
        let inner = self.open_loop(scope, of)?.scope;
        self.read_parallel(op, position + 1, inner)?;
        self.close(inner);
        Ok(())
    }

    fn parallel_bounds(&mut self, op: Op<'m>, position: usize, scope: usize) -> Option<Bounds> {
        let (operands, count) = (op.operands(), op.body().arguments().len());
        if op.name() == "scf.parallel" {
            let [lower, upper, step] = [0, 1, 2].map(|group| operands[group * count + position]);
            let step = arith::constant_number(step)?.signed();
            return Some((self.extremes(lower, false, true, scope)?, self.extremes(upper, true, true, scope)?, step));
        }
        let (lower, upper) = (op.affine_attr("lowerBoundsMap")?, op.affine_attr("upperBoundsMap")?);
        // A counter with several bounds on one side would have more results.
        (lower.results.len() == count && upper.results.len() == count).then_some(())?;
        let (starts, ends) =
            (self.apply(&lower, &operands, scope)?, self.apply(&upper, &operands[lower.dims..], scope)?);
        Some((
            vec![starts[position].clone()],
            vec![ends[position].clone()],
            *op.attr("steps")?.as_ints()?.get(position)?,
        ))
    }

    pub(super) fn read_for(&mut self, op: Op<'m>, scope: usize) -> Result<(), Refusal> {
        let (bounds, arguments) = (self.for_bounds(op, scope), op.body().arguments());
        let of = self.normalize(bounds, arguments[0], Marks::of(op)?, scope)?;
        let initial = op.operands().split_off(op.operands().len() - op.results().len());
        let passed = izip!(initial, &arguments[1..], op.body().passed(), op.results());
        let passed =
            passed.map(|(initial, &argument, next, result)| Passed { entry: Some((initial, argument)), next, result });
        let passed = passed.collect_vec();
        if let [start] = &of.lower[..] {
            self.add_counters(&passed, start, scope);
        }
        self.read_body(op.body(), of, &passed, false, scope)
    }

    fn for_bounds(&mut self, op: Op<'m>, scope: usize) -> Option<Bounds> {
        Some(if op.name() == "scf.for" {
            let (step, is_signed) = (arith::constant_number(op.operand(2))?.signed(), op.attr("unsignedCmp").is_none());
            (
                self.extremes(op.operand(0), false, is_signed, scope)?,
                self.extremes(op.operand(1), true, is_signed, scope)?,
                step,
            )
        } else {
            let (lower, upper) = (op.affine_attr("lowerBoundMap")?, op.affine_attr("upperBoundMap")?);
            let (operands, step) = (op.operands(), op.attr("step")?.as_int()?);
            (self.apply(&lower, &operands, scope)?, self.apply(&upper, &operands[lower.dims..], scope)?, step)
        })
    }

    /// Records the passed values that grow by a constant, in a loop whose own counter starts at `start`.
    fn add_counters(&mut self, passed: &[Passed<'m>], start: &AffineExpr, scope: usize) {
        let iteration = AffineExpr::dim(self.scopes[scope].depth) - start.clone();
        for (step, (initial, argument)) in passed.iter().filter_map(|passed| passed.step().zip(passed.entry)) {
            if let Some((initial, grown)) = self.wrapped(initial, scope).zip(times(iteration.clone(), step)) {
                self.counters.insert(argument, initial + grown);
            }
        }
    }

    /// A loop as LLVM leaves it: the whole body, and then a test of a counter's next value.
    pub(super) fn read_do_while(&mut self, op: Op<'m>, scope: usize) -> Result<(), Refusal> {
        let (body, repeat, count) = (op.body(), op.blocks()[1], op.operands().len());
        if repeat.ops().len() > 1 || repeat.arguments().get(..count) != Some(&repeat.passed()[..]) {
            return Err(Refusal::new("a 'while' loop has no counter"));
        }
        let (mut entries, exit) = (izip!(op.operands(), body.arguments()), body.passed());
        let passed =
            izip!(&exit[1..], op.results()).map(|(&next, result)| Passed { entry: entries.next(), next, result });
        let passed = passed.collect_vec();
        // The model's counter follows one of the source's, so that a triangle keeps its shape. If that one counts down,
        // the model's is its negation.
        let first =
            passed.iter().filter_map(|passed| passed.step().zip(passed.entry)).find(|(step, _)| step.abs() == 1);
        let start =
            first.and_then(|(step, (initial, _))| Some(self.wrapped(initial, scope)? * step)).unwrap_or_default();
        self.add_counters(&passed, &start, scope);

        // The proofs that nothing wraps need the bounds, and the bounds need those proofs. So the bounds are guessed from
        // the first iteration, and then confirmed over all. The first iteration to go wrong would be one of those.
        let with_upper = |upper| Loop { lower: vec![start.clone()], upper, marks: Marks::NONE, body: Vec::new() };
        let trial = self.open_loop(scope, with_upper(vec![start.clone() + 1]))?.scope;
        let upper = self.exit_bounds(exit[0], &start, trial).ok_or_else(not_affine)?;
        if !upper.iter().all(|end| self.prove(scope, end.clone() - start.clone() - 1)) {
            return Err(not_affine());
        }
        let whole = self.open_loop(scope, with_upper(upper.clone()))?.scope;
        if self.exit_bounds(exit[0], &start, whole).as_ref() != Some(&upper) {
            return Err(not_affine());
        }
        self.read_body(body, with_upper(upper), &passed, true, scope)
    }

    /// The upper bounds of a loop that goes on while `repeats` holds at the end of its body, the given scope.
    fn exit_bounds(&mut self, repeats: Value<'m>, start: &AffineExpr, scope: usize) -> Option<Vec<AffineExpr>> {
        let dim = self.scopes[scope].depth - 1;
        // `i != n` is `i < n`, if `i` is sure to hit `n`.
        let repeats = match unequal(repeats).map(|(left, right)| (left, right, self.difference(left, right, scope))) {
            Some((_, _, Some(difference))) => {
                let step = difference.stride(dim).filter(|&step| step != 0)?;
                let left_over = difference * -step.signum();
                let missed = replace_dim(&left_over, dim, start).modulo(step.abs());
                self.prove(scope, missed * -1).then(|| Condition::all([left_over - 1]))?
            }
            // The end is a minimum or a maximum. The caller proves that the counter does not start beyond it.
            Some((counter, end, None)) => {
                let step = self.wrapped(counter, scope)?.stride(dim).filter(|step| step.abs() == 1)?;
                let condition =
                    self.comparison(if step > 0 { IntTest::Slt } else { IntTest::Sgt }, counter, end, scope)?;
                Some(condition).filter(|it| it.exprs().all(|test| test.stride(dim) == Some(-1)))?
            }
            None => self.condition(repeats, scope)?,
        };
        let may_hold =
            |tests: &&Vec<AffineExpr>| self.where_holds(scope, Condition::all(tests.to_vec())).is_empty() != Ok(true);
        let tests = repeats
            .cases
            .iter()
            .filter(|tests| repeats.cases.len() == 1 || may_hold(tests))
            .exactly_one()
            .ok()?
            .clone();
        // The last iteration is the first at whose end the test fails.
        let end = |test: AffineExpr| Some(upper_bound(&test, dim)? + 1);
        match tests.is_empty() {
            true => None,
            false => tests.into_iter().map(end).collect(),
        }
    }

    fn read_body(
        &mut self,
        body: Block<'m>,
        of: Loop,
        passed: &[Passed<'m>],
        runs: bool,
        scope: usize,
    ) -> Result<(), Refusal> {
        let is_counter =
            |passed: &Passed<'m>| passed.entry.is_some_and(|(_, argument)| self.counters.contains_key(&argument));
        let (counters, mut data): (Vec<Passed>, Vec<Passed>) = passed.iter().copied().partition(is_counter);
        let last = of.upper.iter().exactly_one().ok().filter(|_| runs).map(|end| end.clone() - 1);
        let before = passed.iter().map(|_| self.tick(scope)).collect_vec();
        let start = self.open_loop(scope, of)?;
        self.read_ops(&body.ops(), start.scope, &[])?;
        for counter in counters.into_iter().filter(|counter| counter.result.is_used()) {
            match self.wrapped(counter.next, start.scope).zip(last.as_ref()) {
                Some((next, last)) => {
                    _ = self.counters.insert(counter.result, replace_dim(&next, self.scopes[scope].depth, last))
                }
                None => data.push(counter),
            }
        }
        let ends = data.iter().map(|_| self.tick(start.scope)).collect_vec();
        self.close(start.scope);
        let after = self.tick(scope);
        self.add_loop_values(data, &before, start, &ends, after, runs);
        Ok(())
    }
}

/// The two values, if the condition is that they differ.
fn unequal(condition: Value) -> Option<(Value, Value)> {
    let is_not = |op: &Op| arith::constant_number(op.operand(1)).is_some_and(|number| number.bits() == 1);
    let negated = condition.produced_by("arith.xori").filter(is_not).map(|not| not.operand(0));
    let (test, wanted) =
        (negated.unwrap_or(condition).producer()?, if negated.is_some() { IntTest::Eq } else { IntTest::Ne });
    (ScalarOp::of(test)? == ScalarOp::CmpI(wanted)).then(|| (test.operand(0), test.operand(1)))
}
