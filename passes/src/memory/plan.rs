//! Giving each intermediate buffer a place in one workspace. Buffers that are never alive together share memory.

use std::collections::HashMap;

use itertools::Itertools;
use num_integer::div_ceil;
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::ropt::Workers;
use ropt_dialects::{func, memref};
use ropt_ir::{Attr, Builder, Configurable, Op, Pass, Result, Scalar, Type, Value};

use super::lifetimes::aliases;
use crate::prepare::entry_function;

const ATTRIBUTE: &str = "ropt.workspace";

/// The memory that a kernel needs, and takes as its last argument. It is stored on the module as `ropt.workspace`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Workspace {
    /// The bytes that all workers share, which come first.
    pub shared: i64,
    /// The bytes that each worker needs after those.
    pub per_worker: i64,
    /// The most workers that any loop uses.
    pub max_workers: i64,
}

impl Workspace {
    /// What `ropt-plan-memory` recorded on the module that holds `op`.
    pub fn of(op: Op) -> Option<Self> {
        let attr = op.root().attr(ATTRIBUTE)?;
        let [shared, per_worker, max_workers] =
            ["shared", "per_worker", "max_workers"].map(|name| attr.get(name)?.as_int());
        Some(Self { shared: shared?, per_worker: per_worker?, max_workers: max_workers? })
    }
}

#[derive(Default)]
pub(crate) struct PlanMemory;

impl Configurable for PlanMemory {
    const NAME: &'static str = "ropt-plan-memory";
    const SUMMARY: &'static str =
        "Replaces the kernel's allocations by views of one workspace, shared between buffers by liveness.";
}

/// A buffer that is alive from one op to another, by their numbers in program order.
struct Lifetime<'m> {
    alloc: Op<'m>,
    bytes: i64,
    first: usize,
    last: usize,
}

impl Pass for PlanMemory {
    fn run(&self, root: Op) -> Result<()> {
        let function = entry_function(root)?;
        if Workspace::of(root).is_some() {
            return Ok(());
        }
        let numbers: HashMap<Op, usize> = function.walk().into_iter().zip(0..).collect();
        let lifetimes = function.find("memref.alloc").into_iter().filter_map(|alloc| lifetime(alloc, &numbers));
        let (private, shared): (Vec<_>, Vec<_>) = lifetimes.partition(|lifetime| worker(lifetime.alloc).is_some());
        let ((shared_offsets, shared_bytes), (private_offsets, per_worker)) = (place(&shared), place(&private));
        let max_workers = function.walk().into_iter().filter_map(Workers::cast).map(Workers::limit).max().unwrap_or(1);
        let entries = [("shared", shared_bytes), ("per_worker", per_worker), ("max_workers", max_workers)];
        root.set_attr(ATTRIBUTE, Attr::dict(entries.map(|(name, value)| (name, value.into()))));

        let workspace =
            function.body().add_argument(Type::MemRef(vec![shared_bytes + max_workers * per_worker], Scalar::I8));
        let (arguments, results) = func::signature(function);
        function.set_attr("function_type", Type::Function([arguments, vec![workspace.ty()]].concat(), results));
        for (Lifetime { alloc, .. }, offset) in
            shared.into_iter().zip(shared_offsets).chain(private.into_iter().zip(private_offsets))
        {
            let b = Builder::before(alloc);
            let offset = match worker(alloc) {
                Some(worker) => (Expr::new(b, worker) * per_worker + (shared_bytes + offset)).value(),
                None => arith::index(b, offset),
            };
            alloc.replace(&[memref::view(b, workspace, offset, alloc.result().ty())]);
        }
        Ok(())
    }
}

/// The number of the worker that runs `op`, if it is in a loop over workers.
fn worker(op: Op) -> Option<Value> {
    op.ancestors()
        .find(|&outer| ropt_dialects::ropt::parallel_workers(outer).is_some())
        .map(|outer| outer.body().arguments()[0])
}

/// `None` if the buffer has no static size, or is freed by the program itself.
fn lifetime<'m>(alloc: Op<'m>, numbers: &HashMap<Op<'m>, usize>) -> Option<Lifetime<'m>> {
    let Type::MemRef(shape, element) = alloc.result().ty() else { return None };
    let mut last = numbers[&alloc];
    for user in aliases(alloc).into_iter().flat_map(Value::users) {
        // A use inside a loop keeps the buffer alive until the loop ends. A use by the terminator lets it escape.
        let outer =
            user.ancestors().find(|op| op.block() == alloc.block()).filter(|_| user.name() != "memref.dealloc")?;
        last = last.max(numbers[&outer.next()?] - 1);
    }
    let line = crate::Target::alignment(alloc);
    let lines = div_ceil(shape.iter().product::<i64>() * element.bytes(), line);
    Some(Lifetime { alloc, bytes: lines * line, first: numbers[&alloc], last })
}

/// The offset of each buffer and the total size. Each takes the first gap that is large enough.
fn place(lifetimes: &[Lifetime]) -> (Vec<i64>, i64) {
    let (mut alive, mut total): (Vec<(i64, &Lifetime)>, i64) = (Vec::new(), 0);
    let offsets = lifetimes.iter().map(|lifetime| {
        alive.retain(|(_, other)| other.last >= lifetime.first);
        let (mut offset, mut position) = (0, 0);
        while let Some((start, other)) = alive.get(position).filter(|(start, _)| start - offset < lifetime.bytes) {
            (offset, position) = (start + other.bytes, position + 1);
        }
        alive.insert(position, (offset, lifetime));
        total = total.max(offset + lifetime.bytes);
        offset
    });
    (offsets.collect_vec(), total)
}
