//! Turns GPU kernels into host functions that `runtime/simulator.c` runs once for each thread.
//!
//! The code is the kernel's own, after instruction selection. Only an op that involves other threads becomes a call,
//! and each memory access is first reported to the simulator. The simulator knows the matrix units' layouts
//! independently of the compiler.

use std::collections::HashMap;

use itertools::Itertools;
use ropt_dialects::arith::{self, Expr, IntTest, ScalarOp};
use ropt_dialects::{func, gpu, memref, scf, vector};
use ropt_ir::{Attr, Builder, Configurable, Number, Op, Pass, Result, Scalar, Type, Value};

use super::amdgpu::OUTSIDE_BYTES;
use super::launch;
use super::select::select_tile_ops;
use crate::Machine;

/// The function that runs a launch, and the one that says whether any has failed since it was last asked.
pub(crate) const SIMULATOR: &str = "ropt_simulator_launch";
pub(crate) const STATUS: &str = "ropt_simulator_status";

/// The ops that `ropt_simulator_id` answers, with three numbers each.
const IDS: [&str; 4] = ["gpu.grid_dim", "gpu.block_dim", "gpu.block_id", "gpu.thread_id"];

/// The ops that a whole warp executes together, numbered as in `runtime/simulator.c`.
#[derive(Clone, Copy)]
enum WarpOp {
    Shuffle,
    LoadMatrix,
    LoadMatrixTransposed,
    Mma,
    Wmma,
    WmmaOfRdna4,
    Mfma,
}

/// The ways to touch memory, numbered likewise.
#[derive(Clone, Copy)]
enum Access {
    Read,
    Write,
    Atomic,
    StartCopy,
}

#[derive(Default)]
pub(super) struct Simulate;

impl Configurable for Simulate {
    const NAME: &'static str = "ropt-simulate-kernels";
    const SUMMARY: &'static str = "Makes each GPU kernel a host function that the simulator runs for each thread, with checks of bounds, alignment, races and waits.";
}

impl Pass for Simulate {
    fn run(&self, root: Op) -> Result<()> {
        if Machine::is_required(root) && !root.find("gpu.module").is_empty() {
            return Err(root.error("kernels that are bound to a driver can run only on their GPU"));
        }
        select_tile_ops(root)?;
        for (op, mut launch) in launch::checked_launches(root)? {
            let b = Builder::before(op);
            for buffer in &launch.kernel.body().arguments()[launch.arguments.len()..] {
                let layout = memref::static_layout(*buffer).filter(|_| gpu::is_shared(*buffer));
                let (shape, element) = layout.ok_or_else(|| op.error("only static shared memory can be simulated"))?;
                launch.arguments.push(memref::alloc(b, &shape, element));
                Builder::after(op)
                    .op("memref.dealloc")
                    .operands(&launch.arguments[launch.arguments.len() - 1..])
                    .build();
            }
            launch::call(op, &launch);
        }
        for module in root.find("gpu.module") {
            module.find("gpu.func").into_iter().try_for_each(move_to_host)?;
            module.erase();
        }
        root.root().remove_attr("gpu.container_module");
        Ok(())
    }
}

fn move_to_host(kernel: Op) -> Result<()> {
    if kernel.blocks().len() > 1 {
        return Err(kernel.error("only a kernel with structured control flow can be simulated"));
    }
    let (mut shared, mut end, mut types) = (HashMap::new(), 0, Vec::new());
    for argument in kernel.body().arguments() {
        types.push(match memref::static_layout(argument).filter(|_| gpu::is_shared(argument)) {
            Some((shape, element)) => {
                shared.insert(argument, end);
                end += shape.iter().product::<i64>() * element.bytes();
                Type::MemRef(shape, element)
            }
            None => argument.ty(),
        });
    }
    for op in kernel.walk().split_off(1) {
        Site { b: Builder::before(op), op, shared: &shared }.simulate()?;
    }
    let function = func::function(
        Builder::at_end(kernel.root().body()).located(&kernel.location()),
        &launch::stand_in(kernel),
        &types,
        &[],
    );
    func::make_private(function);

    kernel.body().arguments().into_iter().zip(function.body().arguments()).for_each(|(old, new)| old.replace_uses(new));
    let b = Builder::at_end(function.body());
    kernel.body().ops().into_iter().dropping_back(1).for_each(|op| b.adopt(op));
    func::return_values(b, &[]);
    Ok(())
}

struct Site<'a, 'm> {
    b: Builder<'m>,
    op: Op<'m>,
    /// The offset of each buffer in the block's shared memory.
    shared: &'a HashMap<Value<'m>, i64>,
}

