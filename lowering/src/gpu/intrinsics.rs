//! Lowers the ops that upstream's conversions of GPU kernels would leave to a vendor's library, cannot convert, or convert badly.

use itertools::Itertools;
use ropt_dialects::arith::ScalarOp;
use ropt_dialects::gpu::Exp2;
use ropt_ir::{Builder, Configurable, Op, Pass, Result, Type, replace_each};

use super::target::{Processor, Vendor};
use super::{amdgpu, nvptx};
use crate::call_intrinsic;

#[derive(Default)]
pub(super) struct CallIntrinsics;

impl Configurable for CallIntrinsics {
    const NAME: &'static str = "ropt-gpu-intrinsics";
    const SUMMARY: &'static str = "Calls LLVM's intrinsics for the ops that upstream's GPU conversions would send to a vendor's library or cannot convert, and for AMD's DPP.";
}

impl Pass for CallIntrinsics {
    fn run(&self, root: Op) -> Result<()> {
        for module in root.find("gpu.module") {
            module.find("memref.alloca").into_iter().for_each(make_private);
            let amd = Processor::of(root).ok().filter(|processor| processor.vendor() == Vendor::Amd);
            for (op, processor) in module.find("gpu.shuffle").into_iter().cartesian_product(amd) {
                if let Some(word) = amdgpu::shuffle(Builder::before(op), op, processor.family, processor.device().lanes)
                {
                    op.results()[0].replace_uses(word);
                    op.erase();
                }
            }
            replace_each(module, |b, op| {
                if op.name() == "nvgpu.mma.sync" {
                    return nvptx::multiply_bf16(b, op);
                } else if Exp2::cast(op).is_some() {
                    let name = if amd.is_some() { "llvm.amdgcn.exp2" } else { "llvm.nvvm.ex2.approx.ftz" };
                    return Some(call_intrinsic(b, name, &op.operands(), op.result().ty()));
                }
                let name = match ScalarOp::of(op)? {
                    ScalarOp::AbsF => "fabs",
                    op @ (ScalarOp::Sqrt
                    | ScalarOp::CopySign
                    | ScalarOp::Fma
                    | ScalarOp::Floor
                    | ScalarOp::Ceil
                    | ScalarOp::Trunc
                    | ScalarOp::RoundEven) => op.name().strip_prefix("math.")?,
                    _ => return None,
                };
                Some(call_intrinsic(b, &format!("llvm.{name}"), &op.operands(), op.result().ty()))
            });
        }
        Ok(())
    }
}

/// AMD's stack is an address space of its own.
fn make_private(alloca: Op) {
    let Type::MemRef(shape, element) = alloca.result().ty() else { return };
    let sizes: String = shape.iter().map(|size| format!("{size}x")).collect();
    let private = Type::Text(format!("memref<{sizes}{element}, #gpu.address_space<private>>"));
    let cast = |new| Builder::after(alloca).op("memref.memory_space_cast").operands(&[new]);
    alloca.result().retype(private, |new| cast(new).value(Type::MemRef(shape, element)));
}
