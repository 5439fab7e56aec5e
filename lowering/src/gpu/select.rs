//! From `ropt_gpu` to a vendor's dialect.

use itertools::Itertools;
use ropt_dialects::arith::{self, Expr};
use ropt_dialects::gpu::{self, Exp2, KeepOrder, LoadFragment, LoadOrZeros, MultiplyFragments};
use ropt_dialects::{memref, vector};
use ropt_ir::{Builder, Configurable, Number, Op, Pass, Result, Scalar, Value};

use super::target::{Family, Processor, Vendor};
use super::{amdgpu, nvptx};
use crate::selection::fuse_multiply_adds;

#[derive(Default)]
pub(super) struct Select;

impl Configurable for Select {
    const NAME: &'static str = "ropt-gpu-select";
    const SUMMARY: &'static str = "Selects `nvgpu` or `amdgpu` ops for copies and the matrix unit, fuses float multiplies with adds, and checks that shared memory fits.";
}

impl Pass for Select {
    fn run(&self, root: Op) -> Result<()> {
        root.find("gpu.module").into_iter().for_each(fuse_multiply_adds);
        for kernel in root.find("gpu.func") {
            check_shared_memory(kernel, Processor::of(root)?)?;
            // AMD's compiler weighs registers against occupancy by itself.
            if let (Some(blocks), Vendor::Nvidia) = (kernel.attr(gpu::RESIDENT_BLOCKS), Processor::of(root)?.vendor()) {
                kernel.set_attr("nvvm.minctasm", blocks);
            }
        }
        select_tile_ops(root)
    }
}

/// Checks the size of a kernel's shared memory. LLVM would accept too much, and the driver would fail only on loading
/// it.
fn check_shared_memory(kernel: Op, processor: Processor) -> Result<()> {
    /// No buffer is aligned to more than this.
    const ALIGNMENT: u64 = 16;
    let globals = kernel.find("memref.get_global").into_iter().unique_by(|op| op.attr("name")).map(Op::result);
    let shared = kernel.body().arguments().into_iter().chain(globals).filter(|&buffer| gpu::is_shared(buffer));
    let size = |(shape, element): (Vec<i64>, Scalar)| (shape.iter().product::<i64>() * element.bytes()) as u64;
    let bytes: u64 =
        shared.filter_map(memref::static_layout).map(|layout| size(layout).next_multiple_of(ALIGNMENT)).sum();
    let (name, most) = (processor.name(), processor.max_shared_bytes());
    match bytes <= most as u64 {
        true => Ok(()),
        false => Err(kernel.error(format!("this kernel needs {bytes} bytes of shared memory, but {name} has {most}"))),
    }
}

pub(super) fn select_tile_ops(root: Op) -> Result<()> {
    let ops = root
        .walk()
        .into_iter()
        .filter(|&op| op.dialect() == gpu::DIALECT.name && Exp2::cast(op).is_none())
        .collect_vec();
    let Some(processor) = ops.first().map(|_| Processor::of(root)).transpose()? else { return Ok(()) };
    let (device, family) = (processor.device(), processor.family);
    for op in ops {
        let b = Builder::before(op);
        let depth = |factor: Value, sums: Option<Value>| match device.fragment(factor.element()) {
            Some((depth, elements))
                if factor.ty().element_count() == elements
                    && sums.is_none_or(|sums| sums.ty().element_count() == device.sum_elements()) =>
            {
                Ok(depth)
            }
            _ => Err(op.error(format!("the fragments of {} have other sizes", processor.name()))),
        };
        let result = if let Some(load) = LoadFragment::cast(op) {
            depth(op.result(), None)?;
            let lane = gpu::thread_id(b).resize(Scalar::I32) & (device.lanes - 1);
            if family == Family::Ampere { nvptx::load(lane, load) } else { amdgpu::load(lane, load, family) }
        } else if let Some(multiply) = MultiplyFragments::cast(op) {
            let (sums, factors) = (multiply.sums(), [multiply.left(), multiply.right()].map(|it| as_floats(b, it)));
            match depth(multiply.left(), Some(sums))? {
                depth if family == Family::Ampere => nvptx::multiply(b, factors, sums, depth),
                depth => amdgpu::multiply(b, factors, sums, family, depth),
            }
        } else if let Some(load) = LoadOrZeros::cast(op) {
            let selected = (family != Family::Ampere).then(|| amdgpu::load_or_zeros(b, load)).flatten();
            selected.or_else(|| op.definition()?.expansion_of_all(op)?.pop()).expect("the op has an expansion")
        } else if KeepOrder::cast(op).is_some() {
            // PTX has no such instruction.
            if family != Family::Ampere {
                b.op("rocdl.sched.barrier").attr("mask", Number::int(Scalar::I32, 0)).build();
            }
            op.erase();
            continue;
        } else if device.copies_asynchronously && nvptx::select_copy(op) {
            continue;
        } else {
            return Err(op.error(format!("{} has no asynchronous copies", processor.name())));
        };
        op.replace(&[result]);
    }
    Ok(())
}

/// The index of one element of a fragment's matrix in its buffer. `line` and `depth` are `i32`.
pub(super) fn position_in_fragment<'m>(op: LoadFragment<'m>, line: Expr<'m>, depth: Expr<'m>) -> Value<'m> {
    let ((row, column), length) = match op.depth_stride() {
        1 => ((line, depth), op.line_stride()),
        stride => ((depth, line), stride),
    };
    let offset = line.with(op.offset());
    if op.op().attr(gpu::SWIZZLED).is_none() {
        return (offset + (row * length + column).resize_unsigned(Scalar::Index)).value();
    }
    // The offset's constant is kept apart, where it can become part of the instruction. Only its column is swizzled.
    let sum = op.offset().produced_by("arith.addi");
    let parts = sum.and_then(|sum| Some((sum.operand(0), arith::constant_number(sum.operand(1))?.signed())));
    let (variable, rows) = parts.map_or((offset, 0), |(variable, constant)| {
        (offset.with(variable) + (constant & (length - 1)), constant & -length)
    });
    let variable = variable.resize(Scalar::I32);
    let within = gpu::swizzled(row, (variable & (length - 1)) + column, length, op.result().element());
    // Without its constant, the offset may be negative.
    (((variable & -length) + within).resize(Scalar::Index) + rows).value()
}

fn as_floats<'m>(b: Builder<'m>, factor: Value<'m>) -> Value<'m> {
    if Expr::new(b, factor).element() == Scalar::I16 { vector::bitcast(b, factor, Scalar::BF16) } else { factor }
}
