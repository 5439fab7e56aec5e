//! Affine analysis: reads loops with constant trip counts and affine accesses as statements.
//!
//! Each store becomes one statement. A loop-carried value is either an induction variable, or gets a temporary array
//! (scalar expansion), whose stores are statements too. Both sides of a branch are read, each under its condition
//! (if-conversion). [`dependence`] then checks that the loops may be distributed over the statements.
//!
//! For example, `for i { s = 0; for k { s += a[i][k]; } y[i] = s; }` becomes three statements: `t[i] = 0`,
//! `t[i] = t[i] + a[i][k]` and `y[i] = t[i]`.

use std::collections::{BTreeMap, HashMap};

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, IntTest, ScalarOp};
use ropt_ir::{AffineExpr, Block, Op, Result, Scalar, Value};

use super::statements::{Program, Statement, Term, TermId};
use super::{Refusal, dependence, is_interface, out_of_bounds, trace};
use crate::llvm::memory::Buffer;

/// Loops that this analysis can read but not distribute are seldom tensor ops, so only short ones are worth tracing.
const MAX_RETRACED_POINTS: usize = 1 << 17;
const MAX_STATEMENTS: usize = 256;
const MAX_TEMPORARY: i64 = 1 << 28;

struct Walker<'a, 'm> {
    program: Program,
    memrefs: &'a [Value<'m>],
    buffers: &'a [Buffer],
    values: HashMap<Value<'m>, TermId>,
    loops: Vec<usize>,
    /// The condition under which the current code runs.
    guard: Option<TermId>,
    /// For each temporary in use, the position of its current element, and a term that equals that element's value.
    held: BTreeMap<usize, (AffineExpr, Option<TermId>)>,
    /// Whether a loop's length follows the counter of another, which no tensor op's does.
    is_triangular: bool,
    /// Whether a compiler has unrolled or vectorised a loop. Each copy of a statement would become an op of its own.
    is_unrolled: bool,
    fault: Option<ropt_ir::Error>,
}

/// Why the analysis gave up, and whether tracing may still succeed.
pub(super) struct Failure {
    pub reason: Refusal,
    pub is_worth_tracing: bool,
}

pub(super) fn analyze<'m>(
    body: Block<'m>,
    memrefs: &[Value<'m>],
    buffers: &[Buffer],
) -> Result<Result<Program, Failure>> {
    let mut walker = Walker {
        program: Program::new(buffers),
        memrefs,
        buffers,
        values: HashMap::new(),
        loops: Vec::new(),
        guard: None,
        held: BTreeMap::new(),
        is_triangular: false,
        is_unrolled: false,
        fault: None,
    };
    let walked = walker.block(body);
    let most_points = if walked.is_ok() { MAX_RETRACED_POINTS } else { trace::MAX_NODES };
    let outcome = walked.and_then(|_| dependence::check(&walker.program, buffers));
    if walker.fault.is_none() && walker.is_unrolled {
        return Ok(Err(Failure { reason: "it has unrolled loops".into(), is_worth_tracing: false }));
    }
    let Walker { program, is_triangular, fault, .. } = walker;
    let Err(reason) = outcome else { return Ok(Ok(program)) };
    let points = |statement: &Statement| statement.loops.iter().map(|&of| program.sizes[of] as f64).product::<f64>();
    let is_small = program.statements.iter().map(points).sum::<f64>() <= most_points as f64;
    fault.map_or(Ok(Err(Failure { reason, is_worth_tracing: is_small && !is_triangular })), Err)
}

/// How much a carried value grows in each iteration, if that is a constant.
fn step<'m>(parameter: Value<'m>, mut next: Value<'m>) -> Option<i64> {
    let mut step = 0i32;
    while next != parameter {
        let sum = next.produced_by("arith.addi")?;
        step = step.checked_add(arith::constant_number(sum.operand(1))?.signed().try_into().ok()?)?;
        next = sum.operand(0);
    }
    Some(step.into())
}

/// LLVM replaces the counter of a loop of two iterations by a flag, and by a constant for each iteration.
fn counts_with_flag(op: Op) -> bool {
    let condition = op.body().terminator().expect("the loop is complete").operand(0);
    op.body().arguments().contains(&condition.produced_by("arith.xori").map_or(condition, |not| not.operand(0)))
}

