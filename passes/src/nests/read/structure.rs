//! The walk over the ops: loops, branches, loads and stores.

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, IntTest, ScalarOp};
use ropt_ir::{AffineExpr, Block, Op, Type, Value};

use super::arrays::reshaped;
use super::integers::times;
use super::{Holder, Reader, Store};
use crate::nests::condition::Condition;
use crate::nests::marks::Marks;
use crate::nests::model::{Loop, replace_dim, upper_bound};
use crate::nests::{Refusal, is_loop};

/// The conditions around an op that are data, each with the value that it has.
type Guards<'a, 'm> = &'a [(Value<'m>, bool)];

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

/// Whether an op only computes a number from numbers.
pub(in crate::nests) fn is_arithmetic(op: Op) -> bool {
    let is_known = ScalarOp::of(op).is_some()
        || matches!(op.name(), "arith.constant" | "affine.apply" | "affine.min" | "affine.max");
    is_known && op.operands().into_iter().chain(op.results()).all(|value| matches!(value.ty(), Type::Scalar(_)))
}

impl<'m> Reader<'m> {
    pub(super) fn read_ops(&mut self, ops: &[Op<'m>], scope: usize, guards: Guards<'_, 'm>) -> Result<(), Refusal> {
        for &op in ops {
            match op.name() {
                "scf.yield" | "scf.condition" | "affine.yield" | "memref.alloc" | "memref.alloca" => {}
                "memref.dealloc" if self.is_inside(op.operand(0)) => {}
                "memref.load" | "affine.load" => {
                    let holder =
                        Holder { access: self.access(op, false, scope)?, since: self.tick(scope), unless: None };
                    self.holders.insert(op.result(), vec![holder]);
                }
                "memref.store" | "affine.store" => {
                    let (target, value, at) = (self.access(op, true, scope)?, op.operand(0), self.tick(scope));
                    if guards.is_empty() {
                        self.holders.entry(value).or_default().push(Holder {
                            access: target.clone(),
                            since: at,
                            unless: None,
                        });
                    }
                    self.stores.push(Store { at, target, value, guards: guards.to_vec(), location: op.location() });
                }
                "cf.assert" => {
                    let holds =
                        self.condition(op.operand(0), scope).and_then(|test| test.cases.into_iter().exactly_one().ok());
                    if !holds.is_some_and(|exprs| exprs.into_iter().all(|expr| self.prove(scope, expr))) {
                        return Err(Refusal::new("an index is data, and must be checked"));
                    }
                }
                "scf.if" | "affine.if" => self.read_if(op, scope, guards)?,
                _ if is_loop(op) && !guards.is_empty() => {
                    return Err(Refusal::new("the data decide whether a loop runs"));
                }
                "scf.while" => self.read_do_while(op, scope)?,
                _ if is_loop(op) => self.read_for(op, scope)?,
                _ if !guards.is_empty() && arith::is_partial(op) => {
                    return Err(Refusal::new(format!("the data decide whether '{}' may run", op.name())));
                }
                _ if is_arithmetic(op) || reshaped(op).is_some() => {}
                _ if op.operands().iter().chain(&op.results()).any(|value| matches!(value.ty(), Type::Vector(..))) => {
                    return Err(Refusal::new("it computes on vectors"));
                }
                name => return Err(Refusal::new(format!("'{name}' is neither arithmetic nor a load or a store"))),
            }
        }
        Ok(())
    }

    fn read_if(&mut self, op: Op<'m>, scope: usize, guards: Guards<'_, 'm>) -> Result<(), Refusal> {
        let condition = match op.name() {
            "scf.if" => self.condition(op.operand(0), scope),
            _ => {
                op.affine_attr("condition").and_then(|set| self.apply(&set, &op.operands(), scope)).map(Condition::all)
            }
        };
        let has_else = op.blocks().get(1).is_some_and(|block| block.ops().len() > 1) || !op.results().is_empty();
        let conditions = condition.and_then(|condition| {
            let condition = self.simplified(&condition, scope).ok()?;
            let negation =
                if has_else { self.simplified(&condition.not()?, scope).ok()? } else { Condition::constant(false) };
            Some([condition, negation])
        });
        let Some(conditions) = conditions else {
            if op.name() == "affine.if" {
                return Err(Refusal::new("the condition of an 'affine.if' is too complex"));
            }
            // If-conversion: both sides run, and each store keeps the old value unless its side is the one taken.
            for (block, side) in izip!(op.blocks(), [true, false]) {
                self.read_ops(&block.ops(), scope, &[guards, &[(op.operand(0), side)]].concat())?;
            }
            return Ok(());
        };
        let mut ends = Vec::new();
        for (block, condition) in izip!(op.blocks(), conditions) {
            let inner = self.open_if(scope, condition).scope;
            self.read_ops(&block.ops(), inner, guards)?;
            ends.push(block.passed().into_iter().map(|value| (value, self.tick(inner))).collect_vec());
            self.close(inner);
        }
        let after = self.tick(scope);
        self.add_branch_results(op, &ends, after);
        Ok(())
    }

    fn read_for(&mut self, op: Op<'m>, scope: usize) -> Result<(), Refusal> {
        let (lower, upper, step) = self.for_bounds(op, scope).ok_or_else(not_affine)?;
        let (counter, arguments) = (AffineExpr::dim(self.scopes[scope].depth), op.body().arguments());
        let (of, value) = match (step, &lower[..]) {
            (1, _) => (Loop { lower, upper, marks: Marks::of(op)?, body: Vec::new() }, counter),
            (_, [start]) => {
                let upper = upper.into_iter().map(|end| (end - start.clone() + (step - 1)).floor_div(step)).collect();
                (
                    Loop { lower: vec![0.into()], upper, marks: Marks::of(op)?, body: Vec::new() },
                    counter * step + start.clone(),
                )
            }
            _ => return Err(not_affine()),
        };
        self.counters.insert(arguments[0], value);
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

    fn for_bounds(&mut self, op: Op<'m>, scope: usize) -> Option<(Vec<AffineExpr>, Vec<AffineExpr>, i64)> {
        let (lower, upper, step) = if op.name() == "scf.for" {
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
        };
        (1..1 << 20).contains(&step).then_some((lower, upper, step))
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
    fn read_do_while(&mut self, op: Op<'m>, scope: usize) -> Result<(), Refusal> {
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
        let tests = match unequal(repeats) {
            // `i != n` is `i < n`, if `i` is sure to hit `n`.
            Some((left, right)) => {
                let difference = self.difference(left, right, scope)?;
                let step = difference.stride(dim).filter(|&step| step != 0)?;
                let left_over = difference * -step.signum();
                let missed = replace_dim(&left_over, dim, start).modulo(step.abs());
                self.prove(scope, missed * -1).then(|| vec![left_over - 1])?
            }
            None => self.condition(repeats, scope)?.cases.into_iter().exactly_one().ok()?,
        };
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
