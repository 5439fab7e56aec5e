//! Moving all remaining work on buffers to the device.
//!
//! The host keeps only control: loops and branches around launches, and the scalars that steer them. What the graph
//! could not hold, such as a scatter, a sort or a concatenation, arrives here as loops and copies. Each of those is
//! outlined into a kernel, and kernels that come out equal are kept once.

use std::collections::HashMap;

use indexmap::IndexSet;
use itertools::{Itertools, izip};
use ropt_dialects::arith::{self, Expr, ScalarOp};
use ropt_dialects::{func, gpu, memref, scf, size};
use ropt_ir::{Block, Builder, Configurable, Op, Pass, Result, Type, Value};

use super::grid::{PART, launch_in_parts};
use super::sink::sink_reads;
use super::structure::Structure;
use super::{THREADS, div_ceil};
use crate::checks::lower_asserts;
use crate::memory::{independent_loops, move_body, strided};
use crate::prepare::entry_function;

#[derive(Default)]
pub(super) struct Offload;

impl Configurable for Offload {
    const NAME: &'static str = "ropt-offload";
    const SUMMARY: &'static str = "Makes a GPU kernel of each copy, store and loop that is still on the host. A loop that is not parallel gets one thread.";
}

impl Pass for Offload {
    fn run(&self, root: Op) -> Result<()> {
        let function = entry_function(root)?;
        // The output of a whole pipeline has its kernels already.
        if function.name() == "llvm.func" {
            return Ok(());
        }
        if let Some(declaration) = root.body().ops().into_iter().find(|op| op.attr(func::CUSTOM_CALL).is_some()) {
            return Err(declaration.error("a custom call runs on the host, and cannot reach a GPU's arrays"));
        }
        function.find("memref.copy").into_iter().for_each(copy_in_parallel);
        for op in independent_loops(function) {
            scf::parallel(Builder::before(op), op.operand(1), |counter| move_body(op, counter));
            op.erase();
        }
        let is_outermost =
            |op: &Op| grid(*op).is_some() && op.ancestors().all(|outer| outer == *op || grid(outer).is_none());
        function.find("scf.parallel").into_iter().filter(is_outermost).for_each(sink_reads);
        // Each thread of a parallel loop needs its own, so those stay until it is known which loops become kernels.
        let is_shared = |alloca: &Op| alloca.ancestors().all(|outer| grid(outer).is_none());
        function.find("memref.alloca").into_iter().filter(is_shared).for_each(|op| move_to_workspace(function, op));
        function.find("memref.get_global").into_iter().for_each(|op| Builder::at_start(function.body()).adopt(op));
        let mut kernels = OutlinedKernels::new();
        function.blocks().into_iter().try_for_each(|block| offload(block, &mut kernels))?;
        // Only now is it known which asserts are in kernels. The store that clears their flag needs a kernel too.
        if lower_asserts(root)? {
            function.blocks().into_iter().try_for_each(|block| offload(block, &mut kernels))?;
        }
        function.find("memref.alloca").into_iter().for_each(|op| move_to_workspace(function, op));
        Ok(())
    }
}

fn move_to_workspace<'m>(function: Op<'m>, alloca: Op<'m>) {
    if let Type::MemRef(shape, element) = alloca.result().ty() {
        alloca.replace(&[memref::alloc(Builder::at_start(function.body()), &shape, element)]);
    }
}

fn copy_in_parallel(copy: Op) {
    let (b, count) = (Builder::before(copy), copy.operand(0).ty().element_count());
    if copy.operands().iter().all(|buffer| matches!(buffer.ty(), Type::MemRef(..))) {
        if count > 0 {
            let [source, target] = [0, 1].map(|operand| memref::reshape(b, copy.operand(operand), &[count]));
            scf::parallel(b, arith::index(b, count), |at| {
                let element = memref::load(at.builder(), source, &[at.value()]);
                memref::store(at.builder(), element, target, &[at.value()]);
            });
        }
        copy.erase();
    }
}

fn touches_memory(op: Op) -> bool {
    let accesses = ["load", "store", "atomic", "transfer_", "gather", "scatter", "copy", "call"];
    op.operands().into_iter().any(Value::is_buffer) && accesses.iter().any(|access| op.name().contains(access))
}

