//! Giving each intermediate buffer a place in one workspace. Buffers that are never alive together share memory.
//!
//! The workspace has the buffers that all workers share, and then those of each worker. In both parts, the buffers of
//! static size come first, at fixed offsets. Those of open size follow, in [slots](Slots).

use std::collections::HashMap;

use itertools::{Either, Itertools, izip};
use num_integer::div_ceil;
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::ropt::{OpenSize, Workers};
use ropt_dialects::size::{self, Evaluator};
use ropt_dialects::{func, memref};
use ropt_ir::{Attr, Builder, Configurable, Op, Pass, Result, Scalar, Size, SizeSymbol, Type, Value};

use super::lifetimes::aliases;
use super::shapes::allocated_shape;
use super::size_function;
use super::slots::Slots;
use crate::prepare::entry_function;
use crate::{Interface, SizeRules};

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
    /// Whether both sizes are only the least, to which a call's open sizes add.
    pub is_open: bool,
}

impl Workspace {
    /// What `ropt-plan-memory` recorded on the module that holds `op`.
    pub fn of(op: Op) -> Option<Self> {
        let attr = op.root().attr(ATTRIBUTE)?;
        let [shared, per_worker, max_workers] =
            ["shared", "per_worker", "max_workers"].map(|name| attr.get(name)?.as_int());
        let is_open = attr.get("open").is_some();
        Some(Self { shared: shared?, per_worker: per_worker?, max_workers: max_workers?, is_open })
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
pub(super) struct Lifetime<'m> {
    alloc: Op<'m>,
    shape: Vec<i64>,
    /// Rounded up to whole cache lines, unless it is an open size.
    pub bytes: i64,
    pub first: usize,
    pub last: usize,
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
        let [shared, private] = [shared, private].map(|lifetimes| Part::new(lifetimes, crate::Target::alignment(root)));
        let max_workers = function.walk().into_iter().filter_map(Workers::cast).map(Workers::limit).max().unwrap_or(1);
        let is_open = !shared.open.is_empty() || !private.open.is_empty();
        let entries = [("shared", shared.bytes), ("per_worker", private.bytes), ("max_workers", max_workers)];
        let entries = entries.map(|(name, value)| (name, value.into()));
        root.set_attr(ATTRIBUTE, Attr::dict(entries.into_iter().chain(is_open.then_some(("open", Attr::Unit)))));

        let interface = Interface::of(root).expect("the entry function is selected");
        let (rules, sizes) = (SizeRules::of(function, &interface)?, function.find(OpenSize::NAME));
        let size = |op: Op| size::of_value(op.result()).expect("the op is verified");
        sizes.iter().try_for_each(|&op| rules.check_known(op, size(op)))?;
        if interface.is_open() {
            size_function::add(function, &interface, &rules, [&shared.slots, &private.slots]);
        }
        let body = function.body();
        // New code goes before the first op, which therefore must not be one of the sizes that are replaced.
        if body.first_op().is_some_and(|first| sizes.contains(&first)) {
            Expr::index(Builder::at_start(body), 0);
        }
        let start = Builder::at_start(body);
        let symbols =
            interface.symbols().into_iter().map(|symbol| (symbol.clone(), body.add_argument(Scalar::Index.into())));
        let mut evaluator = Evaluator::new(start, symbols.collect_vec());
        let bytes = if is_open { SizeSymbol::LIMIT } else { shared.bytes + max_workers * private.bytes };
        let workspace = body.add_argument(Type::MemRef(vec![bytes], Scalar::I8));
        let arguments = body.arguments().into_iter().map(Value::ty).collect();
        function.set_attr("function_type", Type::Function(arguments, func::signature(function).1));

        let slots = [&shared, &private].map(|part| {
            let first = is_open.then(|| Expr::index(start, part.bytes));
            first.map(|first| part.slots.offsets(first, |size| first.with(evaluator.value(size)))).unwrap_or_default()
        });
        make_views(workspace, [&shared, &private], &slots);
        function.find(OpenSize::NAME).into_iter().for_each(|op| op.replace(&[evaluator.value(size(op))]));
        root.find("memref.expand_shape").into_iter().for_each(|op| _ = super::strided::lower_open_expansion(op));
        Ok(())
    }
}

/// Replaces each allocation. For each part, `slots` has the offsets of its slots and then its end, unless no size is open.
fn make_views<'m>(workspace: Value<'m>, parts: [&Part<'m>; 2], slots: &[Vec<Expr<'m>>; 2]) {
    let ([shared, private], ends) = (parts.map(|part| part.bytes), slots[0].last().zip(slots[1].last()));
    for (part, slots) in izip!(parts, slots) {
        let fixed = izip!(&part.fixed, part.offsets.iter().copied().map(Either::Left));
        let open = izip!(&part.open, part.slots.of_buffers().iter().map(|&slot| Either::Right(slots[slot].value())));
        for (Lifetime { alloc, shape, .. }, offset) in fixed.chain(open) {
            let b = Builder::before(*alloc);
            let within = || Expr::new(b, offset.either(|fixed| arith::index(b, fixed), |open| open));
            let offset = match (worker(*alloc).map(|worker| Expr::new(b, worker)), ends, offset) {
                (Some(worker), Some((&shared, &private)), _) => worker * private + shared + within(),
                (Some(worker), _, Either::Left(offset)) => worker * private + (shared + offset),
                _ => within(),
            };
            let ty = Type::MemRef(shape.clone(), alloc.result().element());
            alloc.replace(&[memref::view(b, workspace, offset.value(), ty)]);
        }
    }
}

/// The buffers that all workers share, or those of one worker.
struct Part<'m> {
    fixed: Vec<Lifetime<'m>>,
    offsets: Vec<i64>,
    /// What the buffers of static size take.
    bytes: i64,
    open: Vec<Lifetime<'m>>,
    slots: Slots,
}

impl<'m> Part<'m> {
    fn new(lifetimes: Vec<Lifetime<'m>>, alignment: i64) -> Self {
        let (open, fixed): (Vec<_>, Vec<_>) = lifetimes.into_iter().partition(|it| Size(it.bytes).is_open());
        let (offsets, bytes) = place(&fixed);
        Self { slots: Slots::new(&open, alignment), fixed, offsets, bytes, open }
    }
}

/// The number of the worker that runs `op`, if it is in a loop over workers.
fn worker(op: Op) -> Option<Value> {
    op.ancestors()
        .find(|&outer| ropt_dialects::ropt::parallel_workers(outer).is_some())
        .map(|outer| outer.body().arguments()[0])
}

/// `None` if the buffer has a size that depends on data, or is freed by the program itself.
fn lifetime<'m>(alloc: Op<'m>, numbers: &HashMap<Op<'m>, usize>) -> Option<Lifetime<'m>> {
    let shape = allocated_shape(alloc)?;
    let mut last = numbers[&alloc];
    for user in aliases(alloc).into_iter().flat_map(Value::users) {
        // A use inside a loop keeps the buffer alive until the loop ends. A use by the terminator lets it escape.
        let outer =
            user.ancestors().find(|op| op.block() == alloc.block()).filter(|_| user.name() != "memref.dealloc")?;
        last = last.max(numbers[&outer.next()?] - 1);
    }
    let line = crate::Target::alignment(alloc);
    let bytes = Size::product(&shape) * alloc.result().element().bytes();
    let bytes = bytes.constant().map_or(bytes.0, |bytes| div_ceil(bytes, line) * line);
    Some(Lifetime { alloc, shape, bytes, first: numbers[&alloc], last })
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
