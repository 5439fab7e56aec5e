//! Runs one work-group: each stretch of ops between barriers becomes a loop over the group's chunks.
//!
//! A value that is live across a barrier is kept in a *slot*, a buffer with a place for each work-item. So is the mask
//! of a branch or a loop that holds a barrier, whose condition therefore need not be the same for all work-items.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::{memref, scf};
use ropt_ir::{Block, Builder, Number, Op, Result, Scalar, Value};

use super::chunk::Chunk;
use super::plan::{Plan, has_barrier};

pub(super) struct WorkGroup<'p, 'm> {
    pub plan: &'p Plan<'m>,
    pub ids: [Value<'m>; 3],
    /// The buffer or value that replaces each argument, local array and private array of the kernel.
    pub bindings: HashMap<Value<'m>, Value<'m>>,
    /// Builds before the loop over work-groups.
    allocator: Builder<'m>,
    slots: RefCell<HashMap<Value<'m>, Vec<Value<'m>>>>,
}

/// A buffer with a bit mask of the active work-items for each chunk. `None` means that all are active.
type Masks<'m> = Option<Value<'m>>;

/// Code to build for each chunk after the ops of a stretch between barriers.
type Epilogue<'e, 'm> = &'e dyn Fn(&mut Chunk<'_, 'm>, Builder<'m>, Option<Expr<'m>>);

/// The index of a point of a grid, with x fastest.
pub(super) fn unflatten<'m>(number: Expr<'m>, grid: [i64; 3]) -> [Value<'m>; 3] {
    let along = |dim: usize| match (grid[..dim].iter().product::<i64>(), grid[dim]) {
        (_, 1) => number.constant(0),
        (inner, size) => number.binary(arith::ScalarOp::DivUI, inner).binary(arith::ScalarOp::RemUI, size),
    };
    [0, 1, 2].map(|dim| along(dim).value())
}

/// Builds the loop over the work-groups with the given numbers.
pub(super) fn run<'m>(b: Builder<'m>, plan: &Plan<'m>, numbers: Range<Value<'m>>) -> Result<()> {
    let parameters = plan.kernel.body().arguments();
    let mut bindings: HashMap<Value, Value> = izip!(parameters.clone(), plan.arguments.clone()).collect();
    let private = plan.kernel.find("memref.alloca").into_iter().map(|op| (op.result(), plan.lanes * plan.chunks()));
    if plan.kernel.attr("workgroup_attributions").and_then(|count| count.as_int()).unwrap_or(0) as usize
        + plan.arguments.len()
        < parameters.len()
    {
        return Err(plan.kernel.error("a kernel for a CPU must use 'memref.alloca' for its private arrays"));
    }
    for (array, copies) in parameters[plan.arguments.len()..].iter().map(|&local| (local, 1)).chain(private) {
        let (shape, element) = memref::static_layout(array).expect("the plan has checked it");
        bindings.insert(array, memref::alloc(b, &[shape[0] * copies], element));
    }
    scf::for_loop(b, numbers, &[], |number, _| {
        let (ids, allocator) = (unflatten(number, plan.groups), Builder::before(number.builder().block().parent()));
        let group = WorkGroup { plan, ids, bindings, allocator, slots: RefCell::default() };
        group.block(number.builder(), plan.kernel.body(), None, &|_, _, _| {}).map(|()| Vec::new())
    })
    .map(drop)
}