impl<'m> Site<'_, 'm> {
    fn simulate(&self) -> Result<()> {
        let (op, operands) = (self.op, self.op.operands());
        let text = |name: &str| if let Some(Attr::Text(text)) = op.attr(name) { text } else { String::new() };
        let sizes = |names: &[&str]| names.iter().filter_map(|name| op.attr(name)?.as_int()).collect_vec();
        let lanes = operands.iter().map(|operand| operand.ty().element_count()).collect_vec();
        let element = operands.first().and_then(|first| first.ty().element());
        let bytes = element.filter(|&it| it.is_half() || it == Scalar::I8).map_or(0, Scalar::bytes);
        match op.name() {
            "memref.load" | "vector.load" => {
                self.report_access(&operands, op.result().ty().element_count(), Access::Read)
            }
            "memref.store" | "vector.store" => self.report_access(&operands[1..], lanes[0], Access::Write),
            "memref.atomic_rmw" => self.report_access(&operands[1..], 1, Access::Atomic),
            "gpu.barrier" => op.replace(&self.call("barrier", &[], &[])),
            "nvvm.cp.async.commit.group" => op.replace(&self.call("commit", &[], &[])),
            "nvvm.cp.async.wait.group" => op.replace(&self.call("wait", &[self.number(sizes(&["n"])[0])], &[])),
            "nvgpu.device_async_copy" if self.is_whole_copy() => self.copy(sizes(&["dstElements"])[0]),
            "amdgpu.raw_buffer_load" if operands.len() == 2 && op.attr("indexOffset").is_none() => {
                // The hardware would hide any access out of bounds, but only one index is meant to give zeros.
                let index = Expr::new(self.b, operands[1]).resize_unsigned(Scalar::Index);
                let is_inside = index.ne(OUTSIDE_BYTES / operands[0].element().bytes());
                op.replace(&[self.load_if(is_inside, [operands[0], index.value()], op.result().ty().element_count())]);
            }
            name if IDS.contains(&name) => {
                let number = IDS.iter().position(|id| *id == name).unwrap_or(0) * 3 + gpu::axis(op).unwrap_or(0);
                op.replace(&self.call("id", &[self.number(number as i64)], &[Scalar::Index.into()]));
            }
            "gpu.shuffle" if text("mode").contains("xor") && operands[0].ty() == Scalar::I32.into() => {
                let word = self.warp_op(WarpOp::Shuffle, &operands, &Type::Vector(vec![1], Scalar::I32));
                op.replace(&[vector::extract(self.b, word, 0), arith::constant(self.b, Number::int(Scalar::I1, 1))]);
            }
            "nvgpu.ldmatrix" if operands.len() == 2 && op.result().ty().shape()[0] == 4 => {
                let row = self.load(self.b, [operands[0], operands[1]], 16 / operands[0].element().bytes());
                let kind = if sizes(&["transpose"]) == [0] { WarpOp::LoadMatrix } else { WarpOp::LoadMatrixTransposed };
                op.replace(&[self.warp_op(kind, &[row], &op.result().ty())]);
            }
            "nvgpu.mma.sync" if [lanes[0] * bytes, lanes[1] * bytes, lanes[2]] == [16, 8, 4] => {
                self.multiply(WarpOp::Mma)
            }
            "amdgpu.wmma" if bytes > 0 && op.attrs().iter().all(|(name, _)| !name.starts_with("unsigned")) => {
                match lanes[..] {
                    [16, 16, 8] => self.multiply(WarpOp::Wmma),
                    [8, 8, 8] => self.multiply(WarpOp::WmmaOfRdna4),
                    _ => return Err(op.error("the simulator does not know this form of 'amdgpu.wmma'")),
                }
            }
            "amdgpu.mfma" if (4..=16).contains(&(lanes[0] * bytes)) && sizes(&["m", "k"]) == [16, 4 * lanes[0]] => {
                self.multiply(WarpOp::Mfma)
            }
            "rocdl.sched.barrier" => op.erase(),
            "gpu.return" => {}
            name if matches!(op.dialect(), "gpu" | "nvgpu" | "nvvm" | "amdgpu" | "rocdl") => {
                return Err(op.error(format!("the simulator does not know this form of '{name}'")));
            }
            _ => {}
        }
        Ok(())
    }

    fn number(&self, number: i64) -> Value<'m> {
        arith::index(self.b, number)
    }

    fn call(&self, function: &str, arguments: &[Value<'m>], results: &[Type]) -> Vec<Value<'m>> {
        let name = format!("ropt_simulator_{function}");
        let ty = Type::Function(arguments.iter().map(|argument| argument.ty()).collect(), results.to_vec());
        func::declare(Builder::at_start(self.op.root().body()), &name, ty);
        func::call(self.b, &name, arguments, results)
    }

    /// An aligned load that is reported.
    fn load(&self, b: Builder<'m>, place: [Value<'m>; 2], count: i64) -> Value<'m> {
        let loaded = memref::load_aligned(b, place[0], place[1], count);
        let op = loaded.producer().expect("it was just built");
        Site { b: Builder::before(op), op, ..*self }.report_access(&place, count, Access::Read);
        loaded
    }

    /// The same where a condition holds, and zeros elsewhere.
    fn load_if(&self, condition: Expr<'m>, place: [Value<'m>; 2], count: i64) -> Value<'m> {
        let element = place[0].element();
        let ty = if count == 1 { element.into() } else { Type::Vector(vec![count], element) };
        let loaded = scf::if_else(condition, std::slice::from_ref(&ty), |b, holds| {
            Ok(vec![if holds { self.load(b, place, count) } else { arith::splat(b, &ty, Number::int(element, 0)) }])
        });
        loaded.expect("the branches do not fail")[0]
    }

    /// Whether a copy between flat buffers reads all of its elements or none, and leaves its token unused.
    fn is_whole_copy(&self) -> bool {
        let (groups, count) =
            (self.op.attr("operandSegmentSizes"), self.op.attr("dstElements").and_then(|it| it.as_int()));
        let is_all_or_none = |select: Op| {
            [1, 2].map(|at| arith::constant_number(select.operand(at)).map(Number::signed)) == [count, Some(0)]
        };
        groups.and_then(|groups| groups.as_ints()).is_some_and(|groups| groups[..4] == [1; 4])
            && !self.op.result().is_used()
            && self.op.operands().get(4).is_none_or(|read| read.produced_by("arith.select").is_some_and(is_all_or_none))
    }

    /// The data moves at once. Until the thread waits for it, the simulator reports any access to it.
    fn copy(&self, count: i64) {
        let (b, operands) = (self.b, self.op.operands());
        let is_inside = Expr::new(b, operands.get(4).copied().unwrap_or(self.number(count))).ne(0);
        memref::store_aligned(b, self.load_if(is_inside, [operands[2], operands[3]], count), operands[0], operands[1]);
        let op = operands[0].users().into_iter().find(|user| user.next() == Some(self.op)).expect("it was just built");
        Site { b: Builder::before(op), op, ..*self }.report_access(&operands[..2], count, Access::StartCopy);
        self.op.erase();
    }

    /// Reports an access to `count` elements. `place` is the buffer and the index.
    fn report_access(&self, place: &[Value<'m>], count: i64, kind: Access) {
        let (b, buffer) = (self.b, place[0]);
        let (mut position, mut size) = (Expr::index(b, 0), Expr::index(b, 1));
        for (dim, &at) in place[1..].iter().enumerate() {
            let extent =
                size.with(b.op("memref.dim").operands(&[buffer, self.number(dim as i64)]).value(Scalar::Index));
            // An index outside an inner dimension could still give a position inside the buffer.
            let is_outside = size.with(at).binary(ScalarOp::CmpI(IntTest::Uge), extent);
            position =
                if dim == 0 { size.with(at) } else { (position * extent + size.with(at)).unless(is_outside, -1) };
            size = size * extent;
        }
        let bytes = buffer.element_type().element().map_or(1, Scalar::bytes);
        let alignment = self.op.attr("alignment").and_then(|alignment| alignment.as_int()).unwrap_or(1);
        // The host's buffers are aligned only for their elements.
        self.op.remove_attr("alignment");
        let numbers = [count * bytes, alignment, kind as i64, self.shared.get(&buffer).copied().unwrap_or(-1)]
            .map(|number| self.number(number));
        self.call("access", &[&[(position * bytes).value(), (size * bytes).value()], &numbers[..]].concat(), &[]);
    }

    fn multiply(&self, unit: WarpOp) {
        let (operands, ty) = (self.op.operands(), self.op.operand(0).ty());
        let format =
            [Scalar::F16, Scalar::BF16, Scalar::I8].iter().position(|&it| Some(it) == ty.element()).unwrap_or(0);
        let header =
            [format as i64, ty.element_count()].map(|it| arith::constant(self.b, Number::int(Scalar::I32, it)));
        self.op.replace(&[self.warp_op(unit, &[&header[..], &operands].concat(), &self.op.result().ty())]);
    }

    /// An op of the whole warp. Operands and the result pass as 32-bit words.
    fn warp_op(&self, kind: WarpOp, operands: &[Value<'m>], result: &Type) -> Value<'m> {
        let (b, word) = (self.b, [Scalar::I32.into()]);
        for &operand in operands {
            let words = match operand.ty() {
                Type::Scalar(_) => vector::broadcast(b, operand, 1),
                ty => vector::bitcast(b, vector::reshape(b, operand, &[ty.element_count()]), Scalar::I32),
            };
            (0..words.ty().element_count()).for_each(|at| _ = self.call("put", &[vector::extract(b, words, at)], &[]));
        }
        self.call("together", &[self.number(kind as i64)], &[]);
        let element = result.element().expect("the result is a vector");
        let words =
            (0..result.element_count() * element.bytes() / 4).map(|at| self.call("get", &[self.number(at)], &word)[0]);
        vector::reshape(b, vector::bitcast(b, vector::from_elements(b, &words.collect_vec()), element), result.shape())
    }
}
