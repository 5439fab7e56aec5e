//! From `ropt_gpu` to a vendor's dialect.

use ropt_dialects::arith::Expr;
use ropt_dialects::gpu::{self, LoadFragment, MultiplyFragments};
use ropt_dialects::vector;
use ropt_ir::{Builder, Configurable, Op, Pass, Result, Scalar, Value, replace_each};

use super::target::{MatrixUnit, Processor, Vendor};
use super::{amdgpu, nvptx};
use crate::allow_fma;

#[derive(Default)]
pub(super) struct Select;

impl Configurable for Select {
    const NAME: &'static str = "ropt-gpu-select";
    const SUMMARY: &'static str =
        "Selects `nvgpu` or `amdgpu` ops for the matrix unit, and lets float multiplies and adds fuse.";
}

impl Pass for Select {
    fn run(&self, root: Op) -> Result<()> {
        root.find("gpu.module").into_iter().for_each(allow_fma);
        for kernel in root.find("gpu.func") {
            // AMD's compiler weighs registers against occupancy by itself.
            if let (Some(blocks), Vendor::Nvidia) = (kernel.attr(gpu::RESIDENT_BLOCKS), Processor::of(root)?.vendor()) {
                kernel.set_attr("nvvm.minctasm", blocks);
            }
        }
        select_matrix_ops(root)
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