impl<'m> WorkGroup<'_, 'm> {
    /// A buffer for each part of a value.
    pub fn slot(&self, value: Value<'m>) -> Vec<Value<'m>> {
        let length = self.plan.chunks() * if self.plan.is_varying(value) { self.plan.lanes } else { 1 };
        let stored = if value.element() == Scalar::I1 { Scalar::I8 } else { value.element() };
        let allocate =
            || (0..value.ty().element_count()).map(|_| memref::alloc(self.allocator, &[length], stored)).collect();
        self.slots.borrow_mut().entry(value).or_insert_with(allocate).clone()
    }

    fn no_lanes(&self) -> Number {
        Number::int(Scalar::integer(self.plan.lanes as u32).expect("a mask is as wide as an integer"), 0)
    }

    fn each_chunk(&self, b: Builder<'m>, body: impl FnOnce(Expr<'m>) -> Result<()>) -> Result<()> {
        let numbers = arith::index(b, 0)..arith::index(b, self.plan.chunks());
        scf::for_loop(b, numbers, &[], |number, _| body(number).map(|()| Vec::new())).map(drop)
    }

    fn empty_masks(&self, b: Builder<'m>) -> Result<Value<'m>> {
        let masks = memref::alloc(self.allocator, &[self.plan.chunks()], self.no_lanes().ty());
        self.each_chunk(b, |number| {
            store(number.builder(), arith::constant(number.builder(), self.no_lanes()), masks, number.value());
            Ok(())
        })?;
        Ok(masks)
    }

    fn block(&self, b: Builder<'m>, block: Block<'m>, masks: Masks<'m>, epilogue: Epilogue<'_, 'm>) -> Result<()> {
        let mut run = Vec::new();
        for op in block.ops() {
            match op.name() {
                "gpu.barrier" if run.is_empty() => {}
                "gpu.barrier" => self.sweep(b, &run, op, masks, &|_, _, _| {})?,
                "scf.if" if has_barrier(op) => self.if_op(b, &run, op, masks)?,
                "scf.while" if has_barrier(op) => self.while_op(b, &run, op, masks)?,
                _ if Some(op) == block.terminator() => self.sweep(b, &run, op, masks, epilogue)?,
                _ => {
                    run.push(op);
                    continue;
                }
            }
            run.clear();
        }
        Ok(())
    }

    /// Builds a loop over the chunks that runs the ops and then the epilogue. The epilogue may use the operands of
    /// `next`.
    fn sweep(
        &self,
        b: Builder<'m>,
        run: &[Op<'m>],
        next: Op<'m>,
        masks: Masks<'m>,
        epilogue: Epilogue<'_, 'm>,
    ) -> Result<()> {
        let all = run.iter().flat_map(|op| op.walk()).chain([next]).collect_vec();
        let inside: HashSet<Op> = all.iter().copied().collect();
        let is_own = |value: &Value| match value.producer() {
            Some(producer) => producer != next && inside.contains(&producer),
            None => value.block().parent() != next && inside.contains(&value.block().parent()),
        };
        let body = |b: Builder<'m>, number: Value<'m>, mask: Option<Expr<'m>>| {
            let mut chunk = Chunk::new(self, Expr::new(b, number));
            let mask = mask.or_else(|| chunk.real_lanes(b));
            all.iter()
                .flat_map(|op| op.operands())
                .filter(|value| !is_own(value))
                .for_each(|value| chunk.fetch(b, value));
            run.iter().try_for_each(|&op| chunk.op(b, op, mask))?;
            for value in run.iter().flat_map(|op| op.results()).filter(|&value| !self.plan.is_recomputable(value)) {
                if value.users().iter().any(|user| !inside.contains(user)) {
                    chunk.spill(b, value, value, None);
                }
            }
            epilogue(&mut chunk, b, mask);
            Ok(())
        };
        self.each_chunk(b, |number| {
            let Some(masks) = masks else { return body(number.builder(), number.value(), None) };
            let (bits, mut outcome) = (number.with(memref::load(number.builder(), masks, &[number.value()])), Ok(()));
            scf::when(bits.ne(0), |b| {
                outcome = body(b, number.value(), Some(super::chunk::from_bits(Expr::new(b, bits.value()))))
            });
            outcome
        })
    }

    fn if_op(&self, b: Builder<'m>, run: &[Op<'m>], op: Op<'m>, masks: Masks<'m>) -> Result<()> {
        let sides = [self.empty_masks(b)?, self.empty_masks(b)?];
        self.sweep(b, run, op, masks, &|chunk, b, mask| {
            let condition = chunk.vector(b, op.operand(0));
            for (side, condition) in izip!(sides, [condition, !condition]) {
                store(b, chunk.bits(b, mask, Some(condition)).value(), side, chunk.number);
            }
        })?;
        izip!(op.blocks(), sides).try_for_each(|(block, side)| {
            self.block(b, block, Some(side), &|chunk, b, mask| {
                izip!(block.passed(), op.results()).for_each(|(value, result)| chunk.spill(b, value, result, mask));
            })
        })
    }

    fn while_op(&self, b: Builder<'m>, run: &[Op<'m>], op: Op<'m>, masks: Masks<'m>) -> Result<()> {
        let (active, parameters, passed) = (self.empty_masks(b)?, op.body().arguments(), op.body().passed());
        self.sweep(b, run, op, masks, &|chunk, b, mask| {
            izip!(op.operands(), &parameters).for_each(|(value, &parameter)| chunk.spill(b, value, parameter, None));
            store(b, chunk.bits(b, mask, None).value(), active, chunk.number);
        })?;
        let iterate = |b: Builder<'m>, _: &[Value<'m>]| {
            self.block(b, op.body(), Some(active), &|chunk, b, mask| {
                izip!(&passed[1..], &parameters)
                    .for_each(|(&value, &parameter)| chunk.spill(b, value, parameter, None));
                let used = izip!(&passed[1..], op.results()).filter(|(_, result)| result.is_used());
                used.for_each(|(&value, result)| chunk.spill(b, value, result, mask));
                store(b, chunk.bits(b, mask, Some(chunk.vector(b, passed[0]))).value(), active, chunk.number);
            })?;
            let (numbers, none) =
                (arith::index(b, 0)..arith::index(b, self.plan.chunks()), arith::constant(b, self.no_lanes()));
            let any = scf::for_loop(b, numbers, &[none], |number, any| {
                Ok(vec![
                    (number.with(any[0]) | number.with(memref::load(number.builder(), active, &[number.value()])))
                        .value(),
                ])
            })?;
            Ok(Expr::new(b, any[0]).ne(0).value())
        };
        scf::while_loop(b, &[], iterate, |_, _| Ok(Vec::new())).map(drop)
    }
}

/// Stores a scalar, or a vector at neighbouring elements.
pub(super) fn store<'m>(b: Builder<'m>, value: Value<'m>, buffer: Value<'m>, at: Value<'m>) {
    b.op(if value.ty().shape().is_empty() { "memref.store" } else { "vector.store" })
        .operands(&[value, buffer, at])
        .build();
}