/// Whether all counters of a loop take long steps, and it has an access for each iteration that one step stands for.
fn is_unrolled(op: Op, steps: &[i64]) -> bool {
    let copies = steps.iter().map(|step| step.unsigned_abs() as usize).min().unwrap_or(1);
    copies > 1 && op.find("memref.load").len() + op.find("memref.store").len() >= copies
}

fn scalar(value: Value) -> Scalar {
    value.ty().element().expect("every value is a number")
}

impl<'m> Walker<'_, 'm> {
    fn terms(&self, values: &[Value<'m>]) -> Vec<TermId> {
        values.iter().map(|value| self.values[value]).collect()
    }

    /// Reads a block's ops, and returns the terms of its terminator's operands.
    fn block(&mut self, block: Block<'m>) -> Result<Vec<TermId>, Refusal> {
        for op in block.ops().into_iter().filter(|&op| !is_interface(op)) {
            let results = match op.name() {
                "scf.yield" | "scf.condition" => return Ok(self.terms(&op.operands())),
                "scf.if" => self.if_op(op)?,
                "scf.while" if counts_with_flag(op) => self.unroll(op)?,
                "scf.while" => self.while_op(op)?,
                "memref.load" => {
                    let (array, position) = self.place(op.operand(0), op.operand(1), self.guard.is_some())?;
                    vec![self.program.read(array, &position, &self.loops)]
                }
                "memref.store" => {
                    let (array, position) = self.place(op.operand(1), op.operand(2), false)?;
                    self.store(array, position, self.values[&op.operand(0)], self.guard.is_some())?;
                    Vec::new()
                }
                name => vec![self.arithmetic(op).ok_or(format!("'{name}' has no counterpart in linalg"))?],
            };
            self.values.extend(op.results().into_iter().zip(results));
        }
        Ok(Vec::new())
    }

    fn arithmetic(&mut self, op: Op<'m>) -> Option<TermId> {
        let result = *op.results().first()?;
        if let Some(number) = arith::constant_number(result) {
            return Some(self.program.add(Term::Number(number)));
        }
        let operands: Vec<TermId> =
            op.operands().iter().map(|value| self.values.get(value).copied()).collect::<Option<_>>()?;
        Some(self.program.op(ScalarOp::of(op)?, scalar(result), &operands))
    }

    fn place(
        &mut self,
        memref: Value<'m>,
        index: Value<'m>,
        may_be_outside: bool,
    ) -> Result<(usize, AffineExpr), Refusal> {
        let array = self.memrefs.iter().position(|&other| other == memref).expect("every memref is a buffer");
        let (buffer, ranges) = (&self.buffers[array], self.program.ranges());
        let position = self.program.exact(self.values[&index], true);
        let position = position.ok_or(format!("an index into {} is not affine", buffer.name))?.simplified(&ranges);
        let (bounds, length) = (position.bounds(&ranges), buffer.length());
        let slack = if may_be_outside { length } else { 0 };
        let Some(outside) = [bounds.min, bounds.max].into_iter().find(|end| !(-slack..length + slack).contains(end))
        else {
            return Ok((array, position));
        };
        // Under a condition, the access may never run. Tracing will find out.
        self.fault = self.guard.is_none().then(|| out_of_bounds(buffer, outside));
        Err(format!("only a condition keeps an access inside {}", buffer.name))
    }

    fn store(
        &mut self,
        array: usize,
        position: AffineExpr,
        mut value: TermId,
        is_guarded: bool,
    ) -> Result<(), Refusal> {
        if let Some(guard) = self.guard.filter(|_| is_guarded) {
            let old = self.program.read(array, &position, &self.loops);
            value = self.program.op(ScalarOp::Select, self.program.arrays[array].element, &[guard, value, old]);
        }
        self.program.statements.push(Statement { array, loops: self.loops.clone(), position, value });
        match self.program.statements.len() > MAX_STATEMENTS {
            true => Err(format!("it would take more than {MAX_STATEMENTS} linalg ops")),
            false => Ok(()),
        }
    }

    /// Reads a temporary's element.
    fn reload(&mut self, temporary: usize) -> TermId {
        let (position, held) = self.held.get_mut(&temporary).expect("it is in use");
        *held.insert(self.program.read(temporary, position, &self.loops))
    }

    fn if_op(&mut self, op: Op<'m>) -> Result<Vec<TermId>, Refusal> {
        let (condition, blocks) = (self.values[&op.operand(0)], op.blocks());
        if let Some(known) = self.program.number(condition) {
            return self.block(blocks[usize::from(known.bits() == 0)]);
        }
        let (outer, before, mut sides) = (self.guard, self.held.clone(), Vec::new());
        for (block, condition) in izip!(blocks, [condition, self.program.not(condition)]) {
            self.guard =
                Some(outer.map_or(condition, |outer| self.program.op(ScalarOp::AndI, Scalar::I1, &[outer, condition])));
            sides.push((self.block(block)?, std::mem::replace(&mut self.held, before.clone())));
        }
        self.guard = outer;
        let changed = before.keys().filter(|key| sides.iter().any(|(_, held)| held[key] != before[key])).collect_vec();
        changed.iter().for_each(|key| self.held.entry(**key).or_default().1 = None);
        let merge = |(position, result): (usize, Value<'m>)| {
            let holds = |key: &&&usize| sides.iter().all(|(values, held)| held[**key].1 == Some(values[position]));
            match changed.iter().find(holds) {
                Some(&&temporary) => self.reload(temporary),
                None => self.program.op(
                    ScalarOp::Select,
                    scalar(result),
                    &[condition, sides[0].0[position], sides[1].0[position]],
                ),
            }
        };
        Ok(op.results().into_iter().enumerate().map(merge).collect())
    }

    fn unroll(&mut self, op: Op<'m>) -> Result<Vec<TermId>, Refusal> {
        let mut passed = self.terms(&op.operands());
        for _ in 0..2 {
            self.values.extend(op.body().arguments().into_iter().zip(passed));
            passed = self.block(op.body())?;
            match self.program.number(passed.remove(0)).map(|again| again.bits()) {
                Some(0) => return Ok(passed),
                Some(_) => {}
                None => break,
            }
        }
        Err("a loop's length is not constant".into())
    }

    fn while_op(&mut self, op: Op<'m>) -> Result<Vec<TermId>, Refusal> {
        let (body, exit) = (op.body(), op.body().terminator().expect("the loop is complete"));
        let (parameters, next, initial) = (body.arguments(), exit.operands().split_off(1), self.terms(&op.operands()));
        let steps = izip!(&parameters, &next).filter_map(|(&parameter, &next)| step(parameter, next)).collect_vec();
        self.is_unrolled |= op.find("scf.while").len() == 1 && is_unrolled(op, &steps);
        let (dim, mut carried) = (self.program.add_loop(2), Vec::new());
        for (position, &parameter) in parameters.iter().enumerate() {
            self.values.remove(&parameter);
            match self.program.wrapped(initial[position]).zip(step(parameter, next[position])) {
                Some(((start, ty), step)) => {
                    self.values.insert(parameter, self.program.index(start + AffineExpr::dim(dim) * step, ty));
                }
                None => carried.push((position, self.temporary(initial[position], scalar(parameter), &carried)?)),
            }
        }
        let size = self.trip_count(exit.operand(0), body, dim).ok_or("a loop's length is not constant")?;

        self.loops.push(dim);
        let outer = self.held.clone();
        // An enclosing loop's temporary may change in this loop only if this loop shares it.
        self.held.values_mut().for_each(|(_, held)| *held = None);
        for &(position, (temporary, _)) in &carried {
            let value = self.reload(temporary);
            self.values.insert(parameters[position], value);
        }
        let passed = self.block(body)?.split_off(1);
        for &(position, (temporary, is_inherited)) in &carried {
            let (place, held) = self.held[&temporary].clone();
            if held != Some(passed[position]) {
                self.store(temporary, place, passed[position], is_inherited)?;
            }
        }
        self.loops.pop();
        self.held = outer;

        let mut results = passed.into_iter().map(|term| self.last(term, dim, size)).collect_vec();
        for (position, (temporary, is_inherited)) in carried {
            results[position] = self.reload(temporary);
            if !is_inherited {
                self.held.remove(&temporary);
            }
        }
        Ok(results)
    }

    /// The temporary array for a loop-carried value, and whether it is shared with an enclosing loop, in which case it
    /// already holds the initial value.
    fn temporary(
        &mut self,
        initial: TermId,
        ty: Scalar,
        taken: &[(usize, (usize, bool))],
    ) -> Result<(usize, bool), Refusal> {
        let is_free = |temporary: usize| taken.iter().all(|(_, (other, _))| *other != temporary);
        if let Some((&temporary, _)) =
            self.held.iter().find(|(key, (_, held))| *held == Some(initial) && is_free(**key))
        {
            return Ok((temporary, true));
        }
        if self.loops.iter().map(|&of| self.program.sizes[of]).fold(1, i64::saturating_mul) > MAX_TEMPORARY {
            return Err("a value that a loop carries would need too large an array".into());
        }
        let (temporary, position) = self.program.add_temporary(&self.loops, ty);
        self.held.insert(temporary, (position.clone(), None));
        self.store(temporary, position, initial, false)?;
        Ok((temporary, false))
    }

    /// A term's value in the last iteration of a loop that has ended.
    fn last(&mut self, term: TermId, dim: usize, size: i64) -> TermId {
        if let Some((expr, ty)) = self.program.wrapped(term) {
            return self
                .program
                .index(expr.substitute(&|of| if of == dim { (size - 1).into() } else { AffineExpr::dim(of) }), ty);
        }
        let varies = |id: TermId| match &self.program.terms[id] {
            Term::Index(expr, _) => expr.uses(dim),
            Term::Read(read) => read.loops.contains(&dim),
            _ => false,
        };
        match self.program.parts(term).into_iter().any(varies) {
            true => self.program.add(Term::Unknown("a value from a loop's last iteration is used after it".into())),
            false => term,
        }
    }

    /// Finds and records the number of iterations of the loop `dim`, which repeats while `condition` holds.
    fn trip_count(&mut self, condition: Value<'m>, body: Block<'m>, dim: usize) -> Option<i64> {
        let negated = condition
            .produced_by("arith.xori")
            .filter(|op| arith::constant_number(op.operand(1)).is_some_and(|n| n.bits() == 1));
        let comparison = negated.map_or(condition, |op| op.operand(0)).producer()?;
        let ScalarOp::CmpI(test) = ScalarOp::of(comparison)? else { return None };
        let repeats = |difference: i64| test.holds(difference.cmp(&0), difference.cmp(&0)) != negated.is_some();

        // Whether a term is affine depends on the loop's range. So the trip count is guessed from the first iterations,
        // and then confirmed over all of them.
        let guess = self.difference(test, comparison, body)?;
        let (start, slope) = (guess.offset(), guess.stride(dim)?);
        self.is_triangular = guess.used_dims().iter().any(|&used| used != dim);
        (!self.is_triangular).then_some(())?;
        let crossing = (-start).checked_div(slope).unwrap_or(0).clamp(0, i32::MAX.into());
        let last = [0, 1, crossing, crossing + 1].into_iter().sorted().find(|&at| !repeats(start + slope * at))?;
        self.program.sizes[dim] = last + 1;
        let (confirmed, ranges) = (self.difference(test, comparison, body)?, self.program.ranges());
        (confirmed.simplified(&ranges) == guess.simplified(&ranges)).then_some(last + 1)
    }

    fn difference(&mut self, test: IntTest, comparison: Op<'m>, body: Block<'m>) -> Option<AffineExpr> {
        for op in body.ops() {
            op.results().iter().for_each(|result| _ = self.values.remove(result));
            if let Some(term) = self.arithmetic(op) {
                self.values.insert(op.result(), term);
            }
        }
        self.program.difference(
            test,
            *self.values.get(&comparison.operand(0))?,
            *self.values.get(&comparison.operand(1))?,
        )
    }
}