/// The ends of a parallel loop that counts up from zero.
fn grid(op: Op<'_>) -> Option<Vec<Value<'_>>> {
    let bounds = (op.name() == "scf.parallel" && op.results().is_empty()).then(|| op.operands())?;
    let (lower, upper, steps) = bounds.chunks(bounds.len() / 3).collect_tuple()?;
    let are_all = |values: &[Value], number: i64| values.iter().all(|&value| constant(value) == Some(number));
    (are_all(lower, 0) && are_all(steps, 1)).then(|| upper.to_vec())
}

fn constant(value: Value) -> Option<i64> {
    arith::constant_number(value).map(|number| number.signed())
}

/// The most threads that can share the work of an op.
fn threads(op: Op) -> i64 {
    let most = |end: Value| constant(end).or_else(|| Some(size::of_value(end)?.bounds().max)).unwrap_or(i64::MAX);
    grid(op).into_iter().flatten().fold(1, |all, end| all.saturating_mul(most(end).max(0)))
}

/// The kernels that this pass has made, and that further launches may share.
type OutlinedKernels<'m> = HashMap<Structure, Op<'m>>;

/// Outlines each op of the block that touches memory. If an op must stay on the host, looks inside it.
fn offload<'m>(block: Block<'m>, kernels: &mut OutlinedKernels<'m>) -> Result<()> {
    for op in block.ops() {
        let inside = op.walk();
        let needs_host = |inner: &Op| match inner.name() {
            "gpu.launch_func" | "memref.alloc" | "memref.dealloc" => true,
            _ => threads(op) == 1 && threads(*inner) > THREADS,
        };
        if op.name() == "memref.load" || !inside.iter().copied().any(touches_memory) {
            continue;
        } else if inside.iter().any(needs_host) || op.results().into_iter().any(Value::is_buffer) {
            op.blocks().into_iter().try_for_each(|block| offload(block, kernels))?;
        } else if threads(op) == 0 {
            op.erase();
        } else {
            outline(op, kernels)?;
        }
    }
    Ok(())
}

/// Replaces `op` by a launch. Its results come back through memory.
fn outline<'m>(op: Op<'m>, kernels: &mut OutlinedKernels<'m>) -> Result<()> {
    let (host, ends) = (Builder::before(op), grid(op));
    let sizes: Option<Vec<i64>> = ends.as_ref().and_then(|ends| ends.iter().copied().map(constant).collect());
    let open_ends = ends.filter(|_| sizes.is_none());
    let captured: IndexSet<Value> =
        op.operands().into_iter().chain(op.blocks().into_iter().flat_map(Block::captured)).collect();
    let parts: Vec<_> = captured.iter().map(|&value| take_apart(host, value)).try_collect()?;
    let mut result_buffers = Vec::new();
    for result in op.results() {
        let Type::Scalar(ty) = result.ty() else {
            return Err(op.error(format!("a GPU cannot hand {} to the host", result.ty())));
        };
        result_buffers.push(memref::alloc(host, &[], ty));
    }
    let arguments = [parts.concat(), result_buffers.clone()].concat();

    let count = if open_ends.is_some() { THREADS } else { threads(op) };
    let part = PART.into_iter().filter(|_| open_ends.is_some()).map(Type::from);
    let types = arguments.iter().map(|value| value.ty()).chain(part).collect_vec();
    let module = Builder::at_end(gpu::kernel_module(op).body()).located(&op.location());
    let kernel = gpu::kernel(module, &types, count.min(THREADS));
    let loads = izip!(op.results(), result_buffers).map(|(result, buffer)| (result, memref::load(host, buffer, &[])));
    let loads = loads.collect_vec();
    loads.iter().for_each(|&(result, loaded)| result.replace_uses(loaded));
    // The op is about to move, so the launch needs another anchor.
    let after = loads.first().map_or(op.next(), |(_, loaded)| loaded.producer()).expect("a terminator is not outlined");

    let (b, mut parameters) = (Builder::at_end(kernel.body()), kernel.body().arguments().into_iter());
    let rebuilt = izip!(&captured, &parts)
        .map(|(&like, parts)| put_together(b, like, &parameters.by_ref().take(parts.len()).collect_vec()));
    op.rename(&captured, &rebuilt.collect_vec());
    let is_static = |alloca: &Op| alloca.operands().is_empty();
    op.find("memref.alloca").into_iter().filter(is_static).for_each(|alloca| b.adopt(alloca));
    match sizes {
        Some(sizes) => spread(b, op, &sizes),
        None if open_ends.is_some() => spread_open(Expr::new(b, parameters.next().expect("it takes a part")), op),
        None => {
            b.adopt(op);
            izip!(op.results(), parameters).for_each(|(result, buffer)| memref::store(b, result, buffer, &[]));
        }
    }
    gpu::finish(kernel);

    let shared = Structure::of(kernel).map_or(kernel, |structure| *kernels.entry(structure).or_insert(kernel));
    let host = Builder::before(after).located(&kernel.location());
    match open_ends {
        None => gpu::launch(host, shared, div_ceil(count, THREADS), &arguments),
        Some(ends) => {
            let count = ends.into_iter().fold(Expr::index(host, 1), |all, end| all * all.with(end).max(0));
            launch_in_parts((count + (THREADS - 1)).binary(ScalarOp::DivUI, THREADS), shared, &arguments);
        }
    }
    if shared != kernel {
        kernel.erase();
    }
    Ok(())
}

