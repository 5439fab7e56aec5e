//! x86: the processors, and the instructions that LLVM does not choose well by itself.

mod accesses;
mod amx;
mod cpuid;
mod fixed;
mod intrinsics;
mod select;
mod shuffles;
mod target;

pub(crate) use accesses::lower_accesses;
pub(crate) use cpuid::{check_processor, needs_check};
pub(crate) use target::usable_features;

/// Adds the `ropt_x86` dialect and the x86 passes.
pub fn register(registry: &mut ropt_ir::Registry) {
    registry
        .dialect(&ropt_dialects::x86::DIALECT)
        .pass::<target::SetTarget>()
        .pass::<amx::SelectTiles>()
        .pass::<fixed::SelectFixed>()
        .pass::<shuffles::LowerShuffles>()
        .pass::<select::Select>()
        .pass::<intrinsics::ToIntrinsics>();
}
