//! From `ropt_gpu` to a vendor's dialect.

use itertools::Itertools;
use ropt_dialects::arith::Expr;
use ropt_dialects::gpu::{self, LoadFragment, MultiplyFragments};
use ropt_dialects::{memref, vector};
use ropt_ir::{Builder, Configurable, Op, Pass, Result, Scalar, Value, replace_each};

use super::target::{MatrixUnit, Processor, Vendor};
use super::{amdgpu, nvptx};
use crate::selection::fuse_multiply_adds;

#[derive(Default)]
pub(super) struct Select;

impl Configurable for Select {
    const NAME: &'static str = "ropt-gpu-select";
    const SUMMARY: &'static str = "Selects `nvgpu` or `amdgpu` ops for the matrix unit, fuses float multiplies with adds, and checks that shared memory fits.";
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
        select_matrix_ops(root)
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

pub(super) fn select_matrix_ops(root: Op) -> Result<()> {
    for op in root.walk().into_iter().filter(|op| op.dialect() == gpu::DIALECT.name) {
        let processor = Processor::of(root)?;
        let device = processor.device();
        let fits = match MultiplyFragments::cast(op) {
            Some(op) => {
                [op.left(), op.sums()].map(|at| at.ty().element_count())
                    == [device.factor_elements, device.sum_elements()]
            }
            None => op.result().ty().element_count() == device.factor_elements,
        };
        if !fits {
            return Err(op.error(format!("the fragments of {} have other sizes", processor.name())));
        }
    }
    replace_each(root, |b, op| {
        let processor = || Processor::of(root).expect("the loop above has found it");
        if let Some(load) = LoadFragment::cast(op) {
            let lane = gpu::thread_id(b) % processor().device().lanes;
            return Some(match processor().unit {
                MatrixUnit::Mma => nvptx::load(lane, load),
                unit => amdgpu::load(lane, load, unit),
            });
        }
        let multiply = MultiplyFragments::cast(op)?;
        let factors = [multiply.left(), multiply.right()].map(|factor| as_floats(b, factor));
        Some(match processor().unit {
            MatrixUnit::Mma => nvptx::multiply(b, factors, multiply.sums()),
            unit => amdgpu::multiply(b, factors, multiply.sums(), unit),
        })
    });
    Ok(())
}

fn as_floats<'m>(b: Builder<'m>, factor: Value<'m>) -> Value<'m> {
    if Expr::new(b, factor).element() == Scalar::I16 { vector::bitcast(b, factor, Scalar::BF16) } else { factor }
}