/// Gives each iteration of a parallel loop of constant size a thread.
fn spread<'m>(b: Builder<'m>, parallel: Op<'m>, sizes: &[i64]) {
    let number = gpu::block_id(b) * THREADS + gpu::thread_id(b);
    let mut rest = number;
    for (counter, &size) in izip!(parallel.body().arguments(), sizes).rev() {
        counter.replace_uses((rest % size).value());
        rest = rest / size;
    }
    run_body_if(number.lt(sizes.iter().product::<i64>()), parallel);
}

/// The same for a loop of any size that is not empty. `first` is the launch's first block.
fn spread_open<'m>(first: Expr<'m>, parallel: Op<'m>) {
    let (b, ends) = (first.builder(), grid(parallel).expect("the loop is a grid"));
    let mut rest = (first + gpu::block_id(b)) * THREADS + gpu::thread_id(b);
    for (counter, &end) in izip!(parallel.body().arguments(), &ends).skip(1).rev() {
        counter.replace_uses(rest.binary(ScalarOp::RemUI, rest.with(end)).value());
        rest = rest.binary(ScalarOp::DivUI, rest.with(end));
    }
    parallel.body().arguments()[0].replace_uses(rest.value());
    run_body_if(rest.lt(rest.with(ends[0])), parallel);
}

fn run_body_if<'m>(condition: Expr<'m>, parallel: Op<'m>) {
    let body = parallel.body().ops().into_iter().dropping_back(1);
    scf::when(condition, |b| body.for_each(|op| b.adopt(op)));
    parallel.erase();
}

/// The pointers and scalars from which a kernel can rebuild a value.
fn take_apart<'m>(b: Builder<'m>, value: Value<'m>) -> Result<Vec<Value<'m>>> {
    match (value.ty(), value.dims(), value.element_type()) {
        _ if value.produced_by("arith.constant").is_some() => Ok(Vec::new()),
        (Type::MemRef(shape, _), ..) if !shape.contains(&0) => Ok(vec![value]),
        (Type::Scalar(_), ..) => Ok(vec![value]),
        (Type::MemRef(..) | Type::Text(_), Some(dims), Type::Scalar(element)) => {
            Ok(strided::take_apart(b, value, dims.len(), element))
        }
        (ty, ..) => Err(b.location().error(format!("the host cannot hand {ty} to a GPU"))),
    }
}

/// Undoes [`take_apart`] inside a kernel.
fn put_together<'m>(b: Builder<'m>, like: Value<'m>, parts: &[Value<'m>]) -> Value<'m> {
    match parts {
        [] => b.copy(like.producer().expect("it is a constant")).result(),
        [whole] => *whole,
        _ => strided::put_together(b, like, parts),
    }
}
